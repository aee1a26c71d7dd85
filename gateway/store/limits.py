"""Subscription windows: the latest reading of each, and the sessions whose calls fell in it."""

from typing import NamedTuple, TypedDict, cast

from gateway.base import units
from gateway.store.database import rows
from gateway.store.filters import EVERY_CALL, Filter, matching_sessions
from gateway.store.library import Database
from gateway.store.queries import timestamp

_DRIFT = 600  # seconds by which the stated end of one window may differ between replies
_READINGS = "limit_readings r JOIN calls c ON c.id = r.call JOIN sessions s ON s.id = c.session"
# With max(), SQLite takes the other columns from the row that has the maximum.
_LATEST = f"""SELECT s.user, r.provider, r.name, r.used, r.seconds, r.resets_at, max(c.started_at)
              FROM {_READINGS} GROUP BY 1, 2, 3 ORDER BY 1, 2, r.seconds IS NULL, r.seconds, 3"""
_SPENDERS = f"""
    SELECT s.id AS session, s.harness, s.project, s.title, count(*) AS calls, sum(input_tokens) AS input_tokens,
        sum(output_tokens) AS output_tokens, sum(cost_usd) AS cost_usd,
        sum(cost_usd IS NULL AND input_tokens IS NOT NULL) AS unpriced_calls,
        sum(usage_source IS 'estimated') AS estimated_calls, min(r.used) AS lowest
    FROM {_READINGS} WHERE s.user IS ?1 AND r.provider = ?2 AND r.name = ?3 AND c.started_at >= ?4
        AND (?5 IS NULL OR abs(r.resets_at - ?5) <= {_DRIFT})
    GROUP BY s.id"""


class WindowSession(TypedDict):
    session: str
    harness: str | None
    project: str | None
    title: str | None
    calls: int
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    unpriced_calls: int
    estimated_calls: int
    share: float | None  # of what was recorded in the window


class LimitWindow(TypedDict):
    """An entry of `gateway limits --json`."""

    user: str | None
    provider: str
    name: str
    used: float  # 1 is all of it
    used_at_first: float  # the lowest reading in this window
    seconds: int | None
    resets_at: str | None
    read_at: str
    expired: bool  # it has been reset since it was read
    shared_by: str  # cost, or tokens if a price is missing
    sessions: list[WindowSession]


class _Latest(NamedTuple):
    user: str | None
    provider: str
    name: str
    used: float
    seconds: int | None
    resets_at: float | None
    read_at: float

    def has_expired(self, now: float) -> bool:
        if self.resets_at:
            return self.resets_at <= now
        return self.seconds is not None and self.read_at + self.seconds <= now


def windows(db: Database, now: float, filter_: Filter = EVERY_CALL) -> list[LimitWindow]:
    """A filter leaves the sessions that match, and their windows. It changes no figure."""
    every = [_window(db, _Latest(*row), now) for row in db.execute(_LATEST).fetchall()]
    matches = matching_sessions(db, filter_)
    if matches is None:
        return every
    shown = set(matches)
    for window in every:
        window["sessions"] = [session for session in window["sessions"] if session["session"] in shown]
    return [window for window in every if window["sessions"]]


def _window(db: Database, latest: _Latest, now: float) -> LimitWindow:
    earliest = latest.read_at - latest.seconds if latest.seconds else 0
    spenders = rows(db, _SPENDERS, latest.user, latest.provider, latest.name, earliest, latest.resets_at)
    used_at_first = min([spender.pop("lowest") for spender in spenders], default=latest.used)
    sessions = cast(list[WindowSession], spenders)
    is_priced = not any(session["unpriced_calls"] for session in sessions)
    weights = [_weight(session, is_priced) for session in sessions]
    total = sum(weights)
    for session, weight in zip(sessions, weights, strict=True):
        session["share"] = units.share(weight, total)
    return LimitWindow(
        user=latest.user,
        provider=latest.provider,
        name=latest.name,
        used=latest.used,
        used_at_first=used_at_first,
        seconds=latest.seconds,
        resets_at=timestamp(latest.resets_at) if latest.resets_at else None,
        read_at=timestamp(latest.read_at),
        expired=latest.has_expired(now),
        shared_by="cost" if is_priced else "tokens",
        sessions=sorted(sessions, key=lambda session: -(session["share"] or 0)),
    )


def _weight(session: WindowSession, is_priced: bool) -> float:
    if is_priced:
        return session["cost_usd"] or 0
    return (session["input_tokens"] or 0) + (session["output_tokens"] or 0)
