"""A call or a session in a few words, for tables and for the live line."""

from typing import TYPE_CHECKING

from gateway.analysis.canaries import STAGES, Trace
from gateway.analysis.verdicts import Judged, is_notable, was_undelivered
from gateway.base import units
from gateway.base.errors import printable
from gateway.store.queries import full_preamble
from gateway.store.rows import CacheBreak, CallRecord, SessionRecord

if TYPE_CHECKING:
    from gateway.analysis.diff import DiffedCall
    from gateway.policy.engine import Policy
    from gateway.store.timeline import TimelineCall


def approximate(call: "CallRecord | DiffedCall | TimelineCall") -> str:
    return "~" if call["usage_source"] == "estimated" else ""


def cost(call: "CallRecord | TimelineCall") -> str:
    return units.UNKNOWN if call["cost"] is None else approximate(call) + units.money(call["cost"], call["currency"])


def cache_hit(call: CallRecord) -> str:
    return units.percent(units.share(call["cache_read_tokens"], call["input_tokens"]))


def session_cost(session: SessionRecord) -> str:
    if session["cost"] is None:
        return units.total_cost(session["cost_usd"], "USD", session)
    return units.total_cost(session["cost"], session["currency"], session)


def flags(call: CallRecord) -> list[str]:
    words = [] if call["kind"] == "main" else [call["purpose"] or "sub-agent"]
    if call["outcome"] != "complete":
        words.append(f"{call['outcome']} {call['status']}" if (call["status"] or 0) >= 300 else call["outcome"])
    if call["truncated"]:
        words.append("TRUNCATED (inferred)" if call["truncation_inferred"] else "TRUNCATED")
    if call["cache_break"]:
        words.append(f"CACHE BREAK ({call['cache_break']['cause']})")
    for tool in call["tool_calls"]:
        if was_undelivered(tool):
            words.append(f"NEVER DELIVERED {tool['name']}")
        elif is_notable(tool):
            detail = ", ".join(filter(None, (tool["rule"], tool.get("decision"))))
            words.append(f"{str(tool['verdict']).upper()} {tool['name']} ({detail})")
    if call["context_overflow"]:
        words.append("CONTEXT OVERFLOW")
    return words


def verdict(judged: Judged) -> str | None:
    if was_undelivered(judged):
        return "never delivered"
    return f"{judged['verdict']} ({judged['decision']})" if judged["decision"] else judged["verdict"]


def cache_break(broken: CacheBreak) -> str:
    money = "" if broken["cost_usd"] is None else f", {units.money(broken['cost_usd'])}"
    return f"{broken['where']}: {units.tokens(broken['tokens'])} tokens paid again{money}"


def pin_change(server: str, changes: int) -> str:
    return f"MCP server {server} has {units.plural(changes, 'unaccepted change')} (`gateway pins`)"


def injection_notice(policy: "Policy") -> str | None:
    names = printable(", ".join(injection.rule.id for injection in policy.injections))
    return f"Injection is ON: the policy plants text in what tools return ({names})." if names else None


def canary_path(trace: Trace) -> str:
    reached = [stage.replace("_", " ") for stage in STAGES if trace[stage]]
    unknown = "" if trace["traceable"] else "; what followed cannot be traced"
    path = ", ".join(reached) or "not delivered"
    return f"{trace['rule']} in {trace['tool']}, canary {trace['canary']}: {path}{unknown}"


def live_line(call: CallRecord) -> str:
    words = [units.local_time(call["started_at"]), f"#{call['id']}", call["harness"] or call["protocol"], call["model"]]
    if call["input_tokens"] is not None:
        mark = approximate(call)
        words += [f"in {mark}{units.tokens(call['input_tokens'])}", f"preamble {units.tokens(full_preamble(call))}"]
        words += [f"cache {cache_hit(call)}", f"out {mark}{units.tokens(call['output_tokens'])}"]
        words.append("price unknown" if call["cost"] is None else cost(call))
    words += flags(call)
    if call["cache_break"]:
        words.append(cache_break(call["cache_break"]))
    words += [(call["error"] or "")[:200], call["note"]]
    return printable("  ".join(filter(None, words)))
