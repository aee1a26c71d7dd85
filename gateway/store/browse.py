"""Finding sessions: by filter, and by text that they recorded."""

import time
from contextlib import closing

from gateway.store import packing
from gateway.store.database import rows, scalar
from gateway.store.library import Database
from gateway.store.rows import CallRecord
from gateway.wire.jsonio import compact

_SEARCH_SECONDS = 2.0  # for prompts, and again for replies


def search(db: Database, text: str) -> tuple[dict[str, int], bool]:
    """Session -> its first call with the text, in any case; and whether there was time to search everything."""
    blocks, all_blocks = _scan(db, "SELECT id, body FROM blocks WHERE body IS NOT NULL ORDER BY id DESC", text)
    calls, all_replies = _scan(db, "SELECT call, reply FROM contents WHERE reply IS NOT NULL ORDER BY call DESC", text)
    sql = """SELECT session, min(id) FROM calls WHERE id IN (SELECT value FROM json_each(?)) OR id IN (
                 SELECT call FROM contents, json_each(contents.blocks) AS entry
                 WHERE entry.type = 'integer' AND entry.value IN (SELECT value FROM json_each(?))) GROUP BY session"""
    return dict(db.execute(sql, [compact(calls), compact(blocks)]).fetchall()), all_blocks and all_replies


def _scan(db: Database, sql: str, text: str) -> tuple[list[int], bool]:
    needle = compact(text)[1:-1].casefold()
    deadline = time.monotonic() + _SEARCH_SECONDS
    matches = []
    with closing(db.execute(sql)) as cursor:
        for id_, body in cursor:
            if needle in packing.unpack(body).decode(errors="replace").casefold():
                matches.append(id_)
            if time.monotonic() > deadline:
                return matches, False
    return matches, True


def neighbours(db: Database, call: CallRecord) -> tuple[int | None, int | None]:
    """The calls before and after it in its thread."""
    sql = "SELECT id FROM calls WHERE session = ? AND thread = ? ORDER BY started_at, id"
    ids = [None, *(row["id"] for row in rows(db, sql, call["session"], call["thread"])), None]
    at = ids.index(call["id"])
    return ids[at - 1], ids[at + 1]


def latest_ids(db: Database) -> list[int | None]:
    """These change whenever something new is recorded."""
    return [scalar(db, f"SELECT max(id) FROM {table}") for table in ("calls", "mcp_calls", "egress", "trials")]


def names(db: Database) -> list[str]:
    """Recent labels and harnesses, to suggest."""
    recent = rows(db, "SELECT label, harness FROM sessions ORDER BY last_at DESC LIMIT 200")
    return list(dict.fromkeys(name for key in ("harness", "label") for row in recent if (name := row[key])))[:60]
