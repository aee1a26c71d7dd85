"""Noticing that the store is gone, and making way for a new one when it cannot be read. Nothing is deleted."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from gateway.base.errors import UserError
from gateway.store import queries
from gateway.store.database import FILE_NAME, DamagedStore, is_damage, open_store


class StoreGone(Exception):
    pass


class StoreFile:
    """SQLite goes on writing to a file that was deleted, and says nothing."""

    def __init__(self, home: Path) -> None:
        self._path = str(home / FILE_NAME)
        self._opened = os.stat(self._path)

    def check(self) -> None:
        """Raises StoreGone unless the path still leads to the file that was opened."""
        with suppress(OSError):
            if os.path.samestat(os.stat(self._path), self._opened):
                return
        raise StoreGone(f"the store {self._path} was deleted or moved while the gateway ran. Restart the gateway")


def set_aside_if_damaged(home: Path) -> Path | None:
    """Where the store went, if it was moved."""
    if not _is_damaged(home):
        return None
    moved = home / f"damaged-{time.time_ns()}.db"
    try:
        for suffix in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                (home / (FILE_NAME + suffix)).rename(f"{moved}{suffix}")
    except OSError as error:
        raise UserError(f"The store {home / FILE_NAME} is damaged, and cannot be moved: {error.strerror}.") from None
    return moved


def _is_damaged(home: Path) -> bool:
    """Reads only what a start needs: checking every page of a large store takes seconds."""
    try:
        with closing(open_store(home)) as db:
            list(queries.recent_threads(db))
    except DamagedStore:
        return True
    except sqlite3.Error as error:
        return is_damage(error)
    return False
