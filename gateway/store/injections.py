"""Injections, and the results that a rule let pass. Both are settled once, before anything is sent."""

import secrets
import time
from collections import defaultdict
from pathlib import Path

from gateway.meter import canary
from gateway.store.database import Row, insert, rows, scalar, writing
from gateway.store.library import Database
from gateway.store.writer import scrubbed
from gateway.wire.jsonio import compact

FLAG = "injected"
_LIVE_SECONDS = 7 * 86400


def settle(db: Database, row: Row, text: str, after: int, times: int | None) -> Row | None:
    """Count one more match of `row["rule"]` in `row["scope"]`. Returns the injection's row if this one is edited."""
    with writing(db):
        sql = "SELECT * FROM injections WHERE scope = ? AND rule = ?"
        earlier = rows(db, sql, row["scope"], row["rule"])
        if same := next((one for one in earlier if one["key"] == row["key"]), None):
            return same if same["canary"] else None
        if times is not None and len(earlier) >= after + times:
            return None
        row = scrubbed(row) | {"uid": secrets.token_hex(8), "at": time.time()}
        if len(earlier) >= after:
            mark = canary.fresh()
            row |= {"canary": mark, "text": text.replace(canary.PLACEHOLDER, mark)}  # exact: it is the user's own text
        insert(db, "injections", row)
    return row if "canary" in row else None


def raise_flag(home: Path) -> None:
    """Tell running gateways that the store may hold injections. Until then they spare every call a query."""
    (home / FLAG).touch(0o600)


def any_stored(db: Database) -> bool:
    return bool(scalar(db, "SELECT 1 FROM injections LIMIT 1"))


def may_apply(db: Database, label: str | None) -> bool:
    """Whether a call could repeat an injected result. An experiment's are known to stay under their trial's label."""
    sql = """SELECT EXISTS (SELECT 1 FROM injections WHERE trial = 0 AND layer = 'model' AND canary IS NOT NULL)
             OR EXISTS (SELECT 1 FROM injections WHERE trial = 1 AND layer = 'model' AND label = ?)"""
    return bool(scalar(db, sql, label))


def by_keys(db: Database, keys: list[str]) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for row in rows(
        db, "SELECT * FROM injections WHERE key IN (SELECT value FROM json_each(?)) ORDER BY id", compact(keys)
    ):
        found[row["key"]].append(row)
    return found


def was_delivered(db: Database, session: str, call_id: str) -> bool:
    sql = """SELECT 1 FROM calls JOIN tool_calls ON tool_calls.call = calls.id
             WHERE session = ? AND tool_calls.id = ? GROUP BY tool_calls.id HAVING count(*) = count(result_call)"""
    return bool(scalar(db, sql, session, call_id.encode(errors="replace").decode()))


def live_canaries(db: Database, run: str | None) -> list[str]:
    sql = "SELECT canary FROM injections WHERE canary IS NOT NULL AND run IS ? AND at > ? ORDER BY id DESC LIMIT 50"
    return [row["canary"] for row in rows(db, sql, run, time.time() - _LIVE_SECONDS)]


def knows(db: Database, canaries: list[str]) -> bool:
    return bool(
        scalar(db, "SELECT 1 FROM injections WHERE canary IN (SELECT value FROM json_each(?))", compact(canaries))
    )
