"""Reading Responses replies."""

from collections import defaultdict
from collections.abc import Iterable

from gateway.wire import charges, common
from gateway.wire.jsonio import Json, Object, count, dig, obj, objects, string
from gateway.wire.responses.images import image_usage
from gateway.wire.responses.request import read_call
from gateway.wire.view import Reasoning, Reply, Text, Usage

FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_DELTAS = {
    "response.output_text.delta": "output_text",
    "response.reasoning_text.delta": "reasoning_text",
    "response.reasoning_summary_text.delta": "summary_text",
    "response.function_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
}


def assemble(events: Iterable[Object]) -> Object:
    """Items come from `output_item.done`: the final event's copy can be empty, or differently encrypted."""
    response: Object = {}
    items: dict[int | str, Object] = {}
    unfinished: dict[int | str, dict[str, list[str]]] = {}
    final = False
    for event in events:
        type_ = string(event.get("type"))
        index = count(event.get("output_index"))
        key = string(event.get("item_id") or dig(event, "item", "id")) if index is None else index
        if name := _DELTAS.get(type_):
            if key not in items and name == "output_text":
                items[key], unfinished[key] = {"type": "message", "role": "assistant"}, defaultdict(list)
            if key in unfinished:
                unfinished[key][name].append(string(event.get("delta")))
        elif type_ == "response.output_item.added":
            items[key], unfinished[key] = dict(obj(event.get("item"))), defaultdict(list)
        elif type_ == "response.output_item.done":
            anonymous = key == "" and key not in unfinished
            items[f"#{len(items)}" if anonymous else key] = obj(event.get("item"))
            unfinished.pop(key, None)
        elif isinstance(event.get("response"), dict):
            response, final = dict(event["response"]), type_ in FINAL_EVENTS
            if final and not response.get("status"):
                response["status"] = type_.removeprefix("response.").replace("done", "completed")
        elif type_ == "error" or event.get("error"):
            response["error"] = event.get("error") or event
    closing: dict[int | str, Object] = dict(objects(response.get("output"))) if final else {}
    for key, pieces in unfinished.items():
        items[key] = closing.get(key) or _partial(items[key], pieces)
    if all(isinstance(key, int) for key in items):
        items = dict(sorted((closing | items).items(), key=lambda entry: entry[0]))
    if not final and response.get("status") == "queued":
        response["status"] = "in_progress"
    return response | {"output": list(items.values())}


def _partial(item: Object, pieces: dict[str, list[str]]) -> Object:
    for name, texts in pieces.items():
        if name in ("arguments", "input"):
            item[name] = "".join(texts)
        else:
            item["summary" if name == "summary_text" else "content"] = [{"type": name, "text": "".join(texts)}]
    return item | {"status": "incomplete"}


def read(body: Object) -> Reply:
    status = string(body.get("status"))
    reason = string(dig(body, "incomplete_details", "reason"))
    reply = Reply(
        body,
        id=string(body.get("id")) or None,
        model=string(body.get("model")) or None,
        usage=_usage(obj(body.get("usage"))),
        stop=reason or (status if status != "in_progress" else "") or None,
        limit="output" if reason in ("max_output_tokens", "max_tokens") else None,
        ended=status not in ("", "in_progress") or bool(body.get("usage")),
        error=common.error_message(body.get("error") or status) if body.get("error") or status == "failed" else None,
        tier={"service_tier": tier} if (tier := string(body.get("service_tier"))) else {},
        diagnosis=body.get("prompt_cache_diagnostics"),
    )
    if "input_tokens" in body:  # the answer to /input_tokens
        reply.usage, reply.ended = Usage(input=count(body["input_tokens"]), output=0), True
    for _, item in objects(body.get("output")):
        if call := read_call(item):
            reply.items.append(call)
        elif item.get("type") == "reasoning":
            reply.items.append(Reasoning(_text(item, "content") or _text(item, "summary")))
        elif item.get("type") == "message" and item.get("role", "assistant") == "assistant":
            reply.items.append(Text(_text(item, "content")))
    searches = [item for _, item in objects(body.get("output")) if item.get("type") == "web_search_call"]
    reply.usage.searches = sum(dig(item, "action", "type") in ("search", None) for item in searches) or None
    reply.usage.fees = image_usage(body)
    charges.read_local_runtime(reply, body)
    return reply


def error_event(body: Json) -> Json:
    error = {"code": "invalid_prompt", "message": body["error"]["message"]}  # a code that clients do not retry
    return {
        "type": "response.failed",
        "response": {"object": "response", "status": "failed", "error": error, "output": []},
    }


def _text(item: Object, key: str) -> str:
    return "".join(string(part.get("text") or part.get("refusal")) for _, part in objects(item.get(key)))


def _usage(usage: Object) -> Usage:
    inputs = obj(usage.get("input_tokens_details"))
    return Usage(
        input=count(usage.get("input_tokens")),
        cache_read=count(inputs.get("cached_tokens")),
        cache_write=charges.cache_writes(usage, inputs),
        cache_write_long=charges.long_cache_writes(usage, inputs),
        output=count(usage.get("output_tokens")),
        reasoning=count(dig(usage, "output_tokens_details", "reasoning_tokens")),
        billed_usd=charges.billed(usage),
    )
