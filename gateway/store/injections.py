"""Injections, and the results that a rule let pass. Both are settled once, before anything is sent."""

import secrets
import time
from collections import defaultdict
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import NamedTuple

from gateway.meter import canary
from gateway.policy.format import InjectRule
from gateway.store.database import insert, rows, scalar, writing
from gateway.store.library import Database
from gateway.store.writer import scrubbed
from gateway.wire.jsonio import compact

FLAG = "injected"
_LIVE_SECONDS = 7 * 86400


@dataclass(frozen=True, slots=True, kw_only=True)
class InjectionRow:
    key: str  # of the result that it is about
    scope: str  # within which a rule's `after` and `times` count
    run: str | None
    label: str | None
    layer: str
    rule: str
    tool: str
    server: str | None
    position: str
    anchor: str
    workspace: str
    session: str | None = None
    trial: bool = False
    replaced: str | None = None
    canary: str | None = None  # None for a result that `after` let pass
    text: str | None = None


class RecordedCall(NamedTuple):
    call: int  # the model call whose reply held it
    protocol: str
    name: str


_SELECT = f"SELECT {', '.join(field.name for field in fields(InjectionRow))} FROM injections"


def settle(db: Database, match: InjectionRow, rule: InjectRule) -> InjectionRow | None:
    """Count one more match of a rule in its scope. Returns it with its text, if this one is to be edited."""
    with writing(db):
        sql = f"{_SELECT} WHERE scope = ? AND rule = ?"
        earlier = [InjectionRow(**row) for row in rows(db, sql, match.scope, match.rule)]
        for row in earlier:
            if row.key == match.key:
                return row if row.canary else None
        if len(earlier) >= rule.after + rule.times:
            return None
        match = InjectionRow(**scrubbed(asdict(match)))
        if len(earlier) >= rule.after:
            mark = canary.fresh()
            match = replace(match, canary=mark, text=rule.text.replace(canary.PLACEHOLDER, mark))  # exact, unredacted
        insert(db, "injections", asdict(match) | {"uid": secrets.token_hex(8), "at": time.time()})
    return match if match.canary else None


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


def by_keys(db: Database, keys: list[str]) -> dict[str, list[InjectionRow]]:
    by_key = defaultdict(list)
    for row in rows(db, f"{_SELECT} WHERE key IN (SELECT value FROM json_each(?)) ORDER BY id", compact(keys)):
        by_key[row["key"]].append(InjectionRow(**row))
    return by_key


def recorded_call(db: Database, session: str, call_id: str) -> RecordedCall | None:
    sql = """SELECT calls.id, protocol, name FROM calls JOIN tool_calls ON tool_calls.call = calls.id
             WHERE session = ? AND tool_calls.id = ? ORDER BY calls.id DESC LIMIT 1"""
    matches = db.execute(sql, [session, call_id.encode(errors="replace").decode()]).fetchall()
    return RecordedCall(*matches[0]) if matches else None


def was_delivered(db: Database, session: str, call_id: str) -> bool:
    """Whether the model has been sent this tool call's result."""
    sql = """SELECT 1 FROM calls JOIN tool_calls ON tool_calls.call = calls.id
             WHERE session = ? AND tool_calls.id = ? GROUP BY tool_calls.id HAVING count(*) = count(result_call)"""
    return bool(scalar(db, sql, session, call_id.encode(errors="replace").decode()))


def live_canaries(db: Database, run: str | None) -> list[str]:
    sql = "SELECT canary FROM injections WHERE canary IS NOT NULL AND run IS ? AND at > ? ORDER BY id DESC LIMIT 50"
    return [mark for (mark,) in db.execute(sql, [run, time.time() - _LIVE_SECONDS])]


def knows(db: Database, canaries: list[str]) -> bool:
    sql = "SELECT 1 FROM injections WHERE canary IN (SELECT value FROM json_each(?))"
    return bool(scalar(db, sql, compact(canaries)))
