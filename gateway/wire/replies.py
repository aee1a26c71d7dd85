"""A reply's bytes, streamed or not, whole or cut short, as one `Reply`."""

import re
from collections.abc import Iterable

from gateway.wire import jsonarray, sse
from gateway.wire.jsonio import CROWDED, Json, is_crowded, loads, loads_or_none
from gateway.wire.protocol import Protocol
from gateway.wire.view import Reply

_OVERFLOW = re.compile(
    r"prompt is too long|context_length_exceeded|exceed_context_size|maximum (context|prompt) length"
    r"|exceeds? the (maximum number of tokens|(available )?context)|context.window.exceeded|exceed context limit"
    r"|input is too long|input token count.{0,40}exceeds",
    re.IGNORECASE,
)
_DATA_LINE = re.compile(rb"\ndata:(.*)")
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")


def read(protocol: Protocol, body: bytes) -> Reply:
    """Framing is judged by the bytes, since some providers mislabel it. Raises ValueError if none fits."""
    if is_crowded(body):
        raise ValueError(CROWDED)
    if _JSON_START.match(body):
        if body.lstrip().startswith(b"["):
            whole = loads_or_none(body)
            return from_events(
                protocol,
                whole
                if isinstance(whole, list)
                else [loads_or_none(one.data or b"") for one in jsonarray.ArrayParser().feed(body)],
            )
        return _checked(protocol.read_reply(loads(body)))
    if simple := _one_line_events(body):
        return from_events(protocol, simple)
    events = [event.data for event in sse.parse(body) if event.data]
    if not events:
        raise ValueError("neither JSON nor an event stream")
    return from_events(protocol, map(loads_or_none, events))


def from_events(protocol: Protocol, events: Iterable[Json]) -> Reply:
    reply = protocol.read_reply(protocol.assemble([event for event in events if isinstance(event, dict)]))
    reply.streamed = True
    return _checked(reply)


def read_error(protocol: Protocol, body: bytes) -> Reply:
    """The body of a failed call. A load balancer's may be any JSON, or a page."""
    try:
        reply = read(protocol, body)
    except ValueError:
        reply = Reply()
    reply.error = reply.error or " ".join(body[:2000].decode(errors="replace").split()) or None
    return _checked(reply)


def _one_line_events(body: bytes) -> list[Json] | None:
    """Nearly every stream has one line of JSON an event; parsing those as one array is four times faster."""
    if body.startswith(sse.BOM) or (b"\r" in body and b"\rdata:" in body):
        return None
    data = _DATA_LINE.findall(b"\n" + body)
    if data and data[-1].strip() == b"[DONE]":
        data.pop()
    events = loads_or_none(b"[" + b",".join(data) + b"]")
    return events if isinstance(events, list) and len(events) == len(data) else None


def _checked(reply: Reply) -> Reply:
    if reply.error and _OVERFLOW.search(reply.error):
        reply.limit = "context"
    return reply
