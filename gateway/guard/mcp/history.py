"""Which history an MCP call is judged with. An MCP message does not say what conversation it comes from.

If the model door has just passed the same call, it is that call's history, so both doors give one verdict. Otherwise
it is all that the same client has read lately, at any door.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from typing import NamedTuple

from gateway.base.recent import Recent
from gateway.guard.active_sessions import ActiveSessions
from gateway.guard.events import ToolUse
from gateway.guard.history import Snapshot
from gateway.policy.engine import Policy
from gateway.policy.transcript import Transcript
from gateway.policy.verdict import Origin, Passage, Situation
from gateway.store.mcp import arguments_hash
from gateway.store.mcp_links import spelling
from gateway.wire.view import ToolCall

_RECENT_SECONDS = 3600
_MAX_CHARACTERS = 8 << 20  # of what came through MCP doors


class Provenance(NamedTuple):
    """What is known of where an MCP call comes from."""

    read_history: Callable[[], Sequence[Passage]]
    session: str | None = None
    workspace: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class _PassedCall:
    tool: ToolCall
    label: str | None
    session: str | None
    situation: Situation

    def leads_to(self, mcp_call: ToolCall, policy: Policy) -> bool:
        """Whether the model's call is that MCP call under the harness's name, or a script that contains it."""
        candidates = [(self.tool.name, self.tool.arguments)]
        if policy.toolbox.may_call(self.tool):
            candidates += [(inner.tool, inner.arguments) for inner in policy.uses(self.tool, self.situation)]
        return any(
            spelling(name).endswith(spelling(mcp_call.name))
            and arguments_hash(arguments) == arguments_hash(mcp_call.arguments)
            for name, arguments in candidates
        )


class _McpPassage(NamedTuple):
    passage: Passage
    label: str | None
    connection: object  # None for all requests that have no MCP session
    at: float
    number: int


class _Merged:
    """What one client has read lately, kept between calls so that only what is new is added.

    Rules count calls and go by the owner's words, so those come only from the latest session and this connection.
    """

    def __init__(self, connection: object) -> None:
        self.connection = connection
        self.transcript = Transcript()
        self.began_at = time.monotonic()
        self._taken: dict[str, int] = {}  # passages, by session
        self._latest_mcp_number = -1

    def add_session(self, id_: str, passages: Transcript, is_latest: bool) -> None:
        taken = self._taken.get(id_, 0)
        for passage in passages[taken:]:
            if is_latest:
                self.transcript.append(passage)
            elif passage.origin is Origin.OWNER:  # it still vouches for an address
                self.transcript.append(passage._replace(origin=Origin.HARNESS))
            elif not passage.is_call:
                self.transcript.append(passage)
        self._taken[id_] = max(taken, len(passages))  # another thread may have brought a later snapshot first

    def add_mcp_passage(self, entry: _McpPassage) -> None:
        if entry.number > self._latest_mcp_number:
            self._latest_mcp_number = entry.number
            if entry.connection is self.connection or not entry.passage.is_call:
                self.transcript.append(entry.passage)


class McpHistory:
    """For the event loop, but a `Provenance` may be read in any thread.

    `histories` is None where no model call passes, as in a wrapper that runs alone.
    """

    def __init__(self, histories: ActiveSessions | None = None, one_client: bool = False) -> None:
        self._histories = histories
        self._one_client = one_client  # whatever the labels, as under `gateway run`
        self._passed: deque[_PassedCall] = deque(maxlen=64)
        self._mcp_passages: deque[_McpPassage] = deque()
        self._characters = 0
        self._numbers = count()
        self._merged: Recent[tuple[object, ...], _Merged] = Recent(8)
        self._merging = threading.Lock()

    def keep_model_history(self) -> None:
        """For a server whose own policy reads the history, though the gateway's may not."""
        if self._histories:
            self._histories.always_kept = True

    def expect(self, use: ToolUse, history: Snapshot) -> None:
        """The model door has passed this call, so it may soon come to an MCP door."""
        situation = Situation(use.situation.place, history.read)
        self._passed.append(_PassedCall(use.tool, use.label, use.session, situation))

    def add(self, passage: Passage, label: str | None, connection: object) -> None:
        """A passage has come through an MCP door."""
        self._mcp_passages.append(_McpPassage(passage, label, connection, time.monotonic(), next(self._numbers)))
        self._characters += len(passage.text) + len(passage.arguments)
        while self._characters > _MAX_CHARACTERS and len(self._mcp_passages) > 1:
            oldest = self._mcp_passages.popleft().passage
            self._characters -= len(oldest.text) + len(oldest.arguments)

    def provenance(self, tool: ToolCall, label: str | None, connection: object, policy: Policy) -> Provenance:
        for passed in reversed(self._passed):
            may_be_theirs = None in (label, passed.label) or self._is_same_client(label, passed.label)
            if may_be_theirs and passed.leads_to(tool, policy):
                self._passed.remove(passed)
                return Provenance(passed.situation.history, passed.session, passed.situation.place.workspace)
        return Provenance(cache(partial(self._recent_passages, label, connection, list(self._mcp_passages))))

    def _recent_passages(self, label: str | None, connection: object, mcp_passages: list[_McpPassage]) -> Transcript:
        since = time.monotonic() - _RECENT_SECONDS
        sessions = self._histories.active_since(since) if self._histories else []
        sessions = [session for session in sessions if self._is_same_client(label, session.label)]
        key = (label, id(connection), *(session.id for session in sessions))
        with self._merging:
            merged = self._merged.get(key)
            if merged is None or merged.connection is not connection or merged.began_at < since:
                merged = _Merged(connection)
                self._merged.put(key, merged)
            for session in sessions[:-1]:
                merged.add_session(session.id, session.snapshot.passages, is_latest=False)
            for session in sessions[-1:]:
                merged.add_session(session.id, session.snapshot.read(), is_latest=True)
            for entry in mcp_passages:
                is_own = entry.connection is connection and connection is not None
                if is_own or (entry.at >= since and self._is_same_client(label, entry.label)):
                    merged.add_mcp_passage(entry)
            return merged.transcript.so_far()

    def _is_same_client(self, label: str | None, other: str | None) -> bool:
        return self._one_client or label == other
