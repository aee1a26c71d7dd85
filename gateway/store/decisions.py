"""How the latest questions about tool calls were settled."""

from typing import TypedDict, cast

from gateway.store.database import rows
from gateway.store.library import Database
from gateway.store.queries import timestamp

# A question that was settled in a model's reply is not listed again for the MCP call that followed.
_LATEST = """
WITH of_models AS (
    SELECT started_at + coalesce(duration_ms, 0) / 1000 AS at, session, call, name AS tool, summary,
           verdict, rule, decision, authority, arguments_hash
    FROM (SELECT * FROM tool_calls WHERE decision IS NOT NULL AND decision NOT IN ('dry-run', 'undelivered')
          ORDER BY call DESC LIMIT ?1) AS decided
    JOIN (SELECT id, session, started_at, duration_ms FROM calls) AS made ON made.id = decided.call
), of_servers AS (
    SELECT started_at, session, NULL, server || ': ' || tool, arguments,
           verdict, rule, decision, authority, arguments_hash
    FROM mcp_calls WHERE decision IS NOT NULL AND decision NOT IN ('dry-run', 'undelivered') AND NOT EXISTS (
        SELECT 1 FROM of_models WHERE (arguments_hash, decision) = (mcp_calls.arguments_hash, mcp_calls.decision))
    ORDER BY id DESC LIMIT ?1
)
SELECT at, session, call, tool, summary, verdict, rule, decision, authority, project
FROM (SELECT * FROM of_models UNION ALL SELECT * FROM of_servers) LEFT JOIN sessions ON sessions.id = session
ORDER BY at DESC LIMIT ?1
"""


class SettledQuestion(TypedDict):
    at: str
    session: str | None
    project: str | None
    call: int | None  # None for an MCP call
    tool: str
    summary: str | None
    verdict: str
    rule: str | None
    decision: str
    authority: str | None


def latest(db: Database, limit: int) -> list[SettledQuestion]:
    """Newest first."""
    return [cast(SettledQuestion, row | {"at": timestamp(row["at"])}) for row in rows(db, _LATEST, limit)]


def not_enforced(db: Database, run: str) -> dict[str, int]:
    """How many tool calls each rule would have stopped or asked about, had this not been a dry run."""
    sql = """SELECT rule, count(*) FROM tool_calls JOIN calls ON calls.id = tool_calls.call
             WHERE run = ? AND decision = 'dry-run' AND verdict IN ('ask', 'deny') GROUP BY rule ORDER BY 2 DESC, 1"""
    return dict(db.execute(sql, [run]).fetchall())
