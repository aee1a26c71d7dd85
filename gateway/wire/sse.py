"""Server-sent events, framed on bytes so that no character can be split or mistaken for a line end."""

import re
from typing import NamedTuple

# A blank line: two line ends, where CRLF is one line end and never two.
_BLANK_LINE = re.compile(rb"\n\n|\n\r\n?|\r\r\n?")
_TWO_LINE_FEEDS = re.compile(rb"\n\n")  # the same where there is no CR, and found several times faster
_USUAL_EVENT = re.compile(rb"(?:event: ([\w.]+)\n)?data: (.*)\n\n")
_CR = ord("\r")
BOM = b"\xef\xbb\xbf"


class Event(NamedTuple):
    name: str
    data: bytes | None  # None for a comment or a blank
    raw: bytes  # the exact bytes, terminator included


def encode(data: bytes, name: str = "", newline: bytes = b"\n") -> bytes:
    head = b"event: " + name.encode() + newline if name else b""
    return head + b"".join(b"data: " + line + newline for line in data.split(b"\n")) + newline


def with_data(event: Event, data: bytes) -> bytes:
    """The event with other data. Its id and its other fields stay, so that a client can still resume."""
    lines = event.raw.removeprefix(BOM).splitlines()
    return b"".join(line + b"\n" for line in lines if line and line.partition(b":")[0] != b"data") + encode(data)


class Parser:
    """Feed it chunks; the `raw` of all events, joined, is the input."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    @property
    def pending(self) -> int:
        return len(self._buffer)

    def feed(self, chunk: bytes) -> list[Event]:
        buffer = self._buffer
        resume = max(0, len(buffer) - 2)
        buffer += chunk
        blank_line = _BLANK_LINE if buffer.find(_CR, resume) >= 0 else _TWO_LINE_FEEDS
        events = []
        start = 0
        for blank in blank_line.finditer(buffer, resume):
            events.append(_event(bytes(buffer[start : blank.end()])))
            start = blank.end()
        del buffer[:start]
        return events

    def close(self) -> list[Event]:
        """The last event, if the stream ended without a blank line."""
        raw = bytes(self._buffer)
        self._buffer.clear()
        return [_event(raw)] if raw else []


def parse(stream: bytes) -> list[Event]:
    parser = Parser()
    return parser.feed(stream) + parser.close()


def _event(raw: bytes) -> Event:
    if _CR not in raw and (usual := _USUAL_EVENT.fullmatch(raw)):  # quicker than splitting lines
        name, only_line = usual.groups(b"")
        return Event(name.decode(), only_line, raw)
    name = b""
    data = []
    for line in raw.removeprefix(BOM).splitlines():  # on bytes this splits at CR and LF only
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
    return Event(name.decode(errors="replace"), b"\n".join(data) if data else None, raw)
