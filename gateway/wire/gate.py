"""A reply's bytes with its tool calls held until they are judged. What is allowed leaves as the bytes that came.

feed(chunk) ... take()            what may go at once
for held in gate.unjudged(): ...  set `judged`, and `stand_in` to deny
take()                            what the verdicts released
"""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from gateway.wire import PROTOCOLS, jsonarray, sse
from gateway.wire.holding import PendingCall, Piece, Unjudgeable
from gateway.wire.jsonio import CROWDED, Object, dumps, is_crowded, loads, string
from gateway.wire.protocol import Protocol
from gateway.wire.view import ToolCall

MAX_HELD = 32 << 20
_STEP = 1 << 16  # parsed at a time, so that the limit is met before millions of events exist
_ESCAPED_LETTER = re.compile(rb"\\u00[4-7]")  # JSON could spell a sign this way


@dataclass(slots=True)
class _Entry:
    event: sse.Event
    document: Object | None = None
    pieces: list[Piece] | None = None


class Gate:
    """Takes whole events, as a WebSocket delivers them."""

    def __init__(self, protocol: Protocol | None, wanted: Callable[[ToolCall], bool]) -> None:
        protocol = protocol or PROTOCOLS["openai-chat"]
        self._protocol, self._holding = protocol, protocol.holding
        self._follower = self._holding.follower(wanted)
        self._queue: deque[_Entry] = deque()
        self._held_bytes = 0

    @property
    def is_holding(self) -> bool:
        return bool(self._queue)

    def push(self, event: sse.Event) -> None:
        entry = _Entry(event)
        if event.data and event.data.strip() == b"[DONE]":
            self._follower.close()
        elif event.data and (self._follower.open or self._first_sign(event.data) >= 0):
            if is_crowded(event.data):
                raise Unjudgeable(CROWDED)
            try:
                document = loads(event.data)
            except ValueError:
                raise Unjudgeable("part of the reply is not valid JSON") from None
            if not isinstance(document, dict):
                raise Unjudgeable("part of the reply is not a JSON object")
            if event.name and self._holding.named_events:
                document.setdefault("type", event.name)
            entry.document, entry.pieces = document, self._follower.see(document)
        for piece in entry.pieces or ():
            piece.held.queued += 1
        self._queue.append(entry)
        self._held_bytes += len(event.raw) + 200
        self._check_size(0)

    def close(self) -> None:
        self._follower.close()

    def calls(self) -> list[PendingCall]:
        """Every call for the harness so far, held or not, in the reply's order."""
        return self._follower.so_far()

    def unjudged(self) -> list[PendingCall]:
        found, self._follower.unjudged = self._follower.unjudged, []
        return found

    def released(self) -> list[bytes]:
        out: list[bytes] = []
        while self._queue and all(piece.held.judged or not piece.held.is_held for piece in self._queue[0].pieces or ()):
            entry = self._queue.popleft()
            self._held_bytes -= len(entry.event.raw) + 200
            for piece in entry.pieces or ():
                piece.held.queued -= 1
            denied = [piece for piece in entry.pieces or () if piece.held.stand_in]
            if not denied or entry.document is None:
                out.append(entry.event.raw)
                continue
            for piece in denied:
                if piece.whole and piece.held.stand_in:
                    self._holding.substitute(piece.value, piece.held.stand_in)
            fragments = [piece for piece in denied if not piece.whole]
            documents = self._follower.rewrite(entry.document, fragments) if fragments else [entry.document]
            out += [self._framed(document, entry.event) for document in documents]
        return out

    def _framed(self, document: Object, original: sse.Event) -> bytes:
        return dumps(document)

    def _first_sign(self, data: bytes) -> int:
        first = -1
        for sign in self._holding.signs:
            if (at := data.find(sign)) >= 0 and not 0 <= first < at:
                first = at
        if b"\\" in data and (escaped := _ESCAPED_LETTER.search(data)) and not 0 <= first < escaped.start():
            return escaped.start()
        return first

    def _check_size(self, more: int) -> None:
        if self._held_bytes + more > MAX_HELD:
            raise Unjudgeable(f"more than {MAX_HELD >> 20} MB of the reply would have to be held")


class BodyGate(Gate):
    """Takes an HTTP body in chunks. Its framing is judged by its first bytes, since providers mislabel it."""

    def __init__(self, protocol: Protocol | None, wanted: Callable[[ToolCall], bool]) -> None:
        super().__init__(protocol, wanted)
        self.framing: str | None = None  # "json", "array" or "sse"
        self._parser: sse.Parser | jsonarray.ArrayParser = sse.Parser()
        self._buffer = bytearray()
        self._passed: list[bytes] = []
        self._events = 0

    def feed(self, chunk: bytes) -> None:
        if self.framing in (None, "json"):
            self._buffer += chunk
            self._check_size(len(self._buffer))
            if (
                self.framing
                or not (start := bytes(self._buffer).removeprefix(sse.BOM).lstrip()[:1])
                or start == b"\xef"
            ):
                return
            self.framing = {b"{": "json", b"[": "array"}.get(start, "sse")
            if self.framing == "json":
                return
            self._parser = jsonarray.ArrayParser() if self.framing == "array" else self._parser
            chunk, self._buffer = bytes(self._buffer), bytearray()
        if self.framing == "sse" and not (self._queue or self._follower.open or self._parser.pending):
            # Most of a stream is text: the whole events before the first sign of a call pass unparsed.
            sign = self._first_sign(chunk)
            end = len(chunk) if sign < 0 else sign
            cut = 0
            for blank in (b"\n\n", b"\r\n\r\n"):
                if (at := chunk.rfind(blank, cut, end)) >= 0:
                    cut = at + len(blank)
            self._passed.append(chunk[:cut])
            chunk = chunk[cut:]
        for at in range(0, len(chunk), _STEP):
            for event in self._parser.feed(chunk[at : at + _STEP]):
                self.push(event)
        self._check_size(self._parser.pending)

    def push(self, event: sse.Event) -> None:
        if event.data is None and self._first_sign(event.raw) >= 0 and not event.raw.lstrip().startswith(b":"):
            raise Unjudgeable("the reply is neither JSON nor an event stream")
        super().push(event)

    def close(self) -> None:
        if self._buffer:
            body = bytes(self._buffer)
            self.push(sse.Event("", body.removeprefix(sse.BOM).strip() or None, body))
        for event in self._parser.close():
            self.push(event)
        super().close()

    def take(self) -> bytes:
        data = b"".join(self._passed + self.released())
        self._passed.clear()
        self._events += bool(data)
        return data

    def keep_alive(self) -> bytes:
        return self._holding.keep_alive if self.framing == "sse" else b"\n"

    def failure(self, status: int, message: str) -> bytes:
        """The end of a stream that has begun, as an error."""
        document = self._holding.error_event(self._protocol.error_body(status, message))
        if self.framing == "array":
            return (b"," if self._events else b"[") + dumps(document) + b"]"
        return sse.encode(dumps(document), string(document.get("type")) if self._holding.named_events else "")

    def _framed(self, document: Object, original: sse.Event) -> bytes:
        if self.framing == "sse":
            newline = b"\r\n" if original.raw.endswith(b"\r\n") else b"\n"
            return sse.encode(dumps(document), string(document.get("type")) if original.name else "", newline)
        return original.raw[: original.raw.index(b"{")] + dumps(document)
