"""Merging other stores and exports into this one.

Everything is first merged into an empty scratch store, so that bad input is refused before anything is written here.
It is then merged here in short transactions. A run that is interrupted is finished by the next.
"""

import pickle
import sqlite3
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, TypedDict

from gateway.base.errors import UserError
from gateway.store.batches import write_in_batches
from gateway.store.database import open_store, writing
from gateway.store.import_files import Line, blaming, is_out_of_room, read_lines
from gateway.store.library import Database
from gateway.store.merged_contents import Stores
from gateway.store.merger import Merger

_NOTHING_IMPORTED = "Nothing was imported."
_ROOM_TO_CHECK = "An import is checked there first: free some room, or name another folder in TMPDIR."
_PART_IMPORTED = "A part may have been imported; run the command again to finish."


class Imported(TypedDict):
    """What `gateway import --json` prints."""

    calls: int
    already_present: int
    sessions: int


def merge(db: Database, paths: Sequence[Path]) -> Imported:
    with (
        _needing_room(f"The temporary folder {tempfile.gettempdir()}", f"{_NOTHING_IMPORTED} {_ROOM_TO_CHECK}"),
        tempfile.TemporaryDirectory() as folder,
        closing(open_store(Path(folder))) as scratch,
        tempfile.TemporaryFile() as spool,  # so that what is written is what was checked, even if a file changes
    ):
        stores = Stores(scratch, db)
        with writing(scratch):
            deque(Merger(scratch, stores, _NOTHING_IMPORTED).steps(_spooled(paths, spool)), maxlen=0)
        spool.seek(0)
        merger = Merger(db, stores, _PART_IMPORTED)
        with _needing_room("The store's disk", _PART_IMPORTED):
            write_in_batches(db, merger.steps(_unspooled(spool)))
    added = max(0, merger.added - merger.doubles)
    sessions = len(merger.sessions) if added else 0
    return Imported(calls=added, already_present=merger.read - added, sessions=sessions)


@contextmanager
def _needing_room(place: str, outcome: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        if not is_out_of_room(error):
            raise
        raise UserError(f"{place} is full. {outcome}") from None


def _spooled(paths: Sequence[Path], spool: IO[bytes]) -> Iterator[Line]:
    for path in paths:
        with blaming(str(path), _NOTHING_IMPORTED), closing(read_lines(path)) as lines:
            for line in lines:
                pickle.dump(line, spool)
                yield line


def _unspooled(spool: IO[bytes]) -> Iterator[Line]:
    with suppress(EOFError):
        while True:
            yield pickle.load(spool)
