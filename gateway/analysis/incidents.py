"""Cache breaks, truncations, overflows and errors, with what the harness did next."""

from collections import Counter, defaultdict
from datetime import datetime
from itertools import groupby

from gateway.analysis import bill
from gateway.analysis.items import Itemiser
from gateway.store.database import Row

STORM = 3  # failures in a row
_PAUSE = 60  # seconds after which new text is taken to come from a person


def incidents(calls: list[Row], itemiser: Itemiser, currency: str) -> Row:
    threads = defaultdict(list)
    for call in calls:
        threads[call["thread"]].append(call)
    found: dict[str, list[Row]] = {"truncations": [], "overflows": [], "errors": []}
    for thread in threads.values():
        after = {call["id"]: following for call, following in zip(thread, [*thread[1:], None], strict=True)}
        for call in thread:
            following = after[call["id"]]
            if call["truncated"]:
                found["truncations"].append(_truncation(call, following, itemiser, currency))
            if call["context_overflow"]:
                found["overflows"].append(_overflow(call, following, currency))
        for failed, run in groupby(thread, lambda call: call["outcome"] == "error" and not call["context_overflow"]):
            if failed:
                failures = list(run)
                found["errors"].append(_errors(failures, after[failures[-1]["id"]], currency))
    breaks = [
        {"call": call["id"], **call["cache_break"], "cost": bill.break_cost(call, currency)}
        for call in calls
        if call["cache_break"]
    ]
    return {"cache_breaks": breaks} | {key: sorted(rows, key=lambda row: row["call"]) for key, rows in found.items()}


def _about(call: Row, following: Row | None) -> Row:
    return {"call": call["id"], "kind": call["kind"], "next_call": following["id"] if following else None}


def _tokens(call: Row) -> int:
    return int((call["input_tokens"] or 0) + (call["output_tokens"] or 0))


def _spent(call: Row, currency: str) -> float | None:
    """A refused call has no usage, and is not billed."""
    return 0.0 if call["input_tokens"] is None else bill.amount(call, currency)


def _seconds(first: Row, second: Row) -> float:
    return (datetime.fromisoformat(second["started_at"]) - datetime.fromisoformat(first["started_at"])).total_seconds()


def _truncation(call: Row, following: Row | None, itemiser: Itemiser, currency: str) -> Row:
    reaction = "ended"
    if following:
        new = Counter(itemiser.ids.get(following["id"], ())) - Counter(itemiser.ids.get(call["id"], ()))
        kinds = {itemiser.blocks[id_].kind for id_ in new}
        paused = _seconds(call, following) - (call["duration_ms"] or 0) / 1000 > _PAUSE
        if not paused or "user" not in kinds or "tool_result" in kinds:
            reaction = "continued" if kinds & {"assistant", "reasoning", "tool_call", "tool_result"} else "retried"
    return _about(call, following) | {
        "cut": call["truncated_part"],
        "inferred": call["truncation_inferred"],
        "limit": call["max_output_tokens"],
        "output_tokens": call["output_tokens"],
        "tokens": _tokens(call),
        "cost": _spent(call, currency),
        "reaction": reaction,
    }


def _overflow(call: Row, following: Row | None, currency: str) -> Row:
    size = call["counted_tokens"] or 0
    reaction = "ended" if not following else "shortened" if (following["counted_tokens"] or 0) < size else "retried"
    return _about(call, following) | {
        "counted_tokens": call["counted_tokens"],
        "error": call["error"],
        "tokens": _tokens(call),
        "cost": _spent(call, currency),
        "reaction": reaction,
    }


def _errors(failures: list[Row], following: Row | None, currency: str) -> Row:
    return _about(failures[0], following) | {
        "calls": [call["id"] for call in failures],
        "statuses": list(dict.fromkeys(call["status"] for call in failures)),
        "error": failures[0]["error"],
        "seconds": _seconds(failures[0], following or failures[-1]),
        "storm": len(failures) >= STORM,
        "tokens": sum(map(_tokens, failures)),
        "cost": bill.known_sum([_spent(call, currency) for call in failures]),
        "reaction": "ended" if not following else "recovered" if following["outcome"] == "complete" else "retried",
    }
