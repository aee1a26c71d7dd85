"""A recorded session's history as it stood at each call, read at a cost that follows what each call added.

Nearly every request only adds turns to the one before it. Of a run of such requests the first and the last are read,
and the last one's turns join the history a few at a time, as the calls between them come up.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from gateway import wire
from gateway.guard import origins, stored_history
from gateway.guard.history import History
from gateway.harnesses.profile import Profile
from gateway.policy.verdict import Passage
from gateway.store import contents
from gateway.store.edits import refused_ids
from gateway.store.library import Database
from gateway.store.rows import TRANSCRIPT, CallRecord
from gateway.wire.view import Block, Endpoint, Request


class _Shape(NamedTuple):
    """The ids of a request's blocks."""

    preamble: list[int]
    turns: list[int]
    deferred: list[int]


class _Extension(NamedTuple):
    """How a request differs from the one before it in its run."""

    turns: int  # blocks added
    preamble: int  # its blocks, if it has changed


class _Run(NamedTuple):
    extensions: deque[_Extension]  # of the calls that are still to come
    turns: Iterator[None] | None  # each step adds a block to the history; None if each call must be read by itself


class ReplayedHistory:
    """Reads the store only up to the call that is asked about. `calls` are all of one session's, oldest first."""

    def __init__(self, db: Database, profiles: Mapping[str, Profile], calls: list[CallRecord]) -> None:
        self._db = db
        self._profiles = profiles
        self._history = History(partial(refused_ids, db))
        self._unread = deque(calls)
        self._unread_by_thread: dict[str, deque[CallRecord]] = defaultdict(deque)
        for call in calls:
            self._unread_by_thread[call["thread"]].append(call)
        self._runs: dict[str, _Run] = {}
        self._kinds = {
            id_: block.kind for id_, block in contents.blocks_of_threads(db, [call["id"] for call in calls]).items()
        }
        self._ahead = contents.Walk(db)
        self._current = contents.Walk(db)
        self._frames = contents.Walk(db, with_frames=True)
        self._openings: set[tuple[int, ...]] = set()
        self._latest_opening: dict[int, Request] = {}  # by call

    def at(self, call: CallRecord) -> Sequence[Passage]:
        while self._unread and _order(self._unread[0]) <= _order(call):
            self._add(self._unread.popleft())
        return self._history.snapshot(call["thread"]).read()

    def new_opening(self, call: CallRecord) -> list[Block]:
        """At least the blocks before the model's first turn, unless the same ones were returned before."""
        if not self._is_whole(call):
            request = stored_history.request_of(self._db, call, self._frames)
            return request.blocks if request else []
        ids = self._opening_ids(call)
        if ids in self._openings:
            return []
        request = self._opening(call)
        if request is None:
            return []
        self._openings.add(ids)
        return request.blocks

    def _add(self, call: CallRecord) -> None:
        thread = call["thread"]
        self._unread_by_thread[thread].popleft()
        run = self._runs.pop(thread, None)
        if run is None:
            stored_history.add_call(self._history, self._db, self._profiles, call, self._frames)
            run = self._run_after(call)
        else:
            self._extend(call, run.extensions.popleft(), run.turns)
        if run.extensions:
            self._runs[thread] = run

    def _extend(self, call: CallRecord, extension: _Extension, turns: Iterator[None] | None) -> None:
        if turns is None:
            stored_history.add_call(self._history, self._db, self._profiles, call, self._frames)
            return
        if extension.preamble and (opening := self._opening(call)):
            preamble = replace(opening, blocks=opening.blocks[: extension.preamble])
            reading = stored_history.reading_of(preamble, self._profiles, call)
            self._history.add_blocks(reading, origins.prompter(call["kind"]))
        for _ in range(extension.turns):
            next(turns, None)
        stored_history.add_reply(self._history, self._db, call)

    def _run_after(self, first: CallRecord) -> _Run:
        """The following calls of the thread, as far as each only adds turns to the one before it."""
        extensions: deque[_Extension] = deque()
        if not self._is_whole(first) or not self._history.snapshot(first["thread"]).is_whole:
            return _Run(extensions, None)
        last = first
        shape = self._shape(first)
        known_turns = len(shape.turns)
        for call in self._unread_by_thread[first["thread"]]:
            following = self._shape(call)
            is_alike = all(call[key] == first[key] for key in ("harness", "protocol", "transport"))
            if not (is_alike and self._is_whole(call) and _extends(following, shape, call)):
                break
            changed = 0 if following.preamble == shape.preamble else len(following.preamble)
            extensions.append(_Extension(len(following.turns) - len(shape.turns), changed))
            last = call
            shape = following
        request = stored_history.request_of(self._db, last) if extensions else None
        if request is None or request.names_history or len(request.blocks) != sum(map(len, shape)):
            return _Run(extensions, None)
        reading = stored_history.reading_of(request, self._profiles, last)
        start = len(shape.preamble) + known_turns
        return _Run(extensions, self._history.adding_blocks(reading, origins.prompter(last["kind"]), start))

    def _is_whole(self, call: CallRecord) -> bool:
        """Whether the stored blocks are just those of the request."""
        return call["transport"] == TRANSCRIPT or contents.is_self_contained(self._db, call["id"])

    def _shape(self, call: CallRecord) -> _Shape:
        ids = self._ahead.ids(call["id"])
        preamble = list(takewhile(lambda id_: self._kinds[id_] in ("tool", "system"), ids))
        deferred = list(takewhile(lambda id_: self._kinds[id_] == "deferred_tool", reversed(ids)))
        return _Shape(preamble, ids[len(preamble) : len(ids) - len(deferred)], deferred)

    def _opening_ids(self, call: CallRecord) -> tuple[int, ...]:
        ids = self._current.ids(call["id"])
        return tuple(takewhile(lambda id_: self._kinds[id_] not in ("assistant", "tool_call", "tool_result"), ids))

    def _opening(self, call: CallRecord) -> Request | None:
        """The request as far as the model's first turn, or further."""
        if call["transport"] == TRANSCRIPT:
            return stored_history.request_of(self._db, call)
        if known := self._latest_opening.get(call["id"]):
            return known
        count = len(self._opening_ids(call))
        body = contents.opening_of(self._db, self._frames.resolve(call["id"]), count)
        if body is None:
            return None
        request = wire.PROTOCOLS[call["protocol"]].read_request(body, Endpoint())
        del request.blocks[count:]
        self._latest_opening = {call["id"]: request}
        return request


def _extends(shape: _Shape, earlier: _Shape, call: CallRecord) -> bool:
    if call["transport"] == TRANSCRIPT and shape.preamble != earlier.preamble:
        return False  # it has no frame from which to read the preamble alone
    return shape.deferred == earlier.deferred and shape.turns[: len(earlier.turns)] == earlier.turns


def _order(call: CallRecord) -> tuple[str, int]:
    return call["started_at"], call["id"]
