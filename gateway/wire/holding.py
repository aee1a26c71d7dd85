"""What each protocol provides so that tool calls can be held, replaced, and later put back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from gateway.wire.common import MARK_KEYS
from gateway.wire.jsonio import Json, Object, Path
from gateway.wire.shapes import CallShape, Claims
from gateway.wire.view import Request, ToolCall

type Wanted = Callable[[ToolCall], bool]  # whether to hold a call, knowing only its name


class Unjudgeable(ValueError):
    """The reply may hold a tool call that cannot be read, so none of the rest may pass."""


@dataclass(eq=False, slots=True)
class PendingCall:
    """A tool call on its way to the harness. The judge sets `judged`, and `stand_in` to deny it."""

    tool: ToolCall
    item: Object  # in the provider's own form. Like `tool`, it is only the beginning until `is_finished`
    is_held: bool  # false for a call that no rule could match: it streams through unjudged
    is_finished: bool = False
    judged: bool = False
    stand_in: ToolCall | None = None
    stand_in_sent: bool = False
    fragments: list[Object] = field(default_factory=list)  # what has come of it, until it is finished
    parts_in_gate: int = 0

    @property
    def may_leave(self) -> bool:
        return self.judged or not self.is_held

    @property
    def has_left(self) -> bool:
        """Whether all of its events have left the gate."""
        return self.is_finished and not self.parts_in_gate


@dataclass(slots=True)
class CallPart:
    """The part of an event that belongs to a call."""

    pending: PendingCall
    value: Object
    is_whole: bool  # `value` is the entire call, and not a fragment


class Follower(ABC):
    """Gathers the tool calls of one reply from its events. A reply that is not streamed is a single event.

    A subclass's `see` calls `whole` for a call that is complete in one place. For a streamed one it calls `begin`, then
    `fragment` for each piece, then `finish`. It leaves alone what it does not understand, and the gate refuses that.
    """

    def __init__(self, wanted: Wanted) -> None:
        self.open: dict[Hashable, PendingCall] = {}  # by the place that their fragments name
        self.unjudged: list[PendingCall] = []
        self.claims = Claims()
        self._calls: list[PendingCall] = []
        self._parts: list[CallPart] = []
        self._wanted = wanted

    @abstractmethod
    def read_call(self, item: Object) -> ToolCall | None:
        """The call that an item makes, if it is one."""

    @abstractmethod
    def see(self, event: Object) -> None:
        """Take in the next event. Raises Unjudgeable if clients could read a call in it in different ways."""

    @abstractmethod
    def gather(self, place: Hashable, fragments: list[Object]) -> Object:
        """The item that an open call's fragments add up to. Never raises."""

    @abstractmethod
    def rewrite(self, event: Object, denied: list[CallPart]) -> list[Object]:
        """What to send for an event that has fragments of denied calls."""

    def check(self, pending: PendingCall) -> None:  # noqa: B027
        """Raise Unjudgeable unless all that a client could make of a call's fragments is the finished call."""

    def follow(self, event: Object) -> list[CallPart]:
        """The parts of an event that belong to calls. Afterwards `claims` has what was understood of it."""
        self.claims = Claims()
        self._parts = []
        self.see(event)
        return self._parts

    def close(self) -> None:
        for place in list(self.open):
            self.finish(place)

    def calls(self) -> list[PendingCall]:
        for place, pending in self.open.items():
            pending.tool = self.read_call(self.gather(place, pending.fragments)) or pending.tool
            pending.tool.complete = False
        return list(self._calls)

    def whole(self, item: Object) -> PendingCall:
        pending = self._new_call(item)
        self.copy(pending, item)
        self._hand_over(pending)
        return pending

    def copy(self, pending: PendingCall, item: Object) -> None:
        """An item that is all of a call, and shares its verdict."""
        self._add_part(CallPart(pending, item, is_whole=True))

    def begin(self, place: Hashable, item: Object) -> PendingCall:
        if place in self.open:
            self.finish(place)
        self.open[place] = self._new_call(item)
        return self.open[place]

    def fragment(self, pending: PendingCall, value: Object) -> None:
        pending.fragments.append(value)
        self._add_part(CallPart(pending, value, is_whole=False))

    def finish(self, place: Hashable) -> None:
        pending = self.open[place]
        item = self.gather(place, pending.fragments)
        call = self.read_call(item)
        if call is None or call.hosted:
            raise Unjudgeable("a tool call's events do not add up to a call")
        self.check_name(pending, call)
        pending.item = item
        pending.tool = call
        if pending.is_held:
            self.check(pending)
        del self.open[place]
        self._hand_over(pending)

    def check_name(self, pending: PendingCall, call: ToolCall) -> None:
        """A call was let through for its name, so it cannot take another that a rule could match."""
        is_renamed = (call.name, call.namespace) != (pending.tool.name, pending.tool.namespace)
        if is_renamed and not pending.is_held and self._must_hold(call):
            raise Unjudgeable("a tool call changed its name after it had been passed on")

    def _must_hold(self, call: ToolCall) -> bool:
        return not call.name or self._wanted(call)

    def _new_call(self, item: Object) -> PendingCall:
        call = self.read_call(item) or ToolCall("", "", {}, complete=False)
        pending = PendingCall(call, item, is_held=self._must_hold(call))
        self._calls.append(pending)
        return pending

    def _add_part(self, part: CallPart) -> None:
        self.claims.claim(part.value)
        self._parts.append(part)
        part.pending.parts_in_gate += 1

    def _hand_over(self, pending: PendingCall) -> None:
        pending.is_finished = True
        pending.fragments = []
        if pending.is_held:
            self.unjudged.append(pending)


@dataclass(frozen=True, slots=True)
class Holding:
    follower: Callable[[Wanted], Follower]
    shape: CallShape
    substitute: Callable[[Object, ToolCall], None]  # turn a call, in place, into its stand-in
    restore: Callable[[Object, Object], None]  # turn a stand-in in a request, in place, into the original
    # Make the result at a path say only this text, as the error of the original call. If such a result has no place
    # for text, it returns an entry that has the text, to go after it.
    refuse: Callable[[Request, Path, Object, str], Object | None]
    provider_history_signs: tuple[bytes, ...] = ()  # a request with none of these carries all of its history


def only_text(content: Json, text: str) -> Json:
    """Content that says only this, keeping the last cache mark that it had."""
    if not isinstance(content, list):
        return text
    marks = {key: part[key] for part in content if isinstance(part, dict) for key in MARK_KEYS if key in part}
    if not marks:
        return text
    return [{"type": "text", "text": text, **marks}]
