"""Calls that wait for an answer, the grants in force, and the latest decisions."""

from gateway.analysis.held_calls import readable_arguments
from gateway.base.projects import project_named
from gateway.store import approvals, decisions, grants
from gateway.store.library import Database
from gateway.web.pages.query import Query, Variables

_DECISIONS = 20
_HELPERS = {"readable_arguments": readable_arguments, "project_named": project_named}


def waiting(db: Database, rest: str, query: Query) -> Variables:
    lists = {"grants": grants.in_force(db), "decisions": decisions.latest(db, _DECISIONS)}
    return {"waiting": approvals.pending(db), **lists, **_HELPERS}


def new_session(db: Database, session: str) -> Variables | None:
    """A session is recorded when its first call ends. While that call is held, the hold is all there is to show."""
    held = approvals.of_unrecorded_session(db, session)
    return {"waiting": held, "new_session": session, **_HELPERS} if held else None
