"""Cache breaks, truncations, overflows and errors, with what the harness did next."""

from datetime import datetime
from itertools import groupby

from gateway.analysis import bill
from gateway.analysis.items import Itemiser
from gateway.analysis.report_json import BreakIncident, CutReply, FailedCalls, Overflow
from gateway.store import packing
from gateway.store.rows import CallRecord

_STORM = 3  # failures in a row
_PAUSE = 60  # seconds after which new text is taken to come from a person


def cache_breaks(calls: list[CallRecord], currency: str) -> list[BreakIncident]:
    breaks: list[BreakIncident] = []
    for call in calls:
        if broken := call["cache_break"]:
            cost = broken["cost_usd"] if currency == "USD" else bill.cache_saving(call, broken["tokens"], currency)
            breaks.append({"call": call["id"], **broken, "cost": cost})
    return breaks


def truncations(threads: list[list[CallRecord]], itemiser: Itemiser) -> list[CutReply]:
    return [
        {
            "call": call["id"],
            "kind": call["kind"],
            "next_call": following["id"] if following else None,
            "cut": call["truncated_part"],
            "inferred": call["truncation_inferred"],
            "limit": call["max_output_tokens"],
            "output_tokens": call["output_tokens"],
            "tokens": bill.tokens(call),
            "cost": _spent(call, itemiser.currency),
            "reaction": _after_truncation(call, following, itemiser),
        }
        for call, following in _with_next(threads)
        if call["truncated_part"] is not None
    ]


def _after_truncation(call: CallRecord, following: CallRecord | None, itemiser: Itemiser) -> str:
    if not following:
        return "ended"
    earlier = itemiser.walk.ids(call["id"])
    new = packing.added(itemiser.walk.ids(following["id"]), earlier)
    kinds = {itemiser.blocks[id_].kind for id_ in new}
    paused = _seconds(call, following) - (call["duration_ms"] or 0) / 1000 > _PAUSE
    if paused and "user" in kinds and "tool_result" not in kinds:
        return "ended"
    return "continued" if kinds & {"assistant", "reasoning", "tool_call", "tool_result"} else "retried"


def overflows(threads: list[list[CallRecord]], currency: str) -> list[Overflow]:
    return [
        {
            "call": call["id"],
            "kind": call["kind"],
            "next_call": following["id"] if following else None,
            "counted_tokens": call["counted_tokens"],
            "error": call["error"],
            "tokens": bill.tokens(call),
            "cost": _spent(call, currency),
            "reaction": _after_overflow(call, following),
        }
        for call, following in _with_next(threads)
        if call["context_overflow"]
    ]


def _after_overflow(call: CallRecord, following: CallRecord | None) -> str:
    if not following:
        return "ended"
    return "shortened" if (following["counted_tokens"] or 0) < (call["counted_tokens"] or 0) else "retried"


def errors(threads: list[list[CallRecord]], currency: str) -> list[FailedCalls]:
    """One entry for each run of failures in a thread."""
    next_call = {call["id"]: following for call, following in _with_next(threads)}
    runs = []
    for thread in threads:
        for failed, run in groupby(thread, lambda call: call["outcome"] == "error" and not call["context_overflow"]):
            if failed:
                failures = list(run)
                runs.append(_failed_calls(failures, next_call[failures[-1]["id"]], currency))
    return sorted(runs, key=lambda run: run["call"])


def _failed_calls(failures: list[CallRecord], following: CallRecord | None, currency: str) -> FailedCalls:
    first = failures[0]
    reaction = "ended"
    if following:
        reaction = "recovered" if following["outcome"] == "complete" else "retried"
    return {
        "call": first["id"],
        "kind": first["kind"],
        "next_call": following["id"] if following else None,
        "calls": [call["id"] for call in failures],
        "statuses": list(dict.fromkeys(call["status"] for call in failures)),
        "error": first["error"],
        "seconds": _seconds(first, following or failures[-1]),
        "storm": len(failures) >= _STORM,
        "tokens": sum(map(bill.tokens, failures)),
        "cost": bill.known_sum([_spent(call, currency) for call in failures]),
        "reaction": reaction,
    }


def _with_next(threads: list[list[CallRecord]]) -> list[tuple[CallRecord, CallRecord | None]]:
    """Each call with the next one of its thread, by id."""
    pairs = [pair for thread in threads for pair in zip(thread, [*thread[1:], None], strict=True)]
    return sorted(pairs, key=lambda pair: pair[0]["id"])


def _spent(call: CallRecord, currency: str) -> float | None:
    """A refused call has no usage, and is not billed."""
    return 0.0 if call["input_tokens"] is None else bill.amount(call, currency)


def _seconds(first: CallRecord, second: CallRecord) -> float:
    return (datetime.fromisoformat(second["started_at"]) - datetime.fromisoformat(first["started_at"])).total_seconds()
