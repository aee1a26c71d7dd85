"""A store as lines that mean the same on any machine: a call is named by its uid, and a block by its hash.

A line is a row of `gateway calls --json`, plus `store`: what another store needs besides, by table.
"""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal

from gateway.base.recent import Recent
from gateway.store import contents, packing, queries
from gateway.store.contents import Resolved
from gateway.store.database import Row, rows, scalar
from gateway.store.library import Database
from gateway.store.mcp_links import linked_calls
from gateway.store.migrations import MIGRATIONS
from gateway.wire.jsonio import compact, loads

QUOTE = " >> "  # in a call's note, what follows this quotes the prompt
_BREAK_TEXT = ("diff",)  # keys of a cache break that quote the prompt
_PAGE = 500


@dataclass(frozen=True, slots=True)
class Table:
    """A table that travels. A row whose key is already there only has its nulls filled."""

    name: str
    owner: Literal["call", "session"]  # the column that says which line carries a row
    key: tuple[str, ...] = ()  # with none, a call's rows are replaced together
    local: tuple[str, ...] = ()  # ids that the importing store gives anew
    calls: tuple[str, ...] = ()  # columns that hold another call's id
    blocks: tuple[str, ...] = ()  # columns that hold a block's id
    text: tuple[str, ...] = ()  # left out unless bodies are asked for
    folders: tuple[str, ...] = ()  # not imported: a file must not choose what a report reads on this machine
    merge: Mapping[str, str] = field(default_factory=dict)  # column -> the SQL function that picks old or new


TABLES = (
    Table("tool_calls", "call", ("call", "position"), (), ("result_call",), ("result_block",), ("summary",)),
    Table("tool_urls", "call", text=("url", "query")),
    Table("egress", "session", ("uid",), ("id",), text=("url",), merge={"bytes_out": "max", "bytes_in": "max"}),
    Table("mcp_calls", "session", ("uid",), ("id",), text=("arguments", "meta")),
    Table(
        "injections",
        "session",
        ("uid",),
        ("id",),
        text=("workspace", "replaced"),
        folders=("workspace",),
        merge={"anchor": "max"},
    ),
)


def chosen_calls(db: Database, sessions: list[str] | None, since: float | None, bodies: bool) -> Iterator[Row]:
    """Oldest first, a page in memory at a time."""
    sql = """SELECT id FROM calls WHERE (?1 IS NULL OR session IN (SELECT value FROM json_each(?1)))
             AND started_at >= ?2 ORDER BY started_at, id"""
    ids = [row["id"] for row in rows(db, sql, None if sessions is None else compact(sessions), since or 0)]
    for start in range(0, len(ids), _PAGE):
        page = ids[start : start + _PAGE]
        for call in queries.calls_by_id(db, page):
            yield dict(call) if bodies else without_text(dict(call))


def without_text(call: Row) -> Row:
    """A provider's error, a replay's note and a cache break's diff can all quote the prompt."""
    broke = call["cache_break"]
    return call | {
        "error": call["error"] and call["error"].partition(":")[0][:60],
        "note": call["note"] and call["note"].partition(QUOTE)[0],
        "cache_break": broke and {key: None if key in _BREAK_TEXT else value for key, value in broke.items()},
    }


def with_previous_call(cache_break: Row, rename: Callable[[Any], Any]) -> Row:
    previous = cache_break.get("previous_call")
    return cache_break if previous is None else cache_break | {"previous_call": rename(previous)}


class Exporter:
    """Each block is written once, and a call's list of blocks as its difference from the thread's call before."""

    def __init__(self, db: Database, bodies: bool) -> None:
        self._db, self._bodies = db, bodies
        self._hashes: dict[int, str] = {}
        self._sessions: set[str] = set()
        self._bases: Recent[str, tuple[str, Resolved]] = Recent(256)

    def lines(self, sessions: list[str] | None = None, since: float | None = None) -> Iterator[Row]:
        loose = self.loose(since) if sessions is None else {}
        for call in chosen_calls(self._db, sessions, since, self._bodies):
            store = self._store(call)
            while loose:
                name, found = loose.popitem()
                store[name] = store.get(name, []) + found
            yield call | {"store": store}

    def loose(self, since: float | None = None) -> dict[str, list[Row]]:
        """Rows that belong to no session."""
        found = {table.name: self._rows(table, None) for table in TABLES if table.owner == "session"}
        return {
            name: [row for row in all_ if not since or row.get("started_at", since) >= since]
            for name, all_ in found.items()
        }

    def _one(self, table: str, id_: object) -> Row:
        return rows(self._db, f"SELECT * FROM {table} WHERE id = ?", id_)[0]

    def _uid(self, call: int | None) -> str | None:
        uid: str | None = scalar(self._db, "SELECT uid FROM calls WHERE id = ?", call)
        return uid

    def _store(self, call: Row) -> Row:
        row = self._one("calls", call["id"])
        row |= {"error": call["error"], "note": call["note"]}
        row["cache_break"] = call["cache_break"] and compact(with_previous_call(call["cache_break"], self._uid))
        thread = self._one("threads", call["thread"])
        del thread["last_call"]
        store = {"format": len(MIGRATIONS), "session": self._one("sessions", call["session"]), "thread": thread}
        store["call"] = {key: value for key, value in row.items() if call.get(key) != value}
        store |= self._contents(call)
        for table in TABLES:
            if table.owner == "call":
                store[table.name] = self._rows(table, call["id"])
            elif call["session"] not in self._sessions:
                store[table.name] = self._rows(table, call["session"])
        self._sessions.add(call["session"])
        return {key: value for key, value in store.items() if value}

    @cached_property
    def _mcp_calls(self) -> dict[object, list[Row]]:
        """By the session that each is linked to, which may not be stored yet. A server's error can quote arguments."""
        found: dict[object, list[Row]] = defaultdict(list)
        for row in linked_calls(self._db):
            del row["tool_call"], row["link"]
            found[row["session"]].append(row if self._bodies else row | {"error": row["error"] and "error"})
        return dict(found)

    def _rows(self, table: Table, owner: object) -> list[Row]:
        if table.name == "mcp_calls":
            found = [dict(row) for row in self._mcp_calls.get(owner, [])]
        else:
            found = rows(self._db, f"SELECT * FROM {table.name} WHERE {table.owner} IS ?", owner)
        block_hash = partial(scalar, self._db, "SELECT lower(hex(hash)) FROM blocks WHERE id = ?")
        for row in found:
            for column in (*table.local, *(["call"] if table.owner == "call" else [])):
                del row[column]
            row |= {column: self._uid(row[column]) for column in table.calls}
            row |= {column: block_hash(row[column]) for column in table.blocks}
            row |= {} if self._bodies else dict.fromkeys(table.text)
            if table.name == "injections" and row["position"] == "after" and not self._bodies:
                row["anchor"] = ""  # it quotes the tool's result, and cannot be null
        return found

    def _contents(self, call: Row) -> Row:
        resolved = contents.resolve(self._db, call["id"])
        if resolved is None:
            return {}
        uid, base = self._bases.get(call["thread"]) or (None, Resolved(0, [], None, 0))
        self._bases.put(call["thread"], (call["uid"], resolved))
        blocks = [self._block(id_) for id_ in dict.fromkeys(resolved.ids) if id_ not in self._hashes]
        delta = packing.difference(resolved.ids, base.ids)
        held: Row = {"base": uid, "blocks": [self._hashes[one] if isinstance(one, int) else one for one in delta]}
        held["layout"] = loads(scalar(self._db, "SELECT layout FROM contents WHERE call = ?", call["id"]))
        if self._bodies:
            frame = resolved.frame and packing.pack(resolved.frame, base.frame)
            held["frame"] = {"zstd": base64.b64encode(frame).decode()} if isinstance(frame, bytes) else frame
            held["reply"] = contents.reply_of(self._db, call["id"])
        return {"blocks": blocks, "contents": held}

    def _block(self, id_: int) -> Row:
        block = self._one("blocks", id_)
        del block["id"]
        block["hash"] = self._hashes[id_] = block["hash"].hex()
        body = block.pop("body")
        return block | ({"body": loads(packing.unpack(body))} if self._bodies and body is not None else {})
