"""The ways in which a reply's JSON documents are laid out in an HTTP body."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Protocol

from gateway.wire import sse
from gateway.wire.jsonarray import ArrayParser
from gateway.wire.jsonio import Object, dumps, string

DONE = b"[DONE]"  # Chat's last event. Gateways in front of the other protocols add it too, so any stream may have it.


class Splitter(Protocol):
    """Cuts chunks into events. The `raw` of all events, joined, is the input."""

    @property
    def pending(self) -> int:
        """The number of bytes that are not yet part of an event."""

    def feed(self, chunk: bytes) -> list[sse.Event]: ...

    def close(self) -> list[sse.Event]: ...


class Framing(ABC):
    """The defaults suit the framings that are JSON throughout."""

    name: ClassVar[str]
    content_type: ClassVar[str] = "application/json"
    keep_alive: bytes = b"\n"  # can be sent between any two events

    @abstractmethod
    def splitter(self) -> Splitter: ...

    @abstractmethod
    def write(self, documents: list[Object]) -> list[bytes]:
        """A whole body, as a chunk for each document."""

    @abstractmethod
    def write_last(self, document: Object, has_begun: bool) -> bytes:
        """A document that ends the body early."""

    def rewrite(self, original: sse.Event, document: Object) -> bytes:
        """A document to send in place of an event."""
        punctuation, _, _ = original.raw.partition(b"{")
        return punctuation + dumps(document)


@dataclass(frozen=True)
class EventStream(Framing):
    """Server-sent events, as one protocol writes them."""

    name = "sse"
    content_type = "text/event-stream"
    names_events: bool = False  # each event has an `event:` line that repeats its type
    ends_with_done: bool = False
    newline: bytes = b"\n"
    keep_alive: bytes = b": keep-alive\n\n"

    def splitter(self) -> Splitter:
        return sse.Parser()

    def write(self, documents: list[Object]) -> list[bytes]:
        chunks = [self._encode(document) for document in documents]
        if self.ends_with_done:
            chunks.append(sse.encode(DONE))
        return chunks

    def write_last(self, document: Object, has_begun: bool) -> bytes:
        return self._encode(document)

    def rewrite(self, original: sse.Event, document: Object) -> bytes:
        name = string(document.get("type")) if original.name else ""
        newline = b"\r\n" if original.raw.endswith(b"\r\n") else b"\n"
        return sse.encode(dumps(document), name, newline)

    def _encode(self, document: Object) -> bytes:
        name = string(document.get("type")) if self.names_events else ""
        return sse.encode(dumps(document), name, self.newline)


class JsonArray(Framing):
    """A stream that is one JSON array."""

    name = "array"

    def splitter(self) -> Splitter:
        return ArrayParser()

    def write(self, documents: list[Object]) -> list[bytes]:
        elements = [dumps(document) for document in documents]
        return [b"[", *elements[:1], *(b",\r\n" + element for element in elements[1:]), b"]"]

    def write_last(self, document: Object, has_begun: bool) -> bytes:
        opening = b"," if has_begun else b"["
        return opening + dumps(document) + b"]"


class OneDocument(Framing):
    """A reply that is not streamed, or one message of a WebSocket."""

    name = "json"

    def splitter(self) -> Splitter:
        return _WholeBody()

    def write(self, documents: list[Object]) -> list[bytes]:
        return [dumps(document) for document in documents]

    def write_last(self, document: Object, has_begun: bool) -> bytes:
        return dumps(document)


class _WholeBody:
    def __init__(self) -> None:
        self._buffer = bytearray()

    @property
    def pending(self) -> int:
        return len(self._buffer)

    def feed(self, chunk: bytes) -> list[sse.Event]:
        self._buffer += chunk
        return []

    def close(self) -> list[sse.Event]:
        body = bytes(self._buffer)
        self._buffer.clear()
        return [sse.Event("", body.removeprefix(sse.BOM), body)] if body else []


JSON_ARRAY = JsonArray()
ONE_DOCUMENT = OneDocument()
_BY_FIRST_BYTE: dict[bytes, Framing] = {b"{": ONE_DOCUMENT, b"[": JSON_ARRAY}


def recognise(start: bytes, stream: EventStream) -> Framing | None:
    """The framing of a body that starts so, or None if it is too early to say. Providers mislabel content types."""
    first_byte = start.removeprefix(sse.BOM).lstrip()[:1]
    if not first_byte or sse.BOM.startswith(start):
        return None
    return _BY_FIRST_BYTE.get(first_byte, stream)
