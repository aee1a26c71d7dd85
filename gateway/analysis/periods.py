"""The periods that a page offers, and the one that each is compared with. Days are local, and weeks begin on Monday."""

import time
from datetime import date, datetime, timedelta
from typing import NamedTuple

from gateway.base.errors import UserError

NAMES = {
    "today": "Today",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
    "90d": "Last 90 days",
    "week": "This week",
    "last-week": "Last week",
    "month": "This month",
    "last-month": "Last month",
    "all": "All time",
}
_DAY = timedelta(days=1)
_WEEK = timedelta(days=7)
_DAYS = {"today": 1, "7d": 7, "30d": 30, "90d": 90}


class Period(NamedTuple):
    since: float | None = None
    until: float | None = None  # it ends just before this
    earlier_since: float | None = None  # where the period before it begins

    def earlier(self) -> "Period | None":
        """Of a period that is not over, the same part of the one before."""
        if self.since is None or self.earlier_since is None:
            return None
        now = time.time()
        if self.until is not None and self.until <= now:
            return Period(self.earlier_since, self.since)
        return Period(self.earlier_since, min(self.since, self.earlier_since + now - self.since))


def named(name: str, today: date | None = None) -> Period:
    today = today or date.today()
    monday = today - today.weekday() * _DAY
    first = today.replace(day=1)
    match name:
        case "all":
            return Period()
        case "week":
            return _of_days(monday, None, monday - _WEEK)
        case "last-week":
            return _of_days(monday - _WEEK, monday, monday - 2 * _WEEK)
        case "month":
            return _of_days(first, None, _month_before(first))
        case "last-month":
            return _of_days(_month_before(first), first, _month_before(_month_before(first)))
    if name not in _DAYS:
        raise UserError(f"There is no period {name!r}. Choose from {', '.join(NAMES)}.")
    length = _DAYS[name] * _DAY
    start = today + _DAY - length
    return _of_days(start, None, start - length)


def between(since: float | None, until: float | None) -> Period:
    if since is None:
        return Period(None, until)
    end = time.time() if until is None else until
    return Period(since, until, since - (end - since))


def midnight(day: date) -> float:
    return datetime(day.year, day.month, day.day).timestamp()


def _of_days(start: date, end: date | None, earlier_start: date) -> Period:
    return Period(midnight(start), midnight(end) if end else None, midnight(earlier_start))


def _month_before(first: date) -> date:
    return (first - _DAY).replace(day=1)
