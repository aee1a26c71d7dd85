"""Writing calls. Everything passes through redaction here, on its way to the disk."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gateway.base.recent import Recent
from gateway.base.redact import redact, redact_text
from gateway.meter.parts import Counted
from gateway.meter.threads import Thread
from gateway.store import contents, packing
from gateway.store.contents import Layout, Resolved
from gateway.store.database import Row, insert, scalar, writing
from gateway.store.library import Database
from gateway.wire.jsonio import Json, compact, dumps

MAX_CHAIN = 100  # every hundredth call stands alone, which bounds the work of reading one back


@dataclass(slots=True)
class Entry:
    """One call, ready to write."""

    row: Row
    thread: Thread
    blocks: list[Counted] = field(default_factory=list)
    layout: Layout = field(default_factory=Layout)
    bodies: dict[bytes, Json] = field(default_factory=dict)  # block hash -> value
    frame: bytes | None = None
    paths: bytes = b"[]"
    reply: bytes | None = None
    tool_calls: list[Row] = field(default_factory=list)
    urls: list[Row] = field(default_factory=list)  # that the tool calls asked for
    results: list[tuple[str, str, bytes]] = field(default_factory=list)  # call id, tool name, block hash
    relabelled: Sequence[Thread] = ()
    credentials: Sequence[str] = ()


class Writer:
    def __init__(self, db: Database, keep_bodies: bool = True) -> None:
        self.db = db
        self._keep_bodies = keep_bodies
        self._block_ids: Recent[bytes, int] = Recent(4000)
        self._bases: Recent[str, tuple[Resolved, list[Counted]]] = Recent(64)
        self._prunes: int | None = None

    def write(self, entry: Entry) -> int:
        """Returns the call's id. After an exception nothing was written, and the entry can be tried again."""
        try:
            with writing(self.db):
                prunes = scalar(self.db, "SELECT value FROM meta WHERE key = 'prunes'")
                if prunes != self._prunes:  # another process may have deleted rows that we remember
                    self._forget()
                    self._prunes = prunes
                call = self._write(entry)
        except BaseException:
            self._forget()
            raise
        entry.thread.last_call = call
        return call

    def add(self, table: str, row: Row, credentials: Sequence[str] = ()) -> int:
        return insert(self.db, table, scrubbed(row, credentials))

    def _forget(self) -> None:
        self._block_ids.clear()
        self._bases.clear()

    def _write(self, entry: Entry) -> int:
        db, thread = self.db, entry.thread
        row = scrubbed(entry.row, entry.credentials)
        ended = row["started_at"] + (row.get("duration_ms") or 0) / 1000
        session = {
            "id": thread.session,
            "key": thread.session_key and redact_text(thread.session_key, entry.credentials),
        }
        session |= {"harness": row["harness"], "label": row["label"], "started_at": row["started_at"], "last_at": ended}
        insert(
            db,
            "sessions",
            session,
            """ON CONFLICT (id) DO UPDATE SET harness = coalesce(harness, excluded.harness),
               started_at = min(started_at, excluded.started_at), last_at = max(last_at, excluded.last_at)""",
        )
        previous = scalar(db, "SELECT last_call FROM threads WHERE id = ?", thread.id)
        call = insert(db, "calls", row | {"session": thread.session, "thread": thread.id})
        described = {"id": thread.id, "session": thread.session, "kind": thread.kind, "purpose": thread.purpose}
        described |= {"key": thread.key and redact_text(thread.key, entry.credentials), "parent": thread.parent}
        insert(
            db,
            "threads",
            {**described, "last_call": call, "expects": " ".join(thread.expects)},
            "ON CONFLICT (id) DO UPDATE SET last_call = excluded.last_call, expects = excluded.expects",
        )
        for other in entry.relabelled:
            db.execute("UPDATE threads SET kind = ?, purpose = ? WHERE id = ?", [other.kind, other.purpose, other.id])
        self._write_contents(entry, call, previous)
        for position, tool_call in enumerate(entry.tool_calls):
            kept = tool_call if self._keep_bodies else tool_call | {"summary": None}
            self.add("tool_calls", kept | {"call": call, "position": position}, entry.credentials)
        for asked in entry.urls:
            kept = asked if self._keep_bodies else asked | {"url": None, "query": None}
            self.add("tool_urls", kept | {"call": call}, entry.credentials)
        self._link_results(entry, call)
        return call

    def _write_contents(self, entry: Entry, call: int, previous: int | None) -> None:
        base, written = self._bases.get(entry.thread.id) or (None, [])
        ids = base.ids[: len(written)] if base and entry.blocks[: len(written)] == written else []
        ids += [self._block_ids.get(one.hash) or self._write_block(one, entry) for one in entry.blocks[len(ids) :]]
        if previous and (base is None or base.call != previous):
            base = contents.resolve(self.db, previous)
        if base and (base.depth >= MAX_CHAIN or not previous):
            base = None
        frame = reply = None
        if self._keep_bodies and entry.frame is not None:
            frame = b"[" + redact(entry.frame, entry.credentials) + b"," + entry.paths + b"]"
        if self._keep_bodies and entry.reply is not None:
            reply = packing.pack(redact(entry.reply, entry.credentials))
        row = {
            "call": call,
            "base": base.call if base else None,
            "blocks": compact(packing.difference(ids, base.ids) if base else ids),
            "layout": redact_text(entry.layout.dump(), entry.credentials),
            "frame": None if frame is None else packing.pack(frame, base.frame if base else None),
            "reply": reply,
        }
        insert(self.db, "contents", row)
        # Blocks that the provider held may lack their text, which a later request could bring.
        written = [] if any(entry.layout.held) else entry.blocks
        self._bases.put(entry.thread.id, (Resolved(call, ids, frame, base.depth + 1 if base else 1), written))

    def _write_block(self, block: Counted, entry: Entry) -> int:
        found = self.db.execute("SELECT id, body IS NOT NULL FROM blocks WHERE hash = ?", [block.hash]).fetchall()
        id_, has_body = found[0] if found else (0, False)
        body = None
        if self._keep_bodies and not has_body and block.hash in entry.bodies:
            body = packing.pack(redact(dumps(entry.bodies[block.hash]), entry.credentials))
        if not id_:
            row: Row = {"hash": block.hash, "kind": block.kind, "label": block.label or None}
            row |= {"server": block.server or None, "tokens": block.tokens}
            row["segments"] = compact([list(segment) for segment in block.segments])
            id_ = insert(self.db, "blocks", scrubbed(row, entry.credentials) | {"body": body})
        elif body is not None:
            self.db.execute("UPDATE blocks SET body = ? WHERE id = ?", [body, id_])
        if has_body or body is not None or not self._keep_bodies:
            self._block_ids.put(block.hash, id_)
        return int(id_)

    def _link_results(self, entry: Entry, call: int) -> None:
        """Tie each new tool result to the call that asked for it: by id, else in order by the tool's name."""
        if not entry.results:
            return
        waiting = self.db.execute(
            """SELECT call, position, id, name FROM tool_calls WHERE result_call IS NULL AND NOT hosted AND call IN
               (SELECT id FROM calls WHERE session = ? AND thread = ? AND id < ? ORDER BY started_at DESC LIMIT 4)
               ORDER BY call DESC, position""",
            [entry.thread.session, entry.thread.id, call],
        ).fetchall()
        for call_id, name, hash_ in entry.results:
            asked = next((one for one in waiting if one[2] == call_id), None)
            if asked := asked or next((one for one in waiting if one[3] == name), None):
                waiting.remove(asked)
                self.db.execute(
                    """UPDATE tool_calls SET result_call = ?, result_block = (SELECT id FROM blocks WHERE hash = ?)
                       WHERE call = ? AND position = ?""",
                    [call, hash_, *asked[:2]],
                )


def scrubbed(row: Row, credentials: Sequence[str] = ()) -> Row:
    texts = "\n".join(value for value in row.values() if isinstance(value, str))
    if redact_text(texts, credentials) == texts:  # one search for the whole row, which is nearly always clean
        return row
    return {key: redact_text(value, credentials) if isinstance(value, str) else value for key, value in row.items()}
