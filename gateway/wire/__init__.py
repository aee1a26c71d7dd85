"""Bytes to one neutral view and back. No I/O; the only place that knows a protocol."""

from gateway.wire import anthropic, chat, gemini, responses
from gateway.wire.protocol import Protocol
from gateway.wire.view import Endpoint

PROTOCOLS: dict[str, Protocol] = {
    protocol.name: protocol for protocol in (anthropic.PROTOCOL, chat.PROTOCOL, responses.PROTOCOL, gemini.PROTOCOL)
}


def detect(path: str) -> tuple[Protocol, Endpoint] | None:
    """The protocol that a URL path belongs to, under any prefix."""
    path = path.partition("?")[0].rstrip("/")
    for protocol in PROTOCOLS.values():
        if endpoint := protocol.match(path):
            return protocol, endpoint
    return None
