"""Keeping the search index. It follows the store in batches, so recording a call costs nothing more."""

import time
from contextlib import suppress
from typing import NamedTuple

from gateway.store import passages, words
from gateway.store.database import prune_count, scalar, waiting_at_most, writing
from gateway.store.declaration import Pruning
from gateway.store.library import Database
from gateway.store.passages import PassagePlace
from gateway.wire.encoding import zstd
from gateway.wire.jsonio import compact

_BATCH = 200  # calls
_PATIENCE_MS = 200
_SOURCES = ("calls", "mcp_calls")
_ADD_PLACE = """INSERT INTO search_places VALUES (?, ?, ?) ON CONFLICT (passage, session)
    DO UPDATE SET call = excluded.call
    WHERE excluded.call < call OR NOT EXISTS (SELECT 1 FROM calls WHERE id = search_places.call)"""


class _Batch(NamedTuple):
    source: str  # the table of `ids`
    ids: list[int]
    last_change: int  # the rows of `search_changes` up to this one are dealt with


def backlog(db: Database) -> int:
    """How many calls and MCP calls are still to be indexed."""
    new = sum(scalar(db, f"SELECT count(*) FROM {source} WHERE id > ?", _mark(db, source)) for source in _SOURCES)
    return int(new + scalar(db, "SELECT count(*) FROM search_changes"))


def unindexed(db: Database) -> list[PassagePlace]:
    return [place for source in _SOURCES for place in _places(db, _next_batch(db, source, -1))]


def catch_up(db: Database, seconds: float) -> None:
    """Raises sqlite3.OperationalError if there is work to do and the store cannot be written."""
    deadline = time.monotonic() + seconds
    while index_batch(db) and time.monotonic() < deadline:
        pass


def index_batch(db: Database, size: int = _BATCH) -> bool:
    """Returns whether there was anything to index."""
    for source in _SOURCES:
        progress = _progress(db, source)
        batch = _next_batch(db, source, size)
        if batch.ids:
            _index(db, batch, progress)
            return True
    return False


def clear(db: Database, pruning: Pruning) -> None:
    """FTS5 keeps a deleted row's words for a while, so pruning empties the index, which is then made anew."""
    db.execute("INSERT INTO search_words (search_words) VALUES ('delete-all')")
    db.execute("DELETE FROM meta WHERE key IN ('indexed_calls', 'indexed_mcp_calls')")


def _mark(db: Database, source: str) -> int:
    """The id up to which a table is indexed."""
    return scalar(db, "SELECT value FROM meta WHERE key = ?", f"indexed_{source}") or 0


def _progress(db: Database, source: str) -> tuple[int, int | None]:
    """Differs once another process has indexed or pruned."""
    return _mark(db, source), prune_count(db)


def _next_batch(db: Database, source: str, size: int) -> _Batch:
    sql = "SELECT id, call FROM search_changes WHERE source = ? ORDER BY id LIMIT ?"
    changes = dict(db.execute(sql, [source, size]).fetchall())
    new = db.execute(f"SELECT id FROM {source} WHERE id > ? ORDER BY id LIMIT ?", [_mark(db, source), size])
    return _Batch(source, [*changes.values(), *(id_ for (id_,) in new)], max(changes, default=0))


def _places(db: Database, batch: _Batch) -> list[PassagePlace]:
    if batch.source == "calls":
        return passages.in_calls(db, batch.ids)
    return passages.in_mcp_calls(db, batch.ids)


def _entries(db: Database, places: list[PassagePlace]) -> list[tuple[int, str]]:
    """In ascending order, in which FTS5 writes them as one segment. A block never changes, so it is read once."""
    wanted = {place.passage for place in places}
    sql = "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM search_places WHERE passage = value)"
    for (passage,) in db.execute(sql, [compact(list(wanted))]).fetchall():
        if passages.kind_of(passage) in passages.BLOCK_KINDS:
            wanted.remove(passage)
    entries = []
    for passage in sorted(wanted):
        with suppress(ValueError, zstd.ZstdError):  # one damaged row must not keep the rest out of the index
            entries.append((passage, words.index_entry(passages.text_of(db, passage))))
    return entries


def _index(db: Database, batch: _Batch, progress: tuple[int, int | None]) -> None:
    """The text is read before the store is locked, which leaves other writers their turn."""
    places = _places(db, batch)
    entries = _entries(db, places)
    with waiting_at_most(db, _PATIENCE_MS), writing(db):
        if _progress(db, batch.source) != progress:
            return
        db.conn.executemany("INSERT INTO search_words (rowid, words) VALUES (?, ?)", entries)
        db.conn.executemany(_ADD_PLACE, places)
        db.execute("DELETE FROM search_changes WHERE source = ? AND id <= ?", [batch.source, batch.last_change])
        mark = max(_mark(db, batch.source), *batch.ids)
        db.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", [f"indexed_{batch.source}", mark])
