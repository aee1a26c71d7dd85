"""Reading a harness's own SQLite file of sessions, messages and parts. Nothing is written, in it or beside it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from gateway.wire.jsonio import Object, loads_or_none, obj

_SESSIONS = """SELECT session.id, parent_id, directory, count(message.id), max(message.time_updated)
    FROM session JOIN message ON session_id = session.id GROUP BY session.id ORDER BY session.time_created"""
_MESSAGES = "SELECT id, CAST(data AS BLOB) FROM message WHERE session_id = ? ORDER BY time_created, id"
_PARTS = "SELECT CAST(data AS BLOB) FROM part WHERE message_id = ? ORDER BY id"


class StoredSession(NamedTuple):
    id: str
    parent: str | None
    folder: str
    messages: int
    changed: int


def schema(path: Path) -> str:
    with _opened(path) as db:
        return "\n".join(sql for (sql,) in db.execute("SELECT sql FROM sqlite_master WHERE type = 'table'"))


def sessions(path: Path) -> list[StoredSession]:
    with _opened(path) as db:
        return [StoredSession(*row) for row in db.execute(_SESSIONS)]


def messages(path: Path, session: str) -> Iterator[tuple[Object, list[Object]]]:
    """Each with its parts. One that is no JSON object is empty."""
    with _opened(path) as db:
        for id_, message in db.execute(_MESSAGES, [session]):
            parts = [obj(loads_or_none(part or b"")) for (part,) in db.execute(_PARTS, [id_])]
            yield obj(loads_or_none(message or b"")), parts


def _opened(path: Path) -> closing[sqlite3.Connection]:
    """Even a read-only connection would create a log that is not there, unless the file is called immutable."""
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    return closing(sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True))
