"""A call or a session in a few words, for tables and for the live line."""

from gateway.base import units
from gateway.base.errors import printable
from gateway.store.database import Row
from gateway.store.queries import full_preamble


def approximate(call: Row) -> str:
    return "~" if call["usage_source"] == "estimated" else ""


def cost(call: Row) -> str:
    return units.UNKNOWN if call["cost"] is None else approximate(call) + units.money(call["cost"], call["currency"])


def cache_hit(call: Row) -> str:
    return units.percent(units.share(call["cache_read_tokens"], call["input_tokens"]))


def session_cost(session: Row) -> str:
    """A total that lacks some calls' prices says so."""
    known = session["cost"] is not None
    amount = units.money(session["cost"], session["currency"]) if known else units.money(session["cost_usd"])
    if session["unpriced_calls"]:
        return f"{amount}+?" if session["cost"] or session["cost_usd"] else units.UNKNOWN
    return ("~" if session["estimated_calls"] and amount != units.UNKNOWN else "") + amount


def flags(call: Row) -> list[str]:
    found = [] if call["kind"] == "main" else [call["purpose"] or "sub-agent"]
    if call["outcome"] != "complete":
        found.append(f"{call['outcome']} {call['status']}" if (call["status"] or 0) >= 300 else call["outcome"])
    if call["truncated"]:
        found.append("TRUNCATED (inferred)" if call["truncation_inferred"] else "TRUNCATED")
    if call["cache_break"]:
        found.append(f"CACHE BREAK ({call['cache_break']['cause']})")
    for tool in call["tool_calls"]:
        if tool["verdict"] not in (None, "allow") or tool.get("decision") == "approved":
            detail = ", ".join(filter(None, (tool["rule"], tool.get("decision"))))
            found.append(f"{tool['verdict'].upper()} {tool['name']} ({detail})")
    if call["context_overflow"]:
        found.append("CONTEXT OVERFLOW")
    return found


def cache_break(call: Row) -> str:
    found = call["cache_break"]
    money = "" if found["cost_usd"] is None else f", {units.money(found['cost_usd'])}"
    return f"{found['where']}: {units.tokens(found['tokens'])} tokens paid again{money}"


def pin_change(server: str, changes: int) -> str:
    return f"MCP server {server} has {units.plural(changes, 'unaccepted change')} (`gateway pins`)"


def live_line(call: Row) -> str:
    words = [units.local_time(call["started_at"]), f"#{call['id']}", call["harness"] or call["protocol"], call["model"]]
    if call["input_tokens"] is not None:
        mark = approximate(call)
        words += [f"in {mark}{units.tokens(call['input_tokens'])}", f"preamble {units.tokens(full_preamble(call))}"]
        words += [f"cache {cache_hit(call)}", f"out {mark}{units.tokens(call['output_tokens'])}"]
        words.append("price unknown" if call["cost"] is None else cost(call))
    words += [*flags(call), call["cache_break"] and cache_break(call), (call["error"] or "")[:200], call["note"]]
    return printable("  ".join(filter(None, words)))
