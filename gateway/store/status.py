"""One session's latest figures, for a status bar. Plain sqlite3, read-only: sqlite-utils takes too long to import."""

import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from gateway.base.paths import STORE_NAME

_BUSY_SECONDS = 0.05
_SESSION = "SELECT id FROM sessions WHERE ?1 IS NULL OR ?1 IN (id, key, label) ORDER BY last_at DESC LIMIT 1"
_COST = """SELECT sum(cost_usd), total(cost_usd IS NULL AND input_tokens IS NOT NULL),
               total(usage_source IS 'estimated'), count(ttfb_ms) > 0
           FROM calls WHERE session = ?"""
_CONTEXT = """SELECT coalesce(context_tokens, input_tokens), 1.0 * cache_read_tokens / input_tokens
              FROM calls JOIN threads ON threads.id = calls.thread
              WHERE calls.session = ? AND kind = 'main' AND input_tokens > 0 ORDER BY started_at DESC LIMIT 1"""
_PROVIDER = """SELECT provider FROM calls CROSS JOIN limit_readings ON call = calls.id
               WHERE session = ? ORDER BY started_at DESC LIMIT 1"""
# Another session of the same user may have a later reading. CROSS JOIN keeps SQLite walking back in time.
_WINDOWS = """SELECT name, used, resets_at FROM limit_readings WHERE call = (
                  SELECT c.id FROM calls c CROSS JOIN limit_readings ON call = c.id CROSS JOIN sessions s
                  WHERE s.id = c.session AND provider = ?2 AND s.user IS (SELECT user FROM sessions WHERE id = ?1)
                  ORDER BY c.started_at DESC LIMIT 1)
              ORDER BY seconds IS NULL, seconds, name"""


@dataclass(frozen=True, slots=True)
class WindowUse:
    name: str
    used: float
    resets_at: float | None


@dataclass(slots=True)
class SessionStatus:
    """What `gateway statusline --json` prints."""

    session: str | None = None
    cost_usd: float | None = None
    unpriced_calls: int = 0
    estimated_calls: int = 0
    relayed: bool = False  # the gateway saw its calls, and did not only import them
    context_tokens: int | None = None  # of the main thread's latest call
    context_size: int | None = None
    cache_hit_rate: float | None = None  # likewise
    windows: list[WindowUse] = field(default_factory=list)


def recorded_status(home: Path, name: str | None) -> SessionStatus:
    """Of the latest session with this id, harness's id or label, or of any. A store that cannot be read gives less."""
    status = SessionStatus()
    for mode in ("mode=ro", "mode=ro&immutable=1"):  # the second needs no side files, which a full disk has no room for
        address = f"{(home / STORE_NAME).as_uri()}?{mode}"
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True, timeout=_BUSY_SECONDS)) as db:
            _fill(db, name, status)
            break
    return status


def _fill(db: sqlite3.Connection, name: str | None, status: SessionStatus) -> None:
    session = db.execute(_SESSION, [name]).fetchone()
    if session is None:
        return
    status.session = session[0]
    status.cost_usd, unpriced_calls, estimated_calls, relayed = db.execute(_COST, session).fetchone()
    status.unpriced_calls = int(unpriced_calls)
    status.estimated_calls = int(estimated_calls)
    status.relayed = bool(relayed)
    if context := db.execute(_CONTEXT, session).fetchone():
        status.context_tokens, status.cache_hit_rate = context
    if provider := db.execute(_PROVIDER, session).fetchone():
        status.windows = [WindowUse(*row) for row in db.execute(_WINDOWS, [*session, *provider])]
