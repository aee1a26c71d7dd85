"""Which sessions need each stored denial: the one whose call was denied, and any fork that carries that call on."""

from collections import defaultdict
from dataclasses import dataclass, field

from gateway.store.database import Row, rows
from gateway.store.declaration import Pruning
from gateway.store.edits import is_unique
from gateway.store.library import Database
from gateway.wire.jsonio import compact, loads

_DENIED_CALLS = """
    SELECT b.key, c.session, t.result_block, b.at BETWEEN c.started_at AND c.started_at + c.duration_ms / 1000
    FROM tool_calls t CROSS JOIN blocked_calls b ON b.call_id = coalesce(t.id, '') JOIN calls c ON c.id = t.call
    WHERE t.verdict = 'deny' AND coalesce(b.session, c.session) = c.session
"""
# A session that was refused in the same words under the same id has a denial of its own.
_INHERITED_RESULTS = """
    SELECT value, session FROM calls JOIN contents ON contents.call = calls.id, json_each(contents.blocks)
    WHERE type = 'integer' AND value IN (SELECT value FROM json_each(?))
    EXCEPT SELECT result_block, session FROM tool_calls JOIN calls ON calls.id = tool_calls.call WHERE verdict = 'deny'
"""


@dataclass(slots=True)
class _Denial:
    row: Row
    result_block: int | None  # the refusal as the model saw it, by which a fork's history is recognised
    sessions: set[str] = field(default_factory=set)


def by_session(db: Database) -> list[tuple[str | None, Row]]:
    pairs: list[tuple[str | None, Row]] = []
    for denial in _denials(db):
        row = denial.row | {"result_block": denial.result_block}
        pairs += [(session, row) for session in denial.sessions]
        if not denial.sessions:
            pairs.append((None, row))
    return pairs


def prune(db: Database, pruning: Pruning) -> None:
    """A denial goes with the last session that needs it. Until then it is handed to one of those that remain."""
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
            sql = "UPDATE blocked_calls SET session = ?, result_block = ? WHERE key = ?"
            db.execute(sql, [heir, denial.result_block, key])


def _denials(db: Database) -> list[_Denial]:
    denials = {row["key"]: _Denial(row, row["result_block"]) for row in rows(db, "SELECT * FROM blocked_calls")}
    if not denials:
        return []
    for key, session in db.execute("SELECT b.key, s.id FROM blocked_calls b JOIN sessions s ON s.id = b.session"):
        denials[key].sessions.add(session)
    # A row from before format 6 names no session. Where a server's ids recur, only time ties it to its call.
    for key, session, result_block, stored_during_call in db.execute(_DENIED_CALLS):
        denial = denials[key]
        if stored_during_call or is_unique(denial.row["call_id"]):
            denial.sessions.add(session)
            denial.result_block = denial.result_block or result_block

    forks = defaultdict(set)
    result_blocks = [denial.result_block for denial in denials.values()]
    for result_block, session in db.execute(_INHERITED_RESULTS, [compact(result_blocks)]):
        forks[result_block].add(session)
    for denial in denials.values():
        denial.sessions |= forks[denial.result_block]
    return list(denials.values())
