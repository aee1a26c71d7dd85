"""Which experiments are running now. Each keeps a file fresh beside the store, so a killed run soon stops counting."""

import time
from contextlib import suppress
from pathlib import Path

from gateway.store.database import file_of
from gateway.store.library import Database

BEAT_SECONDS = 5
_STALE_SECONDS = 60
_SUFFIX = ".running"


def beat(db: Database, experiment: str) -> None:
    (_folder(db) / f"{experiment}{_SUFFIX}").touch(0o600)


def stop(db: Database, experiment: str) -> None:
    (_folder(db) / f"{experiment}{_SUFFIX}").unlink(missing_ok=True)


def running(db: Database) -> set[str]:
    ids = set()
    for file in _folder(db).glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):  # it has just stopped
            if abs(time.time() - file.stat().st_mtime) < _STALE_SECONDS:
                ids.add(file.stem)
    return ids


def _folder(db: Database) -> Path:
    return file_of(db).parent
