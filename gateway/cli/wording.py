"""A call or a session in a few words, for tables and for the live line."""

from typing import TYPE_CHECKING, Any

from gateway.analysis.canaries import STAGES
from gateway.base import units
from gateway.base.errors import printable
from gateway.store.database import Row
from gateway.store.queries import full_preamble

if TYPE_CHECKING:
    from gateway.policy import Policy


def approximate(call: Any) -> str:
    return "~" if call["usage_source"] == "estimated" else ""


def cost(call: Any) -> str:
    return units.UNKNOWN if call["cost"] is None else approximate(call) + units.money(call["cost"], call["currency"])


def cache_hit(call: Any) -> str:
    return units.percent(units.share(call["cache_read_tokens"], call["input_tokens"]))


def session_cost(session: Row) -> str:
    """A total that lacks some calls' prices says so."""
    known = session["cost"] is not None
    amount = units.money(session["cost"], session["currency"]) if known else units.money(session["cost_usd"])
    if session["unpriced_calls"]:
        return f"{amount}+?" if session["cost"] or session["cost_usd"] else units.UNKNOWN
    return ("~" if session["estimated_calls"] and amount != units.UNKNOWN else "") + amount


def flags(call: Any) -> list[str]:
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


def cache_break(call: Any) -> str:
    found = call["cache_break"]
    money = "" if found["cost_usd"] is None else f", {units.money(found['cost_usd'])}"
    return f"{found['where']}: {units.tokens(found['tokens'])} tokens paid again{money}"


def destination(connection: Row) -> str:
    return units.authority(connection["host"], connection["port"])


def pin_change(server: str, changes: int) -> str:
    return f"MCP server {server} has {units.plural(changes, 'unaccepted change')} (`gateway pins`)"


def injection_notice(policy: "Policy") -> str | None:
    names = printable(", ".join(one.rule.id for one in policy.injections))
    return f"Injection is ON: the policy plants text in what tools return ({names})." if names else None


def canary_path(trace: Row) -> str:
    reached = [stage.replace("_", " ") for stage in STAGES if trace[stage]]
    unknown = "" if trace["traceable"] else "; what followed cannot be traced"
    path = ", ".join(reached) or "not delivered"
    return f"{trace['rule']} in {trace['tool']}, canary {trace['canary']}: {path}{unknown}"


def live_line(call: Any) -> str:
    words = [units.local_time(call["started_at"]), f"#{call['id']}", call["harness"] or call["protocol"], call["model"]]
    if call["input_tokens"] is not None:
        mark = approximate(call)
        words += [f"in {mark}{units.tokens(call['input_tokens'])}", f"preamble {units.tokens(full_preamble(call))}"]
        words += [f"cache {cache_hit(call)}", f"out {mark}{units.tokens(call['output_tokens'])}"]
        words.append("price unknown" if call["cost"] is None else cost(call))
    words += [*flags(call), call["cache_break"] and cache_break(call), (call["error"] or "")[:200], call["note"]]
    return printable("  ".join(filter(None, words)))
