"""The ways in which a reply's JSON documents are laid out in an HTTP body."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

from gateway.wire import sse
from gateway.wire.jsonarray import ArrayParser
from gateway.wire.jsonio import Json, Object, dumps, loads, loads_if_sparse, loads_or_none, string

DONE = b"[DONE]"  # Chat's last event. Gateways in front of the other protocols add it too, so any stream may have it.
_DATA_LINE = re.compile(rb"\ndata:(.*)")
_BLANK_LINES = (b"\n\n", b"\r\n\r\n")
_FIELD_INITIALS = b"deir:"  # data, event, id, retry, or a comment
_OVERLAP = 100  # bytes; longer than the mark of any call


class Damaged(sse.Event):
    """Bytes that break their framing. `name` says how."""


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
    def read(self, body: bytes) -> list[Json]:
        """The documents of a body, whole or cut short; None for any that is not JSON."""

    @abstractmethod
    def write(self, documents: list[Object]) -> list[bytes]:
        """A whole body, as a chunk for each document."""

    @abstractmethod
    def write_last(self, document: Object, has_begun: bool) -> bytes:
        """A document that ends the body early."""

    def end_of_whole_events(self, chunk: bytes, limit_in: Callable[[bytes], int]) -> int:
        """Where the last event before a limit ends, in a chunk that begins with an event; 0 if that takes parsing."""
        return 0

    def searched(self, event: sse.Event) -> bytes:
        """The bytes in which the sign of a call would show."""
        return event.raw

    def named(self, name: str, document: Json) -> Json:
        """An event's parsed data, with what the event's name adds to it."""
        if name and isinstance(document, dict):
            document.setdefault("type", name)
        return document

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

    def read(self, body: bytes) -> list[Json]:
        documents = _one_line_events(body) or [loads_or_none(event.data) for event in sse.parse(body) if event.data]
        if not documents:
            raise ValueError("neither JSON nor an event stream")
        return documents

    def write(self, documents: list[Object]) -> list[bytes]:
        chunks = [self._encode(document) for document in documents]
        if self.ends_with_done:
            chunks.append(sse.encode(DONE))
        return chunks

    def write_last(self, document: Object, has_begun: bool) -> bytes:
        return self._encode(document)

    def end_of_whole_events(self, chunk: bytes, limit_in: Callable[[bytes], int]) -> int:
        limit = limit_in(chunk)
        if limit == len(chunk) and chunk.endswith(_BLANK_LINES):
            return limit
        end = 0
        for blank_line in _BLANK_LINES:
            position = chunk.rfind(blank_line, end, limit)
            if position >= 0:
                end = position + len(blank_line)
        return end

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

    def read(self, body: bytes) -> list[Json]:
        whole = loads_or_none(body)
        if isinstance(whole, list):
            return whole
        return [loads_or_none(event.data or b"") for event in ArrayParser().feed(body)]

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

    def read(self, body: bytes) -> list[Json]:
        return [loads(body)]

    def write(self, documents: list[Object]) -> list[bytes]:
        return [dumps(document) for document in documents]

    def write_last(self, document: Object, has_begun: bool) -> bytes:
        return dumps(document)


class _JsonLines(OneDocument):
    """JSON of no known protocol: one document, or a stream with an object a line."""

    def splitter(self) -> Splitter:
        return _WholeLines()


class _UnknownBytes(EventStream):
    """Any other content, binary too. It has no events, so each chunk stands for one."""

    def splitter(self) -> Splitter:
        return _OverlappingChunks()

    def end_of_whole_events(self, chunk: bytes, limit_in: Callable[[bytes], int]) -> int:
        return 0


class _OverlappingChunks:
    """An event's data begins with the end of the chunk before, so that a search misses nothing at a seam."""

    pending = 0

    def __init__(self) -> None:
        self._data = b""

    def feed(self, chunk: bytes) -> list[sse.Event]:
        self._data = self._data[-_OVERLAP:] + chunk
        return [sse.Event("", self._data, chunk)] if chunk else []

    def close(self) -> list[sse.Event]:
        return []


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


class _WholeLines(_WholeBody):
    """From the first line that is not a JSON object, the rest is one event: a call could span its lines."""

    _is_by_line = True

    def feed(self, chunk: bytes) -> list[sse.Event]:
        self._buffer += chunk
        if b"\n" not in chunk:
            return []
        events = []
        while self._is_by_line and (end := self._buffer.find(b"\n") + 1):
            line = bytes(self._buffer[:end])
            self._is_by_line = isinstance(loads_if_sparse(line), dict)
            if self._is_by_line:
                events.append(sse.Event("", line, line))
                del self._buffer[:end]
        return events


def _one_line_events(body: bytes) -> list[Json] | None:
    """Nearly every stream has one line of JSON an event; parsing those as one array is four times faster."""
    if body.startswith(sse.BOM) or (b"\r" in body and b"\rdata:" in body):
        return None
    data = _DATA_LINE.findall(b"\n" + body)
    if data and data[-1].strip() == DONE:
        data.pop()
    events = loads_or_none(b"[" + b",".join(data) + b"]")
    return events if isinstance(events, list) and len(events) == len(data) else None


JSON_ARRAY = JsonArray()
ONE_DOCUMENT = OneDocument()
_BY_FIRST_BYTE: dict[bytes, Framing] = {b"{": ONE_DOCUMENT, b"[": JSON_ARRAY}


def recognise(start: bytes, stream: Framing | None) -> Framing | None:
    """The framing of a body that starts so, or None if it is too early to say. Providers mislabel content types.

    `stream` is the protocol's own, if the body has a protocol.
    """
    first_byte = start.removeprefix(sse.BOM).lstrip()[:1]
    if not first_byte or sse.BOM.startswith(start):
        return None
    if first_byte == b"{" and not stream:
        return _JsonLines()
    if first_byte in _BY_FIRST_BYTE:
        return _BY_FIRST_BYTE[first_byte]
    if stream:
        return stream
    return EventStream() if first_byte in _FIELD_INITIALS else _UnknownBytes()
