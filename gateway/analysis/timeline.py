"""Model calls, tool calls, MCP calls and egress in one order, as JSON. Each appears once, under what caused it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from gateway.analysis import egress
from gateway.store import queries
from gateway.store.database import Row, rows
from gateway.store.library import Database
from gateway.store.mcp_links import linked_calls
from gateway.wire.jsonio import compact

_IN = "IN (SELECT value FROM json_each(?))"
_CALLS = f"""
    SELECT c.id, c.session, c.thread, t.kind, t.purpose, t.parent AS parent_thread, c.started_at, duration_ms, model,
        outcome, status, error, usage_source, input_tokens, cache_read_tokens, output_tokens, cost, currency, truncated,
        json_extract(cache_break, '$.cause') AS cache_break
    FROM calls c JOIN threads t ON t.id = c.thread WHERE c.session {_IN} ORDER BY c.started_at, c.id
"""
_TOOLS = f"""
    SELECT t.call, t.position, t.id, t.name, t.server, t.hosted, t.summary, t.verdict, t.rule, t.decision,
        t.result_call, (SELECT tokens FROM blocks WHERE id = t.result_block) AS result_tokens
    FROM calls c JOIN tool_calls t ON t.call = c.id WHERE c.session {_IN} ORDER BY t.call, t.position
"""


def timeline(db: Database, session_ids: list[str], strays: bool = False) -> list[Row]:
    """With `strays`, MCP calls of no session are included, from the time the first session began."""
    chosen = compact(session_ids)
    calls: dict[int, Row] = {
        row["id"]: {"type": "model_call", **row, "depth": 0, "parent_call": None, "tool_calls": []}
        for row in rows(db, _CALLS, chosen)
    }
    tools: dict[tuple[int, int], Row] = {}
    for row in rows(db, _TOOLS, chosen):
        if (call := row.pop("call")) in calls:  # it is not, if it was recorded between the two queries
            tools[call, row["position"]] = row | {"hosted": bool(row["hosted"]), "mcp_calls": [], "egress": []}
            calls[call]["tool_calls"].append(tools[call, row["position"]])
    found = linked_calls(db, session_ids, strays)
    made = [_mcp_call(row) for row in found]
    top = _nest(list(calls.values()))
    for one in made:
        asker = one["tool_call"] and tools.get((one["tool_call"]["call"], one["tool_call"]["position"]))
        if asker:
            asker["mcp_calls"].append(one)
        else:
            top.append([one | {"depth": 0}])
    for call in calls.values():
        call["started_at"] = queries.timestamp(call["started_at"])

    spans = [(one["started_at"], queries.timestamp(_end(row)), one) for row, one in zip(found, made, strict=True)]
    for row in egress.connections(db, session_ids):
        connection = {"type": "egress", **row}
        if cause := _cause(row, spans, calls):
            cause["egress"].append(connection)
        else:
            top.append([connection | {"depth": 0}])
    return [event for group in sorted(top, key=lambda group: group[0]["started_at"]) for event in group]


def mcp_calls(db: Database, session_ids: list[str] | None = None) -> list[Row]:
    """The MCP calls alone, oldest first, as the timeline has them. With no `session_ids`, every one."""
    found = linked_calls(db, session_ids)
    placed: dict[int, list[Row]] = {}
    for event in timeline(db, sorted({row["session"] for row in found if row["session"]})):
        nested = [one for tool in event.get("tool_calls", ()) for one in tool["mcp_calls"]]
        placed |= {one["id"]: one["egress"] for one in ([event] if event["type"] == "mcp_call" else nested)}
    return [_mcp_call(row) | {"egress": placed.get(row["id"], [])} for row in found]


def _mcp_call(row: Row) -> Row:
    kept = {key: value for key, value in row.items() if key not in ("uid", "meta", "arguments_hash")}
    return {"type": "mcp_call", **kept, "started_at": queries.timestamp(row["started_at"]), "egress": []}


def _end(row: Row) -> float:
    return float(row["started_at"] + (row["duration_ms"] or 0) / 1000)


def _cause(connection: Row, spans: list[tuple[str, str, Row]], calls: dict[int, Row]) -> Row | None:
    """The one MCP call under way, unless the connection is known to be another tool call's; else that tool call."""
    at, named = connection["started_at"], connection["tool_call"]
    tool = None
    if named and named["call"] in calls:
        own = calls[named["call"]]["tool_calls"]
        tool = next((one for one in own if (one["id"], one["name"]) == (named["id"], named["name"])), None)
    during = [one for start, end, one in spans if start <= at <= end and one["session"] == connection["session"]]
    if tool:
        during = [one for one in during if one in tool["mcp_calls"]]
    return during[0] if len(during) == 1 else tool


def _nest(calls: list[Row]) -> list[list[Row]]:
    """Each top-level call with its sub-agents' calls after it. A sub-agent follows its parent's latest call."""
    threads = defaultdict(list)
    for call in calls:
        threads[call["thread"]].append(call)
    mains = {own[0]["session"]: own for own in threads.values() if own[0]["kind"] == "main"}
    children: dict[int, list[Row]] = defaultdict(list)
    top = []
    for own in threads.values():
        first = own[0]
        parent = threads.get(first["parent_thread"]) or mains.get(first["session"], [])
        before = bisect_right(parent, (first["started_at"], first["id"] - 1), key=lambda c: (c["started_at"], c["id"]))
        if first["kind"] == "subagent" and before:
            children[parent[before - 1]["id"]] += own
        else:
            top += own
    return [list(_descend(call, children)) for call in top]


def _descend(root: Row, children: dict[int, list[Row]]) -> Iterator[Row]:
    stack = [root]
    while stack:
        yield (call := stack.pop())
        for child in reversed(children.get(call["id"], ())):
            child |= {"depth": call["depth"] + 1, "parent_call": call["id"]}
            stack.append(child)
