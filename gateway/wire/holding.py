"""What each protocol provides so that tool calls can be held, replaced, and later put back."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

from gateway.wire.common import MARK_KEYS
from gateway.wire.jsonio import Json, Object, dumps
from gateway.wire.view import Block, Request, ToolCall


class Unjudgeable(ValueError):
    """The reply may hold a tool call that cannot be read, so none of the rest may pass."""


@dataclass(eq=False, slots=True)
class PendingCall:
    """A tool call on its way to the harness."""

    events: list[Object] = field(default_factory=list)
    item: Object = field(default_factory=dict)  # in the provider's own form, once finished
    call: ToolCall = field(default_factory=lambda: ToolCall("", "", {}, complete=False))
    is_held: bool = True  # false for a call that no rule could match: it streams through unjudged
    is_finished: bool = False
    queued: int = 0  # its pieces that are still in the gate
    judged: bool = False
    stand_in: ToolCall | None = None  # set by the judge to deny it
    replaced: bool = False  # the stand-in's events have been sent

    @property
    def released(self) -> bool:
        """Whether all of its events have left the gate."""
        return self.is_finished and not self.queued


@dataclass(slots=True)
class Piece:
    """The part of an event that belongs to a call."""

    held: PendingCall
    value: Object
    whole: bool = False  # `value` is the entire call


def call_key(call: ToolCall) -> tuple[str, str, bytes]:
    return call.id, call.name, dumps(call.arguments)


class Follower(ABC):
    """Follows one reply's events. A reply that is not streamed is a single event."""

    repeats_calls = False

    def __init__(self, read_call: Callable[[Object], ToolCall | None], wanted: Callable[[ToolCall], bool]) -> None:
        self.open: dict[Json, PendingCall] = {}
        self.finished: dict[tuple[str, str, bytes], PendingCall] = {}
        self.unjudged: list[PendingCall] = []
        self.calls: list[PendingCall] = []
        self._read_call, self._wanted = read_call, wanted

    @abstractmethod
    def see(self, event: Object) -> list[Piece]: ...

    @abstractmethod
    def gathered(self, held: PendingCall) -> Object:
        """The call that a held call's events add up to."""

    @abstractmethod
    def rewrite(self, event: Object, denied: list[Piece]) -> list[Object]:
        """What to send for an event that has fragments of denied calls."""

    def close(self) -> None:
        for key in list(self.open):
            self.finish(key)

    def concerns(self, item: Object) -> bool:
        call = self._read_call(item)
        return call is not None and not call.hosted

    def begin(self, item: Object) -> PendingCall:
        call = self._read_call(item)
        self.calls.append(PendingCall(is_held=call is None or not call.name or self._wanted(call)))
        return self.calls[-1]

    def so_far(self) -> list[PendingCall]:
        for held in self.open.values():
            held.call = self._read_call(self.gathered(held)) or held.call
            held.call.complete = False
        return list(self.calls)

    def whole(self, item: Object) -> list[Piece]:
        """A call that stands complete in an event. One that repeats an earlier call shares its verdict."""
        call = self._read_call(item) if self.concerns(item) else None
        if call is None:
            return []
        return [
            Piece(
                (self.repeats_calls and self.finished.get(call_key(call)))
                or self._register(self.begin(item), item, call),
                item,
                whole=True,
            )
        ]

    def finish(self, key: Json) -> PendingCall:
        held = self.open.pop(key)
        item = self.gathered(held)
        call = self._read_call(item)
        if call is None:
            raise Unjudgeable("a tool call's events do not add up to a call")
        return self._register(held, item, call)

    def _register(self, held: PendingCall, item: Object, call: ToolCall) -> PendingCall:
        held.item, held.call, held.events = item, call, []
        self.finished[call_key(call)] = held
        held.is_finished = True
        if held.is_held:
            self.unjudged.append(held)
        return held


@dataclass(frozen=True, slots=True)
class Holding:
    follower: Callable[[Callable[[ToolCall], bool]], Follower]
    signs: tuple[bytes, ...]  # an event with none of these has nothing of a tool call
    substitute: Callable[[Object, ToolCall], None]  # turn a call, in place, into its stand-in
    restore: Callable[[Object, Object], None]  # turn a stand-in in a request, in place, into the original
    # Make a result's blocks say only this text, as the error of the original call.
    refuse: Callable[[Request, list[Block], Object, str], None]
    keep_alive: bytes = b": keep-alive\n\n"
    error_event: Callable[[Json], Json] = lambda body: body  # from the body of an HTTP error
    named_events: bool = False
    held_history: tuple[bytes, ...] = ()  # a request with none of these carries all of its history


def only_text(content: Json, text: str) -> Json:
    """Content that says only this, keeping the last cache mark that it had."""
    parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    marks = {key: part[key] for part in parts for key in MARK_KEYS if key in part}
    return [{"type": "text", "text": text, **marks}] if marks else text
