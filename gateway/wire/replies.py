"""A reply's bytes, streamed or not, whole or cut short, as one `Reply`."""

import re
from collections.abc import Iterable

from gateway.wire import framing, limits
from gateway.wire.jsonio import CROWDED, Json, is_crowded, loads
from gateway.wire.protocol import Protocol
from gateway.wire.view import Reply

_OVERFLOW = re.compile(
    r"prompt is too long|context_length_exceeded|exceed_context_size|maximum (context|prompt) length"
    r"|exceeds? the (maximum number of tokens|(available )?context)|context.window.exceeded|exceed context limit"
    r"|input is too long|input token count.{0,40}exceeds",
    re.IGNORECASE,
)


def read(protocol: Protocol, body: bytes, path: str = "") -> Reply:
    """Framing is judged by the bytes, since some providers mislabel it. Raises ValueError if none fits."""
    if is_crowded(body):
        raise ValueError(CROWDED)
    layout = framing.recognise(body, protocol.stream_at(path))
    if layout is framing.ONE_DOCUMENT:
        return _checked(protocol.read_reply(loads(body)))
    if layout is None:
        raise ValueError("neither JSON nor an event stream")
    return from_events(protocol, layout.read(body))


def from_events(protocol: Protocol, events: Iterable[Json]) -> Reply:
    documents = [event for event in events if isinstance(event, dict)]
    reply = protocol.read_reply(protocol.assemble(documents))
    reply.limit_readings = [reading for event in documents for reading in limits.in_event(event)]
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


def _checked(reply: Reply) -> Reply:
    if reply.error and _OVERFLOW.search(reply.error):
        reply.limit = "context"
    return reply
