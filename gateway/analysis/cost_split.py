"""What makes one group of sessions cost more than another: the difference, shared out among six causes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import exp, fsum, log
from typing import TypedDict

from gateway.analysis import bill
from gateway.analysis.statistics import shapley
from gateway.base import units
from gateway.meter.parts import PREAMBLE
from gateway.store import queries
from gateway.store.rows import CallRecord

CAUSES = ("preamble", "steps", "growth", "cache", "output", "price")


class CausePart(TypedDict):
    amount: float
    factor: float | None
    base: float  # the cause's own figure in each mean session; for `price`, that of an input token
    other: float


class CostSplit(TypedDict):
    ratio: float | None
    difference: float
    parts: dict[str, CausePart]
    unit: str  # a currency, or "tokens"


@dataclass(frozen=True, slots=True)
class MeanSession:
    """A group's mean session, as the figures that multiply out to its cost."""

    steps: float  # billed calls
    carried: float  # 1 + 2 + ... + steps: each step carries what all steps so far have added
    preamble: float  # tokens a step
    growth: float  # the steady growth a step that would add up to the rest of the input
    output: float  # tokens a step
    cache: float = 1.0  # what input cost, over what it would have cost uncached
    input_price: float = 1.0  # a token, uncached
    output_price: float = 1.0

    def figures(self) -> tuple[float, ...]:
        """One for each of the causes."""
        return self.preamble, self.steps, self.growth, self.cache, self.output, self.input_price


def _cost(old: MeanSession, new: MeanSession, changed: frozenset[str]) -> float:
    preamble, steps, growth_, cache, output, price = (new if cause in changed else old for cause in CAUSES)
    read = steps.steps * preamble.preamble + steps.carried * growth_.growth
    return read * cache.cache * price.input_price + steps.steps * output.output * price.output_price


def split_ratio(old: MeanSession, new: MeanSession, unit: str = "USD") -> CostSplit:
    """Shapley shares: amounts that sum to the difference in cost, and factors that multiply to the ratio."""
    # A group with no output has no output price of its own, and the lack is no change in price.
    old = old if old.output else replace(old, output_price=new.output_price)
    new = new if new.output else replace(new, output_price=old.output_price)
    before = _cost(old, new, frozenset())
    after = _cost(old, new, frozenset(CAUSES))
    amounts = shapley(CAUSES, lambda changed: _cost(old, new, changed))
    try:
        logs = shapley(CAUSES, lambda changed: log(_cost(old, new, changed)))
    except ValueError:  # something is free, so there is no ratio to share out
        logs = {}
    parts = {}
    for cause, base, other in zip(CAUSES, old.figures(), new.figures(), strict=True):
        factor = exp(logs[cause]) if logs else None
        parts[cause] = CausePart(amount=amounts[cause], factor=factor, base=base, other=other)
    return {"ratio": units.share(after, before), "difference": after - before, "parts": parts, "unit": unit}


def preambles(session: Sequence[CallRecord]) -> list[int | None]:
    """Each call's preamble. A transcript hides it, so there it is the thread's first input, less the conversation."""
    openings: dict[str, int] = {}
    sizes: list[int | None] = []
    for call in session:
        parts = call["parts"]
        if parts and "unseen_parts" in call:
            opening = openings.setdefault(call["thread"], sum(parts[part] for part in (*PREAMBLE, "unseen")))
            sizes.append(min(opening, call["input_tokens"] or 0))
        else:
            sizes.append(queries.full_preamble(call))
    return sizes


def shape(sessions: Sequence[Sequence[CallRecord]], currency: str | None, weights: Sequence[float] = ()) -> MeanSession:
    """With no currency, every token costs 1. `weights` are the sessions' shares of the mean, which are else equal."""
    weighted = list(zip(sessions, weights or [1 / len(sessions)] * len(sessions), strict=True))

    def mean(figure: Callable[[CallRecord], float | None]) -> float:
        return fsum(weight * (figure(call) or 0) for session, weight in weighted for call in session)

    steps = mean(lambda call: 1)
    carried = fsum(weight * len(session) * (len(session) + 1) / 2 for session, weight in weighted)
    read = mean(lambda call: call["input_tokens"])
    written = mean(lambda call: call["output_tokens"])
    preamble = fsum(weight * sum(filter(None, preambles(session))) for session, weight in weighted)
    sizes = (steps, carried, preamble / (steps or 1), (read - preamble) / (carried or 1), written / (steps or 1))
    if currency is None:
        return MeanSession(*sizes)
    output = mean(lambda call: (bill.split_call(call, currency) or {}).get("output"))
    paid = mean(lambda call: bill.amount(call, currency)) - output
    # A charge that came without rates says nothing of what the cache saved.
    uncached = mean(lambda call: bill.uncached(call, currency) or bill.amount(call, currency)) - output
    if uncached <= 0:
        uncached = paid
    return MeanSession(*sizes, paid / uncached if uncached else 1.0, uncached / (read or 1), output / (written or 1))
