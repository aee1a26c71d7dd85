"""Writing the lines of an export into a store, in steps after any of which the work may be interrupted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from gateway.meter.parts import add_up
from gateway.store import contents, packing, queries, twins
from gateway.store.database import Row, insert, rows, scalar
from gateway.store.declaration import FILL, GREATER, LATEST, LESSER, Carried
from gateway.store.import_files import Line, blaming, refuse_newer
from gateway.store.library import Database
from gateway.store.merged_contents import ContentsMerger, Stores, block_id, call_id
from gateway.store.portable import with_previous_call
from gateway.store.tables import CARRIED
from gateway.wire.jsonio import Json, Object, compact, dumps, loads, loads_or_none

_TYPES = {"INTEGER": (int,), "REAL": (int, float), "TEXT": (str,), "BLOB": (bytes, str)}
_SESSION_MERGE = {"started_at": LESSER, "last_at": GREATER}
_THREAD_MERGE = dict.fromkeys(("kind", "purpose", "expects", "last_call"), LATEST)


class _CarriedRows(NamedTuple):
    """The rows of one table that one line carries."""

    place: str
    call: int | None
    rows: list[Row]


class Merger:
    """A call is written whole, with its own rows. Whatever may refer to a later call is completed at the end.

    `db` is one of `stores`. `outcome` ends the message of an error.
    """

    def __init__(self, db: Database, stores: Stores, outcome: str) -> None:
        self.read = 0  # this and the next two count calls
        self.added = 0
        self.doubles = 0  # both recorded and imported from a transcript
        self.sessions: set[str] = set()
        self._db = db
        self._outcome = outcome
        self._is_rehearsal = db is stores.scratch
        self._stores = stores
        self._call_id = partial(call_id, db)
        self._contents = ContentsMerger(db, stores)
        self._column_types = {table.name: {column.name: column.type for column in table.columns} for table in db.tables}
        self._upserts: dict[tuple[str, ...], str] = {}  # by table and columns
        self._waiting: dict[str, list[_CarriedRows]] = defaultdict(list)  # by table
        self._cache_breaks: dict[int, Object] = {}  # by call; those whose previous call has not come yet
        self._unfinished: dict[int, None] = {}  # the calls that this run added, or an interrupted one before it
        self._note: str | None = None  # the key in `meta` that marks this import as begun
        self._last_before = 0  # the latest call's id when it first began

    def steps(self, lines: Iterable[Line]) -> Iterator[None]:
        for line in lines:
            with blaming(line.place, self._outcome):
                yield from self._add(line)
        for name, table in CARRIED.items():
            for carried in self._waiting[name]:
                with blaming(carried.place, self._outcome):
                    yield from self._add_rows(name, table, carried)
        for call, cache_break in self._cache_breaks.items():
            self._set_cache_break(call, cache_break)
            yield
        if self._is_rehearsal:
            return
        for was_dropped in twins.drop_among(self._db, self._unfinished):
            self.doubles += was_dropped
            yield
        self._db.execute("DELETE FROM meta WHERE key = ?", [self._note])

    def _add(self, line: Line) -> Iterator[None]:
        if not isinstance(line.value, dict) or not isinstance(line.value.get("store"), dict):
            raise ValueError("this is not a line of `gateway export`, which has a `store` object")
        store = line.value["store"]
        refuse_newer(store["format"])
        call = None
        if line.value.keys() != {"store"}:
            for block in store.get("blocks", []):
                self._add_block(block)
                yield
            call = self._add_call(line.value, store)
        for name, table in CARRIED.items():
            if not store.get(name):
                continue
            carried = _CarriedRows(line.place, call, store[name])
            if table.owner == "call":
                list(self._add_rows(name, table, carried))  # in the same step as their call
            if table.owner != "call" or table.calls or table.blocks or table.nested_calls:
                self._waiting[name].append(carried)
        yield

    def _add_rows(self, name: str, table: Carried, carried: _CarriedRows) -> Iterator[None]:
        if not table.key and not self._make_way(name, table, carried):
            return
        for portable in carried.rows:
            row = {
                column: self._local_value(name, table, column, value)
                for column, value in portable.items()
                if column not in table.local + table.folders
            }
            if table.owner == "call":
                row["call"] = carried.call
            elif not table.sessions_of and not self._is_known_session(row.get("session")):
                raise ValueError(f"a row of {name} names an unknown session")
            self._put(name, row, table.key, table.merge, table.version)
            yield

    def _make_way(self, name: str, table: Carried, carried: _CarriedRows) -> bool:
        """A call's rows with no key give way only to rows that have the text which they lack."""
        present = rows(self._db, f"SELECT * FROM {name} WHERE call = ?", carried.call)
        if present and (_has_text(table, present) or not _has_text(table, carried.rows)):
            return False
        self._db.execute(f"DELETE FROM {name} WHERE call = ?", [carried.call])
        return True

    def _local_value(self, name: str, table: Carried, column: str, value: Json) -> Json:
        if value is None:
            return None
        if column in table.json:
            _check_json(name, column, value, table.json[column])
        if column in table.calls:
            return self._call_id(value)
        if column in table.blocks:
            return block_id(self._db, value)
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
        if (name, *row) not in self._upserts:
            # Setting a key, even to itself, makes SQLite search every table that refers to it.
            changing = [column for column in row if column not in (*key, "id")]
            updates = ", ".join(_assignment(column, merge.get(column, FILL), version) for column in changing)
            action = f"UPDATE SET {updates}" if updates else "NOTHING"
            self._upserts[name, *row] = f"ON CONFLICT ({', '.join(key)}) DO {action}"
        return insert(self._db, name, row, self._upserts[name, *row])

    def _add_call(self, record: Row, store: Row) -> int:
        row = {column: record[column] for column in self._column_types["calls"] if column in record} | store["call"]
        row.pop("id", None)
        if row["session"] != store["session"]["id"] or row["thread"] != store["thread"]["id"]:
            raise ValueError("the call's session or thread is not the one under `store`")
        if row.get("held_parts") is not None:
            _check_json("calls", "held_parts", row["held_parts"], dict)  # or no session could be listed again
        self._put("sessions", store["session"], ["id"], _SESSION_MERGE)

        if self._note is None:
            self._note_start(row["uid"])
        self.read += 1
        present = self._call_id(row["uid"])
        call = present or self._add_new_call(row, store["thread"])
        gained_contents = "contents" in store and self._contents.add(call, row["uid"], row["thread"], store["contents"])
        if present and gained_contents:  # it came without its text before
            self._db.execute("UPDATE calls SET error = ?, note = ? WHERE id = ?", [row["error"], row["note"], call])
        is_first_copy = call > self._last_before and call not in self._unfinished
        if is_first_copy:
            self._unfinished[call] = None
        if row.get("cache_break") and (is_first_copy or gained_contents):
            self._add_cache_break(call, {**loads(row["cache_break"])})
        return call

    def _note_start(self, first_uid: str) -> None:
        """The note stays if the import is interrupted, and tells the next run which calls are still to be finished."""
        self._note = f"import from {first_uid}"
        self._db.execute("INSERT OR IGNORE INTO meta SELECT ?, coalesce(max(id), 0) FROM calls", [self._note])
        self._last_before = scalar(self._db, "SELECT value FROM meta WHERE key = ?", self._note)

    def _add_new_call(self, row: Row, thread: Row) -> int:
        call = self._put("calls", row)
        self._put("threads", thread | {"last_call": call}, ["id"], _THREAD_MERGE)
        if self._is_rehearsal:
            queries.calls_by_id(self._db, [call])  # what cannot be read back is refused now
        self.added += 1
        self.sessions.add(row["session"])
        return call

    def _add_cache_break(self, call: int, cache_break: Object) -> None:
        self._set_cache_break(call, cache_break)
        if cache_break.get("previous_call") and not self._call_id(cache_break["previous_call"]):
            self._cache_breaks[call] = cache_break

    def _set_cache_break(self, call: int, cache_break: Object) -> None:
        renamed = compact(with_previous_call(cache_break, self._call_id))
        self._db.execute("UPDATE calls SET cache_break = ? WHERE id = ?", [renamed, call])

    def _add_block(self, block: Row) -> None:
        hash_ = bytes.fromhex(block["hash"])
        row = block | {"id": None, "hash": hash_, "body": None}
        if "body" in block:
            row["body"] = packing.pack(dumps(block["body"]))
        self._put("blocks", row, ["hash"])
        if self._is_rehearsal:
            add_up(filter(None, [contents.block_by_hash(self._db, hash_)]))  # what cannot be counted is refused

    def _is_known_session(self, session: str | None) -> bool:
        return not session or any(scalar(db, "SELECT 1 FROM sessions WHERE id = ?", session) for db in self._stores)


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
