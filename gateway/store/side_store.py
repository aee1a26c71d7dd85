"""A connection for small reads and writes that must not queue behind the recorder, or have no recorder."""

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gateway.base.errors import UserError
from gateway.store import pins
from gateway.store.database import is_busy, open_store
from gateway.store.library import Database

_MAX_WAITING = 2000
_PATIENCE_SECONDS = 30


class SideStore:
    def __init__(self, home: Path, report_fault: Callable[[str, str], None], own_pins: bool = False) -> None:
        self._own_pins = own_pins
        self._report_fault = report_fault  # takes a kind and a message
        self._home = home
        self._db: Database | None = None
        self._lock = threading.Lock()
        self._jobs: queue.Queue[Callable[[Database], object] | None] = queue.Queue(_MAX_WAITING)
        self._thread = threading.Thread(target=self._run, name="side store", daemon=True)
        self._thread.start()

    @contextmanager
    def connection(self) -> Iterator[Database]:
        """This blocks, so never use it on an event loop."""
        with self._lock:
            if self._db is None:
                self._db = open_store(self._home)
                if self._own_pins:
                    pins.keep_apart(self._db)
            yield self._db

    async def in_thread[Result](self, use: Callable[[Database], Result]) -> Result:
        """Use the connection from an event loop, and wait for the answer."""

        def work() -> Result:
            with self.connection() as db:
                return use(db)

        return await asyncio.to_thread(work)

    def write_behind(self, job: Callable[[Database], object]) -> None:
        """Queue a write. One that cannot be made is reported as a fault."""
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
                with self.connection() as db:
                    job(db)
                return
            except Exception as error:
                if not (isinstance(error, sqlite3.Error) and is_busy(error) and time.monotonic() < deadline):
                    self._lose(str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}")
                    return

    def _lose(self, why: str) -> None:
        self._report_fault("lost", f"An MCP record was lost: {why.rstrip('.')}.")
