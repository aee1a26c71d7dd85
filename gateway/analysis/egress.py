"""Where agents went: connections seen on the wire, and URLs seen in the conversation. The two are never added up."""

from typing import Any

from gateway.store.database import Row, rows
from gateway.store.library import Database
from gateway.store.queries import timestamp
from gateway.wire.jsonio import compact

_CHOSEN = """(?1 IS NULL OR session IN (SELECT value FROM json_each(?1))) AND (?2 IS NULL OR run = ?2)
             AND started_at >= ?3"""
_CONNECTIONS = f"egress WHERE {_CHOSEN} AND (NOT ?4 OR verdict = 'deny')"
# A harness may start a tool before the reply ends, so a tool call's time begins with the reply's first byte. It ends
# with the call that carries its result or, where none does, with the thread's next call.
_TOOL_TIMES = """
    SELECT t.call, t.id, t.name, c.started_at + coalesce(c.ttfb_ms, 0) / 1000 AS began,
        coalesce((SELECT started_at FROM calls WHERE id = t.result_call), (SELECT min(started_at) FROM calls
            WHERE session = c.session AND thread = c.thread AND started_at > c.started_at), 1e18) AS ended,
        (SELECT group_concat(host, ' ') FROM tool_urls u WHERE u.call = t.call AND u.position = t.position) AS hosts
    FROM calls c JOIN tool_calls t ON t.call = c.id WHERE c.session = ? AND NOT t.hosted
"""


def _choice(sessions: list[str] | None, run: str | None, since: float | None) -> tuple[Any, ...]:
    return None if sessions is None else compact(sessions), run, since or 0


def connections(
    db: Database,
    sessions: list[str] | None = None,
    run: str | None = None,
    since: float | None = None,
    denied: bool = False,
) -> list[Row]:
    """Oldest first."""
    sql = f"SELECT * FROM {_CONNECTIONS} ORDER BY started_at, id"
    found = rows(db, sql, *_choice(sessions, run, since), denied)
    tools = {session: rows(db, _TOOL_TIMES, session) for session in {row["session"] for row in found}}
    for row in found:
        del row["uid"]
        row["tool_call"] = _running(tools[row["session"]], row)
        row["started_at"] = timestamp(row["started_at"])
        row["ended_at"] = row["ended_at"] and timestamp(row["ended_at"])
    return found


def _running(tools: list[Row], connection: Row) -> Row | None:
    """Of several tool calls running at once, only one that named the host can be told apart."""
    running = [one for one in tools if one["began"] <= connection["started_at"] < one["ended"]]
    if len(running) > 1:
        running = [one for one in running if connection["host"] in (one["hosts"] or "").split()]
    return {key: running[0][key] for key in ("call", "id", "name")} if len(running) == 1 else None


def hosts(
    db: Database,
    sessions: list[str] | None = None,
    run: str | None = None,
    since: float | None = None,
    denied: bool = False,
) -> list[Row]:
    """Totals by host, the busiest first. `connections` counts the denied ones too."""
    sql = f"""SELECT host, count(*) AS connections, sum(verdict = 'deny') AS denied, sum(bytes_out) AS bytes_out,
              sum(bytes_in) AS bytes_in FROM {_CONNECTIONS} GROUP BY host ORDER BY connections DESC, host"""
    return rows(db, sql, *_choice(sessions, run, since), denied)


def asked(
    db: Database, sessions: list[str] | None = None, run: str | None = None, since: float | None = None
) -> list[Row]:
    """What tool calls asked for, oldest first. Whether it was fetched is not known from this."""
    sql = f"""SELECT session, u.call, started_at, t.id AS tool_call, t.name AS tool, t.hosted, u.host, u.url, u.query
              FROM tool_urls u JOIN tool_calls t USING (call, position) JOIN calls c ON c.id = u.call
              WHERE {_CHOSEN} ORDER BY started_at, u.rowid"""
    found = rows(db, sql, *_choice(sessions, run, since))
    for row in found:
        row |= {"started_at": timestamp(row["started_at"]), "seen": "conversation"}
        row["run_by"] = "provider" if row.pop("hosted") else "harness"
    return found
