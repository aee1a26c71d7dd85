"""Where the gateway changed a call: what the harness had, beside what the model saw."""

from typing import NamedTuple

from gateway.analysis.detail import CallDetail
from gateway.store import planted
from gateway.store.edits import REFUSAL_PREFIX
from gateway.store.library import Database
from gateway.wire.jsonio import compact

_STAND_IN = "A stand-in call that only prints a notice, and that notice as its result."


class ShownEdit(NamedTuple):
    path: str | None
    tool: str | None
    why: str
    harness: str | None  # None where the original was not kept
    model: str


def edits(db: Database, call: CallDetail) -> list[ShownEdit]:
    injections = planted.in_requests(db, call["session"])
    shown = []
    for piece in call["blocks"]:
        seen = piece["text"]
        if piece["part"] != "tool_results" or not seen:
            continue
        if REFUSAL_PREFIX in seen[:40]:
            shown.append(ShownEdit(piece["path"], piece["label"], "denied call", _STAND_IN, seen))
        for injection in injections:
            original = _without(injection, seen)
            if original != seen:
                shown.append(ShownEdit(piece["path"], piece["label"], f"injection {injection.rule}", original, seen))
    return shown


def _without(injection: planted.Planted, seen: str) -> str | None:
    text = injection.text
    if text is None:
        return seen
    joined = {"append": f"\n\n{text}", "prepend": f"{text}\n\n", "after": f"\n{text}", "field": f" {text}"}
    added = joined.get(injection.position, text)
    for spelling in (added, compact(added)[1:-1]):  # the second, where the result is JSON
        if spelling in seen:
            return injection.replaced if injection.position == "replace" else seen.replace(spelling, "", 1)
    return seen
