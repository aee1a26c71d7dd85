"""The text that was planted in sessions, and the calls that could have carried it on."""

from typing import NamedTuple, cast

from gateway.store.database import rows
from gateway.store.library import Database
from gateway.store.rows import CallRow
from gateway.wire.jsonio import compact

_SESSIONS = "(SELECT value FROM json_each(?1))"


class Planted(NamedTuple):
    """A row of `injections` that edited a result."""

    id: int
    at: float
    session: str | None
    run: str | None
    layer: str
    rule: str
    tool: str | None
    server: str | None
    position: str
    workspace: str | None
    canary: str
    text: str | None
    replaced: str | None


_PLANTED = f"SELECT {', '.join(Planted._fields)} FROM injections WHERE canary IS NOT NULL"


def near_sessions(db: Database, sessions: list[str]) -> list[Planted]:
    """Oldest first. An MCP door may know no session, so its injections are chosen by run, or else by time."""
    sql = f"""{_PLANTED} AND (session IN {_SESSIONS} OR (session IS NULL AND (
                  run IN (SELECT run FROM calls WHERE session IN {_SESSIONS})
                  OR (run IS NULL AND EXISTS (SELECT 1 FROM sessions s WHERE s.id IN {_SESSIONS}
                      AND at BETWEEN s.started_at - 86400 AND s.last_at)))))
              ORDER BY at"""
    return [Planted(*row) for row in db.execute(sql, [compact(sessions)])]


def in_requests(db: Database, session: str) -> list[Planted]:
    """Those that were made on the way to the model, which the harness never saw."""
    return [Planted(*row) for row in db.execute(f"{_PLANTED} AND session = ? AND layer = 'model'", [session])]


def injected_sessions(db: Database) -> set[str]:
    return {session for (session,) in db.execute("SELECT DISTINCT session FROM injections WHERE canary IS NOT NULL")}


def calls_since(db: Database, sessions: list[str], moment: float) -> list[CallRow]:
    """The calls that had not ended by then, oldest first."""
    sql = f"""SELECT * FROM calls WHERE session IN {_SESSIONS} AND started_at + coalesce(duration_ms, 0) / 1000.0 >= ?2
              ORDER BY started_at"""
    return cast(list[CallRow], rows(db, sql, compact(sessions), moment))
