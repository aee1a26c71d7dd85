"""What a period cost, and why."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from gateway.analysis import bill, daily, rule_activity, spend
from gateway.analysis.periods import Period
from gateway.analysis.report_json import BillLine
from gateway.analysis.rule_activity import RuleActivity
from gateway.analysis.spend import SessionSpend, Spend
from gateway.base.errors import UserError
from gateway.store import limits
from gateway.store.filters import Filter
from gateway.store.library import Database
from gateway.store.limits import LimitWindow
from gateway.store.tallies import Tally, tallies

STACKS = ("project", "model", "harness")
_DEAREST = 8


class Overview(NamedTuple):
    currency: str
    by_cost: bool  # or else nothing has a price, and amounts are tokens
    total: Spend
    earlier: Spend | None  # of the period before
    change: float | None  # in cost since then, as a share
    sessions: int
    stacked: daily.Stacked
    lines: list[BillLine]
    dearest: list[SessionSpend]
    windows: list[LimitWindow]
    rules: list[RuleActivity]  # that stopped something
    stopped: int


def overview(db: Database, filter_: Filter, period: Period, stack: str = "project") -> Overview | None:
    """None if no call matches. `filter_` has the period's limits."""
    if stack not in STACKS:
        raise UserError(f"Spending cannot be stacked by {stack!r}. Choose from {', '.join(STACKS)}.")
    summed = tallies(db, filter_)
    if not summed:
        return None
    currency = bill.currency_of(summed)
    total = spend.total(summed, currency)
    sessions = spend.by_session(db, summed, currency)
    earlier = _earlier(db, filter_, period, currency)
    rules = rule_activity.by_rule(rule_activity.firings(db, filter_))
    by_cost = bool(total["cost"])

    def amount_of(tally: Tally) -> float:
        if by_cost:
            return bill.amount(tally, currency) or 0
        return (tally["input_tokens"] or 0) + (tally["output_tokens"] or 0)

    return Overview(
        currency=currency,
        by_cost=by_cost,
        total=total,
        earlier=earlier,
        change=_change(earlier, total),
        sessions=len(sessions),
        stacked=daily.stacked(summed, _namer(stack, sessions), amount_of, *_days(period)),
        lines=spend.split(summed, currency),
        dearest=sorted(sessions, key=lambda row: (-(row["cost"] or 0), -(row["input_tokens"] or 0)))[:_DEAREST],
        windows=_open_windows(db, filter_),
        rules=[rule for rule in rules if rule.counts["stopped"]],
        stopped=rule_activity.totals(rules)["stopped"],
    )


def _earlier(db: Database, filter_: Filter, period: Period, currency: str) -> Spend | None:
    before = period.earlier()
    if before is None:
        return None
    return spend.total(tallies(db, replace(filter_, since=before.since, until=before.until)), currency)


def _change(earlier: Spend | None, total: Spend) -> float | None:
    """The rise in cost, as a share. None if either total lacks some prices."""
    if not earlier or not earlier["cost"] or total["cost"] is None:
        return None
    if earlier["unpriced_calls"] or total["unpriced_calls"]:
        return None
    return total["cost"] / earlier["cost"] - 1


def _namer(stack: str, sessions: list[SessionSpend]) -> Callable[[Tally], str | None]:
    if stack == "model":
        return lambda tally: tally["model"]
    if stack == "harness":
        return lambda tally: tally["harness"]
    projects = {session["id"]: session["project"] for session in sessions}
    return lambda tally: projects.get(tally["session"])


def _days(period: Period) -> tuple[date | None, date | None]:
    """A period with no start is drawn from its first call to its last."""
    if period.since is None:
        return None, None
    first = date.fromtimestamp(max(0, period.since))
    end = time.time() if period.until is None else min(time.time(), period.until - 1)
    return first, date.fromtimestamp(end)


def _open_windows(db: Database, filter_: Filter) -> list[LimitWindow]:
    """A window says how things stand now, so a period that is over has none."""
    now = time.time()
    if not filter_.covers(now):
        return []
    return [window for window in limits.windows(db, now, filter_.at_any_time()) if not window["expired"]]
