"""The histories of the sessions that are under way."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from gateway.guard import origins, stored_history
from gateway.guard.history import History, Snapshot
from gateway.harnesses.profile import Profile
from gateway.meter.threads import Thread
from gateway.record.exchange import Exchange
from gateway.record.requests import Reading
from gateway.record.sessions import Sessions
from gateway.store.edits import refused_ids
from gateway.wire.view import Reply, Request

_MAX_SESSIONS = 256
_MAX_CHARACTERS = 32 << 20  # of all but the latest. A forgotten history begins again with its next request


class SessionSnapshot(NamedTuple):
    """A session as it stood at one moment, which can be read without the lock."""

    id: str
    label: str | None
    snapshot: Snapshot


@dataclass(slots=True)
class _ActiveSession:
    id: str
    label: str | None
    history: History
    thread: str  # of its latest request
    last_at: float = 0


class ActiveSessions:
    """The `Witness` of `Sessions`, whose lock guards it."""

    def __init__(self, sessions: Sessions, profiles: Mapping[str, Profile]) -> None:
        self.always_kept = False  # as against only while the gateway's own policy reads them
        self._sessions = sessions
        self._db = sessions.db
        self._profiles = profiles
        self._active: dict[str, _ActiveSession] = {}  # least recent first
        sessions.witness = self

    def at(self, exchange: Exchange) -> Snapshot:
        """What the model had read when it answered this request."""
        with self._sessions.lock:
            reading = self._sessions.read(exchange)
            thread = self._sessions.thread_of(exchange)
            self.saw_request(exchange, reading, thread)  # it may not have been kept, or have been forgotten
            return self._active[thread.session].history.snapshot(thread.id)

    def active_since(self, moment: float) -> list[SessionSnapshot]:
        """Least recent first."""
        with self._sessions.lock:
            self._sessions.catch_up()
            return [
                SessionSnapshot(session.id, session.label, session.history.snapshot(session.thread))
                for session in self._active.values()
                if session.last_at >= moment
            ]

    def add_input(self, exchange: Exchange, addition: Request) -> None:
        """Input that was sent to a call while it ran."""
        with self._sessions.lock:
            self.at(exchange)
            thread = self._sessions.thread_of(exchange)
            reading = self._sessions.reader.describe(exchange, addition)
            self._active[thread.session].history.add_blocks(reading, origins.prompter(thread.kind))

    def saw_request(self, exchange: Exchange, reading: Reading, thread: Thread) -> None:
        history = self._activate(exchange, thread).history
        earlier_reply = exchange.fetched_id or reading.request.previous_id
        if earlier_reply and not history.reaches(earlier_reply):
            stored_history.add_chain(history, self._db, self._profiles, earlier_reply)
        if exchange.fetched_id:
            history.mark_gap(thread.id, not history.reaches(exchange.fetched_id))
        else:
            history.add_request(reading, thread.id, thread.kind)
        self._forget_the_oldest()

    def saw_reply(self, reply: Reply, thread: Thread) -> None:
        if session := self._active.get(thread.session):
            session.history.add_reply(reply, thread.id)

    def _activate(self, exchange: Exchange, thread: Thread) -> _ActiveSession:
        session = self._active.pop(thread.session, None)
        if session is None:
            history = History(partial(refused_ids, self._db))
            session = _ActiveSession(thread.session, exchange.target.label, history, thread.id)
        session.thread = thread.id
        session.last_at = time.monotonic()
        self._active[session.id] = session
        return session

    def _forget_the_oldest(self) -> None:
        others = list(self._active.values())[:-1]
        characters = sum(session.history.passages.characters for session in others)
        for session in others:
            if characters <= _MAX_CHARACTERS and len(self._active) <= _MAX_SESSIONS:
                return
            characters -= session.history.passages.characters
            del self._active[session.id]
