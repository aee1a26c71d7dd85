"""Finding one's way about the store: a call's neighbours, what is new, and names to suggest."""

from gateway.store.database import rows, scalar
from gateway.store.library import Database
from gateway.store.rows import CallRecord


def neighbours(db: Database, call: CallRecord) -> tuple[int | None, int | None]:
    """The calls before and after it in its thread."""
    sql = "SELECT id FROM calls WHERE session = ? AND thread = ? ORDER BY started_at, id"
    ids = [None, *(row["id"] for row in rows(db, sql, call["session"], call["thread"])), None]
    at = ids.index(call["id"])
    return ids[at - 1], ids[at + 1]


def latest_ids(db: Database) -> list[int | None]:
    """These change whenever something new is recorded."""
    return [scalar(db, f"SELECT max(id) FROM {table}") for table in ("calls", "mcp_calls", "egress", "trials")]


def names(db: Database) -> list[str]:
    """Recent labels and harnesses, to suggest."""
    recent = rows(db, "SELECT label, harness FROM sessions ORDER BY last_at DESC LIMIT 200")
    return list(dict.fromkeys(name for key in ("harness", "label") for row in recent if (name := row[key])))[:60]
