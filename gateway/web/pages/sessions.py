"""The list of sessions."""

from gateway.analysis import session_list
from gateway.analysis.session_list import Narrowing
from gateway.store import search, tallies
from gateway.store.library import Database
from gateway.web.pages.query import Query, Variables, count_in
from gateway.web.pages.scope import scope_of

_NARROWING = ("label", "flag", "rule", "host", "q")


def listing(db: Database, rest: str, query: Query) -> Variables:
    scope = scope_of(query, "all")
    given = {key: query.get(key, "").strip() for key in _NARROWING}
    order = query.get("sort") or "-time"
    scope.chosen.update({key: value for key, value in given.items() if value})
    if order != "-time":
        scope.chosen["sort"] = order
    text = given.pop("q")
    with_text = search.matching_sessions(db, text) if text else None
    narrowing = Narrowing(**given, among=set(with_text.ids) if with_text else None)
    return {
        "scope": scope,
        "choices": tallies.choices(db),
        "flags": list(session_list.FLAGS),
        "order": order,
        "listing": session_list.listing(db, scope.filter, narrowing, order, count_in(query, "page")),
        "is_partly_searched": with_text and not with_text.complete,
        "is_store_empty": tallies.last_call_at(db) is None,
    }
