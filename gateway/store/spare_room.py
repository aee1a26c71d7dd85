"""Deleting from SQLite is a write, so it fails on a full disk. A file holds the room that `gateway prune` needs."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gateway.base.paths import write_private

FILE_NAME = "room-for-pruning"
_SIZE = 1 << 20
_LITTLE_FREE = 1 << 30


def keep(home: Path) -> None:
    """Only on a disk that is nearly full, and never from the room that `lent` has just made."""
    file = home / FILE_NAME
    with suppress(OSError):
        if 2 * _SIZE < shutil.disk_usage(home).free < _LITTLE_FREE and not file.exists():
            write_private(file, os.urandom(_SIZE))  # zeros would take no room on a disk that compresses


@contextmanager
def lent(home: Path) -> Iterator[None]:
    try:
        (home / FILE_NAME).unlink()
    except OSError:  # no room was set aside
        was_kept = False
    else:
        was_kept = True
    try:
        yield
    finally:
        if was_kept:
            keep(home)
