"""Merging other stores and exports into this one, all or nothing."""

import base64
import gzip
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from gateway.base.errors import UserError
from gateway.base.recent import Recent
from gateway.meter.parts import add_up
from gateway.store import contents, packing, queries
from gateway.store.contents import Layout, Resolved
from gateway.store.database import FILE_NAME, Row, insert, is_busy, open_store, rows, scalar, writing
from gateway.store.library import Database
from gateway.store.migrations import MIGRATIONS
from gateway.store.portable import TABLES, Exporter, Table, with_previous_call
from gateway.store.writer import MAX_CHAIN
from gateway.wire.encoding import zstd
from gateway.wire.jsonio import Json, compact, dumps, loads, loads_or_none

_TYPES = {"INTEGER": (int,), "REAL": (int, float), "TEXT": (str,), "BLOB": (bytes, str)}
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, sqlite3.Error, zstd.ZstdError)


def merge(db: Database, paths: Sequence[Path]) -> Row:
    merger = _Merger(db)
    with writing(db):
        for path in paths:
            place = str(path)
            try:
                with closing(_lines(path)) as lines:
                    for place, line in lines:  # noqa: B007
                        merger.add(line)
            except (OSError, EOFError, zlib.error) as error:
                cause = getattr(error, "strerror", None) or error
                raise UserError(f"Cannot read {path}: {cause}. Nothing was imported.") from None
            except _MALFORMED as error:
                if isinstance(error, sqlite3.Error) and is_busy(error):
                    raise
                cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
                raise UserError(f"{place}: {cause}. Nothing was imported.") from None
        merger.link()
    return {"calls": merger.added, "already_present": merger.known, "sessions": len(merger.sessions)}


def _refuse_newer(version: int) -> None:
    if version > len(MIGRATIONS):
        raise ValueError(f"it is from a newer gateway (format {version}; this one reads up to {len(MIGRATIONS)})")


def _lines(path: Path) -> Generator[tuple[str, Json]]:
    path = path / FILE_NAME if path.is_dir() else path
    with path.open("rb") as raw:
        start = raw.peek(16)
        if start.startswith(b"SQLite format 3\0"):
            yield from _store_lines(path)
            return
        for number, text in enumerate(gzip.open(raw) if start.startswith(b"\x1f\x8b") else raw, 1):  # noqa: SIM115
            if not text.strip():
                continue
            try:
                line = loads(text.removeprefix(b"\xef\xbb\xbf"))
            except ValueError as error:
                raise UserError(
                    f"{path}:{number}: not a line of JSON ({getattr(error, 'msg', error)}). "
                    "Give a gateway.db or a JSONL export. Nothing was imported."
                ) from None
            yield f"{path}:{number}", line


def _store_lines(path: Path) -> Iterator[tuple[str, Row]]:
    """From a copy, since reading an older store means migrating it."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / FILE_NAME
        if Path(f"{path}-shm").exists():  # it may be in use, so SQLite must take the snapshot
            with (
                closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as source,
                closing(sqlite3.connect(copy)) as target,
            ):
                source.backup(target)
        else:
            shutil.copyfile(path, copy)
            if Path(f"{path}-wal").exists():
                shutil.copyfile(f"{path}-wal", f"{copy}-wal")
        with closing(sqlite3.connect(copy)) as plain:
            version = plain.execute("PRAGMA user_version").fetchone()[0]
            if not version or not plain.execute("SELECT 1 FROM sqlite_master WHERE name = 'contents'").fetchall():
                _refuse_newer(version)
                raise ValueError("this SQLite file is not a gateway's store")
        _refuse_newer(version)
        with closing(open_store(Path(folder))) as db:
            exporter = Exporter(db, bodies=True)
            for line in exporter.lines():
                yield f"{path}, call {line['id']}", line
            yield str(path), {"store": {"format": version, **exporter.loose()}}


class _Merger:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.added = self.known = 0
        self.sessions: set[str] = set()
        self._columns = {table.name: {one.name: one.type for one in table.columns} for table in db.tables}
        self._read: Recent[str, tuple[list[int], bytes | None]] = Recent(4096)  # by uid, as the file has them
        self._links: list[tuple[Table, Row, Row]] = []  # may point at a later line, so they are set last
        self._breaks: list[tuple[int, Row]] = []

    def add(self, line: Json) -> None:
        if not isinstance(line, dict) or not isinstance(store := line.get("store"), dict):
            raise ValueError("this is not a line of `gateway export`, which has a `store` object")
        _refuse_newer(store["format"])
        call = self._call(line, store) if line.keys() != {"store"} else None
        for table in TABLES:
            found = store.get(table.name, [])
            if not table.key and found and not self._replace(table, call, found):
                continue
            for row in found:
                own = row | ({"call": call} if table.owner == "call" else {})
                if own.get("session") and not scalar(self._db, "SELECT 1 FROM sessions WHERE id = ?", own["session"]):
                    raise ValueError(f"a row of {table.name} names an unknown session")
                links = {name: str(value) for name in table.calls + table.blocks if (value := own.pop(name, None))}
                kept = {name: value for name, value in own.items() if name not in table.local + table.folders}
                self._put(table.name, kept, table.key, table.merge)
                if links:
                    self._links.append((table, {name: own[name] for name in table.key}, links))

    def link(self) -> None:
        for table, key, links in self._links:
            for column, name in links.items():
                found = self._call_id(name) if column in table.calls else self._block_id(name)
                where = " AND ".join(f"{one} = ?" for one in key)
                sql = f"UPDATE {table.name} SET {column} = coalesce({column}, ?) WHERE {where}"
                self._db.execute(sql, [found, *key.values()])
        for call, broke in self._breaks:
            renamed = compact(with_previous_call(broke, self._call_id))
            self._db.execute("UPDATE calls SET cache_break = ? WHERE id = ?", [renamed, call])

    def _call_id(self, uid: Json) -> Any:
        return scalar(self._db, "SELECT id FROM calls WHERE uid = ?", str(uid))

    def _block_id(self, hash_: str) -> Any:
        try:
            return scalar(self._db, "SELECT id FROM blocks WHERE hash = ?", bytes.fromhex(hash_))
        except ValueError:
            return None

    def _replace(self, table: Table, call: int | None, incoming: list[Row]) -> bool:
        """Rows with no key give way only to rows that have the text which they lack."""
        held = rows(self._db, f"SELECT * FROM {table.name} WHERE call = ?", call)
        had, has = (any(row.get(name) for row in some for name in table.text) for some in (held, incoming))
        if held and (had or not has):
            return False
        self._db.execute(f"DELETE FROM {table.name} WHERE call = ?", [call])
        return True

    def _put(self, table: str, row: Row, key: Sequence[str] = (), merge: Mapping[str, str] = {}) -> int:
        """Names from a file reach SQL only once they are known to be columns."""
        for name, value in row.items():
            if name not in self._columns[table]:
                raise ValueError(f"{table} has no column {name!r}")
            declared = self._columns[table][name]
            if value is not None and not isinstance(value, _TYPES.get(declared, object)):
                raise ValueError(f"{name} in {table} should be {declared.lower()}, not {compact(value)[:40]}")
        updates = ", ".join(
            f"{name} = {merge[name]}(excluded.{name}, {name})"
            if name in merge
            else f"{name} = coalesce({name}, excluded.{name})"
            for name in row
        )
        return insert(self._db, table, row, f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {updates}" if key else "")

    def _call(self, line: Row, store: Row) -> int:
        row = {name: line[name] for name in self._columns["calls"] if name in line} | store["call"]
        row.pop("id", None)
        if (row["session"], row["thread"]) != (store["session"]["id"], store["thread"]["id"]):
            raise ValueError("the call's session or thread is not the one under `store`")
        if row.get("held_parts") is not None and not isinstance(loads_or_none(str(row["held_parts"])), dict):
            raise ValueError("held_parts in calls should be a JSON object")  # or no session could be listed again
        call: int | None = self._call_id(row["uid"])
        self._put("sessions", store["session"], ["id"], {"started_at": "min", "last_at": "max"})
        fresh = call is None
        if call is None:
            call = self._put("calls", row)
            latest = dict.fromkeys(("kind", "purpose", "expects", "last_call"), "coalesce")
            self._put("threads", store["thread"] | {"last_call": call}, ["id"], latest)
            queries.calls_by_id(self._db, [call])  # what cannot be read back is refused now
            self.sessions.add(row["session"])
        self.added, self.known = self.added + fresh, self.known + (not fresh)
        for block in store.get("blocks", []):
            body = packing.pack(dumps(block["body"])) if "body" in block else None
            self._put("blocks", block | {"hash": bytes.fromhex(block["hash"]), "body": body, "id": None}, ["hash"])
            add_up(contents.blocks_by_id(self._db, [self._block_id(block["hash"])]).values())
        gained = "contents" in store and self._contents(call, row, store["contents"])
        if gained and not fresh:
            self._db.execute("UPDATE calls SET error = ?, note = ? WHERE id = ?", [row["error"], row["note"], call])
        if (fresh or gained) and row.get("cache_break"):
            self._breaks.append((call, {**loads(row["cache_break"])}))
        return call

    def _contents(self, call: int, row: Row, held: Row) -> bool:
        """Returns whether anything was written."""
        base_call = held["base"] and self._call_id(held["base"])
        base = contents.resolve(self._db, base_call) if base_call else None
        if held["base"] and not base:
            raise ValueError("this call builds on an earlier line that is missing; export whole sessions")
        base_ids, base_frame = self._read.get(held["base"]) or ((base.ids, base.frame) if base else ([], None))
        delta = [self._block_id(one) if isinstance(one, str) else [int(one[0]), int(one[1])] for one in held["blocks"]]
        if None in delta:
            raise ValueError("this call uses a block from an earlier line that is missing; export whole sessions")
        ids, frame = packing.expand(delta, base_ids), held.get("frame")
        if frame is not None:
            frame = packing.unpack(frame if isinstance(frame, str) else base64.b64decode(frame["zstd"]), base_frame)
            start, end = Layout(**held["layout"]).held
            if len(loads(frame)[1]) != len(ids) - (end - start):
                raise ValueError("the request's frame does not fit its blocks")
        Layout(**held["layout"])
        self._read.put(row["uid"], (ids, frame))
        reply = None if held.get("reply") is None else packing.pack(dumps(held["reply"]))
        if scalar(self._db, "SELECT 1 FROM contents WHERE call = ?", call):
            sql = "UPDATE contents SET frame = ?, reply = ? WHERE call = ? AND frame IS NULL"
            return bool(frame and self._db.execute(sql, [packing.pack(frame), reply, call]).rowcount)
        same_thread = base and scalar(self._db, "SELECT thread FROM calls WHERE id = ?", base.call) == row["thread"]
        if not (base and same_thread and base.depth < MAX_CHAIN):
            base = Resolved(0, [], None, 0)
        stored: Row = {"call": call, "base": base.call or None, "blocks": compact(packing.difference(ids, base.ids))}
        stored |= {"layout": compact(held["layout"]), "reply": reply}
        insert(self._db, "contents", stored | {"frame": frame and packing.pack(frame, base.frame)})
        return True
