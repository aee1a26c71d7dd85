"""What each page shows: the results of analysis/, by the names that its template uses."""

from collections.abc import Callable
from typing import NamedTuple

from gateway.store.library import Database
from gateway.web.pages import approvals, comparison, experiments, session, sessions
from gateway.web.pages.query import Query, Variables


class Page(NamedTuple):
    template: str
    variables: Callable[[Database, str, Query], Variables]  # given the rest of the path


PAGES = {  # by the first part of the path
    "": Page("sessions.html", sessions.listing),
    "session": Page("session.html", session.session),
    "call": Page("call.html", session.call),
    "compare": Page("compare.html", comparison.compared),
    "experiments": Page("experiments.html", experiments.listing),
    "experiment": Page("experiment.html", experiments.experiment),
    "trial": Page("trial.html", experiments.trial),
    "approvals": Page("approvals.html", approvals.waiting),
}
