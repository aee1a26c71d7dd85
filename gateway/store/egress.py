"""Writing egress rows, and tying each to its session."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from gateway.store.database import insert, writing
from gateway.store.library import Database
from gateway.store.writer import scrubbed

_LEAD = 30  # seconds: a harness makes connections as it starts, before its first call
_TAIL = 300  # and a tool may run for this long after the latest one
_CHANGING = ("ended_at", "verdict", "rule", "status", "error", "bytes_out", "bytes_in", "canaries")
_UPSERT = "ON CONFLICT (uid) DO UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in _CHANGING)
# A run or a label says whose connection it is, and time picks the nearest of their sessions. With neither, time must
# leave no doubt: one session under way, or failing that, one close by.
_TIE = f"""
    UPDATE egress SET session = (
        WITH near AS (
            SELECT id, started_at, max(s.started_at - egress.started_at, egress.started_at - s.last_at, 0) AS gap
            FROM sessions s WHERE s.last_at >= iif(egress.run IS NULL, egress.started_at - {_TAIL}, :opened)
            AND (egress.run IS NOT NULL OR s.started_at <= egress.started_at + {_LEAD})
            AND (egress.run IS NOT NULL OR egress.label IS NULL OR s.label = egress.label)
            AND EXISTS (SELECT 1 FROM calls WHERE calls.session = s.id AND calls.run IS egress.run)
        )
        SELECT id FROM near WHERE coalesce(egress.run, egress.label) IS NOT NULL OR (SELECT count(*) FROM near) = 1
            OR (gap = 0 AND (SELECT count(*) FROM near WHERE gap = 0) = 1)
        ORDER BY gap, started_at DESC LIMIT 1
    ) WHERE
"""


@dataclass(slots=True, eq=False)
class Connection:
    """A tunnel, or one request where requests can be read."""

    host: str
    port: int
    kind: str  # tunnel, http or https; from a sealed network also tcp, lookup, udp, icmp or ip
    label: str | None = None
    run: str | None = None
    uid: str = field(default_factory=lambda: secrets.token_hex(8))
    started_at: float = field(default_factory=time.time)
    ended_at: float | None = None
    verdict: str = "deny"  # until it is judged
    rule: str | None = None
    method: str | None = None
    url: str | None = None
    status: int | None = None
    error: str | None = None
    bytes_out: int = 0
    bytes_in: int = 0
    canaries: str | None = None  # CANARY:ENCODING for each one that the request carried


class EgressWriter:
    def __init__(self, db: Database, run: str | None, keep_urls: bool = True) -> None:
        self._db = db
        self._keep_urls = keep_urls
        self._scope = {"run": run, "opened": time.time()}

    def write(self, connections: Sequence[Connection]) -> None:
        with writing(self._db):
            for connection in connections:
                row = scrubbed(asdict(connection))
                if not self._keep_urls:
                    row["url"] = None
                insert(self._db, "egress", row, _UPSERT)
                self._db.execute(_TIE + "uid = :uid", self._scope | {"uid": connection.uid})

    def drop(self, uid: str) -> None:
        self._db.execute("DELETE FROM egress WHERE uid = ?", [uid])

    def tie_around(self, call: int) -> None:
        """A new call shows that its session was alive since the one before, so the rows between are tied afresh."""
        sql = """SELECT c.started_at, (SELECT max(started_at) FROM calls
                 WHERE session = c.session AND started_at < c.started_at) AS previous FROM calls c WHERE id = ?"""
        for started_at, previous in self._db.execute(sql, [call]).fetchall():
            since = previous or (self._scope["opened"] if self._scope["run"] else started_at - _LEAD)
            self._db.execute(_TIE + "run IS :run AND started_at >= :since", self._scope | {"since": since})
