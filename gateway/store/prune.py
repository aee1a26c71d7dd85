"""Deleting sessions, and the blocks that only they used."""

import sqlite3

from gateway.store.database import Row, is_busy, scalar, writing
from gateway.store.library import Database
from gateway.store.mcp_links import linked_calls, tie
from gateway.wire.jsonio import compact

_CHOSEN = "(SELECT value FROM json_each(?))"
_TIMED_TABLES = {"unrecognised": "started_at", "faults": "at"}


def prune(db: Database, sessions: list[str], before: float | None = None, dry_run: bool = False) -> Row:
    """With `before`, rows that belong to no session and are older than that go too."""
    chosen = compact(sessions)
    result = {
        "sessions": len(sessions),
        "calls": scalar(db, f"SELECT count(*) FROM calls WHERE session IN {_CHOSEN}", chosen),
    }
    if dry_run:
        return result | {"bytes_freed": None}
    size = _size(db)
    db.execute("PRAGMA secure_delete=ON")
    with writing(db):
        tie(db, sessions)
        db.execute(f"DELETE FROM injections WHERE session IN {_CHOSEN}", [chosen])
        db.execute(f"DELETE FROM sessions WHERE id IN {_CHOSEN}", [chosen])
        # A call's base is always in its own thread, so every block in use is named outright by some call.
        db.execute(
            """DELETE FROM blocks WHERE id NOT IN
               (SELECT value FROM contents, json_each(contents.blocks) WHERE type = 'integer')"""
        )
        if before is not None:
            for table, column in _TIMED_TABLES.items():
                db.execute(f"DELETE FROM {table} WHERE {column} < ?", [before])
            db.execute(
                """DELETE FROM blocked_calls WHERE at < ? AND call_id NOT IN
                   (SELECT coalesce(id, '') FROM tool_calls WHERE verdict = 'deny')""",
                [before],
            )
            db.execute("DELETE FROM injections WHERE session IS NULL AND at < ?", [before])
            db.execute("DELETE FROM experiments WHERE started_at < ?", [before])
            db.execute("DELETE FROM egress WHERE session IS NULL AND started_at < ?", [before])
            strays = [row["id"] for row in linked_calls(db) if not row["session"] and row["started_at"] < before]
            db.execute(f"DELETE FROM mcp_calls WHERE id IN {_CHOSEN}", [compact(strays)])
        db.execute("INSERT INTO meta VALUES ('prunes', 1) ON CONFLICT (key) DO UPDATE SET value = value + 1")
    try:
        db.execute("VACUUM")
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    except sqlite3.OperationalError as error:
        if not is_busy(error):  # when busy, the freed pages are reused instead
            raise
    return result | {"bytes_freed": max(0, size - _size(db))}


def sessions_before(db: Database, moment: float) -> list[str]:
    return [id_ for (id_,) in db.execute("SELECT id FROM sessions WHERE last_at < ?", [moment])]


def _size(db: Database) -> int:
    return int(scalar(db, "PRAGMA page_count") * scalar(db, "PRAGMA page_size"))
