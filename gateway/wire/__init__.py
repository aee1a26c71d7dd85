"""Bytes to one neutral view and back. No I/O; the only place that knows a protocol."""

import re

from gateway.wire import anthropic, chat, gemini, responses
from gateway.wire.protocol import Protocol
from gateway.wire.view import Endpoint

__all__ = ["PROTOCOLS", "Protocol", "detect", "is_unread_model_path", "stored_reply"]

PROTOCOLS: dict[str, Protocol] = {
    protocol.name: protocol for protocol in (anthropic.PROTOCOL, chat.PROTOCOL, responses.PROTOCOL, gemini.PROTOCOL)
}

_STORED_REPLIES = (
    (re.compile(r".*/responses/(?!compact$|input_tokens$)[^/]+(/cancel)?"), responses.PROTOCOL),
    (re.compile(r".*/chat/completions/[^/]+"), chat.PROTOCOL),
)
_UNREAD = re.compile(
    r"/interactions(/[^/]+)?$|/(converse(-stream)?|invoke(-with-response-stream)?|api/chat|realtime)$|Bidi"
    r"|/messages/batches/[^/]+/results$"
)


def detect(path: str) -> tuple[Protocol, Endpoint] | None:
    """The protocol that a URL path belongs to, under any prefix."""
    path = path.partition("?")[0].rstrip("/")
    for protocol in PROTOCOLS.values():
        if endpoint := protocol.match(path):
            return protocol, endpoint
    return None


def stored_reply(path: str) -> Protocol | None:
    """The protocol of a path that fetches an earlier or background reply."""
    return next((protocol for pattern, protocol in _STORED_REPLIES if pattern.fullmatch(path)), None)


def is_unread_model_path(path: str) -> bool:
    """Whether a path is of a model API that can return tool calls and that no protocol here reads."""
    return bool(_UNREAD.search(path)) and detect(path) is None
