"""What a period cost and why, and what the guard did in it."""

import math
import posixpath
import time

from gateway.analysis import periods, rule_activity
from gateway.analysis.overview import STACKS, overview
from gateway.analysis.period_findings import latest_sessions, period_findings
from gateway.analysis.quotes import without_quotes
from gateway.base.errors import UserError
from gateway.store import firings, tallies
from gateway.store.filters import Filter
from gateway.store.library import Database
from gateway.store.queries import timestamp
from gateway.web.pages.query import Query, Variables
from gateway.web.pages.scope import NAMES, PageScope, scope_of

_CALLS_AT_ONCE = 500  # findings over more are fetched after the page has been shown
_MOST_CALLS = 10_000  # that a page replays


def first_page(db: Database, rest: str, query: Query) -> Variables:
    last_at = tallies.last_call_at(db)
    scope = scope_of(query, _default_period(last_at))
    stack = query.get("by") or STACKS[0]
    shown = overview(db, scope.filter, scope.period, stack)
    findings = None
    if shown and shown.total["calls"] <= _CALLS_AT_ONCE:
        sessions, left_out = latest_sessions(db, scope.filter, _CALLS_AT_ONCE)
        findings = None if left_out else period_findings(db, sessions)
    return {
        "scope": scope,
        "choices": tallies.choices(db),
        "overview": shown,
        "stack": stack,
        "stacks": STACKS,
        "across": findings,
        "last_at": last_at and timestamp(last_at),
    }


def findings(db: Database, rest: str, query: Query) -> Variables:
    scope = scope_of(query, "all")
    return {"scope": scope, "across": period_findings(db, *latest_sessions(db, scope.filter, _MOST_CALLS))}


def guard(db: Database, rest: str, query: Query) -> Variables:
    scope = scope_of(query, _default_period(tallies.last_call_at(db)))
    rules = rule_activity.by_rule(rule_activity.firings(db, scope.filter))
    return {
        "scope": scope,
        "choices": tallies.choices(db),
        "rules": rules,
        "totals": rule_activity.totals(rules),
        "outcomes": rule_activity.OUTCOMES,
        "outcome_of": rule_activity.outcome_of,
        "contacted": firings.contacted_hosts(db, scope.filter),
        "named": firings.named_hosts(db, scope.filter),
    }


def period_report(db: Database, filter_: Filter, bodies: bool) -> Variables:
    """The first page, as a file to send. Without `bodies` it has no title, no prompt text and no path."""
    period = periods.between(filter_.since, filter_.until)
    shown = overview(db, filter_, period)
    if shown is None:
        raise UserError("No recorded call matches. `gateway sessions` lists what there is.")
    across = period_findings(db, *latest_sessions(db, filter_, math.inf))
    chosen = {name: value for name in NAMES if (value := getattr(filter_, name))}
    if not bodies:
        across = across._replace(findings=without_quotes(across.findings))
        for session in shown.dearest:
            session["title"] = None
        if filter_.project:
            chosen["project"] = posixpath.basename(filter_.project.replace("\\", "/"))
    # Windows say how a subscription stands at this moment, which a file would soon get wrong.
    return {
        "scope": PageScope(filter_, period, chosen),
        "overview": shown._replace(windows=[]),
        "stack": STACKS[0],
        "across": across,
        "made_at": timestamp(time.time()),
    }


def _default_period(last_at: float | None) -> str:
    """The shortest that has a call, so that an imported history is not met by an empty page."""
    for name in ("7d", "30d"):
        if last_at is None or last_at >= (periods.named(name).since or 0):
            return name
    return "all"
