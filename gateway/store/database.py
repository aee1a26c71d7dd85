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
from gateway.store import unwritable
from gateway.store.library import Database
from gateway.store.migrations import MIGRATIONS

FILE_NAME = STORE_NAME
_OLDEST_SQLITE = (3, 32)  # for iif()
_CANNOT_WRITE = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL)
_BUSY_SECONDS = 5
_PAGE_BYTES = 1024  # a call changes a few bytes in each of many pages, and each page is logged whole
_LOG_BYTES = 400 << 10  # a small log keeps the store's size on disk close to the size of its content

type Row = dict[str, Any]


class NewerStore(UserError):
    pass


class DamagedStore(UserError):
    pass


class UnwritableStore(UserError):
    pass


def open_store(home: Path, *, create: bool = True) -> Database:
    """Without `create`, a missing store reads as an empty one, and one that cannot be written is still read."""
    _check_sqlite()
    path = home / FILE_NAME
    try:
        with _explained(path):
            return _prepared(_connect(path, create), path)
    except UnwritableStore:
        if create or not path.is_file():
            raise
    with _explained(path):
        db = _prepared(unwritable.connect(path, len(MIGRATIONS)), path)
    db.execute("PRAGMA query_only=ON")
    return db


def _check_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        needed = ".".join(map(str, _OLDEST_SQLITE))
        raise UserError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and the store needs {needed} or newer. "
            "Install the gateway with another Python, such as one from `uv python install`."
        )


def _connect(path: Path, create: bool) -> sqlite3.Connection:
    exists = path.exists()
    if create and not exists:
        private_folder(path.parent)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))  # SQLite gives its side files the same mode
    target = path if create or exists else ":memory:"
    return sqlite3.connect(target, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)


def _prepared(connection: sqlite3.Connection, path: Path) -> Database:
    db = Database(connection, execute_plugins=False)
    try:
        _migrate(db, path)
        log = f"wal_autocheckpoint={_LOG_BYTES // scalar(db, 'PRAGMA page_size')}", f"journal_size_limit={_LOG_BYTES}"
        for pragma in ("foreign_keys=ON", "synchronous=NORMAL", *log):
            db.execute(f"PRAGMA {pragma}")
    except BaseException:
        db.close()
        raise
    return db


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Turns a failure to open the store into a message that names its cause."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot open the store {path}: {error}.") from None
    except sqlite3.Error as error:
        problem = f"Cannot open the store {path}: {error}."
        if is_damage(error):
            raise DamagedStore(f"{problem} If it is damaged, move it aside and a new one will be made.") from None
        if _code(error) in _CANNOT_WRITE:
            raise UnwritableStore(f"{problem} Its folder may be read-only, or its disk full.") from None
        raise UserError(problem) from None


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_full(error: sqlite3.Error) -> bool:
    return _code(error) == sqlite3.SQLITE_FULL


def is_busy(error: sqlite3.Error) -> bool:
    return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def is_damage(error: sqlite3.Error) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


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
def waiting_at_most(db: Database, milliseconds: int) -> Iterator[None]:
    """Shortens the wait for another writer's lock."""
    usual = scalar(db, "PRAGMA busy_timeout")
    db.execute(f"PRAGMA busy_timeout={milliseconds}")
    try:
        yield
    finally:
        db.execute(f"PRAGMA busy_timeout={usual}")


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


def file_of(db: Database) -> Path:
    _, _, file = db.execute("PRAGMA database_list").fetchall()[0]
    return Path(file)


def prune_count(db: Database) -> int | None:
    """Once this changes, ids that were read before may name rows that are gone."""
    count: int | None = scalar(db, "SELECT value FROM meta WHERE key = 'prunes'")
    return count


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
