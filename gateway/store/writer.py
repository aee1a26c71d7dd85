"""Writing calls. Everything passes through redaction here, on its way to the disk."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

from gateway.base.recent import Recent
from gateway.base.redact import redact, redact_text
from gateway.meter.parts import Counted
from gateway.meter.threads import Thread
from gateway.store import contents, packing, twins
from gateway.store.attribution import Attribution, attribute
from gateway.store.contents import NO_BASE, Layout, Resolved
from gateway.store.database import insert, prune_count, scalar, writing
from gateway.store.library import Database
from gateway.store.rows import CallRow, ToolCallRow
from gateway.wire.jsonio import Json, compact, dumps
from gateway.wire.limits import LimitReading

MAX_CHAIN = 100  # every hundredth call stands alone, which bounds the work of reading one back
_MERGE_SESSION = """ON CONFLICT (id) DO UPDATE SET harness = coalesce(harness, excluded.harness),
    started_at = min(started_at, excluded.started_at), last_at = max(last_at, excluded.last_at)"""
_MERGE_THREAD = "ON CONFLICT (id) DO UPDATE SET last_call = excluded.last_call, expects = excluded.expects"
_UNANSWERED = """SELECT call, position, id, name FROM tool_calls WHERE result_call IS NULL AND NOT hosted AND call IN
    (SELECT id FROM calls WHERE session = ? AND thread = ? AND id < ? ORDER BY started_at DESC LIMIT 4)
    ORDER BY call DESC, position"""
_ANSWER = """UPDATE tool_calls SET result_call = ?, result_block = (SELECT id FROM blocks WHERE hash = ?)
    WHERE call = ? AND position = ?"""


class UrlRow(TypedDict):
    """A URL or a search that the tool call at `position` asked for."""

    position: int
    host: str | None
    url: str | None
    query: str | None


class UnrecognisedRow(TypedDict):
    started_at: float
    run: str | None
    label: str | None
    method: str
    url: str
    status: int | None
    request_bytes: int
    reply_bytes: int


class NewResult(NamedTuple):
    """A tool result that this call is the first to carry."""

    call_id: str
    tool: str
    block_hash: bytes


class _Unanswered(NamedTuple):
    call: int
    position: int
    id: str | None
    name: str


@dataclass(slots=True)
class Entry:
    """One call, ready to write."""

    row: CallRow
    thread: Thread
    blocks: list[Counted] = field(default_factory=list)
    layout: Layout = field(default_factory=Layout)
    bodies: dict[bytes, Json] = field(default_factory=dict)  # block hash -> value
    frame: bytes | None = None
    paths: bytes = b"[]"
    reply: bytes | None = None
    tool_calls: list[ToolCallRow] = field(default_factory=list)
    urls: list[UrlRow] = field(default_factory=list)
    results: list[NewResult] = field(default_factory=list)
    relabelled: Sequence[Thread] = ()
    credentials: Sequence[str] = ()
    attribution: Attribution | None = None
    limit_readings: Sequence[LimitReading] = ()  # of two with one name, the later counts


class Writer:
    def __init__(self, db: Database, keep_bodies: bool = True) -> None:
        self.db = db
        self._keep_bodies = keep_bodies
        self._block_ids: Recent[bytes, int] = Recent(4000)
        # By thread: its latest contents, and those of its blocks that are known to be stored whole.
        self._bases: Recent[str, tuple[Resolved, list[Counted]]] = Recent(64)
        self._prunes: int | None = None

    def write(self, entry: Entry) -> int:
        """Returns the call's id. After an exception nothing was written, and the entry can be tried again."""
        with self.transaction():
            if twins.drop_imported_twin(self.db, entry.row):
                self._forget()
            call = self._write(entry)
        entry.thread.last_call = call
        return call

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with writing(self.db):
                prunes = prune_count(self.db)
                if prunes != self._prunes:  # another process may have deleted rows that we remember
                    self._forget()
                    self._prunes = prunes
                yield
        except BaseException:
            self._forget()
            raise

    def add_unrecognised(self, row: UnrecognisedRow, credentials: Sequence[str]) -> None:
        insert(self.db, "unrecognised", scrubbed(row, credentials))

    def add_fault(self, kind: str, message: str, count: int) -> None:
        insert(self.db, "faults", scrubbed({"at": time.time(), "kind": kind, "message": message, "count": count}))

    def stop_waiting_for_locks(self) -> None:
        self.db.execute("PRAGMA busy_timeout=0")

    def _forget(self) -> None:
        self._block_ids.clear()
        self._bases.clear()

    def _write(self, entry: Entry) -> int:
        previous = scalar(self.db, "SELECT last_call FROM threads WHERE id = ?", entry.thread.id)
        self._write_session(entry)
        call = insert(self.db, "calls", scrubbed({**entry.row, "id": None}, entry.credentials))
        self._write_thread(entry, call)
        self._write_contents(entry, call, previous)
        self._write_tool_calls(entry, call)
        for reading in {reading.name: reading for reading in entry.limit_readings}.values():
            insert(self.db, "limit_readings", scrubbed({"call": call, **reading._asdict()}, entry.credentials))
        if entry.results:
            self._link_results(entry, call)
        return call

    def _write_tool_calls(self, entry: Entry, call: int) -> None:
        for tool_call in entry.tool_calls:
            self._write_detail("tool_calls", {**tool_call, "call": call}, ["summary", "authority"], entry)
        for url in entry.urls:
            self._write_detail("tool_urls", {**url, "call": call}, ["url", "query"], entry)

    def _write_session(self, entry: Entry) -> None:
        call = entry.row
        session = {
            "id": entry.thread.session,
            "key": entry.thread.session_key,
            "harness": call["harness"],
            "label": call["label"],
            "started_at": call["started_at"],
            "last_at": call["started_at"] + (call["duration_ms"] or 0) / 1000,
        }
        insert(self.db, "sessions", scrubbed(session, entry.credentials), _MERGE_SESSION)
        if entry.attribution:
            attribute(self.db, entry.thread.session, entry.attribution, entry.credentials)

    def _write_thread(self, entry: Entry, call: int) -> None:
        thread = entry.thread
        row = {
            "id": thread.id,
            "session": thread.session,
            "kind": thread.kind,
            "purpose": thread.purpose,
            "key": thread.key and redact_text(thread.key, entry.credentials),
            "parent": thread.parent,
            "last_call": call,
            "expects": " ".join(thread.expects),
        }
        insert(self.db, "threads", row, _MERGE_THREAD)
        for other in entry.relabelled:
            sql = "UPDATE threads SET kind = ?, purpose = ? WHERE id = ?"
            self.db.execute(sql, [other.kind, other.purpose, other.id])

    def _write_detail(self, table: str, row: dict[str, object], text_columns: list[str], entry: Entry) -> None:
        if not self._keep_bodies:
            row |= dict.fromkeys(text_columns)
        insert(self.db, table, scrubbed(row, entry.credentials))

    def _write_contents(self, entry: Entry, call: int, previous: int | None) -> None:
        base, stored_blocks = self._bases.get(entry.thread.id) or (None, [])
        ids = []
        if base and entry.blocks[: len(stored_blocks)] == stored_blocks:
            ids = base.ids[: len(stored_blocks)]
        for block in entry.blocks[len(ids) :]:
            ids.append(self._block_ids.get(block.hash) or self._write_block(block, entry))
        if previous and (base is None or base.call != previous):
            base = contents.resolve(self.db, previous)
        if base is None or base.depth >= MAX_CHAIN or not previous:
            base = NO_BASE
        frame = reply = None
        if self._keep_bodies and entry.frame is not None:
            frame = b"[" + redact(entry.frame, entry.credentials) + b"," + entry.paths + b"]"
        if self._keep_bodies and entry.reply is not None:
            reply = packing.pack(redact(entry.reply, entry.credentials))
        row = {
            "call": call,
            "base": base.call or None,
            "blocks": compact(packing.difference(ids, base.ids)),
            "layout": redact_text(entry.layout.dump(), entry.credentials),
            "frame": frame and packing.pack(frame, base.frame),
            "reply": reply,
        }
        insert(self.db, "contents", row)
        # Blocks that the provider held may lack their text, which a later request could bring.
        stored_blocks = [] if any(entry.layout.held) else entry.blocks
        self._bases.put(entry.thread.id, (Resolved(call, ids, frame, base.depth + 1), stored_blocks))

    def _write_block(self, block: Counted, entry: Entry) -> int:
        stored = self.db.execute("SELECT id, body IS NOT NULL FROM blocks WHERE hash = ?", [block.hash]).fetchall()
        id_, has_body = stored[0] if stored else (0, False)
        body = None
        if self._keep_bodies and not has_body and block.hash in entry.bodies:
            body = packing.pack(redact(dumps(entry.bodies[block.hash]), entry.credentials))
        if not id_:
            row = {
                "hash": block.hash,
                "kind": block.kind,
                "label": block.label or None,
                "server": block.server or None,
                "tokens": block.tokens,
                "segments": compact([list(segment) for segment in block.segments]),
            }
            id_ = insert(self.db, "blocks", scrubbed(row, entry.credentials) | {"body": body})
        elif body is not None:
            self.db.execute("UPDATE blocks SET body = ? WHERE id = ?", [body, id_])
        if has_body or body is not None or not self._keep_bodies:
            self._block_ids.put(block.hash, id_)
        return int(id_)

    def _link_results(self, entry: Entry, call: int) -> None:
        """Tie each new tool result to the call that asked for it: by id, else in order by the tool's name."""
        cursor = self.db.execute(_UNANSWERED, [entry.thread.session, entry.thread.id, call])
        unanswered = [_Unanswered(*row) for row in cursor]
        for result in entry.results:
            askers = [asker for asker in unanswered if asker.id == result.call_id]
            askers += [asker for asker in unanswered if asker.name == result.tool]
            if askers:
                unanswered.remove(askers[0])
                self.db.execute(_ANSWER, [call, result.block_hash, askers[0].call, askers[0].position])


def scrubbed(row: Mapping[str, Any], credentials: Sequence[str] = ()) -> dict[str, Any]:
    """A row with its texts redacted."""
    texts = "\n".join([value for value in row.values() if isinstance(value, str)])
    if redact_text(texts, credentials) == texts:  # one search for the whole row, which is nearly always clean
        return dict(row)
    return {key: redact_text(value, credentials) if isinstance(value, str) else value for key, value in row.items()}
