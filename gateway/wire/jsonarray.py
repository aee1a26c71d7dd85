"""A JSON array of objects, framed as it arrives."""

import re

from gateway.wire.sse import Event

_TOKEN = re.compile(rb'[{}"]')
_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)


class ArrayParser:
    """Like `sse.Parser`: an event for each object, whose `raw` begins with the bracket or comma before it."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._at = self._depth = self._start = 0
        self._in_string = False

    @property
    def pending(self) -> int:
        return len(self._buffer)

    def feed(self, chunk: bytes) -> list[Event]:
        buffer = self._buffer
        buffer += chunk
        events: list[Event] = []
        while True:
            if self._in_string:
                rest = _REST_OF_STRING.match(buffer, self._at)
                assert rest
                self._at = rest.end()
                if buffer[self._at : self._at + 1] != b'"':
                    return events
                self._at, self._in_string = self._at + 1, False
            if not (token := _TOKEN.search(buffer, self._at)):
                self._at = len(buffer)
                return events
            self._at = token.end()
            if token[0] == b'"':
                self._in_string = True
            elif token[0] == b"{":
                self._start = self._start if self._depth else token.start()
                self._depth += 1
            elif self._depth > 1:
                self._depth -= 1
            elif self._depth:
                events.append(Event("", bytes(buffer[self._start : self._at]), bytes(buffer[: self._at])))
                del buffer[: self._at]
                self._at = self._depth = 0

    def close(self) -> list[Event]:
        """The closing bracket, or an object that was cut short."""
        raw, cut = bytes(self._buffer), self._depth > 0
        self._buffer.clear()
        return [Event("", raw[self._start :] if cut else None, raw)] if raw else []
