"""Deleting sessions from every table, as each table declares."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import TypedDict

from gateway.base import units
from gateway.base.errors import UserError
from gateway.store.database import file_of, is_busy, is_full, scalar, writing
from gateway.store.declaration import Cascades, Cleared, Deleted, Kept, Pruning, Table
from gateway.store.library import Database
from gateway.store.tables import TABLES
from gateway.wire.jsonio import compact

_CHOSEN = "(SELECT value FROM json_each(?))"


class Pruned(TypedDict):
    """What `gateway prune --json` prints."""

    sessions: int
    calls: int
    bytes_freed: int | None


def prune(db: Database, sessions: list[str], before: float | None = None, dry_run: bool = False) -> Pruned:
    """With `before`, rows that belong to no session and are older than that go too."""
    chosen = compact(sessions)
    calls = scalar(db, f"SELECT count(*) FROM calls WHERE session IN {_CHOSEN}", chosen)
    if dry_run:
        return Pruned(sessions=len(sessions), calls=calls, bytes_freed=None)
    if scalar(db, "PRAGMA query_only"):
        raise UserError("The store cannot be written. Its folder is read-only, or its disk is full: free 1 MB there.")
    size = _size(db)
    try:
        delete(db, sessions, before)
    except sqlite3.OperationalError as error:
        if not is_full(error):
            raise
        _replace_with_pruned_copy(db, sessions, before)
    _shrink(db)
    return Pruned(sessions=len(sessions), calls=calls, bytes_freed=max(0, size - _size(db)))


def delete(db: Database, sessions: list[str], before: float | None) -> None:
    """The rows are overwritten, and their pages are left for new ones."""
    chosen = compact(sessions)
    db.execute("PRAGMA secure_delete=ON")
    with writing(db):
        runs = _only_theirs(db, "run", chosen)
        labels = _only_theirs(db, "label", chosen)
        pruning = Pruning(sessions=chosen, runs=runs, labels=labels, before=before)
        for table in reversed(TABLES):
            _prune_table(db, table, pruning)
        db.execute("INSERT INTO meta VALUES ('prunes', 1) ON CONFLICT (key) DO UPDATE SET value = value + 1")


def sessions_before(db: Database, moment: float) -> list[str]:
    return [id_ for (id_,) in db.execute("SELECT id FROM sessions WHERE last_at < ?", [moment])]


def has_strays_before(db: Database, moment: float) -> bool:
    """Whether any MCP call, connection or request of no session is that old."""
    tables = ("mcp_calls WHERE session IS NULL AND", "egress WHERE session IS NULL AND", "unrecognised WHERE")
    return any(scalar(db, f"SELECT 1 FROM {table} started_at < ? LIMIT 1", moment) for table in tables)


def _only_theirs(db: Database, column: str, chosen: str) -> str:
    """The values of a column of `calls` that no other session has, as JSON."""
    sql = f"SELECT {column} FROM calls WHERE {column} IS NOT NULL GROUP BY 1 HAVING min(session IN {_CHOSEN})"
    return compact([value for (value,) in db.execute(sql, [chosen])])


def _prune_table(db: Database, table: Table, pruning: Pruning) -> None:
    match table.prune:
        case Deleted(where):
            db.execute(f"DELETE FROM {table.name} WHERE {where}", dict(pruning))
        case Cleared(assignments, where):
            db.execute(f"UPDATE {table.name} SET {assignments} WHERE {where}", dict(pruning))
        case Cascades() | Kept():
            pass
        case prune_rows:
            prune_rows(db, pruning)


def _replace_with_pruned_copy(db: Database, sessions: list[str], before: float | None) -> None:
    """For a full disk. Deleting in place needs room for all that goes, and this needs room only for what stays."""
    with closing(_connect(file_of(db))) as observer, closing(_connect(":memory:")) as copy:
        version = scalar(observer, "PRAGMA data_version")

        def refuse_if_changed(status: int, pages_left: int, pages: int) -> None:
            """Only once the first page is copied is the store locked. An error here undoes the copying."""
            if pages - pages_left == 1 and scalar(observer, "PRAGMA data_version") != version:
                raise UserError("The disk is full, and the store changed while it was pruned. Try again.")

        db.conn.backup(copy.conn)
        copy.execute("PRAGMA foreign_keys=ON")
        copy.execute("PRAGMA temp_store=MEMORY")
        delete(copy, sessions, before)
        copy.execute("VACUUM")
        try:
            copy.conn.backup(db.conn, pages=1, progress=refuse_if_changed)
        except sqlite3.OperationalError as error:
            if not is_full(error):
                raise
            raise UserError(
                f"The disk is full, so nothing was deleted. Pruning needs room for the {units.size(_size(copy))} "
                "that would stay: free that much, or prune more."
            ) from None


def _connect(target: Path | str) -> Database:
    return Database(sqlite3.connect(target, isolation_level=None), execute_plugins=False)


def _shrink(db: Database) -> None:
    for statement in ("VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"):
        try:
            db.execute(statement).fetchall()
        except sqlite3.OperationalError as error:
            if not (is_busy(error) or is_full(error)):  # then the freed pages are reused instead
                raise


def _size(db: Database) -> int:
    return int(scalar(db, "PRAGMA page_count") * scalar(db, "PRAGMA page_size"))
