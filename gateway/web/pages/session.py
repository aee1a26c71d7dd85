"""A session, one of its calls, and one tool call's result."""

from gateway.analysis import detail, diff, edits
from gateway.analysis.conversation import conversation
from gateway.analysis.quotes import without_quotes
from gateway.analysis.report import session_report
from gateway.analysis.report_json import SessionReport
from gateway.analysis.subagents import subagents
from gateway.analysis.timeline import Event, timeline
from gateway.analysis.tool_result import whole_result
from gateway.base.recent import Recent
from gateway.store import browse, queries
from gateway.store.library import Database
from gateway.web.call_rows import call_rows
from gateway.web.pages.query import Query, Variables

_STEPS_A_PAGE = 100
_LONG_SESSION = 300  # events
_long_reports: Recent[int, SessionReport] = Recent(2)


def session(db: Database, rest: str, query: Query) -> Variables:
    ids = queries.find_sessions(db, rest)
    events = timeline(db, ids)
    report = _report(db, ids, events)
    starts = range(0, max(len(events), 1), _STEPS_A_PAGE)
    page = _page_asked_for(events, query, len(starts))
    start = starts[page - 1]
    return {
        "report": report,
        "subagents": subagents(db, report, with_text=True),
        "groups": conversation(db, events, slice(start, start + _STEPS_A_PAGE), with_text=True),
        "page": page,
        "pages": len(starts),
        "address": ids[0] if len(ids) == 1 else rest,
        "wanted_call": query.get("call", ""),
    }


def _report(db: Database, ids: list[str], events: list[Event]) -> SessionReport:
    """A long session's takes a while, so it is kept while its pages are turned and nothing in it changes."""
    if len(events) < _LONG_SESSION:
        return session_report(db, ids)
    state = hash(repr((queries.sessions(db, ids), events)))
    report = _long_reports.get(state) or session_report(db, ids)
    _long_reports.put(state, report)
    return report


def _page_asked_for(events: list[Event], query: Query, pages: int) -> int:
    """From 1. `call` asks for the page that has that call."""
    for index, event in enumerate(events):
        if event["type"] == "model_call" and str(event["id"]) == query.get("call"):
            return index // _STEPS_A_PAGE + 1
    try:
        return min(max(int(query.get("page", "1")), 1), pages)
    except ValueError:
        return 1


def exported(db: Database, ids: list[str], bodies: bool) -> Variables:
    """For the file that `gateway report --html` writes."""
    events = timeline(db, ids)  # first, so that the report knows every sub-agent in it while the session goes on
    report = session_report(db, ids)
    if not bodies:
        report = without_quotes(report)
        events = without_quotes(events)
    return {
        "report": report,
        "subagents": subagents(db, report, bodies),
        "groups": conversation(db, events, slice(0, None), bodies),
        "withheld": not bodies,
    }


def download(db: Database, rest: str, query: Query) -> Variables:
    return exported(db, queries.find_sessions(db, rest), bodies=query.get("bodies") == "1")


def call(db: Database, rest: str, query: Query) -> Variables:
    call = queries.call(db, rest)
    before, after = browse.neighbours(db, call)
    against = (call["cache_break"] and call["cache_break"].get("previous_call")) or before
    earlier = queries.calls_by_id(db, [against] if against else [])
    full = detail.call_detail(db, call)
    changes = diff.diff(db, earlier[0], call, whole=True) if earlier else None
    find = query.get("find", "")
    whole = query.get("whole", "")
    every_row = query.get("rows") == "all"
    return {
        "call": full,
        "session": queries.sessions(db, [call["session"]])[0],
        "before": before,
        "after": after,
        "diff": changes,
        "edits": edits.edits(db, full),
        "rows": call_rows(full, changes, find, whole, every_row),
        "every_row": every_row,
        "find": find,
        "whole": whole,
    }


def result(db: Database, rest: str, query: Query) -> Variables:
    name, _, position = rest.partition("/")
    call = queries.call(db, name)
    return {"call": call, "result": whole_result(db, call, position)}
