"""Sessions side by side."""

from gateway.analysis import compare
from gateway.base.errors import UserError
from gateway.store import browse
from gateway.store.library import Database
from gateway.web.pages.query import Query, Variables


def compared(db: Database, rest: str, query: Query) -> Variables:
    names = [name for name in query.getall("name", []) if name.strip()]
    variables = {"names": names, "known": browse.names(db), "result": None, "problem": None}
    try:
        return variables | {"result": compare.compare(db, names, []) if len(names) > 1 else None}
    except UserError as error:
        return variables | {"problem": str(error)}
