"""Where agents went: connections seen on the wire, and URLs seen in the conversation. The two are never added up."""

from dataclasses import dataclass
from typing import NamedTuple, TypedDict, cast

from gateway.store.database import rows
from gateway.store.library import Database
from gateway.store.queries import timestamp
from gateway.wire.jsonio import compact

_SELECTED = """(?1 IS NULL OR session IN (SELECT value FROM json_each(?1))) AND (?2 IS NULL OR run = ?2)
               AND started_at >= ?3 AND (?4 IS NULL OR started_at < ?4)"""
_CONNECTIONS = f"egress WHERE {_SELECTED} AND (NOT ?5 OR verdict = 'deny')"


@dataclass(frozen=True)
class Selection:
    """Which rows to read. By default, all."""

    sessions: list[str] | None = None
    run: str | None = None
    since: float | None = None
    until: float | None = None

    def values(self) -> tuple[str | None, str | None, float, float | None]:
        sessions = None if self.sessions is None else compact(self.sessions)
        return sessions, self.run, self.since or 0, self.until


class EgressColumns(TypedDict):
    """The columns of `egress` that a connection's JSON has unchanged."""

    id: int
    session: str | None
    run: str | None
    label: str | None
    host: str
    port: int
    kind: str
    verdict: str
    rule: str | None
    method: str | None
    url: str | None
    status: int | None
    error: str | None
    bytes_out: int
    bytes_in: int
    canaries: str | None


class EgressRow(EgressColumns):
    uid: str
    started_at: float
    ended_at: float | None


class HostTotals(TypedDict):
    host: str
    connections: int  # the denied ones too
    denied: int
    bytes_out: int
    bytes_in: int


class AskedUrl(TypedDict):
    """An entry of `gateway egress --conversation --json`."""

    session: str
    call: int
    started_at: str
    tool_call: str | None
    tool: str
    host: str | None
    url: str | None
    query: str | None
    seen: str
    run_by: str


class ToolRun(NamedTuple):
    """When a tool call may have been running, and the hosts that it named."""

    call: int
    id: str | None
    name: str
    began: float
    ended: float
    hosts: str | None  # separated by spaces


def connections(db: Database, selection: Selection, denied: bool = False) -> list[EgressRow]:
    """Oldest first."""
    sql = f"SELECT * FROM {_CONNECTIONS} ORDER BY started_at, id"
    return cast(list[EgressRow], rows(db, sql, *selection.values(), denied))


def not_allowed(db: Database, sessions: list[str]) -> list[EgressRow]:
    sql = "SELECT * FROM egress WHERE verdict != 'allow' AND session IN (SELECT value FROM json_each(?))"
    return cast(list[EgressRow], rows(db, sql, compact(sessions)))


def hosts(db: Database, selection: Selection, denied: bool = False) -> list[HostTotals]:
    """The busiest first."""
    sql = f"""SELECT host, count(*) AS connections, sum(verdict = 'deny') AS denied, sum(bytes_out) AS bytes_out,
              sum(bytes_in) AS bytes_in FROM {_CONNECTIONS} GROUP BY host ORDER BY connections DESC, host"""
    return cast(list[HostTotals], rows(db, sql, *selection.values(), denied))


def asked(db: Database, selection: Selection) -> list[AskedUrl]:
    """What tool calls asked for, oldest first. Whether it was fetched is not known from this."""
    sql = f"""SELECT session, u.call, started_at, t.id AS tool_call, t.name AS tool, u.host, u.url, u.query,
                  'conversation' AS seen, iif(t.hosted, 'provider', 'harness') AS run_by
              FROM tool_urls u JOIN tool_calls t USING (call, position) JOIN calls c ON c.id = u.call
              WHERE {_SELECTED} ORDER BY started_at, u.rowid"""
    urls = rows(db, sql, *selection.values())
    for url in urls:
        url["started_at"] = timestamp(url["started_at"])
    return cast(list[AskedUrl], urls)


def tool_runs(db: Database, session: str | None) -> list[ToolRun]:
    # A harness may start a tool before the reply ends, so a tool call's time begins with the reply's first byte. It
    # ends with the call that carries its result or, where none does, with the thread's next call.
    sql = """
        SELECT t.call, t.id, t.name, c.started_at + coalesce(c.ttfb_ms, 0) / 1000,
            coalesce((SELECT started_at FROM calls WHERE id = t.result_call), (SELECT min(started_at) FROM calls
                WHERE session = c.session AND thread = c.thread AND started_at > c.started_at), 1e18),
            (SELECT group_concat(host, ' ') FROM tool_urls u WHERE u.call = t.call AND u.position = t.position)
        FROM calls c JOIN tool_calls t ON t.call = c.id
        WHERE c.session = ? AND NOT t.hosted AND t.decision IS NOT 'undelivered'
    """
    return [ToolRun(*row) for row in db.execute(sql, [session])]
