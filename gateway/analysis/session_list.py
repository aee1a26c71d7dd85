"""The sessions that have calls in a period: narrowed, sorted and totalled."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gateway.analysis import bill, rule_activity, spend
from gateway.analysis.spend import SessionSpend, Spend
from gateway.analysis.verdicts import was_denied
from gateway.base.errors import UserError
from gateway.store import firings, planted
from gateway.store.filters import Filter
from gateway.store.library import Database
from gateway.store.tallies import Tally, tallies

PAGE = 50


class ListedSession(SessionSpend):
    blocks: int  # what the guard stopped
    injected: bool
    line_cost: float | None  # of the bill's line by which the list is sorted


FLAGS: dict[str, Callable[[ListedSession], int]] = {
    "cache break": lambda session: session["cache_breaks"],
    "truncation": lambda session: session["truncations"],
    "error": lambda session: session["errors"],
    "blocked": lambda session: session["blocks"],
}
_ORDERS: dict[str, Callable[[ListedSession], Any]] = {
    "title": lambda session: (session["title"] or session["label"] or session["id"]).casefold(),
    "project": lambda session: session["project"] and (session["project"].casefold(), session["branch"] or ""),
    "harness": lambda session: session["harness"] and (session["harness"], session["models"]),
    "time": lambda session: session["last_at"],
    "cost": lambda session: session["cost"],
    "calls": lambda session: session["calls"],
    "cache": lambda session: session["cache_hit_rate"],
    "input": lambda session: session["input_tokens"],
    "flags": lambda session: sum(count(session) for count in FLAGS.values()),
    **dict.fromkeys(bill.LINES, lambda session: session["line_cost"]),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Narrowing:
    """What a session must have, besides a call that matches the filter. An empty value asks for nothing."""

    label: str = ""  # a part of it
    flag: str = ""
    rule: str = ""  # that fired in it
    host: str = ""  # that it contacted or named
    among: set[str] | None = None


class Listing(NamedTuple):
    sessions: list[ListedSession]  # of one page
    matches: int
    total: Spend  # of all pages
    currency: str
    page: int
    pages: int


def listing(db: Database, filter_: Filter, narrowing: Narrowing, order: str = "-time", page: int = 0) -> Listing:
    """`order` is a column or a line of the bill, after "-" for the largest first. A page past the end is the last."""
    column = order.removeprefix("-")
    if column not in _ORDERS:
        raise UserError(f"Sessions cannot be sorted by {column!r}. Choose from {', '.join(_ORDERS)}.")
    summed = tallies(db, filter_)
    currency = bill.currency_of(summed)
    fired = rule_activity.firings(db, filter_)
    denials = Counter(firing["session"] for firing in fired if was_denied(firing))
    injected = planted.injected_sessions(db)
    by_session = spend.of_each_session(summed)
    sessions: list[ListedSession] = [
        {
            **session,
            "blocks": session["refused_calls"] + denials[session["id"]],
            "injected": session["id"] in injected,
            "line_cost": _line_cost(by_session[session["id"]], column, currency),
        }
        for session in spend.by_session(db, summed, currency)
    ]
    sessions = _narrowed(db, sessions, narrowing, fired)
    total = spend.total([tally for session in sessions for tally in by_session[session["id"]]], currency)
    pages = max(1, math.ceil(len(sessions) / PAGE))
    page = min(page, pages - 1)
    in_order = _sorted(sessions, _ORDERS[column], descending=order.startswith("-"))
    return Listing(in_order[page * PAGE : (page + 1) * PAGE], len(sessions), total, currency, page, pages)


def _line_cost(own: list[Tally], column: str, currency: str) -> float | None:
    if column not in bill.LINES:
        return None
    return next(line["cost"] for line in spend.split(own, currency) if line["line"] == column)


def _narrowed(
    db: Database, sessions: list[ListedSession], narrowing: Narrowing, fired: list[firings.FiringRow]
) -> list[ListedSession]:
    if narrowing.flag in FLAGS:
        sessions = list(filter(FLAGS[narrowing.flag], sessions))
    if part := narrowing.label.casefold():
        sessions = [session for session in sessions if part in (session["label"] or "").casefold()]
    allowed = {session["id"] for session in sessions}
    if narrowing.rule:
        allowed &= {firing["session"] for firing in fired if rule_activity.rule_of(firing) == narrowing.rule}
    if narrowing.host:
        allowed &= firings.sessions_with_host(db, narrowing.host)
    if narrowing.among is not None:
        allowed &= narrowing.among
    return [session for session in sessions if session["id"] in allowed]


def _sorted(
    sessions: list[ListedSession], key: Callable[[ListedSession], Any], descending: bool
) -> list[ListedSession]:
    """What is unknown comes last either way."""
    known = [session for session in sessions if key(session) is not None]
    return sorted(known, key=key, reverse=descending) + [session for session in sessions if key(session) is None]
