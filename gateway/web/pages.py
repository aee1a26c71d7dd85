"""What each page shows: the results of analysis/, by the name that its template uses."""

from collections.abc import Callable

from multidict import MultiDict

from gateway.analysis import browse, compare, detail, diff, edits, scores
from gateway.analysis.report import session_report
from gateway.analysis.timeline import timeline
from gateway.base.errors import UserError
from gateway.store import approvals, queries
from gateway.store.database import Row
from gateway.store.library import Database

type Query = MultiDict[str]


def _sessions(db: Database, rest: str, query: Query) -> Row:
    filters = {key: query.get(key, "").strip() for key in ("q", "harness", "label", "flag")}
    page = query.get("page", "")
    return browse.listing(db, **filters, page=int(page) if page.isdecimal() and len(page) < 9 else 0) | {
        "filters": filters
    }


def _session(db: Database, rest: str, query: Query) -> Row:
    ids = queries.find_sessions(db, rest)
    return {"report": session_report(db, ids), "events": timeline(db, ids)}


def _call(db: Database, rest: str, query: Query) -> Row:
    call = queries.call(db, rest)
    before, after = browse.neighbours(db, call)
    against = (call["cache_break"] and call["cache_break"].get("previous_call")) or before
    earlier = queries.calls_by_id(db, [against] if against else [])
    full = detail.call_detail(db, call)
    changes = diff.diff(db, earlier[0], call) if earlier else None
    return {"call": full, "before": before, "after": after, "diff": changes, "edits": edits.edits(db, full)}


def _compare(db: Database, rest: str, query: Query) -> Row:
    names = [name for name in query.getall("name", []) if name.strip()]
    found: Row = {"names": names, "known": browse.names(db), "result": None, "problem": None}
    try:
        return found | {"result": compare.compare(db, names, []) if len(names) > 1 else None}
    except UserError as error:
        return found | {"problem": str(error)}


def _trial(db: Database, rest: str, query: Query) -> Row:
    if not rest.isdecimal() or len(rest) > 15:
        raise UserError(f"There is no trial {rest!r}.")
    return {"trial": scores.trial(db, int(rest))}


PAGES: dict[str, Callable[[Database, str, Query], Row]] = {
    "": _sessions,
    "session": _session,
    "call": _call,
    "compare": _compare,
    "experiments": lambda db, rest, query: {"experiments": scores.experiments(db)},
    "experiment": lambda db, rest, query: {"scores": scores.scores(db, scores.find(db, [rest] if rest else []))},
    "trial": _trial,
    "approvals": lambda db, rest, query: {"waiting": approvals.pending(db)},
}
