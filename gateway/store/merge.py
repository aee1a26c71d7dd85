"""Merging other stores and exports into this one, all or nothing."""

import base64
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, TypedDict

from gateway.base.errors import UserError
from gateway.base.recent import Recent
from gateway.meter.parts import add_up
from gateway.store import contents, packing, queries, twins
from gateway.store.contents import Layout, Resolved
from gateway.store.database import Row, insert, is_busy, rows, scalar, writing
from gateway.store.declaration import FILL, GREATER, LATEST, LESSER, Carried
from gateway.store.import_files import Line, read_lines, refuse_newer
from gateway.store.library import Database
from gateway.store.portable import NO_BASE, PortableContents, with_previous_call
from gateway.store.tables import CARRIED
from gateway.store.writer import MAX_CHAIN
from gateway.wire.encoding import zstd
from gateway.wire.jsonio import Json, Object, compact, dumps, loads, loads_or_none

_TYPES = {"INTEGER": (int,), "REAL": (int, float), "TEXT": (str,), "BLOB": (bytes, str)}
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, sqlite3.Error, zstd.ZstdError)
_SESSION_MERGE = {"started_at": LESSER, "last_at": GREATER}
_THREAD_MERGE = dict.fromkeys(("kind", "purpose", "expects", "last_call"), LATEST)


class Imported(TypedDict):
    """What `gateway import --json` prints."""

    calls: int
    already_present: int
    sessions: int


class _Batch(NamedTuple):
    """The rows of one table that one line carries."""

    place: str
    call: int | None
    rows: list[Row]


def merge(db: Database, paths: Sequence[Path]) -> Imported:
    merger = _Merger(db)
    with writing(db):
        for path in paths:
            with _blaming(str(path)), closing(read_lines(path)) as lines:
                for line in lines:
                    with _blaming(line.place):
                        merger.add(line)
        merger.finish()
        doubles = twins.drop_among(db, merger.added)
    added = len(merger.added) - doubles
    sessions = len(merger.sessions) if added else 0
    return Imported(calls=added, already_present=merger.already_present + doubles, sessions=sessions)


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    """Turns whatever bad input raises into a message that names its place."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {place}: {cause}. Nothing was imported.") from None
    except KeyError as error:
        raise UserError(f"{place}: the key {error} is missing. Nothing was imported.") from None
    except _MALFORMED as error:
        if isinstance(error, sqlite3.Error) and is_busy(error):
            raise
        raise UserError(f"{place}: {error}. Nothing was imported.") from None


class _Merger:
    """Calls are written as they are read. Whatever may refer to a later call waits for `finish`."""

    def __init__(self, db: Database) -> None:
        self.added: list[int] = []
        self.already_present = 0
        self.sessions: set[str] = set()
        self._db = db
        self._column_types = {table.name: {column.name: column.type for column in table.columns} for table in db.tables}
        self._as_exported: Recent[str, Resolved] = Recent(4096)  # by uid; our own copy may have more or less text
        self._batches: dict[str, list[_Batch]] = defaultdict(list)  # by table
        self._cache_breaks: dict[int, Object] = {}  # by call

    def add(self, line: Line) -> None:
        if not isinstance(line.value, dict) or not isinstance(line.value.get("store"), dict):
            raise ValueError("this is not a line of `gateway export`, which has a `store` object")
        store = line.value["store"]
        refuse_newer(store["format"])
        call = None
        if line.value.keys() != {"store"}:
            call = self._add_call(line.value, store)
        for name in CARRIED:
            if store.get(name):
                self._batches[name].append(_Batch(line.place, call, store[name]))

    def finish(self) -> None:
        for name, table in CARRIED.items():
            for batch in self._batches[name]:
                with _blaming(batch.place):
                    self._add_batch(name, table, batch)
        for call, cache_break in self._cache_breaks.items():
            renamed = compact(with_previous_call(cache_break, self._call_id))
            self._db.execute("UPDATE calls SET cache_break = ? WHERE id = ?", [renamed, call])

    def _add_batch(self, name: str, table: Carried, batch: _Batch) -> None:
        if not table.key and not self._make_way(name, table, batch):
            return
        for portable in batch.rows:
            row = {
                column: self._local_value(name, table, column, value)
                for column, value in portable.items()
                if column not in table.local + table.folders
            }
            if table.owner == "call":
                row["call"] = batch.call
            elif not table.sessions_of and not self._is_known_session(row.get("session")):
                raise ValueError(f"a row of {name} names an unknown session")
            self._put(name, row, table.key, table.merge, table.version)

    def _make_way(self, name: str, table: Carried, batch: _Batch) -> bool:
        """A call's rows with no key give way only to rows that have the text which they lack."""
        present = rows(self._db, f"SELECT * FROM {name} WHERE call = ?", batch.call)
        if present and (_has_text(table, present) or not _has_text(table, batch.rows)):
            return False
        self._db.execute(f"DELETE FROM {name} WHERE call = ?", [batch.call])
        return True

    def _local_value(self, name: str, table: Carried, column: str, value: Json) -> Json:
        if value is None:
            return None
        if column in table.json:
            _check_json(name, column, value, table.json[column])
        if column in table.calls:
            return self._call_id(value)
        if column in table.blocks:
            return self._block_id(value)
        if column in table.nested_calls:
            return compact(table.nested_calls[column](loads(value), self._call_id))
        if column in table.binary:
            return bytes.fromhex(value)
        return value

    def _put(
        self, name: str, row: Row, key: Sequence[str] = (), merge: Mapping[str, str] = {}, version: str | None = None
    ) -> int:
        """Names from a file reach SQL only once they are known to be columns."""
        column_types = self._column_types[name]
        for column, value in row.items():
            if column not in column_types:
                raise ValueError(f"{name} has no column {column!r}")
            declared = column_types[column]
            if value is not None and not isinstance(value, _TYPES.get(declared, object)):
                raise ValueError(f"{column} in {name} should be {declared.lower()}, not {compact(value)[:40]}")
        if not key:
            return insert(self._db, name, row)
        updates = ", ".join(_assignment(column, merge.get(column, FILL), version) for column in row)
        return insert(self._db, name, row, f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {updates}")

    def _add_call(self, record: Row, store: Row) -> int:
        row = {column: record[column] for column in self._column_types["calls"] if column in record} | store["call"]
        row.pop("id", None)
        if row["session"] != store["session"]["id"] or row["thread"] != store["thread"]["id"]:
            raise ValueError("the call's session or thread is not the one under `store`")
        if row.get("held_parts") is not None:
            _check_json("calls", "held_parts", row["held_parts"], dict)  # or no session could be listed again
        self._put("sessions", store["session"], ["id"], _SESSION_MERGE)

        present = self._call_id(row["uid"])
        if present:
            self.already_present += 1
        call = present or self._add_new_call(row, store["thread"])
        for block in store.get("blocks", []):
            self._add_block(block)
        gained_contents = "contents" in store and self._add_contents(call, row, store["contents"])
        if present and not gained_contents:
            return call
        if present:  # it came without its text before
            self._db.execute("UPDATE calls SET error = ?, note = ? WHERE id = ?", [row["error"], row["note"], call])
        if row.get("cache_break"):
            self._cache_breaks[call] = {**loads(row["cache_break"])}
        return call

    def _add_new_call(self, row: Row, thread: Row) -> int:
        call = self._put("calls", row)
        self._put("threads", thread | {"last_call": call}, ["id"], _THREAD_MERGE)
        queries.calls_by_id(self._db, [call])  # what cannot be read back is refused now
        self.added.append(call)
        self.sessions.add(row["session"])
        return call

    def _add_block(self, block: Row) -> None:
        row = block | {"id": None, "hash": bytes.fromhex(block["hash"]), "body": None}
        if "body" in block:
            row["body"] = packing.pack(dumps(block["body"]))
        self._put("blocks", row, ["hash"])
        stored = contents.blocks_by_id(self._db, [self._known_block(block["hash"])])
        add_up(stored.values())  # what cannot be counted is refused now

    def _add_contents(self, call: int, row: Row, portable: PortableContents) -> bool:
        """Returns whether anything was written."""
        base = self._base(portable["base"])
        resolved = self._resolve(call, portable, self._as_exported.get(portable["base"] or "") or base)
        self._as_exported.put(row["uid"], resolved)
        reply = None
        if portable.get("reply") is not None:
            reply = packing.pack(dumps(portable["reply"]))

        if scalar(self._db, "SELECT 1 FROM contents WHERE call = ?", call):
            if resolved.frame is None:
                return False
            sql = "UPDATE contents SET frame = ?, reply = ? WHERE call = ? AND frame IS NULL"
            return bool(self._db.execute(sql, [packing.pack(resolved.frame), reply, call]).rowcount)

        base_thread = scalar(self._db, "SELECT thread FROM calls WHERE id = ?", base.call)
        if base_thread != row["thread"] or base.depth >= MAX_CHAIN:
            base = NO_BASE
        stored = {
            "call": call,
            "base": base.call or None,
            "blocks": compact(packing.difference(resolved.ids, base.ids)),
            "layout": compact(portable["layout"]),
            "frame": resolved.frame and packing.pack(resolved.frame, base.frame),
            "reply": reply,
        }
        insert(self._db, "contents", stored)
        return True

    def _base(self, uid: str | None) -> Resolved:
        if not uid:
            return NO_BASE
        base = contents.resolve(self._db, self._call_id(uid) or 0)
        if base is None:
            raise ValueError("this call builds on an earlier line that is missing; export whole sessions")
        return base

    def _resolve(self, call: int, portable: PortableContents, base: Resolved) -> Resolved:
        delta: packing.Delta = []
        for entry in portable["blocks"]:
            if isinstance(entry, str):
                delta.append(self._known_block(entry))
            else:
                delta.append([int(entry[0]), int(entry[1])])
        ids = packing.expand(delta, base.ids)
        frame = _unpacked_frame(portable.get("frame"), base.frame)
        start, end = Layout(**portable["layout"]).held
        if frame is not None and len(loads(frame)[1]) != len(ids) - (end - start):
            raise ValueError("the request's frame does not fit its blocks")
        return Resolved(call, ids, frame, base.depth + 1)

    def _is_known_session(self, session: str | None) -> bool:
        return not session or bool(scalar(self._db, "SELECT 1 FROM sessions WHERE id = ?", session))

    def _call_id(self, uid: Json) -> int | None:
        id_: int | None = scalar(self._db, "SELECT id FROM calls WHERE uid = ?", str(uid))
        return id_

    def _block_id(self, hash_: str) -> int | None:
        id_: int | None = scalar(self._db, "SELECT id FROM blocks WHERE hash = ?", bytes.fromhex(hash_))
        return id_

    def _known_block(self, hash_: str) -> int:
        id_ = self._block_id(hash_)
        if id_ is None:
            raise ValueError("this call uses a block from an earlier line that is missing; export whole sessions")
        return id_


def _assignment(column: str, choice: str, version: str | None) -> str:
    """SQL that sets a column of a row that is already here."""
    merged = choice.format(here=column, imported=f"excluded.{column}")
    if version is None:
        return f"{column} = {merged}"
    return f"""{column} = CASE WHEN excluded.{version} > {version} THEN excluded.{column}
               WHEN excluded.{version} < {version} THEN {column} ELSE {merged} END"""


def _has_text(table: Carried, table_rows: list[Row]) -> bool:
    return any(row.get(column) for row in table_rows for column in table.text)


def _check_json(name: str, column: str, text: Json, kind: type) -> None:
    if not isinstance(text, str) or not isinstance(loads_or_none(text), kind):
        shape = "array" if kind is list else "object"
        raise ValueError(f"{column} in {name} should be the text of a JSON {shape}")


def _unpacked_frame(frame: str | dict[str, str] | None, base: bytes | None) -> bytes | None:
    if frame is None:
        return None
    if isinstance(frame, str):
        return packing.unpack(frame)
    return packing.unpack(base64.b64decode(frame["zstd"]), base)
