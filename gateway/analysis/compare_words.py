"""A comparison as people read it: a name for each side, and a sentence for each cause of the cost ratio."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gateway.analysis.compare import ComparedGroup, Comparison
from gateway.analysis.cost_split import CausePart, CostSplit
from gateway.base import units
from gateway.store.rows import SessionRecord

_SAME = 0.005  # a ratio this near to 1 reads as 1.00
_CAUSES = {
    "preamble": "The system prompt, tool schemas and wrappers, sent with every call, are {} tokens against {}.",
    "steps": "It made {} model calls against {}, and each sends the whole conversation again.",
    "growth": "Each call adds {} tokens to the conversation against {}, which all later calls carry.",
    "cache": "With the cache, input cost {} of its list price against {}.",
    "output": "The model wrote {} tokens a call against {}.",
    "price": "A million input tokens list at {} against {}; the price of output counts too.",
}


class ComparedSide(NamedTuple):
    name: str  # short enough for a sentence
    title: str | None
    details: str
    session: str | None  # its id, if the side is one session


class CauseRow(NamedTuple):
    cause: str
    sentence: str
    amount: str
    factor: float | None
    weight: float  # its amount, on a scale from -1 to 1


def sides(result: Comparison, sessions: Sequence[SessionRecord]) -> list[ComparedSide]:
    """Labels, harnesses and arms keep their names. A session that was chosen by id gets a number."""
    known = {session["id"]: session for session in sessions}
    return [_side(group, number, known) for number, group in enumerate(result["groups"], 1)]


def _side(group: ComparedGroup, number: int, known: dict[str, SessionRecord]) -> ComparedSide:
    session = known.get(group["sessions"][0]) if len(group["sessions"]) == 1 else None
    if session is None or group["outcomes"]:
        return ComparedSide(group["name"], None, units.plural(len(group["sessions"]), "session"), None)
    name = group["name"] if group["name"] in (session["label"], session["harness"]) else f"Session {number}"
    started = units.local_time(session["started_at"], "%b %d %Y, %H:%M")
    facts = [fact for fact in (session["project"], session["harness"], session["label"], started) if fact]
    return ComparedSide(name, session["title"], " · ".join(fact for fact in facts if fact != name), session["id"])


def notes(result: Comparison, named: Sequence[ComparedSide]) -> list[str]:
    """The comparison's notes, under the sides' names."""
    texts = result["notes"]
    for group, side in zip(result["groups"], named, strict=True):
        opening = f"{group['name']}: "
        texts = [f"{side.name}: {text.removeprefix(opening)}" if text.startswith(opening) else text for text in texts]
    return texts


def headline(split: CostSplit | None, base: str, other: str) -> str:
    if split is None or split["ratio"] is None:
        return f"There is no cost ratio of {other} to {base}"
    verb = "used" if split["unit"] == "tokens" else "cost"
    amount = "as many tokens" if split["unit"] == "tokens" else "as much"
    if abs(split["ratio"] - 1) < _SAME:
        return f"{other} {verb} {amount} as {base}"
    ratio = f"{split['ratio']:,.2f}" if split["ratio"] >= 0.1 else f"{split['ratio']:.2g}"
    return f"{other} {verb} {ratio} times {amount} as {base}"


def causes(split: CostSplit) -> list[CauseRow]:
    """The largest first. Cache and price are no causes of a count of tokens."""
    in_tokens = split["unit"] == "tokens"
    parts = {cause: part for cause, part in split["parts"].items() if not (in_tokens and cause in ("cache", "price"))}
    largest = max(abs(part["amount"]) for part in parts.values())
    # Or the largest of several trifles would fill its bar.
    scale = max(largest, _base_cost(split) / 10)
    rows = []
    for cause, part in parts.items():
        figures = (_figure(cause, value, split["unit"]) for value in (part["other"], part["base"]))
        weight = part["amount"] / scale if scale > 1e-12 else 0.0
        rows.append(CauseRow(cause, _CAUSES[cause].format(*figures), _amount(part, split), part["factor"], weight))
    return sorted(rows, key=lambda row: -abs(row.weight))


def _base_cost(split: CostSplit) -> float:
    """The baseline's cost, or 0 where the ratio and the difference do not determine it."""
    if split["ratio"] is None or split["ratio"] == 1:
        return 0.0
    return split["difference"] / (split["ratio"] - 1)


def _amount(part: CausePart, split: CostSplit) -> str:
    if split["unit"] == "tokens":
        return units.signed(units.tokens(part["amount"]))
    return units.signed(units.money(round(part["amount"], 4), split["unit"]))


def _figure(cause: str, value: float, unit: str) -> str:
    if cause == "cache":
        return units.percent(value)
    if cause == "price":
        return re.sub(r"(\.\d\d)00", r"\1", units.money(value * 1e6, unit))
    if cause == "steps":
        return f"{value:,.1f}".removesuffix(".0")
    return units.tokens(value)
