"""One call that was both recorded and imported from a transcript. The recorded one stays, since it shows more.

They are the same call if they have the reply's id in common or, where the transcript has none, their token counts
and their time.
"""

from collections.abc import Iterable, Iterator
from typing import cast

from gateway.base.redact import redact_text
from gateway.store import contents
from gateway.store.database import Row, rows, scalar
from gateway.store.library import Database
from gateway.store.rows import TRANSCRIPT, CallRow
from gateway.wire.jsonio import compact

_SLACK = 60  # seconds that a transcript's time may lie outside the recorded call
_LONGEST_CALL = 3600
_SAME_COUNTS = "input_tokens = :input_tokens AND output_tokens = :output_tokens"
_RECORDED_BY_ID = f"SELECT id FROM calls WHERE response_id = :response_id AND transport != '{TRANSCRIPT}'"
_RECORDED_BY_COUNTS = f"""SELECT id FROM calls WHERE transport != '{TRANSCRIPT}' AND {_SAME_COUNTS}
    AND started_at BETWEEN :started_at - {_LONGEST_CALL} AND :started_at + {_SLACK}
    AND :started_at <= started_at + coalesce(duration_ms, 0) / 1000 + {_SLACK} ORDER BY abs(started_at - :started_at)"""
_IMPORTED = f"""SELECT id FROM calls WHERE transport = '{TRANSCRIPT}' AND response_id = :response_id
    UNION ALL SELECT id FROM (
        SELECT id FROM calls INDEXED BY imported_calls_by_input
        WHERE transport = '{TRANSCRIPT}' AND response_id IS NULL AND {_SAME_COUNTS}
        AND started_at BETWEEN :started_at - {_SLACK} AND :started_at + coalesce(:duration_ms, 0) / 1000 + {_SLACK}
        ORDER BY abs(started_at - :started_at))"""


def recorded_twins(db: Database, imported: CallRow) -> list[int]:
    """The nearest in time first."""
    sql = _RECORDED_BY_ID if imported["response_id"] else _RECORDED_BY_COUNTS
    return [id_ for (id_,) in db.execute(sql, _parameters(imported))]


def drop_imported_twin(db: Database, recorded: CallRow) -> bool:
    twins = db.execute(_IMPORTED, _parameters(recorded)).fetchall()
    if twins:
        _drop(db, twins[0][0])
    return bool(twins)


def drop_among(db: Database, calls: Iterable[int]) -> Iterator[bool]:
    """For calls that came from another store. Yields for each whether it, or its twin, was dropped."""
    claimed: set[int] = set()
    for call in calls:
        for row in cast(list[CallRow], rows(db, "SELECT * FROM calls WHERE id = ?", call)):
            if row["transport"] != TRANSCRIPT:
                recorded = call if call not in claimed and drop_imported_twin(db, row) else None
            elif recorded := next((twin for twin in recorded_twins(db, row) if twin not in claimed), None):
                _drop(db, call)
            if recorded:
                claimed.add(recorded)
            yield bool(recorded)


def _parameters(call: CallRow) -> Row:
    """The reply's id is compared as it is stored."""
    return {**call, "response_id": call["response_id"] and redact_text(call["response_id"])}


def _drop(db: Database, call: int) -> None:
    session, thread = db.execute("SELECT session, thread FROM calls WHERE id = ?", [call]).fetchall()[0]
    in_session = "call IN (SELECT id FROM calls WHERE session = ?)"
    followers = db.execute(f"SELECT call FROM contents WHERE base = ? AND {in_session}", [call, session]).fetchall()
    for (follower,) in followers:
        resolved = contents.resolve(db, follower)
        assert resolved
        db.execute("UPDATE contents SET base = NULL, blocks = ? WHERE call = ?", [compact(resolved.ids), follower])
    db.execute(f"UPDATE tool_calls SET result_call = NULL WHERE result_call = ? AND {in_session}", [call, session])
    db.execute("DELETE FROM calls WHERE id = ?", [call])
    latest = scalar(db, "SELECT max(id) FROM calls WHERE session = ? AND thread = ?", session, thread)
    if latest is None:
        db.execute("DELETE FROM threads WHERE id = ?", [thread])
    db.execute("UPDATE threads SET last_call = ? WHERE id = ? AND last_call = ?", [latest, thread, call])
    db.execute("DELETE FROM sessions WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM calls WHERE session = ?1)", [session])
