"""What each page shows: the results of analysis/, by the names that its template uses."""

from collections.abc import Callable
from typing import NamedTuple

from gateway.base.errors import UserError
from gateway.store.library import Database
from gateway.web.pages import approvals, comparison, experiments, overview, search, session, sessions
from gateway.web.pages.query import Query, Variables


class Page(NamedTuple):
    template: str
    variables: Callable[[Database, str, Query], Variables]  # given the rest of the path


PAGES = {  # by the first part of the path
    "": Page("overview.html", overview.first_page),
    "findings": Page("period_findings.html", overview.findings),
    "guard": Page("guard.html", overview.guard),
    "sessions": Page("sessions.html", sessions.listing),
    "session": Page("session.html", session.session),
    "search": Page("search.html", search.results),
    "call": Page("call.html", session.call),
    "result": Page("result.html", session.result),
    "compare": Page("compare.html", comparison.compared),
    "experiments": Page("experiments.html", experiments.listing),
    "experiment": Page("experiment.html", experiments.experiment),
    "trial": Page("trial.html", experiments.trial),
    "approvals": Page("approvals.html", approvals.waiting),
}


def page_at(name: str, query: Query) -> Page:
    """The first page's address leads to the search or the list of sessions if it has only their keys."""
    if not name and not query.keys() & {"period", "since", "until"}:
        if query.get("q", "").strip():
            return PAGES["search"]
        if query.keys() & {"q", "harness", "label", "flag", "page"}:
            return PAGES["sessions"]
    if name not in PAGES:
        raise UserError("There is no such page.")
    return PAGES[name]
