"""Which tools, servers and paths a harness or a run was seen to use."""

from typing import NamedTuple

from gateway.store.database import scalar
from gateway.store.library import Database


class UsedTool(NamedTuple):
    name: str
    server: str


class UnrecognisedRequest(NamedTuple):
    method: str
    url: str | None
    status: int | None


def sessions_by_harness(db: Database) -> dict[str, int]:
    return dict(db.execute("SELECT harness, count(*) FROM sessions GROUP BY harness").fetchall())


def routed_servers(db: Database) -> set[str]:
    """The MCP servers that have passed through the gateway."""
    return {name for (name,) in db.execute("SELECT server FROM pins UNION SELECT server FROM mcp_calls")}


def tools_asked_for(db: Database, harness: str) -> list[UsedTool]:
    """Under the names that the model used."""
    sql = """SELECT DISTINCT name, coalesce(server, '') FROM tool_calls JOIN calls ON calls.id = tool_calls.call
             JOIN sessions ON sessions.id = calls.session WHERE sessions.harness = ?"""
    return [UsedTool(*row) for row in db.execute(sql, [harness])]


def tools_served(db: Database, harness: str) -> list[UsedTool]:
    """Under their servers' own names. A call that belongs to no session may be this harness's."""
    sql = """SELECT DISTINCT tool, server FROM mcp_calls LEFT JOIN sessions ON sessions.id = mcp_calls.session
             WHERE coalesce(sessions.harness, ?1) = ?1"""
    return [UsedTool(*row) for row in db.execute(sql, [harness])]


def pin_changes(db: Database) -> dict[str, int]:
    """How many unaccepted changes each server has."""
    return dict(db.execute("SELECT server, count(*) FROM pins WHERE changed IS NOT NULL GROUP BY server").fetchall())


def run_began(db: Database, run: str) -> float:
    return scalar(db, "SELECT min(started_at) FROM calls WHERE run = ?", run) or 0


def servers_asked_for(db: Database, run: str) -> set[str]:
    sql = "SELECT DISTINCT server FROM tool_calls JOIN calls ON calls.id = call WHERE run = ? AND server IS NOT NULL"
    return {server for (server,) in db.execute(sql, [run])}


def last_unrecognised(db: Database, run: str) -> UnrecognisedRequest | None:
    sql = "SELECT method, url, status FROM unrecognised WHERE run = ? ORDER BY id DESC LIMIT 1"
    latest = db.execute(sql, [run]).fetchall()
    return UnrecognisedRequest(*latest[0]) if latest else None
