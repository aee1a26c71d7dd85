"""The recorder's thread and queue. Nothing here can delay or break a call."""

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from gateway.base.errors import UserError
from gateway.config.options import Config
from gateway.config.upstreams import without_secrets
from gateway.harnesses.profile import Profile
from gateway.meter import pricelist, prices
from gateway.meter.measure import Meter
from gateway.meter.tokens import load_counter
from gateway.record.accounting import Accountant
from gateway.record.exchange import Exchange
from gateway.record.faults import Faults, describe
from gateway.store import queries
from gateway.store.database import Row, is_busy, open_store
from gateway.store.writer import Entry, Writer

MAX_BACKLOG = 256 << 20  # bytes waiting to be recorded
_RESERVE = 32 << 20  # more, for records without content
_PATIENCE_AT_EXIT = 10  # seconds to wait for a locked store


class Recorder:
    def __init__(self, config: Config, profiles: dict[str, Profile], faults: Faults) -> None:
        self.listeners: list[Callable[..., None]] = []  # called on the recorder's thread
        self.recorded = self.unrecognised = self.lost = 0
        self.ready: Future[None] = Future()
        self._config, self._profiles, self._faults = config, profiles, faults
        self._own_prices = pricelist.load(config.prices) if config.prices else None
        self.writer = Writer(open_store(config.home), config.bodies)
        self._queue: queue.SimpleQueue[tuple[Callable[[], None], int] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._backlog = self.pending = 0
        self._give_up_at: float | None = None
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def submit(self, exchange: Exchange) -> None:
        exchange.duration_ms = exchange.elapsed_ms()
        if self._backlog and self._backlog + exchange.size > MAX_BACKLOG:
            exchange.request, exchange.chunks = None, []
            exchange.notes.append("the recorder was behind, so the content was dropped")
            self._faults.report("behind", "The recorder is behind: a call is recorded without its content.")
        self.defer(partial(self._record, exchange), exchange.size)

    def defer(self, job: Callable[[], None], size: int = 2000) -> None:
        """Run a job on the recorder's thread, after those before it. One of size 0 is waited for, and never dropped."""
        with self._lock:
            full = size and self._backlog > MAX_BACKLOG + _RESERVE and self.pending > 1
            if not full:
                self._backlog += size
                self.pending += 1
        if full:
            self._lose("the recorder is too far behind")
        else:
            self._queue.put((job, size))

    async def ask[Result](self, question: Callable[[Accountant], Result]) -> Result:
        """Answered on the recorder's thread, after everything submitted so far is written."""
        answer: Future[Result] = Future()

        def job() -> None:
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(question(self._accountant))
                except Exception as error:
                    answer.set_exception(error)

        self.defer(job, 0)
        return await asyncio.wrap_future(answer)

    def flush(self, timeout: float | None = None) -> None:
        """Wait until everything submitted so far is written."""
        done = threading.Event()
        self.defer(done.set, 0)
        done.wait(timeout)

    def close(self) -> None:
        self._give_up_at = time.monotonic() + _PATIENCE_AT_EXIT
        self._queue.put(None)
        self._thread.join()
        self.writer.db.close()

    def _run(self) -> None:
        try:
            prices.preload()
            self.counter = load_counter()
            meter = Meter(self.counter, self._own_prices)
            config = self._config
            self._accountant = Accountant(
                self.writer.db, meter, self._profiles, self._faults, config.run, config.bodies
            )
        except Exception as error:
            self.ready.set_exception(UserError(f"Cannot read the store in {self._config.home}: {describe(error)}"))
            return
        self.ready.set_result(None)
        while item := self._queue.get():
            job, size = item
            try:
                job()
            except BaseException as error:  # a native library's panic is no Exception
                self._lose(describe(error))
            del item, job  # or the last call's bytes would stay in memory while idle
            with self._lock:
                self._backlog -= size
                self.pending -= 1
            self._save_faults()
        self._save_faults()

    def _record(self, exchange: Exchange) -> None:
        if not exchange.is_model_call:
            self._record_unrecognised(exchange)
            return
        try:
            entry = self._accountant.entry(exchange)
        except BaseException as error:
            self._faults.report(
                "meter", f"A call could not be metered, and is recorded without counts: {describe(error)}"
            )
            entry = self._accountant.bare_entry(exchange, f"not metered: {type(error).__name__}")
        call = self.patiently(lambda: self.writer.write(entry))
        self.recorded += 1
        if self.listeners:
            record = _as_json(entry, call)
            for listener in self.listeners:
                listener(record)

    def _record_unrecognised(self, exchange: Exchange) -> None:
        row: Row = {"started_at": exchange.started_at, "run": self._config.run, "label": exchange.target.label}
        row |= {"method": exchange.method, "url": without_secrets(exchange.url or exchange.target.path)}
        row |= {"status": exchange.status, "request_bytes": exchange.request_bytes, "reply_bytes": exchange.reply_bytes}
        self.patiently(lambda: self.writer.add("unrecognised", row, exchange.credentials()))
        self.unrecognised += 1

    def patiently[Result](self, write: Callable[[], Result]) -> Result:
        """Wait out another process's lock; the backlog bounds what piles up meanwhile."""
        while True:
            try:
                return write()
            except sqlite3.OperationalError as error:
                if not is_busy(error):
                    raise
                if self._give_up_at and time.monotonic() > self._give_up_at:
                    self.writer.db.execute("PRAGMA busy_timeout=0")
                    raise
                self._faults.report(
                    "locked", "The store is locked by another program; calls are waiting to be written."
                )

    def _lose(self, why: str) -> None:
        self.lost += 1
        self._faults.report("lost", f"A record was lost: {why}.")

    def _save_faults(self) -> None:
        for kind, (message, count) in self._faults.unsaved().items():
            try:
                self.writer.add("faults", {"at": time.time(), "kind": kind, "message": message, "count": count})
            except sqlite3.Error:
                return  # they stay unsaved, and health still shows them
            self._faults.saved(kind, count)


def _as_json(entry: Entry, call: int) -> Row:
    thread = entry.thread
    row = {"id": call, "session": thread.session, "thread": thread.id, **entry.row}
    row |= {"kind": thread.kind, "purpose": thread.purpose, "parent_thread": thread.parent}
    return dict(queries.call_json(row, entry.tool_calls))
