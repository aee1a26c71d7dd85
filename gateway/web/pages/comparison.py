"""Sessions side by side."""

from collections.abc import Sequence

from gateway.analysis import compare, compare_words
from gateway.analysis.compare import Comparison
from gateway.base.errors import UserError
from gateway.store import browse, queries
from gateway.store.library import Database
from gateway.store.rows import SessionRecord
from gateway.web import intervals
from gateway.web.pages.query import Query, Variables


def compared(db: Database, rest: str, query: Query) -> Variables:
    names = [name for name in query.getall("name", []) if name.strip()]
    variables = {"names": names, "known": browse.names(db), "recent": queries.sessions(db, last=30)[::-1]}
    if len(names) < 2:
        return variables
    try:
        result = compare.compare(db, names, [])
    except UserError as error:
        return variables | {"problem": str(error)}
    return {**variables, **explained(result, lone_sessions(db, result))}


def lone_sessions(db: Database, result: Comparison) -> list[SessionRecord]:
    """Those that are a side by themselves."""
    return queries.sessions(db, [group["sessions"][0] for group in result["groups"] if len(group["sessions"]) == 1])


def explained(result: Comparison, sessions: Sequence[SessionRecord] = ()) -> Variables:
    """What comparison.html needs."""
    sides = compare_words.sides(result, sessions)
    base, *others = sides
    splits = [contrast["split"] for contrast in result["contrasts"]]
    return {
        "result": result,
        "sides": sides,
        "notes": compare_words.notes(result, sides),
        "headlines": [
            compare_words.headline(split, base.name, other.name) for split, other in zip(splits, others, strict=True)
        ],
        "causes": [compare_words.causes(split) if split else [] for split in splits],
        "agent_plots": intervals.of_agents(result),
    }
