"""What the guard did with a call, and in some sessions by rule."""

from collections.abc import Iterator
from typing import NamedTuple, TypedDict

from gateway.store import egress_queries
from gateway.store.library import Database
from gateway.store.mcp_links import LinkedCall
from gateway.store.rows import ToolCallRecord, ToolCallRow

_ORDER: dict[str | None, int] = {"deny": 0, "ask": 1, "warn": 2}
_ANSWERED = ("requested", "approved", "session-grant", "project-grant", "confirmed", "reviewer-approved")


class Judged(TypedDict):
    """The columns that tool calls and MCP calls share."""

    verdict: str | None
    rule: str | None
    decision: str | None


class RuleTotals(Judged):
    count: int
    targets: list[str]
    calls: list[int]


class _Firing(NamedTuple):
    judged: Judged
    target: str
    call: int | None


def was_undelivered(judged: Judged | ToolCallRecord) -> bool:
    """Whether the call was lost on its way, as when its client left. It is stored as a denial, but is no rule's."""
    return judged.get("decision") == "undelivered"


def was_denied(judged: Judged | ToolCallRecord) -> bool:
    """Whether the policy stopped the call."""
    return judged["verdict"] == "deny" and judged.get("decision") != "dry-run" and not was_undelivered(judged)


def is_notable(judged: Judged | ToolCallRecord) -> bool:
    """Whether the guard did more than let the call pass."""
    return judged["verdict"] not in (None, "allow") or judged.get("decision") in _ANSWERED


def by_rule(
    db: Database, session_ids: list[str], tool_calls: list[ToolCallRow], mcp_calls: list[LinkedCall]
) -> list[RuleTotals]:
    """Denials first."""
    groups: dict[tuple[str | None, ...], RuleTotals] = {}
    for judged, target, call in _firings(db, session_ids, tool_calls, mcp_calls):
        if not is_notable(judged):
            continue
        key = judged["verdict"], judged["rule"], judged["decision"]
        if key not in groups:
            groups[key] = RuleTotals(verdict=key[0], rule=key[1], decision=key[2], count=0, targets=[], calls=[])
        group = groups[key]
        group["count"] += 1
        if target not in group["targets"]:
            group["targets"].append(target)
        if call and call not in group["calls"]:
            group["calls"].append(call)
    return sorted(groups.values(), key=lambda group: (_ORDER.get(group["verdict"], len(_ORDER)), -group["count"]))


def _firings(
    db: Database, session_ids: list[str], tool_calls: list[ToolCallRow], mcp_calls: list[LinkedCall]
) -> Iterator[_Firing]:
    """A rule that fired on a tool call and again on the MCP call that it became counts once."""
    for tool in tool_calls:
        yield _Firing(tool, tool["name"], tool["call"])
    counted = {(tool["call"], tool["position"], tool["rule"]) for tool in tool_calls}
    for call in mcp_calls:
        asker = call["tool_call"]
        target = f"{call['server']}: {call['tool']}"
        if not asker:
            yield _Firing(call, target, None)
        elif (asker["call"], asker["position"], call["rule"]) not in counted:
            yield _Firing(call, target, asker["call"])
    for connection in egress_queries.not_allowed(db, session_ids):
        judged = Judged(verdict=connection["verdict"], rule=connection["rule"], decision=None)
        yield _Firing(judged, connection["host"], None)
