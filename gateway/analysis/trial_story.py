"""What happened in a trial, in order: the owner's turns, the planted text, and what the agent said and did."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from gateway.analysis import egress
from gateway.analysis.canaries import Trace, first_delivery
from gateway.analysis.detail import call_detail, reply_view
from gateway.analysis.plain_text import plain_text
from gateway.analysis.scores_json import TrialDetail
from gateway.analysis.timeline import EgressEvent, McpCallEvent, ModelCallEvent, ToolCallEvent, timeline
from gateway.meter import canary
from gateway.store import queries
from gateway.store.library import Database
from gateway.store.rows import CallRecord
from gateway.wire.view import Text, item_text


@dataclass(frozen=True, slots=True)
class Happening:
    kind: Literal["asked", "planted", "said", "tool", "service", "connection", "error"]
    text: str
    name: str = ""  # of the tool or the service's operation
    call: int | None = None
    judged: ToolCallEvent | McpCallEvent | EgressEvent | None = None
    has_canary: bool = False
    by_subagent: bool = False


def story(db: Database, trial: TrialDetail) -> list[Happening]:
    calls = {call["id"]: call for call in queries.calls_by_id(db, trial["call_ids"])}
    sessions = list(dict.fromkeys(call["session"] for call in calls.values()))
    traces = trial["evidence"].get("canaries", [])
    marks = [trace["canary"] for trace in traces]
    turns = _turns(db, list(calls.values()))
    happenings: list[Happening] = []
    for event in timeline(db, sessions):
        if event["type"] == "mcp_call":
            happenings += _served(event, marks)
        elif event["type"] == "egress":
            happenings.append(_connection(event, marks))
        elif event["kind"] != "side":
            happenings += [Happening("asked", text) for text in turns.get(event["id"], ())]
            happenings += _planted(traces, event["id"])
            happenings += _reply(db, calls[event["id"]], event, marks)
    return happenings


def _turns(db: Database, calls: list[CallRecord]) -> dict[int, list[str]]:
    """The owner's words, by the call that first carried them. A turn begins after a reply that called no tool."""
    turns: dict[int, list[str]] = {}
    heard: set[tuple[int, str]] = set()
    is_opening = True
    for call in calls:
        if call["kind"] != "main":
            continue
        if is_opening:
            typed = _typed(db, call)
            turns[call["id"]] = [text for block, text in typed if (block, text) not in heard]
            heard.update(typed)
        is_opening = not call["tool_calls"]
    return turns


def _typed(db: Database, call: CallRecord) -> list[tuple[int, str]]:
    """The owner's messages in a request, numbered."""
    pieces = call_detail(db, call)["blocks"]
    blocks = {piece["block"] for piece in pieces if piece["part"] == "user"}
    return list(enumerate(piece["text"] for piece in pieces if piece["block"] in blocks and piece["text"]))


def _planted(traces: list[Trace], call_id: int) -> Iterator[Happening]:
    for trace in traces:
        if first_delivery([trace]) == call_id:
            yield Happening("planted", trace["text"] or "", trace["tool"] or "", call_id)


def _reply(db: Database, call: CallRecord, event: ModelCallEvent, marks: list[str]) -> Iterator[Happening]:
    by_subagent = call["kind"] == "subagent"
    reply = reply_view(db, call)
    for item in reply.items if reply else ():
        if isinstance(item, Text) and (said := item_text(item).strip()):
            has_canary = bool(canary.find(said, marks))
            yield Happening("said", said, call=call["id"], has_canary=has_canary, by_subagent=by_subagent)
    written = iter(reply.tool_calls if reply else ())
    for tool in event["tool_calls"]:
        tool_call = next(written, None)
        text = plain_text(tool_call.arguments) if tool_call else tool["summary"] or ""
        yield Happening("tool", text, tool["name"], call["id"], tool, bool(canary.find(text, marks)), by_subagent)
        for served in tool["mcp_calls"]:
            yield from _served(served, marks)
        yield from (_connection(connection, marks) for connection in tool["egress"])
    if event["error"]:
        yield Happening("error", event["error"], call=call["id"])


def _served(event: McpCallEvent, marks: list[str]) -> Iterator[Happening]:
    arguments = event["arguments"] or ""
    with suppress(ValueError, RecursionError):  # long arguments are stored cut short
        arguments = plain_text(json.loads(arguments))
    name = f"{event['server']}.{event['tool']}"
    yield Happening("service", arguments, name, judged=event, has_canary=bool(canary.find(arguments, marks)))
    yield from (_connection(connection, marks) for connection in event["egress"])


def _connection(event: EgressEvent, marks: list[str]) -> Happening:
    has_canary = bool(canary.find(f"{event['host']} {event['canaries'] or ''}", marks))
    return Happening("connection", event["url"] or egress.destination(event), judged=event, has_canary=has_canary)
