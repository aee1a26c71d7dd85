"""Reading and editing Chat Completions requests."""

import re
from collections.abc import Sequence

from gateway.wire import common
from gateway.wire.jsonio import Json, Object, Path, count, dig, obj, objects, string
from gateway.wire.view import Block, Endpoint, Kind, Media, Request, ToolCall

_PATH = re.compile(r"(?P<prefix>.*?)(/deployments/(?P<model>[^/]+))?/chat/completions")
_ROLES: dict[str, Kind] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool_result",
    "function": "tool_result",
}
_CACHE_SETTINGS = (
    "tool_choice",
    "reasoning_effort",
    "reasoning",
    "thinking",
    "response_format",
    "verbosity",
    "prompt_cache_key",
    "service_tier",
)
_LIMITS = ("max_completion_tokens", "max_tokens")
_OPTIONS = ("model", "tools", "functions", "stream", "temperature", *_LIMITS)
ARGUMENT_KEYS = {"function": "arguments", "custom": "input"}  # by the kind of call
SIGNS = (b'"messages"',)
STORED_PATH = re.compile(r".*/chat/completions/(?P<id>[^/]+)")

type Form = tuple[str, Object]  # a kind of call, and the object that has the call's name and arguments


def match(path: str) -> Endpoint | None:
    matched = _PATH.fullmatch(path)
    if not matched:
        return None
    return Endpoint(model=matched["model"], vendor="openai" if matched["prefix"] in ("", "/v1") else None)


def is_request(body: Object) -> bool:
    """Messages with no option beside them are being stored, as in a thread."""
    return common.has_turns(body.get("messages")) and any(key in body for key in _OPTIONS)


def read(body: Object, endpoint: Endpoint, earlier: Sequence[Request] = ()) -> Request:
    blocks = [_schema((key, index), tool) for key in ("tools", "functions") for index, tool in objects(body.get(key))]
    start, known = common.already_read(("messages",), body.get("messages"), earlier)
    blocks += known
    calls = common.calls_in(known)
    for index, message in objects(body.get("messages"), start):
        blocks += _message(("messages", index), message, calls)
    marks = [block.mark for block in blocks if block.mark]
    request = Request(
        body,
        model=string(body.get("model")) or endpoint.model,
        stream=body.get("stream") is True,
        blocks=blocks,
        max_output=next((count(body[key]) for key in _LIMITS if body.get(key) is not None), None),
        cache_ttl=common.lifetime(dig(body, "prompt_cache_options", "ttl")) or min(marks, default=None),
        settings=common.pick(body, *_CACHE_SETTINGS),
    )
    request.hidden = "web_search_options" in body or common.has_hidden_content(request)
    return request


def calls_in(message: Object) -> list[Object]:
    """The calls of a reply's message or delta, less the empty ones that some vendors send in place of none."""
    calls = [item for _, item in objects(message.get("tool_calls")) if item.get("id") or filled_forms(item)]
    legacy = message.get("function_call")
    if isinstance(legacy, dict) and filled_forms(legacy):
        calls.append(legacy)
    return calls


def filled_forms(item: Object) -> list[Form]:
    """The forms of a call that are not left empty."""
    forms = []
    # The last is the older `function_call`, which has no wrapper.
    for kind, body in (("function", item.get("function")), ("custom", item.get("custom")), ("function", item)):
        if isinstance(body, dict) and (body.get("name") or body.get(ARGUMENT_KEYS[kind])):
            forms.append((kind, body))
    return forms


def form_of(item: Object) -> Form:
    """The form that counts. Snowflake sends an empty `custom` beside each function."""
    forms = filled_forms(item)
    return forms[0] if forms else ("function", {})


def read_call(item: Object) -> ToolCall:
    kind, body = form_of(item)
    if kind == "function":
        return common.json_call(item.get("id"), body.get("name"), body.get("arguments"))
    return ToolCall(string(item.get("id")), string(body.get("name")), common.as_text(body.get("input")), freeform=True)


def _schema(path: Path, tool: Object) -> Block:
    block = common.whole("tool", path, tool)
    name = string(dig(tool, "function", "name") or dig(tool, "custom", "name") or tool.get("name"))
    block.label, block.hosted, block.freeform = name or string(tool.get("type")), not name, "custom" in tool
    return block


def _message(path: Path, message: Object, calls: dict[str, Block]) -> list[Block]:
    kind = _ROLES.get(string(message.get("role")), "user")
    blocks = []
    if kind == "assistant":
        blocks += _reasoning(path, message)
    blocks += _content(kind, (*path, "content"), message.get("content"))
    items = [((*path, "tool_calls", index), item) for index, item in objects(message.get("tool_calls"))]
    if legacy := obj(message.get("function_call")):
        items.append(((*path, "function_call"), legacy))
    for where, item in items:
        call = read_call(item)
        calls[call.id] = common.call_block(where, item, call, dig(item, "function", "arguments") or call.arguments)
        blocks.append(calls[call.id])
    if blocks and (mark := common.mark_of(message)):
        blocks[-1].mark = mark
    if kind == "tool_result":
        call_id = string(message.get("tool_call_id"))
        common.as_results(blocks, path, call_id, calls.get(call_id))
    return blocks


def _reasoning(path: Path, message: Object) -> list[Block]:
    """Vendors send the same reasoning under up to three keys; the model reads it once."""
    blocks = [
        Block("reasoning", (*path, key), message[key]) for key in ("reasoning_content", "reasoning") if message.get(key)
    ]
    if details := objects(message.get("reasoning_details")):
        text = "".join(string(item.get("text") or item.get("summary")) for _, item in details)
        block = Block("reasoning", (*path, "reasoning_details"), message["reasoning_details"], shown=text)
        block.opaque = sum(len(string(item.get("data"))) for _, item in details)
        blocks.append(block)
    for block in blocks[1:]:
        block.shown = ""
    return blocks


def _content(kind: Kind, path: Path, content: Json) -> list[Block]:
    if isinstance(content, str):
        return [Block(kind, path, content)] if content or kind == "tool_result" else []
    return [_part(kind, (*path, index), part) for index, part in objects(content)]


def _part(kind: Kind, path: Path, part: Object) -> Block:
    type_ = string(part.get("type"))
    source = part.get(type_)
    url = source if isinstance(source, str) else dig(source, "url")
    match type_:
        case "image_url":
            media = Media("image", common.inline_data(url), dig(source, "detail") == "low")
        case "input_audio":
            media = Media("audio", common.inline_data(dig(source, "data") or source))
        case "video_url":
            media = Media("video", common.inline_data(url))
        case "file" | "document_url":
            media = Media("document", common.inline_data(dig(source, "file_data") or url))
        case "thinking":
            return common.whole("reasoning", path, part)
        case _:
            return common.text_part(kind, path, part)
    return common.media_part(path, part, media)


def cap_output(request: Request, limit: int) -> None:
    # OpenAI's reasoning models refuse max_tokens; many other vendors know nothing else.
    default = _LIMITS[0] if common.is_openai_reasoning_model(request.model) else _LIMITS[1]
    for key in [key for key in _LIMITS if request.body.get(key) is not None] or [default]:
        common.lower_limit(request.body, key, limit)


def drop_tools(request: Request, tools: list[Block]) -> None:
    common.remove_tools(request, tools)
    common.tidy_openai_tools(request.body, tools)


def disable_thinking(request: Request) -> None:
    """Each vendor has its own switch and may refuse the others', so use the one that the request shows."""
    body = request.body
    switches = {"reasoning_effort": "none", "thinking": {"type": "disabled"}, "enable_thinking": False}
    switches["reasoning"] = {"effort": "none"}
    used = {key: value for key, value in switches.items() if key in body}
    if "enable_thinking" in obj(body.get("chat_template_kwargs")):
        body["chat_template_kwargs"]["enable_thinking"] = False
    elif not used and common.is_openai_reasoning_model(request.model):
        used = {"reasoning_effort": "none"}
    body.update(used)
