"""Pieces that several protocols read the same way."""

import re
from collections.abc import Sequence
from itertools import takewhile
from operator import is_
from typing import Literal

from gateway.wire.jsonio import Json, Object, Path, arr, compact, count, dig, loads, obj, string
from gateway.wire.view import Block, Kind, Media, Request, ToolCall

MARK_KEYS = ("cache_control", "prompt_cache_breakpoint")
_LIFETIME = re.compile(r"(\d{1,6})([smh])")
_SECONDS = {"s": 1, "m": 60, "h": 3600}


def lifetime(value: Json) -> int | None:
    """Seconds in "5m" or "1h"."""
    match = _LIFETIME.fullmatch(string(value))
    return int(match[1]) * _SECONDS[match[2]] if match else None


def mark_of(holder: Object) -> int | None:
    if control := holder.get("cache_control"):
        return lifetime(obj(control).get("ttl")) or 300
    return 1800 if holder.get("prompt_cache_breakpoint") else None


def whole(kind: Kind, path: Path, item: Object) -> Block:
    """A block for an entire object. Its cache mark stays out, so that moving the mark does not change the block."""
    mark = mark_of(item)
    if mark is not None:
        item = {key: value for key, value in item.items() if key not in MARK_KEYS}
    return Block(kind, path, item, mark=mark)


def text_part(kind: Kind, path: Path, part: Object, key: str = "text") -> Block:
    """A block for a part's text alone, so that it equals the same text sent as a bare string."""
    if isinstance(part.get(key), str):
        return Block(kind, (*path, key), part[key], mark=mark_of(part))
    return whole(kind, path, part)


def media_part(path: Path, part: Object, media: Media) -> Block:
    block = whole("media", path, part)
    block.media = media
    block.label = media.type
    block.shown = ""
    return block


def media_type(mime: str) -> Literal["image", "document", "audio", "video"]:
    match mime.partition("/")[0]:
        case "image":
            return "image"
        case "audio":
            return "audio"
        case "video":
            return "video"
    return "document"


def inline_data(url: Json) -> str | None:
    """The base64 in a data: URL, or bare base64; None for a link."""
    text = string(url)
    if text.startswith("data:"):
        return text.partition(",")[2]
    return text if text and "://" not in text[:16] else None


def call_block(path: Path, item: Object, call: ToolCall, arguments: Json) -> Block:
    block = whole("tool_call", path, item)
    block.call = call
    block.label = call.name
    block.namespace = call.namespace
    block.call_id = call.id
    block.hosted = call.hosted
    block.shown = "" if arguments is None else arguments
    return block


def json_call(call_id: Json, name: Json, arguments: Json, namespace: Json = "") -> ToolCall:
    """A call whose arguments should be JSON, given as text or already parsed."""
    call = ToolCall(string(call_id), string(name), {} if arguments is None else arguments, string(namespace))
    if isinstance(arguments, str):
        try:
            call.arguments = loads(arguments) if arguments.strip() else {}
        except ValueError:
            call.complete = False
    return call


def as_text(value: Json) -> str:
    """A value that should be text. Any other is spelled out, so that nothing in it goes unread."""
    if isinstance(value, str):
        return value
    return compact(value) if value else ""


def as_results(blocks: list[Block], path: Path, call_id: str, origin: Block | None) -> list[Block]:
    """Tie the content of the tool result at a path to the call that it answers."""
    for block in blocks:
        block.call_id = call_id
        block.result_path = path
        if origin and block.kind == "tool_result":
            block.label = origin.label
            block.namespace = origin.namespace
    return blocks


def already_read(path: Path, entries: Json, earlier: Sequence[Request]) -> tuple[int, list[Block]]:
    """How many leading entries of a list are an earlier request's very objects, and their blocks there."""
    best = None
    most = 0
    for request in earlier if isinstance(entries, list) else ():
        old = arr(dig(request.body, *path))
        # The entry of the last block is read anew, since a mark for the whole request may sit on that block.
        last = request.blocks[-1].path if request.blocks else ()
        limit = last[len(path)] if last[: len(path)] == path and len(last) > len(path) else len(old)
        same = len(list(takewhile(bool, map(is_, old[: count(limit) or 0], entries))))
        if same > most:
            best = request
            most = same
    if best is None:
        return 0, []
    end = (*path, most)
    blocks = [block for block in best.blocks if path < block.path < end]
    return (most if blocks else 0), blocks  # a list beside an envelope was never read


def has_turns(messages: Json) -> bool:
    """Whether a value is a list of messages that each have a role."""
    return bool(arr(messages)) and all(string(dig(message, "role")) for message in messages)


def calls_in(blocks: list[Block]) -> dict[str, Block]:
    return {block.call_id: block for block in blocks if block.call}


def pick(body: Object, *keys: str) -> Object:
    return {key: body[key] for key in keys if body.get(key) is not None}


def has_hidden_content(request: Request) -> bool:
    """Provider tools and files add tokens that the body gives no measure of."""
    return any(
        (block.hosted and block.kind != "deferred_tool")
        or (block.media is not None and block.media.data is None and block.media.type != "image")
        for block in request.blocks
    )


def remove_tools(request: Request, tools: list[Block]) -> None:
    """Delete schemas from their lists, last first so that the paths stay true."""
    for block in sorted(tools, key=lambda block: block.path, reverse=True):
        holder: Json = request.body
        for step in block.path[:-1]:
            holder = holder[step]
        if isinstance(holder, list) and isinstance(index := block.path[-1], int):
            del holder[index]


def lower_limit(holder: Object, key: str, limit: int) -> None:
    current = holder.get(key)
    holder[key] = min(current, limit) if isinstance(current, int) else limit


def error_message(error: Json) -> str:
    """One line from an error object, its code included since that often names the cause."""
    if not isinstance(error, dict):
        return string(error) or "error"
    code = string(error.get("code")) or string(error.get("status")) or string(error.get("type"))
    return ": ".join(filter(None, (code, string(error.get("message"))))) or "error"


def openai_error(status: int, message: str) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": "gateway_error"}}


def tidy_openai_tools(body: Object, dropped: list[Block]) -> None:
    """Providers refuse a tool choice that names a missing tool, or any choice with no tools."""
    choice = obj(body.get("tool_choice"))
    if (choice.get("name") or obj(choice.get("function")).get("name")) in [block.label for block in dropped]:
        del body["tool_choice"]
    if body.get("tools") == []:
        for key in ("tools", "tool_choice", "parallel_tool_calls"):
            body.pop(key, None)


def is_openai_reasoning_model(model: str | None) -> bool:
    return bool(re.match(r"o\d|gpt-([5-9]|[1-2]\d)", model or ""))
