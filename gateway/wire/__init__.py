"""Bytes to one neutral view and back. No I/O; the only place that knows a protocol."""

from dataclasses import dataclass

from gateway.wire import anthropic, bedrock, chat, converse, gemini, responses
from gateway.wire.jsonio import dumps, loads_if_sparse, obj
from gateway.wire.other_paths import unlisted
from gateway.wire.protocol import Protocol
from gateway.wire.view import Endpoint

__all__ = [
    "PROTOCOLS",
    "Protocol",
    "StoredReply",
    "detect",
    "detect_by_shape",
    "error_reply",
    "stored_reply",
    "unlisted",
]

# Where a path or a body fits several, the first one has it.
PROTOCOLS: dict[str, Protocol] = {
    protocol.name: protocol
    for protocol in (
        anthropic.PROTOCOL,
        chat.PROTOCOL,
        responses.PROTOCOL,
        gemini.PROTOCOL,
        converse.PROTOCOL,
    )
}


@dataclass(frozen=True, slots=True)
class StoredReply:
    """An earlier or background reply that the provider keeps."""

    protocol: Protocol
    id: str


def detect(path: str) -> tuple[Protocol, Endpoint] | None:
    """The protocol that a URL path belongs to, under any prefix."""
    path = _bare(path)
    for protocol in PROTOCOLS.values():
        if endpoint := protocol.match(path):
            return protocol, endpoint
    return None


def detect_by_shape(body: bytes, path: str = "") -> tuple[Protocol, Endpoint] | None:
    """The protocol that a body is plainly a request of, for a path that `detect` does not know."""
    candidates = [protocol for protocol in PROTOCOLS.values() if any(sign in body for sign in protocol.request_signs)]
    if not candidates:
        return None
    document = obj(loads_if_sparse(body))
    if call := bedrock.call_at(path):  # an ARN need not name its model
        return next(((protocol, call.endpoint) for protocol in candidates if protocol.invoke_key in document), None)
    for protocol in candidates:
        if protocol.is_request(document):
            return protocol, Endpoint()
    return None


def stored_reply(path: str) -> StoredReply | None:
    """The reply that a path fetches, if it fetches one."""
    path = _bare(path)
    for protocol in PROTOCOLS.values():
        if protocol.stored_path and (match := protocol.stored_path.fullmatch(path)):
            return StoredReply(protocol, match["id"])
    return None


def error_reply(protocol: Protocol, path: str, status: int, message: str) -> tuple[bytes, dict[str, str]]:
    """The JSON body and the headers of an error, as the client that posts to this path expects them."""
    if bedrock.call_at(path):
        return dumps({"message": message}), {"x-amzn-errortype": bedrock.error_type(status)}
    return dumps(protocol.error_body(status, message)), {}


def _bare(path: str) -> str:
    return path.partition("?")[0].rstrip("/")
