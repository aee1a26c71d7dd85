"""What the image-generation tool used. An image model bills it, apart from the reply's own usage."""

from gateway.wire.jsonio import Object, count, dig, obj, objects, string
from gateway.wire.view import Usage

_DEFAULT_MODEL = "gpt-image-1"
_TOKENS = {  # of one image from that model, by size and quality
    "1024x1024": {"low": 272, "medium": 1056, "high": 4160},
    "1024x1536": {"low": 408, "medium": 1584, "high": 6240},
    "1536x1024": {"low": 400, "medium": 1568, "high": 6208},
}


def image_usage(body: Object) -> list[Usage]:
    images = [item for _, item in objects(body.get("output")) if item.get("type") == "image_generation_call"]
    tools = [tool for _, tool in objects(body.get("tools")) if tool.get("type") == "image_generation"]
    model = next(filter(None, (string(holder.get("model")) for holder in images + tools)), _DEFAULT_MODEL)
    stated = obj(dig(body, "tool_usage", "image_gen"))
    if output := count(stated.get("output_tokens")):
        usage = Usage(input=count(stated.get("input_tokens")), output=output, model=model)
        usage.image_input = count(dig(stated, "input_tokens_details", "image_tokens"))
        usage.image_output = count(dig(stated, "output_tokens_details", "image_tokens")) or output
        return [usage]
    output = sum(_tokens(image) for image in images if image.get("status") != "failed")
    return [Usage(input=0, output=output, image_output=output, model=model)] if output else []


def _tokens(image: Object) -> int:
    return _TOKENS.get(string(image.get("size")), {}).get(string(image.get("quality")), 0)
