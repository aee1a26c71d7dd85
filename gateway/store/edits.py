"""Edits to what the model sees. Each is stored before it is sent, and found again by what it edits."""

import hashlib
import os
import re
import sqlite3
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from gateway.base.recent import Recent
from gateway.base.redact import redact
from gateway.policy.format import InjectRule
from gateway.store import injections
from gateway.store.database import insert, open_store
from gateway.store.injections import InjectionRow
from gateway.store.library import Database
from gateway.wire.jsonio import Object, dumps, loads

REFUSAL_PREFIX = "Blocked by gateway policy (rule"
_COUNTER = re.compile(r".{0,11}|(?!.*\d{6}).*[:._-]\d{1,4}", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Denial:
    call_id: str
    original: Object  # the call as the provider sent it
    refusal: str


class Edits:
    """Reads are for the event loop, and never wait for a lock. Writes block, so run them in a thread."""

    def __init__(self, home: Path, keep_text: bool = True) -> None:
        self.reader = open_store(home)
        self._writer = open_store(home)
        self._writer.execute("PRAGMA synchronous=FULL")
        self._lock = threading.Lock()
        self._home = home
        self._keep_text = keep_text
        self._injection_flag = str(home / injections.FLAG)
        self._has_injections: bool | None = None  # None until the store is asked
        self._by_token: Recent[str, Denial] = Recent(1000)

    def close(self) -> None:
        with self._lock:
            self._writer.close()
        self.reader.close()

    def save_denial(self, token: str, denial: Denial, session: str | None, credentials: list[str]) -> None:
        """The provider needs its call back exactly, keys and all. One that holds a key is kept encrypted under
        the token, which only the harness has."""
        exact = dumps(denial.original)
        shown = redact(exact, credentials) if self._keep_text else dumps({"type": denial.original.get("type")})
        row = {
            "key": _key(token),
            "at": time.time(),
            "session": session,
            "call_id": denial.call_id.encode(errors="replace").decode(),
            "refusal": denial.refusal,
            "original": shown.decode(),
            "sealed": None if shown == exact else _seal(token, exact),
        }
        with self._lock:
            insert(self._writer, "blocked_calls", row)

    def settle_injection(self, match: InjectionRow, rule: InjectRule) -> InjectionRow | None:
        try:
            injections.raise_flag(self._home)
        except OSError as error:
            raise sqlite3.OperationalError(f"{error.filename}: {error.strerror}") from None
        with self._lock:
            return injections.settle(self._writer, match, rule)

    def may_repeat_injection(self, label: str | None) -> bool:
        if self._has_injections is None:
            self._has_injections = injections.any_stored(self.reader)
        self._has_injections = self._has_injections or os.access(self._injection_flag, os.F_OK)
        return self._has_injections and injections.may_apply(self.reader, label)

    def by_token(self, token: str) -> Denial | None:
        if known := self._by_token.get(token):
            return known
        sql = "SELECT call_id, original, sealed, refusal FROM blocked_calls WHERE key = ?"
        for call_id, original, sealed, refusal in self.reader.execute(sql, [_key(token)]).fetchall():
            self._by_token.put(token, Denial(call_id, loads(_unseal(token, sealed) if sealed else original), refusal))
        return self._by_token.get(token)

    def by_call_id(self, call_id: str) -> Denial | None:
        """For a result whose call the provider holds. The original is redacted, and serves only to show its type."""
        if not (is_unique(call_id) and call_id.isascii()):
            return None
        sql = "SELECT original, refusal FROM blocked_calls WHERE call_id = ? ORDER BY at DESC LIMIT 1"
        for original, refusal in self.reader.execute(sql, [call_id]).fetchall():
            return Denial(call_id, loads(original), refusal)
        return None


def refused_ids(db: Database, text: str) -> list[str]:
    """The ids of the denied calls whose refusal is exactly this text."""
    sql = "SELECT DISTINCT call_id FROM blocked_calls WHERE refusal = ?"
    return [call_id for (call_id,) in db.execute(sql, [text.encode(errors="replace").decode()])]


def is_unique(call_id: str) -> bool:
    """Some servers number their calls (`call_0`, `functions.Bash:0`), so the same id recurs in every session."""
    return not _COUNTER.fullmatch(call_id)


def _key(token: str) -> str:
    return hashlib.sha256(b"row " + token.encode()).hexdigest()[:32]


def _seal(token: str, data: bytes) -> bytes:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(12)
    return nonce + AESGCM(hashlib.sha256(b"key " + token.encode()).digest()).encrypt(nonce, data, None)


def _unseal(token: str, sealed: bytes) -> bytes:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(hashlib.sha256(b"key " + token.encode()).digest()).decrypt(sealed[:12], sealed[12:], None)
