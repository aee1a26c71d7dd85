"""Calls that wait for an answer."""

from gateway.store import approvals
from gateway.store.library import Database
from gateway.web.pages.query import Query, Variables


def waiting(db: Database, rest: str, query: Query) -> Variables:
    return {"waiting": approvals.pending(db)}
