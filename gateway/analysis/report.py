"""Where the money of some sessions went, as JSON. Each `cost` is in the report's `currency`; null is unknown."""

from collections import Counter, defaultdict
from itertools import pairwise
from statistics import median
from typing import Any

from gateway.analysis import bill, canaries, servers, verdicts, whatif
from gateway.analysis.detail import context_parts
from gateway.analysis.findings import findings
from gateway.analysis.growth import compactions, growth
from gateway.analysis.incidents import incidents
from gateway.analysis.items import Itemiser
from gateway.analysis.whatif import WhatIf
from gateway.base.units import share
from gateway.store import queries
from gateway.store.database import Row
from gateway.store.library import Database
from gateway.store.mcp_links import linked_calls

_COUNTS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens")
_KINDS = ("main", "subagent", "side")


def session_report(db: Database, session_ids: list[str], what_if: WhatIf | None = None) -> Row:
    calls: list[Any] = queries.calls(db, session_ids)
    currency = bill.currency_of(calls)
    itemiser = Itemiser(db, calls, currency)
    by_thread = defaultdict(list)
    for call in calls:
        call["bill"] = itemiser.add(call)
        by_thread[call["thread"]].append(call)
    total = _totals(calls, currency)
    threads = [_thread(own, currency) for own in by_thread.values()]
    compacted = {id_ for thread in threads for id_ in thread["compactions"]}
    unpriced = (call for call in calls if call["input_tokens"] is not None and call["bill"] is None)
    made = linked_calls(db, session_ids)
    report = {
        "sessions": queries.sessions(db, session_ids),
        "currency": currency,
        "ranked_by": "cost" if total["cost"] else "tokens",
        "unpriced_models": list(dict.fromkeys(call["model"] for call in unpriced)),
        "total": total,
        "bill": _lines(calls, total["cost"]),
        "kinds": {kind: _totals([call for call in calls if call["kind"] == kind], currency) for kind in _KINDS},
        "context": _context([thread for thread in threads if thread["kind"] == "main" and thread["steps"]]),
        "threads": threads,
        "repeated_input": _repeated(list(by_thread.values()), currency),
        **servers.with_mcp_calls(db, itemiser.listing(), itemiser, made),
        "guard": verdicts.by_rule(db, session_ids, itemiser.asked, made),
        "injections": canaries.trace(db, session_ids),
        **incidents(calls, itemiser, currency),
    }
    for kind, totals in report["kinds"].items():
        totals["bill"] = _lines([call for call in calls if call["kind"] == kind], totals["cost"])
    report["findings"] = findings(report)
    report["what_if"] = whatif.estimate(calls, itemiser, what_if, total, currency) if what_if else None
    report["series"] = [_point(call, currency, call["id"] in compacted) for call in calls]
    return report


def _totals(calls: list[Row], currency: str) -> Row:
    billed = [call for call in calls if call["input_tokens"] is not None]
    counts = {key: bill.known_sum([call[key] for call in billed]) for key in _COUNTS}
    costs = [bill.amount(call, currency) for call in billed]
    # Free token counting must not make a session of unknown price look free.
    priced = [call for call in billed if call["input_tokens"] or call["output_tokens"]]
    plain = [bill.uncached(call, currency) for call in priced if bill.amount(call, currency) is not None]
    cost = bill.known_sum([bill.amount(call, currency) for call in priced])
    cacheable = sum(call["input_tokens"] for call in billed if call["cache_read_tokens"] is not None)
    return {
        "calls": len(calls),
        **counts,
        "cache_hit_rate": share(counts["cache_read_tokens"], cacheable),
        "cost": cost,
        "cost_usd": bill.known_sum([call["cost_usd"] for call in priced]),
        "cost_without_caching": None if cost is None or None in plain else bill.known_sum(plain),
        "unpriced_calls": costs.count(None),
        "estimated_calls": sum(call["usage_source"] == "estimated" for call in calls),
    }


def _lines(calls: list[Row], cost: float | None) -> list[Row]:
    tokens: Counter[str] = Counter()
    for call in calls:
        for part, count in (context_parts(call) or {}).items():
            tokens[bill.LINE_OF[part]] += count
        tokens["output"] += call["output_tokens"] or 0
    sums = {line: sum(call["bill"][line] for call in calls if call["bill"]) for line in bill.LINES}
    costs = {} if cost is None else bill.exactly(sums, cost)
    return [
        {
            "line": line,
            "tokens": tokens[line],
            "token_share": share(tokens[line], tokens.total()),
            "cost": costs.get(line),
            "share": share(costs.get(line), cost),
        }
        for line in bill.LINES
    ]


def _steps(calls: list[Row]) -> list[Any]:
    return [call for call in calls if call["input_tokens"] and call["outcome"] == "complete"]


def _size(call: Row) -> int:
    return int(call["context_tokens"] or call["input_tokens"])


def _thread(calls: list[Row], currency: str) -> Row:
    first, steps = calls[0], _steps(calls)
    inputs = [_size(call) for call in steps]
    conversation = [] if first["kind"] == "side" else inputs  # side calls do not follow from each other
    return {
        "id": first["thread"],
        **{key: first[key] for key in ("session", "kind", "purpose", "parent_thread")},
        **_totals(calls, currency),
        "steps": len(steps),
        "preamble_tokens": queries.full_preamble(steps[0]) if steps else None,
        "growth_per_step": growth(conversation),
        "peak_tokens": max(inputs, default=None),
        "compactions": [steps[index]["id"] for index in compactions(conversation)],
    }


def _context(mains: list[Row]) -> Row:
    """Over several main threads, the preamble and the growth are medians."""
    slopes = [thread["growth_per_step"] for thread in mains if thread["growth_per_step"] is not None]
    return {
        "steps": sum(thread["steps"] for thread in mains),
        "preamble_tokens": round(median(thread["preamble_tokens"] for thread in mains)) if mains else None,
        "growth_per_step": median(slopes) if slopes else None,
        "peak_tokens": max((thread["peak_tokens"] for thread in mains), default=None),
        "compactions": [id_ for thread in mains for id_ in thread["compactions"]],
    }


def _repeated(threads: list[list[Row]], currency: str) -> Row:
    """Input that a growing thread sent again uncached, and what reading it from the cache would have saved."""
    tokens, savings = 0, []
    for thread in threads:
        for previous, call in pairwise(_steps(thread)):
            if call["kind"] != "side" and call["cache_read_tokens"] == 0 and _size(call) >= _size(previous):
                tokens += _size(previous)
                paid = bill.bands(call)
                saved = bill.band_cost(call, paid) - bill.band_cost(call, bill.in_cache(paid, _size(previous)))
                savings.append(saved * bill.exchange_rate(call, currency) if call["bill"] and call["rates"] else None)
    return {"tokens": tokens, "cost": bill.known_sum(savings), "unpriced_calls": savings.count(None)}


def _point(call: Row, currency: str, compacted: bool) -> Row:
    flags = {
        "cache_break": call["cache_break"],
        "truncated": call["truncated"],
        "overflow": call["context_overflow"],
        "compaction": compacted,
        "estimated": call["usage_source"] == "estimated",
        call["outcome"]: call["outcome"] != "complete",
    }
    return {
        **{key: call[key] for key in ("id", "session", "thread", "kind", "purpose", "model", "started_at", *_COUNTS)},
        "context_tokens": call["context_tokens"],
        "parts": context_parts(call),
        "cost": bill.amount(call, currency),
        "bill": call["bill"],
        "tools": [one["name"] for one in call["tool_calls"]],
        "flags": [flag for flag, present in flags.items() if present],
    }
