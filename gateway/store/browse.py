"""Finding sessions: by filter, and by text that they recorded."""

import time
from contextlib import closing
from typing import TypedDict

from gateway.store import packing, planted, queries
from gateway.store.database import rows, scalar
from gateway.store.library import Database
from gateway.store.rows import CallRecord, SessionRecord
from gateway.wire.jsonio import compact

PAGE = 50
_SEARCH_SECONDS = 2.0  # for prompts, and again for replies
_FLAGS = {
    "cache break": "cache_break IS NOT NULL",
    "truncation": "truncated IS NOT NULL",
    "error": "outcome = 'error'",
    "blocked": f"""(outcome = 'blocked' OR EXISTS
        (SELECT 1 FROM tool_calls WHERE call = calls.id AND {queries.DENIED}))""",
}


class ListedSession(SessionRecord):
    hit: int | None  # its first call that holds the text searched for
    injected: bool


class Listing(TypedDict):
    sessions: list[ListedSession]
    total: int
    page: int
    more: bool
    searched_all: bool
    harnesses: list[str]  # to filter by
    flags: list[str]  # likewise


def listing(db: Database, q: str = "", harness: str = "", label: str = "", flag: str = "", page: int = 0) -> Listing:
    """A page of sessions, most recent first. With `q`, each has the first call that holds the text."""
    hits, searched_all = search(db, q) if q else ({}, True)
    where = """FROM sessions s WHERE (?1 = '' OR harness = ?1) AND instr(lower(coalesce(label, '')), lower(?2))
               AND (?3 IS NULL OR id IN (SELECT value FROM json_each(?3)))"""
    if flag in _FLAGS:
        where += f" AND EXISTS (SELECT 1 FROM calls WHERE session = s.id AND {_FLAGS[flag]})"
    values = harness, label, compact(list(hits)) if q else None
    sql = f"SELECT id {where} ORDER BY last_at DESC LIMIT {PAGE} OFFSET ?4"
    ids = [row["id"] for row in rows(db, sql, *values, page * PAGE)]
    injected = planted.injected_sessions(db)
    total = scalar(db, f"SELECT count(*) {where}", *values)
    return {
        "sessions": [
            {**session, "hit": hits.get(session["id"]), "injected": session["id"] in injected}
            for session in reversed(queries.sessions(db, ids))
        ],
        "total": total,
        "page": page,
        "more": (page + 1) * PAGE < total,
        "searched_all": searched_all,
        "harnesses": [row["harness"] for row in rows(db, "SELECT DISTINCT harness FROM sessions WHERE harness != ''")],
        "flags": list(_FLAGS),
    }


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
