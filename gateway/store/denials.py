"""Which sessions need each stored denial: the one whose call was denied, and any fork that carries that call on."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice

from gateway.store import contents, packing
from gateway.store.database import Row, rows, scalar
from gateway.store.declaration import Pruning
from gateway.store.edits import is_unique
from gateway.store.library import Database
from gateway.wire.jsonio import compact, loads

_DENIED_CALLS = """
    SELECT b.key, c.session, b.at BETWEEN c.started_at AND c.started_at + c.duration_ms / 1000 AS stored_during_call,
        t.result_call, (SELECT count(*) FROM tool_calls WHERE call = t.call AND position > t.position) AS later_calls
    FROM tool_calls t CROSS JOIN blocked_calls b ON b.call_id = coalesce(t.id, '') JOIN calls c ON c.id = t.call
    WHERE t.verdict = 'deny' AND coalesce(b.session, c.session) = c.session
"""
_SESSIONS_WITH_BLOCKS = """
    SELECT value, session FROM calls JOIN contents ON contents.call = calls.id, json_each(contents.blocks)
    WHERE type = 'integer' AND value IN (SELECT value FROM json_each(?))
"""


@dataclass(slots=True)
class _Denial:
    row: Row
    call_block: int | None  # the denied call as later requests hold it, by which a fork is recognised
    sessions: set[str] = field(default_factory=set)


def by_session(db: Database) -> list[tuple[str | None, Row]]:
    pairs: list[tuple[str | None, Row]] = []
    for denial in _denials(db):
        row = denial.row | {"call_block": denial.call_block}
        pairs += [(session, row) for session in denial.sessions]
        if not denial.sessions:
            pairs.append((None, row))
    return pairs


def prune(db: Database, pruning: Pruning) -> None:
    """A denial goes with the last session that needs it. Until then it is handed to those that remain."""
    pruned = set(loads(pruning["sessions"]))
    before = pruning["before"] or 0
    for denial in _denials(db):
        key = denial.row["key"]
        remaining = denial.sessions - pruned
        if not remaining and (denial.sessions or denial.row["at"] < before):
            db.execute("DELETE FROM blocked_calls WHERE key = ?", [key])
        elif remaining != denial.sessions:
            # With several left, naming one would hide the others' claims on a row from before format 6.
            heir = remaining.pop() if len(remaining) == 1 else None
            sql = "UPDATE blocked_calls SET session = ?, call_block = ? WHERE key = ?"
            db.execute(sql, [heir, denial.call_block, key])


def _denials(db: Database) -> list[_Denial]:
    by_key = {row["key"]: _Denial(row, row["call_block"]) for row in rows(db, "SELECT * FROM blocked_calls")}
    if not by_key:
        return []
    for key, session in db.execute("SELECT b.key, s.id FROM blocked_calls b JOIN sessions s ON s.id = b.session"):
        by_key[key].sessions.add(session)
    walk = contents.Walk(db)
    # A row from before format 6 names no session. Where a server's ids recur, only time ties it to its call.
    for key, session, stored_during_call, result_call, later_calls in db.execute(_DENIED_CALLS).fetchall():
        denial = by_key[key]
        if stored_during_call or is_unique(denial.row["call_id"]):
            denial.sessions.add(session)
            if result_call and not denial.call_block:
                denial.call_block = _call_block_by_place(db, walk.ids(result_call), later_calls)
    denials = list(by_key.values())
    _find_call_blocks_by_text(db, denials)

    sessions_with = defaultdict(set)
    for block, session in db.execute(_SESSIONS_WITH_BLOCKS, [compact([denial.call_block for denial in denials])]):
        sessions_with[block].add(session)
    for denial in denials:
        denial.sessions |= sessions_with[denial.call_block]
    return denials


def _call_block_by_place(db: Database, block_ids: list[int], later_calls: int) -> int | None:
    """The request that brings a reply's results ends its tool calls with that reply's. This needs no bodies."""
    from_the_end = reversed(block_ids)
    tool_calls = (id_ for id_ in from_the_end if scalar(db, "SELECT kind FROM blocks WHERE id = ?", id_) == "tool_call")
    return next(islice(tool_calls, later_calls, None), None)


def _find_call_blocks_by_text(db: Database, denials: list[_Denial]) -> None:
    """For a session that ended at its denial, so that only a fork can have sent the call back."""
    unplaced = [(_mark(denial), denial) for denial in denials if not denial.call_block]
    if not unplaced:
        return
    for id_, body in db.execute("SELECT id, body FROM blocks WHERE kind = 'tool_call' AND body IS NOT NULL"):
        text = packing.unpack(body).decode()
        for mark, denial in unplaced:
            if not denial.call_block and mark in text:
                denial.call_block = id_


def _mark(denial: _Denial) -> str:
    """Text that only this call's block holds. The id is surer, since a signature may come back changed."""
    if is_unique(denial.row["call_id"]):
        return compact(denial.row["call_id"])
    return str(denial.row["original"])
