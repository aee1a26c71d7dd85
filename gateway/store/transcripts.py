"""Calls that come from a harness's transcript: writing each once, and reading back what it was shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from gateway.base.redact import redact, redact_text
from gateway.store import contents, packing, twins
from gateway.store.attribution import Attribution, attribute
from gateway.store.database import insert, scalar
from gateway.store.library import Database
from gateway.store.rows import TRANSCRIPT
from gateway.store.writer import Entry, Writer, scrubbed
from gateway.wire.blocks import from_neutral_value
from gateway.wire.jsonio import compact, loads
from gateway.wire.view import Kind, Request

_REPLACE_VERSION = """ON CONFLICT (key) DO UPDATE SET stamp = excluded.stamp, folder = excluded.folder,
    session = excluded.session"""
_BULK_PRAGMAS = ("cache_size=-32000", "wal_autocheckpoint=32000")


class Version(NamedTuple):
    """A transcript as it was when it was read."""

    key: str  # a digest of its path
    stamp: str  # differs once it has changed
    folder: str | None = None  # where its main thread began


@dataclass(slots=True)
class Written:
    calls: int = 0
    already_present: int = 0
    sessions: set[str] = field(default_factory=set)


def stamps(db: Database) -> dict[str, str]:
    return dict(db.execute("SELECT key, stamp FROM transcripts").fetchall())


def session_with_key(db: Database, key: str) -> str | None:
    """A recorded session's id depends on its label too."""
    sql = "SELECT id FROM sessions WHERE key = ? ORDER BY last_at DESC"
    session: str | None = scalar(db, sql, redact_text(key))
    return session


def folder_of(db: Database, session: str) -> str | None:
    """Where the harness worked, which in a git worktree is not the project's path."""
    sql = """SELECT coalesce((SELECT max(folder) FROM transcripts WHERE session = ?1), project_path)
             FROM sessions WHERE id = ?1"""
    folder: str | None = scalar(db, sql, session)
    return folder


def request_of(db: Database, call: int) -> Request | None:
    """As much of the request as the transcript showed. None if bodies were not kept."""
    resolved = contents.resolve(db, call)
    ids = resolved.ids if resolved else []
    values = contents.block_values(db, ids)
    counted = contents.blocks_by_id(db, ids)
    if len(values) < len(counted):
        return None
    request = Request({TRANSCRIPT: True}, hidden=True)
    message = 0
    for position, id_ in enumerate(ids):
        block = counted[id_]
        if block.kind != "user":
            message += 1
        path = (TRANSCRIPT, message, position)
        request.blocks.append(from_neutral_value(cast(Kind, block.kind), block.label, path, values[id_]))
    return request


class TranscriptWriter(Writer):
    def __init__(self, db: Database, keep_bodies: bool) -> None:
        super().__init__(db, keep_bodies)
        self.written = Written()
        self._claims: dict[int, str] = {}  # a recorded call -> the uid of the transcript's call that it stands for
        self._session: str | None = None  # of the transcript's latest call
        for pragma in _BULK_PRAGMAS:
            db.execute(f"PRAGMA {pragma}")

    def write_batch(self, entries: Sequence[Entry], attribution: Attribution, finished: Version | None) -> None:
        """In one transaction. With `finished`, these are a transcript's last calls."""
        with self.transaction():
            sessions = dict.fromkeys(self._take(entry) for entry in entries)
            for session in sessions:
                attribute(self.db, session, attribution)
                self._session = session
            if finished:
                row = scrubbed({**finished._asdict(), "session": self._session})
                insert(self.db, "transcripts", row, _REPLACE_VERSION)
                self._session = None

    def _take(self, entry: Entry) -> str:
        """Returns the session that has the call."""
        row = entry.row
        present = scalar(self.db, "SELECT id FROM calls WHERE uid = ?", row["uid"])
        if present and present == scalar(self.db, "SELECT last_call FROM threads WHERE id = ?", entry.thread.id):
            self._complete(present, entry)
        present = present or self._recorded_twin(entry)
        if present:
            self.written.already_present += 1
            return str(scalar(self.db, "SELECT session FROM calls WHERE id = ?", present))
        if row["cache_break"]:
            broken = loads(row["cache_break"])
            previous = scalar(self.db, "SELECT id FROM calls WHERE uid = ?", broken["previous_call"])
            row["cache_break"] = compact(broken | {"previous_call": previous})
        self._write(entry)
        self.written.calls += 1
        self.written.sessions.add(row["session"])
        return row["session"]

    def _recorded_twin(self, entry: Entry) -> int | None:
        uid = entry.row["uid"]
        for twin in twins.recorded_twins(self.db, entry.row):
            if self._claims.setdefault(twin, uid) == uid:
                return twin
        return None

    def _complete(self, call: int, entry: Entry) -> None:
        """A thread's last reply may have been half written when it was imported."""
        row = entry.row
        if (row["output_tokens"] or 0) < (scalar(self.db, "SELECT output_tokens FROM calls WHERE id = ?", call) or 0):
            return
        columns = scrubbed({key: value for key, value in row.items() if key not in ("id", "cache_break")})
        assignments = ", ".join(f"{column} = ?" for column in columns)
        self.db.execute(f"UPDATE calls SET {assignments} WHERE id = ?", [*columns.values(), call])
        if self._keep_bodies and entry.reply:
            self.db.execute("UPDATE contents SET reply = ? WHERE call = ?", [packing.pack(redact(entry.reply)), call])
        known = scalar(self.db, "SELECT count(*) FROM tool_calls WHERE call = ?", call)
        entry.tool_calls = entry.tool_calls[known:]
        entry.urls = [url for url in entry.urls if url["position"] >= known]
        self._write_tool_calls(entry, call)
