"""A store as lines that mean the same on any machine: a call is named by its uid, and a block by its hash.

A line is a row of `gateway calls --json`, plus `store`: what another store needs besides, by table.
"""

import base64
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import batched
from typing import NotRequired, TypedDict

from gateway.base.recent import Recent
from gateway.store import contents, packing, queries
from gateway.store.contents import NO_BASE, Resolved
from gateway.store.database import Row, rows, scalar
from gateway.store.declaration import Carried, Rename
from gateway.store.filters import EVERY_CALL, Filter
from gateway.store.library import Database
from gateway.store.migrations import MIGRATIONS
from gateway.store.rows import CallRecord
from gateway.store.tables import CARRIED, opening
from gateway.wire.jsonio import Json, Object, compact, loads

QUOTE = " >> "  # in a call's note, what follows this quotes the prompt
THREADS_AT_ONCE = 256  # whose latest line a later one may build on
_PAGE = 500


class PortableContents(TypedDict):
    """A row of `contents`, as a difference from an earlier line's."""

    base: str | None  # that line's uid
    blocks: list[str | list[int]]  # a block's hash, or [start, count] of the base's list
    layout: Object
    frame: NotRequired[str | dict[str, str] | None]  # text, or base64 under `zstd`
    reply: NotRequired[Json]


def chosen_calls(db: Database, sessions: list[str] | None, filter_: Filter, bodies: bool) -> Iterator[CallRecord]:
    """Oldest first, a page in memory at a time."""
    where, values = filter_.clause(first=2)
    sql = f"""SELECT id FROM calls WHERE (?1 IS NULL OR session IN (SELECT value FROM json_each(?1)))
             AND {where} ORDER BY started_at, id"""
    chosen = None if sessions is None else compact(sessions)
    ids = [id_ for (id_,) in db.execute(sql, [chosen, *values])]
    for page in batched(ids, _PAGE):
        for call in queries.calls_by_id(db, page):
            yield call if bodies else without_text(call)


def without_text(call: CallRecord) -> CallRecord:
    """A provider's error, a replay's note and a cache break's diff can all quote the prompt."""
    call = call.copy()
    call["error"] = opening(call["error"])
    if call["note"]:
        call["note"] = call["note"].partition(QUOTE)[0]
    if call["cache_break"]:
        call["cache_break"] = {**call["cache_break"], "diff": None}
    return call


def with_previous_call(cache_break: Mapping[str, Json], rename: Rename) -> Object:
    renamed = dict(cache_break)
    if renamed.get("previous_call") is not None:
        renamed["previous_call"] = rename(renamed["previous_call"])
    return renamed


class Exporter:
    """Each block is written once, and a call's list of blocks as its difference from the thread's call before."""

    def __init__(self, db: Database, bodies: bool) -> None:
        self._db = db
        self._bodies = bodies
        self._tables = {name: table for name, table in CARRIED.items() if bodies or not table.only_with_bodies}
        self._written_blocks: dict[int, str] = {}  # id -> hash
        self._written_sessions: set[str] = set()
        self._latest_of_thread: Recent[str, tuple[str, Resolved]] = Recent(THREADS_AT_ONCE)
        self._walk = contents.Walk(db)
        self._frames = contents.Walk(db, with_frames=True)
        self._by_session: dict[tuple[str, object], list[Row]] = defaultdict(list)  # by table and session
        for name, table in self._tables.items():
            if table.sessions_of:
                for session, row in table.sessions_of(db):
                    self._by_session[name, session].append(row)

    def lines(self, sessions: list[str] | None = None, filter_: Filter = EVERY_CALL) -> Iterator[Row]:
        """Rows of no session travel in the first line, unless calls are chosen by more than their time."""
        strays = self.strays(filter_) if sessions is None and not filter_.at_any_time() else {}
        for call in chosen_calls(self._db, sessions, filter_, self._bodies):
            store = self._store(call)
            for name, stray_rows in strays.items():
                store[name] = store.get(name, []) + stray_rows
            strays = {}
            yield {**call, "store": store}

    def strays(self, filter_: Filter = EVERY_CALL) -> dict[str, list[Row]]:
        """By table, the rows that belong to no session."""
        strays = {}
        for name, table in self._tables.items():
            if table.owner != "session":
                continue
            strays[name] = self._rows(name, None)
            if filter_ and table.time:
                strays[name] = [row for row in strays[name] if filter_.covers(row[table.time])]
        return strays

    def _store(self, call: CallRecord) -> Row:
        thread = self._row("threads", call["thread"])
        del thread["last_call"]
        session = self._row("sessions", call["session"])
        if not self._bodies:
            session["title"] = None
        store = {
            "format": len(MIGRATIONS),
            "session": session,
            "thread": thread,
            "call": self._other_columns(call),
            **self._contents(call),
        }
        for name, table in self._tables.items():
            if table.owner == "call":
                store[name] = self._rows(name, call["id"])
            elif call["session"] not in self._written_sessions:
                store[name] = self._rows(name, call["session"])
        self._written_sessions.add(call["session"])
        return {key: value for key, value in store.items() if value}

    def _other_columns(self, call: CallRecord) -> Row:
        """The columns of `calls` that the record lacks, or has in another form."""
        row = self._row("calls", call["id"])
        row["error"] = call["error"]
        row["note"] = call["note"]
        if call["cache_break"]:
            row["cache_break"] = compact(with_previous_call(call["cache_break"], self._uid))
        return {column: value for column, value in row.items() if call.get(column) != value}

    def _rows(self, name: str, owner: object) -> list[Row]:
        table = self._tables[name]
        if table.sessions_of:
            stored = self._by_session[name, owner]
        else:
            stored = rows(self._db, f"SELECT * FROM {name} WHERE {table.owner} IS ?", owner)
        return [self._portable(table, row) for row in stored]

    def _portable(self, table: Carried, stored: Row) -> Row:
        row = {column: value for column, value in stored.items() if column not in table.local}
        if table.owner == "call":
            del row["call"]
        if not self._bodies:
            row |= dict.fromkeys(table.text)
            if table.shortened:
                row |= table.shortened(row)
        for column, value in row.items():
            if value is not None:
                row[column] = self._portable_value(table, column, value)
        return row

    def _portable_value(self, table: Carried, column: str, value: Json) -> Json:
        if column in table.calls:
            return self._uid(value)
        if column in table.blocks:
            return scalar(self._db, "SELECT lower(hex(hash)) FROM blocks WHERE id = ?", value)
        if column in table.nested_calls:
            return compact(table.nested_calls[column](loads(value), self._uid))
        if column in table.binary:
            return value.hex()
        return value

    def _contents(self, call: CallRecord) -> Row:
        resolved = self._walk.resolve(call["id"])
        if resolved is None:
            return {}
        base_uid, base = self._latest_of_thread.get(call["thread"]) or (None, NO_BASE)
        self._latest_of_thread.put(call["thread"], (call["uid"], resolved))
        (stored,) = rows(self._db, "SELECT base, blocks, layout, frame FROM contents WHERE call = ?", call["id"])
        delta = loads(stored["blocks"])
        frame = stored["frame"]
        if (stored["base"] or 0) != base.call:  # nearly always, the stored difference is the one that is wanted
            delta = packing.difference(resolved.ids, base.ids)
            if self._bodies and stored["base"]:  # a frame that stands alone can be read after any other
                frame = self._repacked_frame(call["id"], base.call)
        named = dict.fromkeys(entry for entry in delta if isinstance(entry, int))
        new_blocks = [self._block(id_) for id_ in named if id_ not in self._written_blocks]
        portable = PortableContents(
            base=base_uid,
            blocks=[self._written_blocks[entry] if isinstance(entry, int) else entry for entry in delta],
            layout=loads(stored["layout"]),
        )
        if self._bodies:
            portable["frame"] = _portable_frame(frame)
            portable["reply"] = contents.reply_of(self._db, call["id"])
        return {"blocks": new_blocks, "contents": portable}

    def _repacked_frame(self, call: int, base_call: int) -> bytes | str | None:
        base = self._frames.resolve(base_call) or NO_BASE
        resolved = self._frames.resolve(call) or NO_BASE
        return resolved.frame and packing.pack(resolved.frame, base.frame)

    def _block(self, id_: int) -> Row:
        block = self._row("blocks", id_)
        del block["id"]
        block["hash"] = block["hash"].hex()
        self._written_blocks[id_] = block["hash"]
        body = block.pop("body")
        if self._bodies and body is not None:
            block["body"] = loads(packing.unpack(body))
        return block

    def _row(self, table: str, id_: object) -> Row:
        return rows(self._db, f"SELECT * FROM {table} WHERE id = ?", id_)[0]

    def _uid(self, call: Json) -> str | None:
        uid: str | None = scalar(self._db, "SELECT uid FROM calls WHERE id = ?", call)
        return uid


def _portable_frame(packed: bytes | str | None) -> str | dict[str, str] | None:
    if isinstance(packed, bytes):
        return {"zstd": base64.b64encode(packed).decode()}
    return packed
