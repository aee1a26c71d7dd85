"""Reading Converse replies. They carry neither an id nor the model's name."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from gateway.wire import common
from gateway.wire.compose import present, without
from gateway.wire.converse.request import read_call
from gateway.wire.jsonio import Json, Object, count, dig, loads, obj, objects, string
from gateway.wire.view import Item, Reasoning, Reply, Text, Usage

LIMITS: dict[str, Literal["output", "context"]] = {"max_tokens": "output", "model_context_window_exceeded": "context"}
_PADDING = "p"  # a key of random length in every event


@dataclass(slots=True)
class _StreamedPart:
    """Text and reasoning have no start: their first delta opens them."""

    start: Object = field(default_factory=dict)
    deltas: list[Object] = field(default_factory=list)
    is_stopped: bool = False

    def values(self, *path: str) -> list[Json]:
        return [value for delta in self.deltas if (value := dig(delta, *path)) is not None]

    def joined(self, *path: str) -> str:
        return "".join(map(string, self.values(*path)))


def assemble(events: Iterable[Object]) -> Object:
    body: Object = {}
    parts: list[_StreamedPart] = []
    by_index: dict[int | None, _StreamedPart] = {}
    for event in events:
        name = next(iter(event), "")
        fields = obj(event.get(name))
        index = count(fields.get("contentBlockIndex"))
        if name == "contentBlockStart" or (name == "contentBlockDelta" and index not in by_index):
            by_index[index] = _StreamedPart(obj(fields.get("start")))
            parts.append(by_index[index])
        if name == "contentBlockDelta":
            by_index[index].deltas.append(obj(fields.get("delta")))
        elif name == "contentBlockStop" and index in by_index:
            by_index.pop(index).is_stopped = True
        elif name in ("messageStop", "metadata"):
            body |= without(fields, _PADDING)
        elif event.get("type") == "error":
            body["message"] = common.error_message(event.get("error"))
    content = [whole for part in parts for whole in _finished(part)]
    return body | {"output": {"message": {"role": "assistant", "content": content}}}


def _finished(part: _StreamedPart) -> list[Object]:
    if isinstance(part.start.get("toolUse"), dict):
        return [{"toolUse": part.start["toolUse"] | {"input": _arguments(part)}}]
    if result := obj(part.start.get("toolResult")):
        content = [piece for pieces in part.values("toolResult") for _, piece in objects(pieces)]
        return [{"toolResult": result | {"content": content}}]
    wholes: list[Object] = []
    if redacted := part.joined("reasoningContent", "redactedContent"):
        wholes.append({"reasoningContent": {"redactedContent": redacted}})
    elif part.values("reasoningContent"):
        signature = part.joined("reasoningContent", "signature") or None
        reasoning = present(text=part.joined("reasoningContent", "text"), signature=signature)
        wholes.append({"reasoningContent": {"reasoningText": reasoning}})
    if citations := part.values("citation"):
        wholes.append({"citationsContent": {"content": [{"text": part.joined("text")}], "citations": citations}})
    elif part.values("text"):
        wholes.append({"text": part.joined("text")})
    return wholes


def _arguments(part: _StreamedPart) -> Json:
    text = part.joined("toolUse", "input")
    if not text.strip():
        return {} if part.is_stopped else "{"  # cut before any argument arrived
    try:
        return loads(text)
    except ValueError:
        return text


def read(body: Object) -> Reply:
    stop = string(body.get("stopReason")) or None
    tier = string(dig(body, "serviceTier", "type"))
    reply = Reply(
        body,
        items=[item for _, part in objects(dig(body, "output", "message", "content")) if (item := _item(part))],
        usage=_usage(obj(body.get("usage"))),
        stop=stop,
        limit=LIMITS.get(stop or ""),
        ended=stop is not None,
        error=string(body.get("message") or body.get("Message")) or None,
        tier={"service_tier": tier} if tier else {},
    )
    if "inputTokens" in body:  # the answer to CountTokens
        reply.usage = Usage(input=count(body["inputTokens"]), output=0)
        reply.ended = True
    return reply


def _item(part: Object) -> Item | None:
    if call := read_call(part):
        return call
    if "text" in part:
        return Text(string(part["text"]))
    if "reasoningContent" in part:
        return Reasoning(string(dig(part, "reasoningContent", "reasoningText", "text")))
    if cited := objects(dig(part, "citationsContent", "content")):
        return Text("".join(string(piece.get("text")) for _, piece in cited))
    return None


def _usage(usage: Object) -> Usage:
    """`inputTokens` leaves out what was read from the cache or written to it."""
    fresh = count(usage.get("inputTokens"))
    cached = count(usage.get("cacheReadInputTokens"))
    written = count(usage.get("cacheWriteInputTokens"))
    details = [entry for _, entry in objects(usage.get("cacheDetails"))]
    long = sum(count(entry.get("inputTokens")) or 0 for entry in details if entry.get("ttl") == "1h")
    return Usage(
        input=None if fresh is None else fresh + (cached or 0) + (written or 0),
        cache_read=cached,
        cache_write=written,
        cache_write_long=None if written is None else min(long, written),
        output=count(usage.get("outputTokens")),
    )
