"""Writing MCP calls. A wrapped server's process has no recorder, so this has a thread and a connection of its own."""

import asyncio
import hashlib
import logging
import queue
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from gateway.base.errors import UserError
from gateway.store.database import insert, is_busy, open_store
from gateway.store.library import Database
from gateway.store.writer import scrubbed
from gateway.wire.jsonio import Json, dumps

log = logging.getLogger(__name__)

_MAX_WAITING = 2000
_PATIENCE_SECONDS = 30


def arguments_hash(arguments: Json) -> str:
    """The same for a model's tool call and the MCP call that it became, whatever the order of their keys."""
    ordered = dict(sorted(arguments.items())) if isinstance(arguments, dict) else arguments
    return hashlib.sha256(dumps(ordered)).hexdigest()[:16]


class McpOutcome(TypedDict):
    """The columns of `mcp_calls` that say how a call ended."""

    result_tokens: int | None
    capped_from: int | None
    error: str | None
    verdict: str | None
    rule: str | None
    decision: str | None


class McpCallRow(McpOutcome):
    run: str | None
    label: str | None
    started_at: float
    duration_ms: float
    server: str
    tool: str
    arguments: str | None
    arguments_hash: str
    meta: str


def add_call(db: Database, row: McpCallRow, credentials: Sequence[str]) -> None:
    insert(db, "mcp_calls", scrubbed(row, credentials) | {"uid": secrets.token_hex(8)})


class SideStore:
    """A connection for small reads and writes that must not queue behind the recorder."""

    def __init__(self, home: Path) -> None:
        self.lost = 0
        self._home = home
        self._db: Database | None = None
        self._lock = threading.Lock()
        self._jobs: queue.Queue[Callable[[Database], object] | None] = queue.Queue(_MAX_WAITING)
        self._thread = threading.Thread(target=self._run, name="mcp store", daemon=True)
        self._thread.start()

    @contextmanager
    def now(self) -> Iterator[Database]:
        """The connection, for a caller that needs the answer. It blocks, so never use it on an event loop."""
        with self._lock:
            self._db = self._db or open_store(self._home)
            yield self._db

    async def run[Result](self, use: Callable[[Database], Result]) -> Result:
        """`now`, for an event loop."""

        def in_thread() -> Result:
            with self.now() as db:
                return use(db)

        return await asyncio.to_thread(in_thread)

    def later(self, job: Callable[[Database], object]) -> None:
        try:
            self._jobs.put_nowait(job)
        except queue.Full:
            self._lose("too many are waiting")

    def flush(self) -> None:
        self._jobs.join()

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join(_PATIENCE_SECONDS)
        if self._db and not self._thread.is_alive():
            with self._lock:
                self._db.close()

    def _run(self) -> None:
        while job := self._jobs.get():
            self._attempt(job)
            self._jobs.task_done()
        self._jobs.task_done()

    def _attempt(self, job: Callable[[Database], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                with self.now() as db:
                    job(db)
                return
            except Exception as error:
                if not (isinstance(error, sqlite3.Error) and is_busy(error) and time.monotonic() < deadline):
                    self._lose(str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}")
                    return

    def _lose(self, why: str) -> None:
        self.lost += 1
        if self.lost & (self.lost - 1) == 0:  # the 1st, 2nd, 4th, 8th...
            log.warning("An MCP record was lost (%d so far): %s", self.lost, why)
