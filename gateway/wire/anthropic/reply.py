"""Reading Messages replies."""

from collections import defaultdict
from collections.abc import Iterable

from gateway.wire import common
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
_EXTRA_PASSES = ("compaction", "advisor_message")  # billed, but left out of the top-level counts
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
                usage |= {key: value for key, value in obj(event.get("usage")).items() if value is not None}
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
        usage=_usage(usage),
        stop=stop,
        limit="output" if stop == "max_tokens" else "context" if stop == "model_context_window_exceeded" else None,
        ended=stop is not None,
        error=common.error_message(body["error"]) if body.get("error") else None,
        tier={key: usage[key] for key in ("service_tier", "speed") if isinstance(usage.get(key), str)},
        diagnosis=dig(body, "diagnostics", "cache_miss_reason"),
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


def _counts(usage: Object) -> Usage:
    fresh = count(usage.get("input_tokens"))
    read, written = count(usage.get("cache_read_input_tokens")), count(usage.get("cache_creation_input_tokens"))
    long = count(dig(usage, "cache_creation", "ephemeral_1h_input_tokens"))
    return Usage(
        input=None if fresh is None else fresh + (read or 0) + (written or 0),
        cache_read=read,
        cache_write=written,
        cache_write_long=None if long is None else min(long, written or 0),
        output=count(usage.get("output_tokens")),
        reasoning=count(dig(usage, "output_tokens_details", "thinking_tokens")),
        searches=count(dig(usage, "server_tool_use", "web_search_requests")),
        billed_usd=common.billed(usage),
        model=string(usage.get("model")) or None,
    )


def _usage(usage: Object) -> Usage:
    total = _counts(usage)
    iterations = [entry for _, entry in objects(usage.get("iterations"))]
    if len(iterations) < 2 and not any(entry.get("type") in _EXTRA_PASSES for entry in iterations):
        return total
    extras = [_counts(entry) for entry in iterations if entry.get("type") in _EXTRA_PASSES]
    ordinary = [_counts(entry) for entry in iterations if entry.get("type") not in _EXTRA_PASSES]
    # Each pass is a request of its own, with its own model and price tier, as long as they add up.
    adds_up = (sum(one.input or 0 for one in ordinary), sum(one.output or 0 for one in ordinary))
    total.passes = (ordinary if ordinary and adds_up == (total.input, total.output) else [_counts(usage)]) + extras
    total.passes[0].searches = total.searches
    total.prompt = _counts(iterations[0]).input
    total.context = ordinary[-1].input if ordinary else total.input
    for extra in extras:
        for name in ("input", "cache_read", "cache_write", "cache_write_long", "output"):
            if value := getattr(extra, name):
                setattr(total, name, (getattr(total, name) or 0) + value)
    return total


def error_body(status: int, message: str) -> Json:
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}
