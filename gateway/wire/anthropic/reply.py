"""Reading Messages replies."""

from collections import defaultdict
from collections.abc import Iterable

from gateway.wire import common
from gateway.wire.anthropic import usage as usages
from gateway.wire.anthropic.request import read_call
from gateway.wire.jsonio import Json, Object, arr, count, dig, loads, obj, objects, string
from gateway.wire.view import Reasoning, Reply, Text, Usage

_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "compaction_delta": "content",
    "input_json_delta": "partial_json",
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


def assemble(events: Iterable[Object]) -> Object:
    message: Object = {}
    usage: Object = {}
    blocks: list[tuple[Object, dict[str, list[Json]]]] = []
    by_index: dict[int | None, tuple[Object, dict[str, list[Json]]]] = {}
    stopped: set[int] = set()
    for event in events:
        index = event.get("index")
        index = index if type(index) is int else count(index)
        match event.get("type"):
            case "content_block_delta" if index in by_index:
                block, pieces = by_index[index]
                delta = obj(event.get("delta"))
                kind = delta.get("type")
                if name := type(kind) is str and _DELTA_FIELDS.get(kind):
                    pieces[name].append(delta.get(name))
                elif "citation" in delta:
                    block["citations"] = [*arr(block.get("citations")), delta["citation"]]
            case "content_block_start":
                by_index[index] = dict(obj(event.get("content_block"))), defaultdict(list)
                blocks.append(by_index[index])
            case "content_block_stop" if index in by_index:
                block, _ = by_index.pop(index)
                stopped.add(id(block))
                if event.get("incomplete"):
                    blocks = [entry for entry in blocks if entry[0] is not block]
            case "message_start":
                message = dict(obj(event.get("message")))
                # The output count here is a placeholder; only message_delta reports it.
                usage = {key: value for key, value in obj(message.get("usage")).items() if key != "output_tokens"}
            case "message_delta":
                message |= obj(event.get("delta"))
                usage = usages.updated(usage, obj(event.get("usage")))
                message |= common.pick(event, "context_management", "diagnostics")
            case "error":
                message["error"] = event.get("error") or "error"
    opening = [part for _, part in objects(message.get("content"))]
    content = [_finish(block, pieces, id(block) in stopped) for block, pieces in blocks]
    return message | {"content": opening + content, "usage": usage}


def _finish(block: Object, pieces: dict[str, list[Json]], stopped: bool) -> Object:
    joined = {name: "".join([text for text in texts if type(text) is str]) for name, texts in pieces.items()}
    arguments = joined.pop("partial_json", "")
    for name, text in joined.items():
        block[name] = string(block.get(name)) + text
    if arguments.strip():
        try:
            block["input"] = loads(arguments)
        except ValueError:
            block["input"] = arguments
    elif "input" in block and not stopped and not block["input"]:
        block["input"] = "{"  # cut before any argument arrived
    return block


def read(body: Object) -> Reply:
    stop = string(body.get("stop_reason")) or None
    usage = obj(body.get("usage"))
    reply = Reply(
        body,
        id=string(body.get("id")) or None,
        model=string(body.get("model")) or None,
        usage=usages.read(body),
        stop=stop,
        limit="output" if stop == "max_tokens" else "context" if stop == "model_context_window_exceeded" else None,
        ended=stop is not None,
        error=common.error_message(body["error"]) if body.get("error") else None,
        tier=usages.tier(usage),
        diagnosis=dig(body, "diagnostics", "cache_miss_reason"),
        context_edits=[
            string(edit.get("type")) for _, edit in objects(dig(body, "context_management", "applied_edits"))
        ],
    )
    if "input_tokens" in body:  # the answer to count_tokens
        reply.usage, reply.ended = Usage(input=count(body["input_tokens"]), output=0), True
    for _, part in objects(body.get("content")):
        match part.get("type"):
            case "text":
                reply.items.append(Text(string(part.get("text"))))
            case "thinking" | "redacted_thinking":
                reply.items.append(Reasoning(string(part.get("thinking"))))
            case "tool_use" | "server_tool_use" | "mcp_tool_use":
                reply.items.append(read_call(part))
    return reply


def error_body(status: int, message: str) -> Json:
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}
