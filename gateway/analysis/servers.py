"""What each MCP server cost and did, from the model's tool calls and the recorded MCP calls together."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from gateway.analysis.bill import known_sum
from gateway.analysis.carrying import Item
from gateway.analysis.items import Itemiser, ranked, together
from gateway.analysis.report_json import CarriedSchema, CarriedTokens, OversizedResult, ServerTotals
from gateway.analysis.verdicts import was_denied
from gateway.store import usage
from gateway.store.library import Database
from gateway.store.mcp_links import LinkedCall, StoredMcpCall, calls_of_run, linked_calls, spelling
from gateway.store.rows import ToolCallRow

OVERSIZED = 10_000  # tokens
_NO_SCHEMAS = CarriedTokens(tokens=0, calls=0, carried_tokens=0, cost=None, unpriced_calls=0)


@dataclass(slots=True)
class _Use:
    """One use of a server's tool, known from an MCP call, from the model's tool call, or from both."""

    tool: str
    tokens: int  # of the result
    mcp_call: LinkedCall | None
    tool_call: ToolCallRow | None
    result: Item | None = None  # the result in the context that holds this one
    share: float = 0  # of that result

    @property
    def carried(self) -> float:
        return self.result.carried * self.share if self.result else 0

    @property
    def cost(self) -> float | None:
        return self.result.cost * self.share if self.result and self.result.priced else None


class RunActivity(NamedTuple):
    calls: dict[str, int]  # by server, the busiest first
    troubles: dict[str, int]
    pin_changes: dict[str, int]  # of the servers that the run used


def add_indirect_uses(tools: list[CarriedSchema], mcp_calls: list[LinkedCall]) -> None:
    """Count the MCP calls that a script or a dispatcher made, which no tool call names."""
    names = _model_names(mcp_calls, tools)
    for call in mcp_calls:
        if not _direct_server(call):
            offered = [tool for tool in tools if tool["server"] == names[call["server"]] and _offers(tool, call)]
            if offered:
                min(offered, key=lambda tool: len(tool["name"]))["uses"] += 1


def totals(
    db: Database, itemiser: Itemiser, tools: list[CarriedSchema], mcp_calls: list[LinkedCall]
) -> list[ServerTotals]:
    """Dearest first. Each use counts once."""
    names = _model_names(mcp_calls, tools)
    uses = _uses(itemiser, mcp_calls, names)
    _share_results(itemiser, [use for own in uses.values() for use in own])
    schemas = _schemas(itemiser, tools)
    changes = usage.pin_changes(db)
    servers = []
    for name in dict.fromkeys([*schemas, *uses]):
        own_tools = [tool for tool in tools if tool["server"] == name]
        own_changes = {server: count for server, count in changes.items() if names.get(server, server) == name}
        servers.append(_server(name, own_tools, schemas.get(name, _NO_SCHEMAS), uses.get(name, []), own_changes))
    return ranked(servers)


def _server(
    name: str, tools: list[CarriedSchema], schemas: CarriedTokens, uses: list[_Use], pin_changes: dict[str, int]
) -> ServerTotals:
    recorded = [use.mcp_call for use in uses if use.mcp_call]
    results = [use.result for use in uses if use.result]
    result_costs = [use.cost for use in uses if use.result]
    return {
        "name": name,
        "tools": len(tools),
        "tokens": schemas["tokens"],
        "calls": max([schemas["calls"], *(result.calls for result in results)]),
        "carried_tokens": schemas["carried_tokens"] + round(sum(use.carried for use in uses)),
        "cost": known_sum([schemas["cost"], *result_costs]),
        "unpriced_calls": max([schemas["unpriced_calls"], *(result.calls - result.priced for result in results)]),
        "unused_tools": sum(not tool["uses"] for tool in tools),
        "uses": len(uses),
        "schema_cost": schemas["cost"],
        "result_cost": known_sum(result_costs),
        "mcp_calls": len(recorded),
        "errors": sum(map(_failed, recorded)) if recorded else None,
        "duration_ms": known_sum([call["duration_ms"] for call in recorded]),
        "capped": sum(bool(call["capped_from"]) for call in recorded),
        "oversized": [_oversized(use) for use in uses if use.tokens > OVERSIZED],
        "pin_changes": pin_changes,
    }


def in_run(db: Database, run: str, sessions: list[str]) -> RunActivity:
    calls = calls_of_run(db, run)
    if sessions:
        began = usage.run_began(db, run)  # a resumed session also has the calls of earlier runs
        calls += [call for call in linked_calls(db, sessions) if not call["run"] and call["started_at"] >= began]
    counts = Counter(call["server"] for call in calls)
    used = counts.keys() | usage.servers_asked_for(db, run)
    troubles = {
        "denied": sum(map(was_denied, calls)),
        "failed": sum(map(_failed, calls)),
        "oversized": sum((call["result_tokens"] or 0) > OVERSIZED for call in calls),
        "capped": sum(bool(call["capped_from"]) for call in calls),
    }
    changes = {server: count for server, count in usage.pin_changes(db).items() if server in used}
    return RunActivity(dict(counts.most_common()), troubles, changes)


def _failed(call: StoredMcpCall) -> bool:
    return bool(call["error"]) and not was_denied(call)


def _direct_server(call: LinkedCall) -> str | None:
    """The model's name for the server, if the model called this tool itself."""
    asker = call["tool_call"]
    return asker["server"] if asker and asker["direct"] else None


def _offers(tool: CarriedSchema, call: LinkedCall) -> bool:
    return ("_" + spelling(tool["name"])).endswith("_" + spelling(call["tool"]))


def _model_names(mcp_calls: list[LinkedCall], tools: list[CarriedSchema]) -> dict[str, str]:
    """The name under which the model saw each recorded server, which need not be the one it was recorded under."""
    seen = {spelling(tool["server"]): tool["server"] for tool in tools if tool["server"]}
    names = {call["server"]: seen.get(spelling(call["server"])) or call["server"] for call in mcp_calls}
    for call in mcp_calls:
        if server := _direct_server(call):
            names[call["server"]] = server
    return names


def _schemas(itemiser: Itemiser, tools: list[CarriedSchema]) -> dict[str, CarriedTokens]:
    """What each server's tool schemas and instructions came to."""
    by_server: dict[str, list[CarriedTokens]] = defaultdict(list)
    for tool in tools:
        by_server[tool["server"] or ""].append(tool)
    for notes in itemiser.of_kind("server_notes"):
        by_server[notes.server].append(notes.figures())
    return {server: together(items) for server, items in by_server.items() if server}


def _uses(itemiser: Itemiser, mcp_calls: list[LinkedCall], names: dict[str, str]) -> dict[str, list[_Use]]:
    """By server: every MCP call, and every tool call of the server's that has none."""
    tool_calls = {(row["call"], row["position"]): row for row in itemiser.tool_calls}
    unanswered = dict(tool_calls)
    uses = defaultdict(list)
    for call in mcp_calls:
        tool_call = None
        if asker := call["tool_call"]:
            tool_call = tool_calls.get((asker["call"], asker["position"]))
            unanswered.pop((asker["call"], asker["position"]), None)
        uses[names[call["server"]]].append(_Use(call["tool"], call["result_tokens"] or 0, call, tool_call))
    for row in unanswered.values():
        if row["server"]:
            block = itemiser.blocks.get(row["result_block"] or 0)
            uses[row["server"]].append(_Use(row["name"], block.tokens if block else 0, None, row))
    return dict(uses)


def _share_results(itemiser: Itemiser, uses: list[_Use]) -> None:
    """Give each use its share of a result in the context. A script's output is shared by what each call returned."""
    results = {item.block: item for item in itemiser.of_kind("result")}
    by_asker = defaultdict(list)
    for use in uses:
        if use.tool_call:
            by_asker[use.tool_call["call"], use.tool_call["position"]].append(use)
    for asker in itemiser.tool_calls:
        group = by_asker[asker["call"], asker["position"]]
        result = results.get(asker["result_block"] or 0)
        if not group or not result:
            continue
        whole = max(sum(use.tokens for use in group), itemiser.blocks[result.block].tokens, 1)
        for use in group:
            share = 1 / len(group) if asker["server"] else use.tokens / whole
            use.result = result
            use.share = share / itemiser.copies[result.block]


def _oversized(use: _Use) -> OversizedResult:
    return {
        "tool": use.tool,
        "call": use.tool_call["call"] if use.tool_call else None,
        "tokens": use.tokens,
        "carried_tokens": round(use.carried),
        "cost": use.cost,
    }
