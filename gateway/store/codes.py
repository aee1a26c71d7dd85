"""The codes that refusals have named, and that an owner may still reply with."""

import time
from typing import NamedTuple

from gateway.store.database import insert
from gateway.store.library import Database

_LIFETIME_SECONDS = 7 * 86400


class Code(NamedTuple):
    code: str
    effect: str  # a digest of the refused call
    session: str | None  # None for an MCP call that no model call led to


def add(db: Database, code: Code) -> None:
    db.execute("DELETE FROM confirmation_codes WHERE at < ?", [time.time() - _LIFETIME_SECONDS])
    insert(db, "confirmation_codes", code._asdict() | {"at": time.time()})


def unspent(db: Database) -> list[Code]:
    sql = "SELECT code, effect, session FROM confirmation_codes WHERE abs(at - ?) < ? ORDER BY at"
    return [Code(*row) for row in db.execute(sql, [time.time(), _LIFETIME_SECONDS])]


def spend(db: Database, code: Code) -> bool:
    """False if another call, in any process, was first."""
    sql = "DELETE FROM confirmation_codes WHERE code = ? AND effect = ?"
    return bool(db.execute(sql, [code.code, code.effect]).rowcount)
