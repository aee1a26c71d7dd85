"""The results of a search."""

from gateway.store import search
from gateway.store.library import Database
from gateway.web.pages.query import Query, Variables


def results(db: Database, rest: str, query: Query) -> Variables:
    text = query.get("q", "").strip()
    start = query.get("start", "")
    position = int(start) if start.isdecimal() and len(start) < 9 else 0
    matches = search.search(db, text, position) if text else None
    return {"q": text, "start": position, "results": matches, "longest": search.LONGEST_QUERY}
