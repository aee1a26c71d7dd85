"""Where the gateway changed a call: what the harness had, beside what the model saw."""

from functools import partial
from typing import NamedTuple

from gateway.analysis.detail import CallDetail, request_view
from gateway.guard.origins import result_passages
from gateway.policy.verdict import Origin
from gateway.store import planted
from gateway.store.edits import refused_ids
from gateway.store.library import Database
from gateway.wire.jsonio import compact, show_path

_STAND_IN = "A stand-in call that only prints a notice, and that notice as its result."


class ShownEdit(NamedTuple):
    path: str | None
    tool: str | None
    why: str
    harness: str | None  # None where the original was not kept
    model: str


def edits(db: Database, call: CallDetail) -> list[ShownEdit]:
    injections = planted.in_requests(db, call["session"])
    refusals = _refusal_paths(db, call)
    shown = []
    for piece in call["blocks"]:
        seen = piece["text"]
        if piece["part"] != "tool_results" or not seen:
            continue
        if piece["path"] in refusals:
            shown.append(ShownEdit(piece["path"], piece["label"], "denied call", _STAND_IN, seen))
        for injection in injections:
            original = _without(injection, seen)
            if original != seen:
                shown.append(ShownEdit(piece["path"], piece["label"], f"injection {injection.rule}", original, seen))
    return shown


def _refusal_paths(db: Database, call: CallDetail) -> set[str]:
    """Where the request has a result that the gateway wrote, by the guard's own test of that."""
    request = request_view(db, call)
    if request is None:
        return set()
    paths = set()
    for block in request.blocks:
        if block.kind != "tool_result":
            continue
        passages = result_passages(block, partial(refused_ids, db))
        if any(passage.origin is Origin.GATEWAY for passage in passages):
            paths.add(show_path(block.path))
    return paths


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
