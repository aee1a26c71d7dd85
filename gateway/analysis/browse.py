"""Finding sessions: by filter, and by text that they recorded."""

import time
from contextlib import closing

from gateway.store import packing, queries
from gateway.store.database import Row, rows, scalar
from gateway.store.library import Database
from gateway.store.rows import CallRecord
from gateway.wire.jsonio import compact

PAGE = 50
_SEARCH_SECONDS = 2.0  # for prompts, and again for replies
_FLAGS = {
    "cache break": "cache_break IS NOT NULL",
    "truncation": "truncated IS NOT NULL",
    "error": "outcome = 'error'",
    "blocked": """(outcome = 'blocked' OR EXISTS
        (SELECT 1 FROM tool_calls WHERE call = calls.id AND verdict = 'deny' AND decision IS NOT 'dry-run'))""",
}


def listing(db: Database, q: str = "", harness: str = "", label: str = "", flag: str = "", page: int = 0) -> Row:
    """A page of sessions, most recent first. With `q`, each has the first call that holds the text."""
    hits, whole = search(db, q) if q else ({}, True)
    where = """FROM sessions s WHERE (?1 = '' OR harness = ?1) AND instr(lower(coalesce(label, '')), lower(?2))
               AND (?3 IS NULL OR id IN (SELECT value FROM json_each(?3)))"""
    if flag in _FLAGS:
        where += f" AND EXISTS (SELECT 1 FROM calls WHERE session = s.id AND {_FLAGS[flag]})"
    values = harness, label, compact(list(hits)) if q else None
    ids = [
        row["id"]
        for row in rows(db, f"SELECT id {where} ORDER BY last_at DESC LIMIT {PAGE} OFFSET ?4", *values, page * PAGE)
    ]
    injected = {row["session"] for row in rows(db, "SELECT DISTINCT session FROM injections WHERE canary IS NOT NULL")}
    total = scalar(db, f"SELECT count(*) {where}", *values)
    return {
        "sessions": [
            one | {"hit": hits.get(one["id"]), "injected": one["id"] in injected}
            for one in reversed(queries.sessions(db, ids))
        ],
        "total": total,
        "page": page,
        "more": (page + 1) * PAGE < total,
        "searched_all": whole,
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
    needle, deadline, found = compact(text)[1:-1].casefold(), time.monotonic() + _SEARCH_SECONDS, []
    with closing(db.execute(sql)) as cursor:
        for id_, body in cursor:
            if needle in packing.unpack(body).decode(errors="replace").casefold():
                found.append(id_)
            if time.monotonic() > deadline:
                return found, False
    return found, True


def active_since(db: Database, moment: float) -> list[str]:
    """Least recently active first."""
    return [row["id"] for row in rows(db, "SELECT id FROM sessions WHERE last_at >= ? ORDER BY last_at", moment)]


def neighbours(db: Database, call: CallRecord) -> tuple[int | None, int | None]:
    """The calls before and after it in its thread."""
    sql = "SELECT id FROM calls WHERE session = ? AND thread = ? ORDER BY started_at, id"
    ids = [None, *(row["id"] for row in rows(db, sql, call["session"], call["thread"])), None]
    at = ids.index(call["id"])
    return ids[at - 1], ids[at + 1]


def names(db: Database) -> list[str]:
    """Recent labels and harnesses, to suggest."""
    recent = rows(db, "SELECT label, harness FROM sessions ORDER BY last_at DESC LIMIT 200")
    return list(dict.fromkeys(name for key in ("harness", "label") for row in recent if (name := row[key])))[:60]
