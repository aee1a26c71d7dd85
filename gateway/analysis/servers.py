"""What each MCP server cost and did, from the model's tool calls and the recorded MCP calls together."""

from collections import Counter, defaultdict

from gateway.analysis.bill import known_sum
from gateway.analysis.items import Item, Itemiser, ranked
from gateway.analysis.verdicts import was_denied
from gateway.store.database import Row, rows, scalar
from gateway.store.library import Database
from gateway.store.mcp_links import linked_calls, spelling

OVERSIZED = 10_000  # tokens
_NO_SCHEMAS = {"tools": 0, "tokens": 0, "calls": 0, "carried_tokens": 0, "cost": None, "unpriced_calls": 0}


def with_mcp_calls(db: Database, listing: Row, itemiser: Itemiser, made: list[Row]) -> Row:
    """An itemiser's listing with MCP calls counted in, each use once. `made` are the sessions' linked MCP calls."""
    tools = [dict(tool) for tool in listing["tools"]]
    names = _model_names(made, tools)
    uses = _uses(itemiser, made, names)
    for one in made:
        if not _is_direct(one):
            offered = (tool for tool in tools if tool["server"] == names[one["server"]] and _offers(tool, one))
            if tool := min(offered, key=lambda tool: len(tool["name"]), default=None):
                tool["uses"] += 1
    schemas = {server["name"]: server for server in listing["servers"]}
    results, changes = _results(itemiser, uses), pin_changes(db)
    servers = []
    for name in dict.fromkeys([*schemas, *uses]):
        own, schema, carried = uses.get(name, []), schemas.get(name, _NO_SCHEMAS), results.get(name, [])
        recorded = [use["mcp"] for use in own if use["mcp"]]
        result_cost = known_sum([item.cost * part if item.priced else None for item, part in carried])
        servers.append(
            {
                "name": name,
                **schema,
                "unused_tools": sum(tool["server"] == name and not tool["uses"] for tool in tools),
                "uses": len(own),
                "calls": max([schema["calls"], *(item.calls for item, _ in carried)]),
                "carried_tokens": schema["carried_tokens"] + round(sum(item.carried * part for item, part in carried)),
                "cost": known_sum([schema["cost"], result_cost]),
                "unpriced_calls": max([schema["unpriced_calls"], *(item.calls - item.priced for item, _ in carried)]),
                "schema_cost": schema["cost"],
                "result_cost": result_cost,
                "mcp_calls": len(recorded),
                "errors": sum(map(_failed, recorded)) if recorded else None,
                "duration_ms": known_sum([one["duration_ms"] for one in recorded]),
                "capped": sum(bool(one["capped_from"]) for one in recorded),
                "oversized": [_oversized(use) for use in own if (use["tokens"] or 0) > OVERSIZED],
                "pin_changes": {one: changes[one] for one in changes if names.get(one, one) == name},
            }
        )
    return listing | {"tools": tools, "servers": ranked(servers)}


def pin_changes(db: Database) -> dict[str, int]:
    sql = "SELECT server, count(*) AS changes FROM pins WHERE changed IS NOT NULL GROUP BY server"
    return {row["server"]: row["changes"] for row in rows(db, sql)}


def in_run(db: Database, run: str, sessions: list[str]) -> Row:
    """One run's MCP calls by server, the busiest first; what went wrong; and changes in the servers that it used."""
    # A resumed session also has the calls of earlier runs.
    began = scalar(db, "SELECT min(started_at) FROM calls WHERE run = ?", run) or 0
    made = rows(db, "SELECT * FROM mcp_calls WHERE run = ?", run)
    if sessions:
        made += [one for one in linked_calls(db, sessions) if not one["run"] and one["started_at"] >= began]
    counts = Counter(one["server"] for one in made)
    sql = "SELECT DISTINCT server FROM tool_calls JOIN calls ON calls.id = call WHERE run = ?"
    used = {*counts, *(row["server"] for row in rows(db, sql, run))}
    return {
        "calls": dict(counts.most_common()),
        "troubles": {
            "denied": sum(map(was_denied, made)),
            "failed": sum(map(_failed, made)),
            "oversized": sum((one["result_tokens"] or 0) > OVERSIZED for one in made),
            "capped": sum(bool(one["capped_from"]) for one in made),
        },
        "pin_changes": {server: changes for server, changes in pin_changes(db).items() if server in used},
    }


def _failed(call: Row) -> bool:
    return bool(call["error"]) and not was_denied(call)


def _is_direct(call: Row) -> bool:
    return bool(call["tool_call"] and call["tool_call"]["direct"] and call["tool_call"]["server"])


def _offers(tool: Row, call: Row) -> bool:
    return ("_" + spelling(tool["name"])).endswith("_" + spelling(call["tool"]))


def _model_names(made: list[Row], tools: list[Row]) -> dict[str, str]:
    """The name under which the model saw each recorded server, which need not be the one it was recorded under."""
    seen: dict[str, str] = {spelling(tool["server"]): tool["server"] for tool in tools if tool["server"]}
    names: dict[str, str] = {one["server"]: seen.get(spelling(one["server"])) or one["server"] for one in made}
    return names | {one["server"]: one["tool_call"]["server"] for one in made if _is_direct(one)}


def _uses(itemiser: Itemiser, made: list[Row], names: dict[str, str]) -> dict[str, list[Row]]:
    """By server: every MCP call, and every tool call of the server's that has none."""
    asked = {(one["call"], one["position"]): one for one in reversed(itemiser.asked)}
    answered, uses = set(), defaultdict(list)
    for one in made:
        key = one["tool_call"] and (one["tool_call"]["call"], one["tool_call"]["position"])
        answered.add(key)
        use = {"tool": one["tool"], "tokens": one["result_tokens"], "mcp": one, "asked": asked.get(key)}
        uses[names[one["server"]]].append(use)
    for key, one in asked.items():
        if one["server"] and key not in answered:
            block = itemiser.blocks.get(one["result_block"])
            uses[one["server"]].append(
                {"tool": one["name"], "tokens": block and block.tokens, "mcp": None, "asked": one}
            )
    return dict(uses)


def _results(itemiser: Itemiser, uses: dict[str, list[Row]]) -> dict[str, list[tuple[Item, float]]]:
    """Each server's share of the results in the context. A script's output is shared by what each call returned."""
    items = {item.block: item for item in itemiser.of_kind("result")}
    copies = Counter(one["result_block"] for one in itemiser.asked)
    by_asker = defaultdict(list)
    for name, own in uses.items():
        for use in own:
            if use["asked"] and use["asked"]["result_block"] in items:
                by_asker[use["asked"]["call"], use["asked"]["position"]].append((name, use))
    shares = defaultdict(list)
    for group in by_asker.values():
        asked = group[0][1]["asked"]
        block = asked["result_block"]
        whole = max(sum(use["tokens"] or 0 for _, use in group), itemiser.blocks[block].tokens, 1)
        for name, use in group:
            part = (1 / len(group) if asked["server"] else (use["tokens"] or 0) / whole) / copies[block]
            shares[name].append((items[block], part))
            use["carried"] = items[block], part
    return dict(shares)


def _oversized(use: Row) -> Row:
    item, part = use.get("carried", (Item(""), 0))
    return {
        "tool": use["tool"],
        "call": use["asked"] and use["asked"]["call"],
        "tokens": use["tokens"],
        "carried_tokens": round(item.carried * part),
        "cost": item.cost * part if item.priced else None,
    }
