"""Which tool call asked for each MCP call.

The two are written by different processes in either order, so links are worked out when read, not when written.
"""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict, cast

from gateway.store.database import rows, scalar, writing
from gateway.store.library import Database
from gateway.store.mcp import McpOutcome
from gateway.wire.jsonio import compact, loads_or_none

_REACH = 3600  # seconds that a tool call with no result is taken to run: it may be waiting for the user's consent
_SPAN = """SELECT min(started_at) AS first, max(last_at) AS last FROM sessions
           WHERE id IN (SELECT value FROM json_each(?))"""
_NEAR = f"s.last_at >= ?1 - {_REACH} AND s.started_at <= ?2 + {_REACH}"
_SESSIONS = f"""SELECT s.id, s.key, s.started_at, s.last_at,
                (SELECT json_group_array(DISTINCT run) FROM calls WHERE session = s.id) AS runs,
                (SELECT json_group_array(key) FROM threads WHERE session = s.id) AS keys
                FROM sessions s WHERE {_NEAR}"""
# A harness may start a tool before the reply ends, so its time begins with the reply's first byte.
_TOOLS = f"""
    SELECT t.call, t.position, t.id, t.name, t.server, t.summary, t.arguments_hash, c.session, c.run, c.label,
        c.started_at + coalesce(c.ttfb_ms, 0) / 1000 AS began,
        coalesce((SELECT started_at FROM calls WHERE id = t.result_call),
            (SELECT min(started_at) FROM calls
             WHERE session = c.session AND thread = c.thread AND started_at > c.started_at),
            c.started_at + coalesce(c.duration_ms, 0) / 1000 + {_REACH}) AS ended
    FROM sessions s JOIN calls c ON c.session = s.id JOIN tool_calls t ON t.call = c.id
    WHERE {_NEAR} AND NOT t.hosted AND (t.verdict IS NOT 'deny' OR t.decision IS 'dry-run')
    ORDER BY began, t.call, t.position
"""

type _Key = tuple[int, int]


class McpCallColumns(McpOutcome):
    """The columns of `mcp_calls` that a timeline shows unchanged."""

    id: int
    session: str | None
    run: str | None
    label: str | None
    duration_ms: float | None
    server: str
    tool: str
    arguments: str | None


class StoredMcpCall(McpCallColumns):
    uid: str
    started_at: float
    arguments_hash: str
    meta: str | None


class AskingToolCall(TypedDict):
    call: int
    position: int
    id: str | None
    name: str
    server: str | None
    direct: bool  # false for a script or a dispatcher


class Link(TypedDict):
    tool_call: AskingToolCall | None
    link: str | None  # how it is known: id, arguments or timing


class LinkedCall(StoredMcpCall, Link):
    """An MCP call, with its `session` filled in where that can be known."""


class _Tool(NamedTuple):
    """A tool call, and when it may have been running."""

    call: int
    position: int
    id: str | None
    name: str
    server: str | None
    summary: str | None
    arguments_hash: str | None
    session: str
    run: str | None
    label: str | None
    began: float
    ended: float


class _Session(NamedTuple):
    id: str
    key: str | None
    started_at: float
    last_at: float
    runs: str  # a JSON list
    thread_keys: str  # likewise


@dataclass(slots=True)
class _Clues:
    """An MCP call, and what is known of its origin."""

    call: LinkedCall
    ids: list[str]
    sessions: set[str]  # named by the call itself; empty when it names none
    running: list[_Tool] = field(default_factory=list)

    def admits(self, tool: _Tool) -> bool:
        if self.sessions:
            return tool.session in self.sessions
        if self.call["run"] and tool.run:
            return self.call["run"] == tool.run
        return not self.call["label"] or not tool.label or self.call["label"] == tool.label

    def shares_origin(self, tool: _Tool) -> bool:
        same_run = tool.run and tool.run == self.call["run"]
        same_label = tool.label and tool.label == self.call["label"]
        return bool(self.sessions or same_run or same_label)


def spelling(name: str | None) -> str:
    """Harnesses replace what a provider does not allow in a tool's name."""
    return re.sub(r"[^a-z0-9]", "_", (name or "").lower())


def calls_of_run(db: Database, run: str | None, since: float = 0) -> list[StoredMcpCall]:
    """With no run, the calls that were made outside any."""
    return cast(list[StoredMcpCall], rows(db, "SELECT * FROM mcp_calls WHERE started_at >= ? AND run IS ?", since, run))


def linked_calls(db: Database, sessions: list[str] | None = None, strays: bool = False) -> list[LinkedCall]:
    """Oldest first. With `strays`, the calls of no session since the first of `sessions` began are included."""
    ((began, ended),) = db.execute(_SPAN, [compact(sessions or [])])
    first = began - _REACH if began else 0
    last = ended + _REACH if ended and not strays else 1e18
    # Other sessions' calls take part, or two sessions read apart could each claim the same call.
    sql = """SELECT *, NULL AS tool_call, NULL AS link FROM mcp_calls
             WHERE started_at BETWEEN ? AND ? OR session IN (SELECT value FROM json_each(?)) ORDER BY started_at, id"""
    calls = cast(list[LinkedCall], rows(db, sql, first, last, compact(sessions or [])))
    if calls:
        _link(db, calls)
    if sessions is None:
        return calls
    chosen = set(sessions)
    return [
        call
        for call in calls
        if call["session"] in chosen or (strays and not call["session"] and call["started_at"] >= (began or 0))
    ]


def tie(db: Database, sessions: list[str]) -> None:
    """Store the session of these sessions' calls. For sessions that are over: a later model call may know better."""
    if owners := [(row["session"], row["id"]) for row in linked_calls(db, sessions)]:
        db.conn.executemany("UPDATE mcp_calls SET session = ? WHERE id = ? AND session IS NULL", owners)


def tie_run(db: Database, run: str) -> None:
    """Readers are right without this, so a busy store is no reason to fail."""
    if not scalar(db, "SELECT 1 FROM mcp_calls WHERE session IS NULL LIMIT 1"):
        return
    with suppress(sqlite3.OperationalError), writing(db):
        tie(db, [row["session"] for row in rows(db, "SELECT DISTINCT session FROM calls WHERE run = ?", run)])


def _link(db: Database, calls: list[LinkedCall]) -> None:
    span = calls[0]["started_at"], calls[-1]["started_at"]
    tools = [_Tool(*row) for row in db.execute(_TOOLS, span)]
    by_id = defaultdict(list)
    for tool in tools:
        by_id[tool.id].append(tool)
    by_key = defaultdict(set)
    by_run: dict[str | None, list[_Session]] = defaultdict(list)
    for session in map(_Session._make, db.execute(_SESSIONS, span)):
        for key in (session.key, *_texts(session.thread_keys)):
            by_key[key].add(session.id)
        for run in _texts(session.runs):
            by_run[run].append(session)

    all_clues = []
    for call, running in zip(calls, _running(tools, calls), strict=True):
        ids = _texts(call["meta"])
        named = {call["session"]} if call["session"] else {session for id_ in ids for session in by_key.get(id_, ())}
        clues = _Clues(call, ids, named)
        clues.running = list(filter(clues.admits, running))
        all_clues.append(clues)

    taken: set[_Key] = set()
    steps: dict[str, Callable[[_Clues], _Tool | None]] = {
        "id": lambda clues: _by_id(clues, [tool for id_ in clues.ids for tool in by_id.get(id_, ())]),
        "arguments": lambda clues: _by_arguments(clues, taken),
        "timing": lambda clues: _by_timing(clues, taken),
    }
    for link, step in steps.items():  # all the surer links first, so that a guess never takes their tool call
        for clues in all_clues:
            if not clues.call["link"] and (asker := step(clues)):
                _attach(clues.call, asker, link, taken)
    for clues in all_clues:
        if not clues.call["session"]:
            clues.call["session"] = _session(clues, by_run[clues.call["run"]])


def _attach(call: LinkedCall, tool: _Tool, link: str, taken: set[_Key]) -> None:
    direct = _names(tool, call)
    if direct:  # a script or a dispatcher may make several MCP calls; a call of the tool itself makes one
        taken.add((tool.call, tool.position))
    call["session"] = tool.session
    call["link"] = link
    call["tool_call"] = AskingToolCall(
        call=tool.call, position=tool.position, id=tool.id, name=tool.name, server=tool.server, direct=direct
    )


def _texts(stored: str | None) -> list[str]:
    """The strings in a JSON list, or among an object's values."""
    values = loads_or_none(stored.encode()) if stored else None
    if isinstance(values, dict):
        values = list(values.values())
    if not isinstance(values, list):
        return []
    return [value for value in values if value and isinstance(value, str)]


def _running(tools: list[_Tool], calls: list[LinkedCall]) -> Iterator[list[_Tool]]:
    """For each call, the tool calls under way when it began. Both lists are in order of time."""
    active: list[_Tool] = []
    next_ = 0
    for call in calls:
        while next_ < len(tools) and tools[next_].began <= call["started_at"]:
            active.append(tools[next_])
            next_ += 1
        active = [tool for tool in active if call["started_at"] < tool.ended]
        yield active[:]


def _names(tool: _Tool, call: LinkedCall) -> bool:
    """Whether the model called this MCP tool itself, under whatever prefix its harness gives it."""
    same_name = ("_" + spelling(tool.name)).endswith("_" + spelling(call["tool"]))
    same_arguments = tool.arguments_hash == call["arguments_hash"]
    return same_name and bool(tool.server or same_arguments)


def _by_id(clues: _Clues, named: list[_Tool]) -> _Tool | None:
    """Some providers number their ids afresh in each reply, so of namesakes the latest that had begun is meant."""
    at = clues.call["started_at"]
    begun = [tool for tool in named if clues.admits(tool) and tool.began <= at < tool.ended + _REACH]
    return max(begun, key=lambda tool: (at < tool.ended, tool.began), default=None)


def _free(clues: _Clues, taken: set[_Key]) -> list[_Tool]:
    return [tool for tool in clues.running if (tool.call, tool.position) not in taken]


def _by_arguments(clues: _Clues, taken: set[_Key]) -> _Tool | None:
    call = clues.call
    same = [
        tool for tool in _free(clues, taken) if tool.arguments_hash == call["arguments_hash"] and _names(tool, call)
    ]
    # The harness may know the server by another name, so the name only ranks. An old call may have been abandoned.
    server = spelling(call["server"])
    return max(same, key=lambda tool: (spelling(tool.server) == server, tool.began), default=None)


def _by_timing(clues: _Clues, taken: set[_Key]) -> _Tool | None:
    """Time alone is no evidence: the tool call must share a run, a label or a session, or else name the tool."""
    call = clues.call
    free = _free(clues, taken)
    direct = [tool for tool in free if _names(tool, call) and spelling(tool.server) == spelling(call["server"])]
    if direct:
        return direct[0] if len({tool.session for tool in direct}) == 1 else None
    scripts = [tool for tool in free if not tool.server]
    likely = [tool for tool in scripts if spelling(call["tool"]) in spelling(tool.summary)]
    likely = likely or list(filter(clues.shares_origin, scripts))
    return likely[0] if len(likely) == 1 else None


def _session(clues: _Clues, of_run: list[_Session]) -> str | None:
    if len(clues.sessions) == 1:
        return next(iter(clues.sessions))
    at = clues.call["started_at"]
    nearest = min(of_run, key=lambda session: max(session.started_at - at, at - session.last_at, 0), default=None)
    return nearest.id if nearest else None
