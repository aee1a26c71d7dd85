"""The list of sessions."""

from gateway.store import browse
from gateway.store.library import Database
from gateway.web.pages.query import Query, Variables


def listing(db: Database, rest: str, query: Query) -> Variables:
    filters = {key: query.get(key, "").strip() for key in ("q", "harness", "label", "flag")}
    page = query.get("page", "")
    number = int(page) if page.isdecimal() and len(page) < 9 else 0
    return {**browse.listing(db, **filters, page=number), "filters": filters}
