"""The results of a search."""

from gateway.store import search
from gateway.store.library import Database
from gateway.web.pages.query import Query, Variables, count_in


def results(db: Database, rest: str, query: Query) -> Variables:
    text = query.get("q", "").strip()
    position = count_in(query, "start")
    matches = search.search(db, text, position) if text else None
    return {"q": text, "start": position, "results": matches, "longest": search.LONGEST_QUERY}
