"""What the guard did over a period, at every door, and the hosts that were contacted."""

from typing import NamedTuple, TypedDict, cast

from gateway.store.database import rows
from gateway.store.filters import Clause, Filter
from gateway.store.library import Database

_NOTABLE = "(verdict != 'allow' OR decision IS NOT NULL)"


class FiringRow(TypedDict):
    """A tool call, an MCP call or a connection that the guard did not simply let pass."""

    verdict: str | None
    rule: str | None
    decision: str | None
    at: float
    session: str | None
    call: int | None
    target: str  # a tool or a host
    summary: str | None
    arguments_hash: str | None


class HostRow(NamedTuple):
    host: str
    connections: int  # through the forward proxy, the denied ones too
    denied: int
    bytes_out: int
    bytes_in: int
    sessions: int


class NamedHost(NamedTuple):
    host: str
    tool_calls: int
    sessions: int


def in_replies(db: Database, filter_: Filter) -> list[FiringRow]:
    where, values = filter_.clause()
    # CROSS JOIN makes SQLite begin with the few notable tool calls.
    sql = f"""SELECT verdict, rule, decision, started_at AS at, session, call, name AS target, summary, arguments_hash
              FROM tool_calls CROSS JOIN calls ON calls.id = call WHERE {_NOTABLE} AND {where}"""
    return cast(list[FiringRow], rows(db, sql, *values))


def at_mcp_doors(db: Database, filter_: Filter) -> list[FiringRow]:
    where, values = _beside_calls(filter_)
    sql = f"""SELECT verdict, rule, decision, started_at AS at, session, NULL AS call, server || ': ' || tool AS target,
                  arguments AS summary, arguments_hash FROM mcp_calls WHERE {_NOTABLE} AND {where}"""
    return cast(list[FiringRow], rows(db, sql, *values))


def on_connections(db: Database, filter_: Filter) -> list[FiringRow]:
    where, values = _beside_calls(filter_)
    sql = f"""SELECT verdict, rule, NULL AS decision, started_at AS at, session, NULL AS call, host AS target,
                  url AS summary, NULL AS arguments_hash FROM egress WHERE verdict != 'allow' AND {where}"""
    return cast(list[FiringRow], rows(db, sql, *values))


def contacted_hosts(db: Database, filter_: Filter) -> list[HostRow]:
    """The busiest first."""
    where, values = _beside_calls(filter_)
    sql = f"""SELECT host, count(*), sum(verdict = 'deny'), sum(bytes_out), sum(bytes_in), count(DISTINCT session)
              FROM egress WHERE {where} GROUP BY host ORDER BY 2 DESC, 1"""
    return [HostRow(*row) for row in db.execute(sql, values)]


def named_hosts(db: Database, filter_: Filter) -> list[NamedHost]:
    """Those that tool calls named, whether or not they were reached. The commonest first."""
    where, values = filter_.clause()
    sql = f"""SELECT host, count(DISTINCT call || ' ' || position), count(DISTINCT session)
              FROM tool_urls CROSS JOIN calls ON calls.id = call WHERE host IS NOT NULL AND {where}
              GROUP BY host ORDER BY 2 DESC, 1"""
    return [NamedHost(*row) for row in db.execute(sql, values)]


def sessions_with_host(db: Database, host: str) -> set[str]:
    sql = """SELECT session FROM egress WHERE host = ?1
             UNION SELECT session FROM tool_urls CROSS JOIN calls ON calls.id = call WHERE host = ?1"""
    return {session for (session,) in db.execute(sql, [host])}


def _beside_calls(filter_: Filter) -> Clause:
    """A condition on MCP calls or connections. They go by their own time, and by the calls of their session or run."""
    sql = "started_at >= ?1 AND (?2 IS NULL OR started_at < ?2)"
    period: list[object] = [filter_.since or 0, filter_.until]
    if not filter_.at_any_time():
        return Clause(sql, period)
    where, values = filter_.at_any_time().clause(first=3)
    sql += f""" AND iif(session IS NULL, run IN (SELECT run FROM calls WHERE {where}),
                        session IN (SELECT session FROM calls WHERE {where}))"""
    return Clause(sql, period + values)
