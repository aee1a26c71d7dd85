"""Spending over time, stacked by project, model or harness."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from gateway.store.tallies import Tally

_MOST_GROUPS = 7  # a reader cannot tell more colours apart
_MOST_BARS = 92
_MOST_EMPTY_DAYS = 366  # that are drawn before the first call or after the last
_DAY = timedelta(days=1)


class StackedGroup(NamedTuple):
    name: str | None  # "" for calls that have none; None for all the smaller groups together
    amount: float


class Bar(NamedTuple):
    first_day: date
    last_day: date
    amounts: list[float]  # in the order of the groups


class Stacked(NamedTuple):
    unit: str  # day, week or month
    groups: list[StackedGroup]  # the largest first
    bars: list[Bar]


def stacked(
    tallies: Sequence[Tally],
    name_of: Callable[[Tally], str | None],
    amount_of: Callable[[Tally], float],
    first_day: date | None,
    last_day: date | None,
) -> Stacked:
    """There is a bar for each unit between the two days, used or not. `tallies` must not be empty."""
    by_name: dict[str, dict[date, float]] = defaultdict(lambda: defaultdict(float))
    for tally in tallies:
        by_name[name_of(tally) or ""][date.fromisoformat(tally["day"])] += amount_of(tally)
    used_days = {day for days in by_name.values() for day in days}
    ranked = sorted(by_name, key=lambda name: -sum(by_name[name].values()))
    series: dict[str | None, dict[date, float]] = {name: by_name[name] for name in ranked}
    if len(ranked) > _MOST_GROUPS:
        others = [series.pop(name) for name in ranked[_MOST_GROUPS - 1 :]]
        series[None] = {day: sum(days.get(day, 0) for days in others) for day in used_days}
    start = _edge(min(used_days), first_day)
    end = max(max(used_days), _edge(max(used_days), last_day))
    unit = _unit((end - start).days + 1)
    bars = []
    for first, last in _spans(start, end, unit):
        days = [day for day in used_days if first <= day <= last]
        bars.append(Bar(first, last, [sum(amounts.get(day, 0) for day in days) for amounts in series.values()]))
    return Stacked(unit, [StackedGroup(name, sum(amounts.values())) for name, amounts in series.items()], bars)


def _edge(used: date, asked: date | None) -> date:
    if asked is None or abs((used - asked).days) > _MOST_EMPTY_DAYS:
        return used
    return asked


def _unit(days: int) -> str:
    if days <= _MOST_BARS:
        return "day"
    return "week" if days <= 7 * _MOST_BARS else "month"


def _spans(start: date, end: date, unit: str) -> Iterator[tuple[date, date]]:
    while start <= end:
        following = start + _DAY
        if unit == "week":
            following = start + (7 - start.weekday()) * _DAY
        elif unit == "month":
            following = (start.replace(day=28) + 4 * _DAY).replace(day=1)
        yield start, min(end, following - _DAY)
        start = following
