"""A reply's bytes with its tool calls held until they are judged. What is allowed leaves as the bytes that came.

    gate.feed(chunk)
    gate.pop_cleared_bytes()                     what may go at once
    for pending in gate.pop_calls_to_judge():    set `judged`, and `stand_in` to deny
    gate.pop_cleared_bytes()                     what waited for those verdicts

An event is parsed only if it has the sign of a call, or comes while one is open. The protocol's follower then claims
what it understands. If anything else in the event is shaped like a call, the gate raises Unjudgeable.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.wire import PROTOCOLS, framing, sse
from gateway.wire.common import openai_error
from gateway.wire.holding import CallPart, PendingCall, Unjudgeable, Wanted
from gateway.wire.jsonio import CROWDED, Json, Object, is_crowded, loads_or_none
from gateway.wire.protocol import Protocol
from gateway.wire.shapes import CallFinder, Claims

MAX_HELD = 32 << 20
_EVENT_OVERHEAD = 200  # bytes that a queued event takes beyond its own
_STEP = 1 << 16  # parsed at a time, so that the limit is met before millions of events exist
_FINDER = CallFinder(protocol.holding.shape for protocol in PROTOCOLS.values())


@dataclass(slots=True)
class _QueuedEvent:
    event: sse.Event
    document: Json = None  # if it was parsed
    parts: Sequence[CallPart] = ()


class Gate:
    """Takes whole events, as a WebSocket delivers them. With no protocol, it passes all but what looks like a call."""

    def __init__(self, protocol: Protocol | None, wanted: Wanted) -> None:
        self._protocol = protocol
        self._follower = protocol.holding.follower(wanted) if protocol else None
        self._framing: framing.Framing = framing.ONE_DOCUMENT
        self._queue: deque[_QueuedEvent] = deque()
        self._queued_bytes = 0

    @property
    def is_holding(self) -> bool:
        return bool(self._queue)

    def push(self, event: sse.Event) -> None:
        self._queue.append(self._read(event))
        self._queued_bytes += len(event.raw) + _EVENT_OVERHEAD
        self._check_size(0)

    def close(self) -> None:
        """The reply has ended, so its open calls are as finished as they will be."""
        if self._follower:
            self._follower.close()

    def calls(self) -> list[PendingCall]:
        """Every call for the harness so far, held or not, in the reply's order."""
        return self._follower.calls() if self._follower else []

    def pop_calls_to_judge(self) -> list[PendingCall]:
        """The held calls that are complete and need a verdict. Each is returned once."""
        if not self._follower:
            return []
        finished = self._follower.unjudged
        self._follower.unjudged = []
        return finished

    def pop_cleared_events(self) -> list[bytes]:
        """Remove and return the queued events, up to the first that waits for a verdict. Stand-ins are put in."""
        output: list[bytes] = []
        while self._queue:
            queued = self._queue[0]
            denied = []
            for part in queued.parts:
                if not part.pending.may_leave:
                    return output
                if part.pending.stand_in:
                    denied.append(part)
            if denied:
                output += self._with_stand_ins(queued, denied)
            else:
                output.append(queued.event.raw)
            for part in queued.parts:
                part.pending.parts_in_gate -= 1
            self._queue.popleft()
            self._queued_bytes -= len(queued.event.raw) + _EVENT_OVERHEAD
        return output

    def _read(self, event: sse.Event) -> _QueuedEvent:
        if not self._follower:
            _refuse_any_call(event)
            return _QueuedEvent(event)
        if isinstance(event, framing.Damaged):
            raise Unjudgeable(event.name)
        searched = self._framing.searched(event)
        if not event.data:
            if _has_sign(searched) and not event.raw.lstrip().startswith(b":"):
                raise Unjudgeable("the reply is neither JSON nor an event stream")
            return _QueuedEvent(event)
        if event.data.strip() == framing.DONE:
            self._follower.close()
            return _QueuedEvent(event)
        if not self._follower.open and not _has_sign(searched):
            return _QueuedEvent(event)
        document = self._framing.named(event.name, _parse(event.data))
        if not isinstance(document, dict):
            raise Unjudgeable("part of the reply is not a valid JSON object")
        parts = self._follower.follow(document)
        _refuse_unclaimed(document, self._follower.claims)
        return _QueuedEvent(event, document, parts)

    def _with_stand_ins(self, queued: _QueuedEvent, denied: list[CallPart]) -> list[bytes]:
        assert self._protocol and self._follower
        fragments = []
        for part in denied:
            assert part.pending.stand_in
            if part.is_whole:
                self._protocol.holding.substitute(part.value, part.pending.stand_in)
            else:
                fragments.append(part)
        documents: list[Object] = [queued.document]
        if fragments:
            documents = self._follower.rewrite(queued.document, fragments)
        return [self._framing.rewrite(queued.event, document) for document in documents]

    def _check_size(self, unsplit_bytes: int) -> None:
        if self._queued_bytes + unsplit_bytes > MAX_HELD:
            raise Unjudgeable(f"more than {MAX_HELD >> 20} MB of the reply would have to be held")


class BodyGate(Gate):
    """Takes an HTTP body in chunks."""

    def __init__(self, protocol: Protocol | None, wanted: Wanted, path: str = "") -> None:
        super().__init__(protocol, wanted)
        self.framing: str | None = None  # its name, once the first bytes have shown it
        self._stream = protocol.stream_at(path) if protocol else None
        self._framing = self._stream or framing.EventStream()
        self._splitter = self._framing.splitter()
        self._start = b""  # what came before the framing was known
        self._passed: list[bytes] = []
        self._has_begun = False

    @property
    def stream_type(self) -> str:
        """The content type that announces a stream."""
        return (self._stream or framing.EventStream).content_type

    @property
    def is_stream(self) -> bool:
        return self.framing not in (None, framing.ONE_DOCUMENT.name) or self.is_holding  # JSON lines have events too

    def feed(self, chunk: bytes) -> None:
        if self.framing is None:
            chunk = self._recognise_framing(chunk)
        if not (self._queue or self._splitter.pending or (self._follower and self._follower.open)):
            # Most of a stream is text: the whole events before the first sign of a call pass unparsed.
            end = self._framing.end_of_whole_events(chunk, _FINDER.first_sign)
            self._passed.append(chunk[:end])
            if end == len(chunk):
                return
            chunk = chunk[end:]
        for start in range(0, len(chunk), _STEP):
            for event in self._splitter.feed(chunk[start : start + _STEP]):
                self.push(event)
        self._check_size(self._splitter.pending)

    def close(self) -> None:
        for event in [*self._splitter.feed(self._start), *self._splitter.close()]:
            self.push(event)
        self._start = b""
        super().close()

    def pop_cleared_bytes(self) -> bytes:
        """Remove and return the bytes that may go to the client now."""
        if self._queue:
            self._passed += self.pop_cleared_events()
        data = b"".join(self._passed)
        self._passed.clear()
        if data:
            self._has_begun = True
        return data

    def keep_alive(self) -> bytes:
        return self._framing.keep_alive

    def failure(self, status: int, message: str) -> bytes:
        """The end of a stream that has begun, as an error."""
        error = openai_error(status, message)
        if self._protocol:
            error = self._protocol.error_event(self._protocol.error_body(status, message))
        return self._framing.write_last(error, self._has_begun)

    def _recognise_framing(self, chunk: bytes) -> bytes:
        """Returns the body so far once its framing is known, and nothing until then."""
        start = self._start + chunk
        recognised = framing.recognise(start, self._stream)
        if recognised is None:
            self._check_size(len(start))
            self._start = start
            return b""
        self._start = b""
        self.framing = recognised.name
        self._framing = recognised
        self._splitter = recognised.splitter()
        return start


def _has_sign(data: bytes) -> bool:
    # A zero byte is no part of JSON in UTF-8. Some clients also read UTF-16, in which no sign would be found.
    return _FINDER.first_sign(data) < len(data) or 0 in data[:8]


def _parse(data: bytes) -> Json:
    """None if the data is not JSON."""
    if is_crowded(data):
        raise Unjudgeable(CROWDED)
    return loads_or_none(data)


def _refuse_unclaimed(document: Json, claims: Claims) -> None:
    key = _FINDER.unclaimed(document, claims)
    if key is not None:
        place = f"under the key {key[:40]!r}" if key else "at the top"
        raise Unjudgeable(f"the reply has a tool call, or a piece of one, where none is expected ({place})")


def _refuse_any_call(event: sse.Event) -> None:
    data = event.data or event.raw
    if not _has_sign(data) and not _has_sign(event.name.encode()):
        return
    document = framing.ONE_DOCUMENT.named(event.name, _parse(data))
    if document is not None:
        _refuse_unclaimed(document, Claims())
    elif _FINDER.is_in_text(data):
        raise Unjudgeable("the reply has a tool call in a form that cannot be read")
