"""Opening the store, which several gateways and readers share."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gateway.base.errors import UserError
from gateway.base.paths import STORE_NAME, private_folder
from gateway.store.library import Database
from gateway.store.migrations import MIGRATIONS

FILE_NAME = STORE_NAME
_BUSY_SECONDS = 5
_PAGE_BYTES = 1024  # a call changes a few bytes in each of many pages, and each page is logged whole
_LOG_BYTES = 400 << 10  # a small log keeps the store's size on disk close to the size of its content

type Row = dict[str, Any]


class NewerStore(UserError):
    pass


class DamagedStore(UserError):
    pass


def open_store(home: Path, *, create: bool = True) -> Database:
    """Without `create`, a missing store reads as an empty one and nothing is written to disk."""
    path = home / FILE_NAME
    exists = path.exists()
    try:
        if create and not exists:
            private_folder(home)
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))  # SQLite gives its side files the same mode
        target = path if create or exists else ":memory:"
        connection = sqlite3.connect(target, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    except (sqlite3.Error, OSError) as error:
        raise UserError(f"Cannot open the store {path}: {error}.") from None
    db = Database(connection, execute_plugins=False)
    try:
        _migrate(db, path)
        log = f"wal_autocheckpoint={_LOG_BYTES // scalar(db, 'PRAGMA page_size')}", f"journal_size_limit={_LOG_BYTES}"
        for pragma in ("foreign_keys=ON", "synchronous=NORMAL", *log):
            db.execute(f"PRAGMA {pragma}")
    except BaseException as error:
        db.close()
        if isinstance(error, sqlite3.Error):
            advice = "" if is_busy(error) else " If it is damaged, move it aside and a new one will be made."
            kind = DamagedStore if is_damage(error) else UserError
            raise kind(f"Cannot open the store {path}: {error}.{advice}") from None
        raise
    return db


def is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@contextmanager
def writing(db: Database) -> Iterator[None]:
    """Takes the write lock first: upgrading a read lock fails at once when another process is writing."""
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.execute("COMMIT")
    except BaseException:
        db.conn.rollback()
        raise


@contextmanager
def snapshot(db: Database) -> Iterator[None]:
    """Every read sees the same store, whatever is recorded or pruned meanwhile."""
    db.execute("BEGIN")
    try:
        yield
    finally:
        db.conn.rollback()


def insert(db: Database, table: str, row: Row, conflict: str = "") -> int:
    """Table and column names come from our own code. sqlite-utils' insert reads the schema each time: too slow here."""
    columns = ", ".join(row)
    cursor = db.execute(
        f"INSERT INTO {table} ({columns}) VALUES ({', '.join('?' * len(row))}) {conflict}", [*row.values()]
    )
    return cursor.lastrowid or 0


def rows(db: Database, sql: str, *values: Any) -> list[Row]:
    return list(db.query(sql, values))


def scalar(db: Database, sql: str, *values: Any) -> Any:
    results = db.execute(sql, values).fetchall()
    return results[0][0] if results else None


def _migrate(db: Database, path: Path) -> None:
    if _version(db, path) == len(MIGRATIONS):
        return
    db.execute(f"PRAGMA page_size={_PAGE_BYTES}")  # has an effect on a new file only
    for attempt in range(_BUSY_SECONDS * 20, -1, -1):  # SQLite does not wait for this lock by itself
        try:
            db.execute("PRAGMA journal_mode=WAL").fetchall()
            break
        except sqlite3.OperationalError as error:
            if not is_busy(error) or not attempt:
                raise
            time.sleep(0.05)
    with writing(db):
        for migration in MIGRATIONS[_version(db, path) :]:
            migration(db)
        db.execute(f"PRAGMA user_version={len(MIGRATIONS)}")


def _version(db: Database, path: Path) -> int:
    version: int = scalar(db, "PRAGMA user_version")
    if version > len(MIGRATIONS):
        raise NewerStore(
            f"{path} is from a newer gateway (format {version}; this one reads up to {len(MIGRATIONS)}). "
            "It was left untouched. Upgrade, or set GATEWAY_HOME to another folder."
        )
    return version
