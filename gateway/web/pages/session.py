"""A session, and one of its calls."""

from gateway.analysis import detail, diff, edits
from gateway.analysis.report import session_report
from gateway.analysis.timeline import timeline
from gateway.store import browse, queries
from gateway.store.library import Database
from gateway.web.pages.query import Query, Variables


def session(db: Database, rest: str, query: Query) -> Variables:
    ids = queries.find_sessions(db, rest)
    return {"report": session_report(db, ids), "events": timeline(db, ids)}


def call(db: Database, rest: str, query: Query) -> Variables:
    call = queries.call(db, rest)
    before, after = browse.neighbours(db, call)
    against = (call["cache_break"] and call["cache_break"].get("previous_call")) or before
    earlier = queries.calls_by_id(db, [against] if against else [])
    full = detail.call_detail(db, call)
    changes = diff.diff(db, earlier[0], call) if earlier else None
    return {"call": full, "before": before, "after": after, "diff": changes, "edits": edits.edits(db, full)}
