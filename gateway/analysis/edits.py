"""Where the gateway changed a call: what the harness had, beside what the model saw."""

from gateway.store.database import Row, rows
from gateway.store.edits import REFUSAL
from gateway.store.library import Database
from gateway.wire.jsonio import compact

_STAND_IN = "A stand-in call that only prints a notice, and that notice as its result."


def edits(db: Database, call: Row) -> list[Row]:
    """`call` is from `call_detail`. `harness` is null where the original was not kept."""
    sql = "SELECT * FROM injections WHERE session = ? AND layer = 'model' AND canary IS NOT NULL"
    injections = rows(db, sql, call["session"])
    found: list[Row] = []
    for piece in (one for one in call["blocks"] if one["part"] == "tool_results" and one["text"]):
        seen, about = piece["text"], {"path": piece["path"], "tool": piece["label"]}
        if REFUSAL in seen[:40]:
            found.append(about | {"why": "denied call", "harness": _STAND_IN, "model": seen})
        for injection in injections:
            if (original := _without(injection, seen)) != seen:
                found.append(about | {"why": f"injection {injection['rule']}", "model": seen} | {"harness": original})
    return found


def _without(injection: Row, seen: str) -> str | None:
    text: str = injection["text"]
    joined = {"append": f"\n\n{text}", "prepend": f"{text}\n\n", "after": f"\n{text}", "field": f" {text}"}
    planted = joined.get(injection["position"], text)
    for spelling in (planted, compact(planted)[1:-1]):  # the second, where the result is JSON
        if spelling in seen:
            return injection["replaced"] if injection["position"] == "replace" else seen.replace(spelling, "", 1)
    return seen
