"""Which calls a page is about. The choice lives in its address, so that it can be kept and sent."""

from dataclasses import dataclass
from datetime import date
from urllib.parse import urlencode

from gateway.analysis import periods
from gateway.analysis.periods import Period
from gateway.base import units
from gateway.base.errors import UserError
from gateway.store.filters import Filter
from gateway.web.pages.query import Query

NONE = "(none)"  # in an address, for calls that have no project, model or harness
NAMES = ("project", "branch", "user", "model", "harness")
_LAST_MOMENT = 32_000_000_000  # well before the dates that Python cannot hold


@dataclass(frozen=True, slots=True)
class PageScope:
    filter: Filter
    period: Period
    chosen: dict[str, str]  # as in the address

    @property
    def heading(self) -> str:
        return periods.NAMES.get(self.chosen.get("period", ""), self.dates)

    @property
    def first_day(self) -> date | None:
        return None if self.period.since is None else _day_of(self.period.since)

    @property
    def last_day(self) -> date:
        return date.today() if self.period.until is None else _day_of(self.period.until - 1)

    @property
    def dates(self) -> str:
        if first := self.first_day:
            return units.dates(first, max(first, self.last_day))
        return "All time" if self.period.until is None else f"Up to {units.dates(self.last_day, self.last_day)}"

    def days(self, first: date, last: date) -> dict[str, object]:
        """The limits of those days, for `address`. Where the period begins or ends in one of them, its own limit."""
        limits: dict[str, object] = {"since": first, "until": last}
        if first == self.first_day:
            limits["since"] = self.chosen.get("since", first)
        if last == self.last_day:
            limits["until"] = self.chosen.get("until", last)
        return limits

    def address(self, path: str, **changes: object) -> str:
        """Of a page about the same calls, but for `changes`. A change to None takes a choice away."""
        chosen: dict[str, object] = dict(self.chosen)
        if changes.keys() & {"period", "since", "until"}:
            chosen |= {"period": None, "since": None, "until": None}
        stated = {key: value for key, value in (chosen | changes).items() if value is not None}
        return f"{path}?{urlencode(stated)}"


def scope_of(query: Query, default_period: str) -> PageScope:
    """A period's name goes before dates, since a form sends both."""
    given = {key: query.get(key, "").strip() for key in ("period", "since", "until", *NAMES)}
    chosen = {key: value for key, value in given.items() if value}
    if given["period"] == "dates":
        del chosen["period"]
    if "period" in chosen or not chosen.keys() & {"since", "until"}:
        chosen.pop("since", None)
        chosen.pop("until", None)
        period = periods.named(chosen.setdefault("period", default_period))
    else:
        period = _between(given["since"], given["until"])
    names = {key: "" if chosen[key] == NONE else chosen[key] for key in NAMES if key in chosen}
    return PageScope(Filter(since=period.since, until=period.until, **names), period, chosen)


def _between(since: str, until: str) -> Period:
    period = periods.between(units.moment(since) if since else None, units.end_of(until) if until else None)
    if period.since is not None and period.until is not None and period.since >= period.until:
        raise UserError(f"The period begins on {since}, which is after its end, {until}.")
    return period


def _day_of(moment: float) -> date:
    return date.fromtimestamp(min(max(0, moment), _LAST_MOMENT))
