"""Which tool call asked for each MCP call.

The two are written by different processes in either order, so links are worked out when read, not when written.
"""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gateway.store.database import Row, rows, scalar, writing
from gateway.store.library import Database
from gateway.wire.jsonio import compact, loads_or_none

_REACH = 3600  # seconds that a tool call with no result is taken to run: it may be waiting for the user's consent
_SPAN = """SELECT min(started_at) AS first, max(last_at) AS last FROM sessions
           WHERE id IN (SELECT value FROM json_each(?))"""
_NEAR = f"s.last_at >= ?1 - {_REACH} AND s.started_at <= ?2 + {_REACH}"
_SESSIONS = f"""SELECT s.*, (SELECT json_group_array(DISTINCT run) FROM calls WHERE session = s.id) AS runs,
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


@dataclass(slots=True)
class _Case:
    """An MCP call, and what is known of its origin."""

    row: Row
    ids: list[str]
    sessions: set[str]  # named by the call itself; empty when it names none
    running: list[Row] = field(default_factory=list)

    def admits(self, tool: Row) -> bool:
        if self.sessions:
            return tool["session"] in self.sessions
        key = "run" if self.row["run"] and tool["run"] else "label"
        return not self.row[key] or not tool[key] or self.row[key] == tool[key]

    def shares_origin(self, tool: Row) -> bool:
        return bool(self.sessions) or any(self.row[key] and self.row[key] == tool[key] for key in ("run", "label"))


def spelling(name: str | None) -> str:
    """Harnesses replace what a provider does not allow in a tool's name."""
    return re.sub(r"[^a-z0-9]", "_", (name or "").lower())


def linked_calls(db: Database, sessions: list[str] | None = None, strays: bool = False) -> list[Row]:
    """Rows of `mcp_calls`, oldest first, with `session` filled where it can be known, `tool_call` and `link`.

    With `strays`, the calls of no session since the first of `sessions` began are included.
    """
    span = rows(db, _SPAN, compact(sessions or []))[0]
    first = span["first"] - _REACH if span["first"] else 0
    last = span["last"] + _REACH if span["last"] and not strays else 1e18
    # Other sessions' calls take part, or two sessions read apart could each claim the same call.
    sql = """SELECT * FROM mcp_calls WHERE started_at BETWEEN ? AND ? OR session IN (SELECT value FROM json_each(?))
             ORDER BY started_at, id"""
    found = rows(db, sql, first, last, compact(sessions or []))
    if found:
        _link(db, found)
    if sessions is None:
        return found
    chosen, since = set(sessions), span["first"] or 0
    return [
        row
        for row in found
        if row["session"] in chosen or (strays and not row["session"] and row["started_at"] >= since)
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


def _link(db: Database, calls: list[Row]) -> None:
    span = calls[0]["started_at"], calls[-1]["started_at"]
    tools = rows(db, _TOOLS, *span)
    by_id, by_key, by_run = defaultdict(list), defaultdict(set), defaultdict(list)
    for tool in tools:
        by_id[tool["id"]].append(tool)
    for session in rows(db, _SESSIONS, *span):
        for key in (session["key"], *_texts(session["keys"])):
            by_key[key].add(session["id"])
        for run in _texts(session["runs"]):
            by_run[run].append(session)
    cases = []
    for row in calls:
        row |= {"tool_call": None, "link": None}
        ids = _texts(row["meta"])
        named = {row["session"]} if row["session"] else {session for id_ in ids for session in by_key.get(id_, ())}
        cases.append(_Case(row, ids, named))
    for case, running in zip(cases, _running(tools, calls), strict=True):
        case.running = list(filter(case.admits, running))

    taken: set[_Key] = set()
    steps: dict[str, Callable[[_Case], Row | None]] = {
        "id": lambda case: _by_id(case, [tool for id_ in case.ids for tool in by_id.get(id_, ())]),
        "arguments": lambda case: _by_arguments(case, taken),
        "timing": lambda case: _by_timing(case, taken),
    }
    for link, step in steps.items():  # all the surer links first, so that a guess never takes their tool call
        for case in cases:
            if not case.row["link"] and (asker := step(case)):
                # A script or a dispatcher may make several MCP calls; a call of the tool itself makes one.
                direct = _names(asker, case.row)
                taken.update([(asker["call"], asker["position"])] if direct else [])
                about = {key: asker[key] for key in ("call", "position", "id", "name", "server")}
                case.row |= {"session": asker["session"], "link": link, "tool_call": about | {"direct": direct}}
    for case in cases:
        if not case.row["session"]:
            case.row["session"] = _session(case, by_run.get(case.row["run"], []))


def _texts(stored: str | None) -> list[str]:
    value = loads_or_none(stored.encode()) if stored else None
    values = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [one for one in values if one and isinstance(one, str)]


def _running(tools: list[Row], calls: list[Row]) -> Iterator[list[Row]]:
    """Both are in order of time."""
    active: list[Row] = []
    next_ = 0
    for call in calls:
        while next_ < len(tools) and tools[next_]["began"] <= call["started_at"]:
            active.append(tools[next_])
            next_ += 1
        active = [tool for tool in active if call["started_at"] < tool["ended"]]
        yield active[:]


def _names(tool: Row, call: Row) -> bool:
    """Whether the model called this MCP tool itself, under whatever prefix its harness gives it."""
    name, own = spelling(tool["name"]), spelling(call["tool"])
    same_arguments = tool["arguments_hash"] == call["arguments_hash"]
    return ("_" + name).endswith("_" + own) and bool(tool["server"] or same_arguments)


def _by_id(case: _Case, named: list[Row]) -> Row | None:
    """Some providers number their ids afresh in each reply, so of namesakes the latest that had begun is meant."""
    at = case.row["started_at"]
    begun = [tool for tool in named if case.admits(tool) and tool["began"] <= at < tool["ended"] + _REACH]
    return max(begun, key=lambda tool: (at < tool["ended"], tool["began"]), default=None)


def _free(case: _Case, taken: set[_Key]) -> list[Row]:
    return [tool for tool in case.running if (tool["call"], tool["position"]) not in taken]


def _by_arguments(case: _Case, taken: set[_Key]) -> Row | None:
    row = case.row
    same = [one for one in _free(case, taken) if one["arguments_hash"] == row["arguments_hash"] and _names(one, row)]
    # The harness may know the server by another name, so the name only ranks. An old call may have been abandoned.
    server = spelling(row["server"])
    return max(same, key=lambda tool: (spelling(tool["server"]) == server, tool["began"]), default=None)


def _by_timing(case: _Case, taken: set[_Key]) -> Row | None:
    """Time alone is no evidence: the tool call must share a run, a label or a session, or else name the tool."""
    free, own = _free(case, taken), spelling(case.row["tool"])
    server = spelling(case.row["server"])
    if direct := [tool for tool in free if _names(tool, case.row) and spelling(tool["server"]) == server]:
        return direct[0] if len({tool["session"] for tool in direct}) == 1 else None
    scripts = [tool for tool in free if not tool["server"]]
    likely = [tool for tool in scripts if own in spelling(tool["summary"])] or list(filter(case.shares_origin, scripts))
    return likely[0] if len(likely) == 1 else None


def _session(case: _Case, of_run: list[Row]) -> str | None:
    if len(case.sessions) == 1:
        return next(iter(case.sessions))
    at = case.row["started_at"]
    nearest = min(of_run, key=lambda one: max(one["started_at"] - at, at - one["last_at"], 0), default=None)
    return nearest["id"] if nearest else None
