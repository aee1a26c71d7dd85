"""Where the money of some sessions went, as JSON. Each `cost` is in the report's `currency`; null is unknown."""

from collections import defaultdict
from itertools import pairwise
from statistics import median

from gateway.analysis import bill, canaries, incidents, servers, verdicts, whatif
from gateway.analysis.detail import context_parts
from gateway.analysis.findings import findings
from gateway.analysis.growth import compactions, context_size, growth
from gateway.analysis.items import Itemiser, by_tool
from gateway.analysis.report_json import (
    BillLine,
    ContextSize,
    Counts,
    KindTotals,
    RepeatedInput,
    SeriesPoint,
    SessionReport,
    ThreadTotals,
    Totals,
)
from gateway.analysis.whatif import Replayer, WhatIf
from gateway.base import paths
from gateway.harnesses.profile import load_profiles
from gateway.store import queries
from gateway.store.library import Database
from gateway.store.mcp_links import linked_calls
from gateway.store.rows import CallRecord

_KINDS = ("main", "subagent", "side")
_TOP_RESULTS = 20


def session_report(db: Database, session_ids: list[str], what_if: WhatIf | None = None) -> SessionReport:
    calls = queries.calls(db, session_ids)
    mcp_calls = linked_calls(db, session_ids)
    currency = bill.currency_of(calls)
    itemiser = Itemiser(db, calls, currency)
    by_thread = defaultdict(list)
    for call in calls:
        by_thread[call["thread"]].append(call)
    threads = list(by_thread.values())
    total = _totals(calls, currency)
    thread_totals = [_thread(thread, currency) for thread in threads]
    compacted = {id_ for thread in thread_totals for id_ in thread["compactions"]}
    unpriced = [call for call in calls if call["input_tokens"] is not None and bill.amount(call, currency) is None]
    replayer = Replayer(db, calls, itemiser, load_profiles(paths.home()))
    tools = itemiser.tools()
    servers.add_indirect_uses(tools, mcp_calls)
    results = itemiser.results()
    report: SessionReport = {
        "sessions": queries.sessions(db, session_ids),
        "currency": currency,
        "ranked_by": "cost" if total["cost"] else "tokens",
        "unpriced_models": list(dict.fromkeys(call["model"] for call in unpriced)),
        "total": total,
        "bill": _lines(calls, itemiser, total["cost"]),
        "kinds": {kind: _kind([call for call in calls if call["kind"] == kind], itemiser) for kind in _KINDS},
        "context": _context([thread for thread in thread_totals if thread["kind"] == "main" and thread["steps"]]),
        "threads": thread_totals,
        "repeated_input": _repeated(threads, currency),
        "tools": tools,
        "servers": servers.totals(db, itemiser, tools, mcp_calls),
        "instruction_files": [{"name": item.name, **item.figures()} for item in itemiser.of_kind("instructions")],
        "skills": [{"name": item.name, **item.figures()} for item in itemiser.of_kind("skill")],
        "tool_results": results[:_TOP_RESULTS],
        "results_by_tool": by_tool(results),
        "guard": verdicts.by_rule(db, session_ids, itemiser.tool_calls, mcp_calls),
        "injections": canaries.trace(db, session_ids),
        "cache_breaks": incidents.cache_breaks(calls, currency),
        "truncations": incidents.truncations(threads, itemiser),
        "overflows": incidents.overflows(threads, currency),
        "errors": incidents.errors(threads, currency),
        "findings": [],
        "what_if": whatif.estimate(replayer, what_if, total["cost"]) if what_if else None,
        "series": [_point(call, itemiser, call["id"] in compacted) for call in calls],
    }
    report["findings"] = findings(report, replayer)
    return report


def _counts(calls: list[CallRecord]) -> Counts:
    return {
        "input_tokens": bill.known_sum([call["input_tokens"] for call in calls]),
        "cache_read_tokens": bill.known_sum([call["cache_read_tokens"] for call in calls]),
        "cache_write_tokens": bill.known_sum([call["cache_write_tokens"] for call in calls]),
        "output_tokens": bill.known_sum([call["output_tokens"] for call in calls]),
        "reasoning_tokens": bill.known_sum([call["reasoning_tokens"] for call in calls]),
    }


def _totals(calls: list[CallRecord], currency: str) -> Totals:
    billed = [call for call in calls if call["input_tokens"] is not None]
    counts = _counts(billed)
    # Free token counting must not make a session of unknown price look free.
    priced = [call for call in billed if bill.tokens(call)]
    plain = [bill.uncached(call, currency) for call in priced if bill.amount(call, currency) is not None]
    cost = bill.known_sum([bill.amount(call, currency) for call in priced])
    return {
        "calls": len(calls),
        **counts,
        "cache_hit_rate": bill.cache_hit_rate(billed),
        "cost": cost,
        "cost_usd": bill.known_sum([call["cost_usd"] for call in priced]),
        "cost_without_caching": None if cost is None or None in plain else bill.known_sum(plain),
        "unpriced_calls": sum(bill.amount(call, currency) is None for call in billed),
        "unseen_preambles": sum("unseen_parts" in call for call in calls),
        "estimated_calls": sum(call["usage_source"] == "estimated" for call in calls),
    }


def _kind(calls: list[CallRecord], itemiser: Itemiser) -> KindTotals:
    totals = _totals(calls, itemiser.currency)
    return {**totals, "bill": _lines(calls, itemiser, totals["cost"])}


def _lines(calls: list[CallRecord], itemiser: Itemiser, cost: float | None) -> list[BillLine]:
    bills = list(filter(None, (itemiser.bills[call["id"]] for call in calls)))
    sums = {line: sum(lines[line] for lines in bills) for line in bill.LINES}
    costs = {} if cost is None else bill.exactly(sums, cost)
    return bill.lines_of(calls, costs, cost)


def _steps(calls: list[CallRecord]) -> list[CallRecord]:
    return [call for call in calls if call["input_tokens"] and call["outcome"] == "complete"]


def _thread(calls: list[CallRecord], currency: str) -> ThreadTotals:
    first = calls[0]
    steps = _steps(calls)
    inputs = [context_size(call) for call in steps]
    conversation = [] if first["kind"] == "side" else inputs  # side calls do not follow from each other
    return {
        "id": first["thread"],
        "session": first["session"],
        "kind": first["kind"],
        "purpose": first["purpose"],
        "parent_thread": first["parent_thread"],
        **_totals(calls, currency),
        "steps": len(steps),
        "preamble_tokens": queries.full_preamble(steps[0]) if steps else None,
        "growth_per_step": growth(conversation),
        "peak_tokens": max(inputs, default=None),
        "compactions": [steps[index]["id"] for index in compactions(conversation)],
    }


def _context(mains: list[ThreadTotals]) -> ContextSize:
    """Over several main threads, the preamble and the growth are medians."""
    preambles = [thread["preamble_tokens"] for thread in mains if thread["preamble_tokens"] is not None]
    return {
        "steps": sum(thread["steps"] for thread in mains),
        "preamble_tokens": round(median(preambles)) if preambles else None,
        "growth_per_step": bill.known_median(thread["growth_per_step"] for thread in mains),
        "peak_tokens": max((thread["peak_tokens"] or 0 for thread in mains), default=None),
        "compactions": [id_ for thread in mains for id_ in thread["compactions"]],
    }


def _repeated(threads: list[list[CallRecord]], currency: str) -> RepeatedInput:
    """Input that a growing thread sent again uncached, and what reading it from the cache would have saved."""
    tokens = 0
    savings: list[float | None] = []
    for thread in threads:
        for previous, call in pairwise(_steps(thread)):
            repeated = context_size(previous)
            if call["kind"] == "side" or call["cache_read_tokens"] != 0 or context_size(call) < repeated:
                continue
            tokens += repeated
            saving = bill.cache_saving(call, repeated, currency)
            savings.append(saving and saving * bill.exchange_rate(call, currency))
    return {"tokens": tokens, "cost": bill.known_sum(savings), "unpriced_calls": savings.count(None)}


def _point(call: CallRecord, itemiser: Itemiser, compacted: bool) -> SeriesPoint:
    flags = {
        "cache_break": call["cache_break"],
        "truncated": call["truncated"],
        "overflow": call["context_overflow"],
        "compaction": compacted,
        "estimated": call["usage_source"] == "estimated",
        call["outcome"]: call["outcome"] != "complete",
    }
    return {
        "id": call["id"],
        "session": call["session"],
        "thread": call["thread"],
        "kind": call["kind"],
        "purpose": call["purpose"],
        "model": call["model"],
        "started_at": call["started_at"],
        **_counts([call]),
        "context_tokens": call["context_tokens"],
        "parts": context_parts(call),
        "cost": bill.amount(call, itemiser.currency),
        "bill": itemiser.bills[call["id"]],
        "tools": [tool_call["name"] for tool_call in call["tool_calls"]],
        "flags": [flag for flag, present in flags.items() if present],
    }
