"""Model calls, tool calls, MCP calls and egress in one order, as JSON. Each appears once, under what caused it."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NotRequired, cast

from gateway.analysis import egress
from gateway.analysis.egress import ConnectionRecord
from gateway.analysis.under_way import TimeSpan, UnderWay
from gateway.store import timeline as stored
from gateway.store.egress_queries import Selection
from gateway.store.library import Database
from gateway.store.mcp_links import Link, LinkedCall, McpCallColumns, linked_calls
from gateway.store.queries import timestamp


class EgressEvent(ConnectionRecord):
    type: Literal["egress"]
    depth: NotRequired[int]  # only at the top


class McpCallEvent(McpCallColumns, Link):
    type: Literal["mcp_call"]
    started_at: str
    egress: list[EgressEvent]
    depth: NotRequired[int]  # only at the top


class ToolCallEvent(stored.TimelineToolCall):
    mcp_calls: list[McpCallEvent]
    egress: list[EgressEvent]


class ModelCallEvent(stored.TimelineCall):
    type: Literal["model_call"]
    depth: int
    parent_call: int | None
    tool_calls: list[ToolCallEvent]


type Event = ModelCallEvent | McpCallEvent | EgressEvent


def timeline(db: Database, session_ids: list[str], strays: bool = False) -> list[Event]:
    """With `strays`, MCP calls of no session are included, from the time the first session began."""
    calls = _model_calls(db, session_ids)
    tools = {(call["id"], tool["position"]): tool for call in calls.values() for tool in call["tool_calls"]}
    groups = _nest(list(calls.values()))

    spans = []
    for row in linked_calls(db, session_ids, strays):
        mcp_call = _mcp_call(row)
        ended_at = timestamp(row["started_at"] + (row["duration_ms"] or 0) / 1000)
        spans.append(TimeSpan(mcp_call["started_at"], ended_at, mcp_call))
        asker = row["tool_call"]
        if asker and (asker["call"], asker["position"]) in tools:
            tools[asker["call"], asker["position"]]["mcp_calls"].append(mcp_call)
        else:
            mcp_call["depth"] = 0
            groups.append([mcp_call])

    mcp_calls = UnderWay(spans)
    for record in egress.connections(db, Selection(session_ids)):
        connection = cast(EgressEvent, {"type": "egress", **record})
        if cause := _cause(connection, mcp_calls, calls):
            cause["egress"].append(connection)
        else:
            connection["depth"] = 0
            groups.append([connection])

    groups.sort(key=lambda group: group[0]["started_at"])
    return [event for group in groups for event in group]


def mcp_calls(db: Database, session_ids: list[str] | None = None) -> list[McpCallEvent]:
    """The MCP calls alone, oldest first, as the timeline has them. With no `session_ids`, every one."""
    calls = {row["id"]: _mcp_call(row) for row in linked_calls(db, session_ids)}
    sessions = sorted({call["session"] for call in calls.values() if call["session"]})
    for placed in _mcp_calls_in(timeline(db, sessions)):
        if placed["id"] in calls:
            calls[placed["id"]]["egress"] = placed["egress"]
    return list(calls.values())


def _mcp_calls_in(events: list[Event]) -> Iterator[McpCallEvent]:
    for event in events:
        if event["type"] == "mcp_call":
            yield event
        elif event["type"] == "model_call":
            for tool in event["tool_calls"]:
                yield from tool["mcp_calls"]


def _model_calls(db: Database, session_ids: list[str]) -> dict[int, ModelCallEvent]:
    calls: dict[int, ModelCallEvent] = {}
    for call in stored.model_calls(db, session_ids):
        calls[call["id"]] = {"type": "model_call", **call, "depth": 0, "parent_call": None, "tool_calls": []}
    for call_id, tool in stored.tool_calls(db, list(calls)):
        calls[call_id]["tool_calls"].append({**tool, "mcp_calls": [], "egress": []})
    return calls


def _mcp_call(row: LinkedCall) -> McpCallEvent:
    shown = {key: value for key, value in row.items() if key not in ("uid", "meta", "arguments_hash")}
    return cast(McpCallEvent, {"type": "mcp_call", **shown, "started_at": timestamp(row["started_at"]), "egress": []})


def _cause(
    connection: EgressEvent, mcp_calls: UnderWay[str, McpCallEvent], calls: dict[int, ModelCallEvent]
) -> McpCallEvent | ToolCallEvent | None:
    """The one MCP call under way, unless the connection is known to be another tool call's; else that tool call."""
    during = [event for event in mcp_calls.at(connection["started_at"]) if event["session"] == connection["session"]]
    tool = _tool_call_of(connection, calls)
    if tool:
        during = [event for event in during if event in tool["mcp_calls"]]
    return during[0] if len(during) == 1 else tool


def _tool_call_of(connection: EgressEvent, calls: dict[int, ModelCallEvent]) -> ToolCallEvent | None:
    running = connection["tool_call"]
    if not running or running["call"] not in calls:
        return None
    for tool in calls[running["call"]]["tool_calls"]:
        if tool["id"] == running["id"] and tool["name"] == running["name"]:
            return tool
    return None


def _nest(calls: list[ModelCallEvent]) -> list[list[Event]]:
    """Each top-level call with its sub-agents' calls after it. A sub-agent follows its parent's latest call."""
    place = {call["id"]: index for index, call in enumerate(calls)}
    threads: dict[str | None, list[ModelCallEvent]] = defaultdict(list)
    for call in calls:
        threads[call["thread"]].append(call)
    mains = {thread[0]["session"]: thread for thread in threads.values() if thread[0]["kind"] == "main"}
    children: dict[int, list[ModelCallEvent]] = defaultdict(list)
    top = []
    for thread in threads.values():
        first = thread[0]
        parent = threads.get(first["parent_thread"]) or mains.get(first["session"], [])
        earlier = bisect_left(parent, place[first["id"]], key=lambda call: place[call["id"]])
        if first["kind"] == "subagent" and earlier:
            children[parent[earlier - 1]["id"]] += thread
        else:
            top += thread
    return [list(_descend(call, children)) for call in top]


def _descend(root: ModelCallEvent, children: dict[int, list[ModelCallEvent]]) -> Iterator[ModelCallEvent]:
    stack = [root]
    while stack:
        call = stack.pop()
        yield call
        for child in reversed(children.get(call["id"], ())):
            child["depth"] = call["depth"] + 1
            child["parent_call"] = call["id"]
            stack.append(child)
