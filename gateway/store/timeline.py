"""Model calls and their tool calls, with the columns that a timeline shows."""

from typing import TypedDict, cast

from gateway.store.database import rows
from gateway.store.library import Database
from gateway.store.queries import timestamp
from gateway.wire.jsonio import compact


class TimelineCall(TypedDict):
    id: int
    session: str
    thread: str
    kind: str
    purpose: str | None
    parent_thread: str | None
    started_at: str
    duration_ms: float | None
    model: str | None
    outcome: str
    status: int | None
    error: str | None
    usage_source: str | None
    input_tokens: int | None
    cache_read_tokens: int | None
    output_tokens: int | None
    cost: float | None
    currency: str | None
    truncated: str | None  # what was cut
    cache_break: str | None  # its cause


class TimelineToolCall(TypedDict):
    position: int
    id: str | None
    name: str
    server: str | None
    hosted: bool
    summary: str | None
    verdict: str | None
    rule: str | None
    decision: str | None
    authority: str | None
    result_call: int | None
    result_tokens: int | None


def model_calls(db: Database, sessions: list[str]) -> list[TimelineCall]:
    """Oldest first."""
    sql = """
        SELECT c.id, c.session, c.thread, t.kind, t.purpose, t.parent AS parent_thread, c.started_at, duration_ms,
            model, outcome, status, error, usage_source, input_tokens, cache_read_tokens, output_tokens, cost, currency,
            truncated, json_extract(cache_break, '$.cause') AS cache_break
        FROM calls c JOIN threads t ON t.id = c.thread
        WHERE c.session IN (SELECT value FROM json_each(?)) ORDER BY c.started_at, c.id
    """
    calls = rows(db, sql, compact(sessions))
    for call in calls:
        call["started_at"] = timestamp(call["started_at"])
    return cast(list[TimelineCall], calls)


def tool_calls(db: Database, call_ids: list[int]) -> list[tuple[int, TimelineToolCall]]:
    """In order, each after the id of its model call."""
    sql = """
        SELECT call, position, id, name, server, hosted, summary, verdict, rule, decision, authority, result_call,
            (SELECT tokens FROM blocks WHERE id = t.result_block) AS result_tokens
        FROM tool_calls t WHERE call IN (SELECT value FROM json_each(?)) ORDER BY call, position
    """
    tools = rows(db, sql, compact(call_ids))
    for tool in tools:
        tool["hosted"] = bool(tool["hosted"])
    return [(tool.pop("call"), cast(TimelineToolCall, tool)) for tool in tools]
