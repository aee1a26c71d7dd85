"""What each page shows: the results of analysis/, by the name that its template uses."""

from collections.abc import Callable, Mapping

from multidict import MultiDict

from gateway.analysis import compare, detail, diff, edits, scores
from gateway.analysis.report import session_report
from gateway.analysis.timeline import timeline
from gateway.base.errors import UserError
from gateway.store import approvals, browse, experiments, queries
from gateway.store.library import Database

type Query = MultiDict[str]
type Variables = Mapping[str, object]  # of a template


def _sessions(db: Database, rest: str, query: Query) -> Variables:
    filters = {key: query.get(key, "").strip() for key in ("q", "harness", "label", "flag")}
    page = query.get("page", "")
    number = int(page) if page.isdecimal() and len(page) < 9 else 0
    return {**browse.listing(db, **filters, page=number), "filters": filters}


def _session(db: Database, rest: str, query: Query) -> Variables:
    ids = queries.find_sessions(db, rest)
    return {"report": session_report(db, ids), "events": timeline(db, ids)}


def _call(db: Database, rest: str, query: Query) -> Variables:
    call = queries.call(db, rest)
    before, after = browse.neighbours(db, call)
    against = (call["cache_break"] and call["cache_break"].get("previous_call")) or before
    earlier = queries.calls_by_id(db, [against] if against else [])
    full = detail.call_detail(db, call)
    changes = diff.diff(db, earlier[0], call) if earlier else None
    return {"call": full, "before": before, "after": after, "diff": changes, "edits": edits.edits(db, full)}


def _compare(db: Database, rest: str, query: Query) -> Variables:
    names = [name for name in query.getall("name", []) if name.strip()]
    variables = {"names": names, "known": browse.names(db), "result": None, "problem": None}
    try:
        return variables | {"result": compare.compare(db, names, []) if len(names) > 1 else None}
    except UserError as error:
        return variables | {"problem": str(error)}


def _trial(db: Database, rest: str, query: Query) -> Variables:
    if not rest.isdecimal() or len(rest) > 15:
        raise UserError(f"There is no trial {rest!r}.")
    return {"trial": scores.trial(db, int(rest))}


PAGES: dict[str, Callable[[Database, str, Query], Variables]] = {
    "": _sessions,
    "session": _session,
    "call": _call,
    "compare": _compare,
    "experiments": lambda db, rest, query: {"experiments": experiments.all_experiments(db)},
    "experiment": lambda db, rest, query: {"scores": scores.scores(db, scores.find(db, [rest] if rest else []))},
    "trial": _trial,
    "approvals": lambda db, rest, query: {"waiting": approvals.pending(db)},
}
