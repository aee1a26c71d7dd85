"""The recorder's thread and queue. Nothing here can delay or break a call."""

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gateway.base import memory
from gateway.base.errors import UserError
from gateway.config.options import Config, usual_prices
from gateway.config.upstreams import without_secrets
from gateway.harnesses.profile import Profile
from gateway.meter import catalogue, pricelist, prices
from gateway.meter.measure import Meter
from gateway.meter.tokens import load_counter
from gateway.record import repricing
from gateway.record.accounting import Accountant
from gateway.record.exchange import Exchange
from gateway.record.faults import Faults, describe
from gateway.record.sessions import Sessions
from gateway.store import queries, search_index, spending
from gateway.store.damage import StoreFile, StoreGone
from gateway.store.database import is_busy, open_store
from gateway.store.library import Database
from gateway.store.rows import CallRecord
from gateway.store.writer import UnrecognisedRow, Writer

MAX_BACKLOG = 256 << 20  # bytes waiting to be recorded
_RESERVE = 32 << 20  # more, for records without content
_IDLE_SECONDS = 30.0  # without a call, after which the search index is brought up to date
_RELEASE_SECONDS = 1.0  # without a call, after which memory is given back
_WORTH_RELEASING = 24 << 20  # bytes
_IDLE_BATCH = 25  # calls; the next job waits for one batch at most
_PATIENCE_AT_EXIT = 10  # seconds to wait for a locked store


class _Job(NamedTuple):
    run: Callable[[], None]
    size: int


class Recorder:
    def __init__(self, config: Config, profiles: Mapping[str, Profile], faults: Faults) -> None:
        self.listeners: list[Callable[[CallRecord], None]] = []  # called on the recorder's thread
        self.recorded = self.unrecognised = self.lost = self.pending = 0
        self.under_way: dict[Exchange, str] = {}  # calls that a budget has admitted, each with its session
        self.unstored: list[spending.UnstoredCall] = []  # lost to the store, but not to budgets
        self.is_relaying: Callable[[], bool] = lambda: False
        self.ready: Future[None] = Future()
        self._config = config
        self._faults = faults
        self._own_prices = pricelist.load(config.prices) if config.prices else None
        self._own_prices_stamp = catalogue.stamp(config.prices)
        self.writer = Writer(open_store(config.home), config.bodies)
        self._file = StoreFile(config.home)
        try:
            self.sessions = Sessions(config.home, config.run, profiles, faults)
        except Exception as error:
            self.writer.db.close()
            raise UserError(f"Cannot read the store in {config.home}: {describe(error)}") from None
        self._queue: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._backlog = 0
        self._unreleased = 0  # bytes that were recorded since memory was last given back
        self._give_up_at: float | None = None
        memory.reuse_freed()  # before any thread has an arena of its own
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def submit(self, exchange: Exchange) -> None:
        exchange.duration_ms = exchange.elapsed_ms()
        if not (exchange.is_model_call or exchange.tool_calls):
            self.defer(partial(self._record_unrecognised, self._unrecognised_row(exchange), exchange.credentials()))
            return
        if self._backlog and self._backlog + exchange.size > MAX_BACKLOG:
            exchange.drop_content("the recorder was behind, so the content was dropped")
            self._faults.report("behind", "The recorder is behind: a call is recorded without its content.")
        self.sessions.ended(exchange)
        self.defer(partial(self._record, exchange), exchange.size, may_drop=exchange not in self.under_way)

    def defer(self, job: Callable[[], None], size: int = 2000, may_drop: bool = True) -> None:
        """Run a job on the recorder's thread, after those before it. One of size 0 is waited for, and never dropped."""
        with self._lock:
            is_full = may_drop and size and self._backlog > MAX_BACKLOG + _RESERVE and self.pending > 1
            if not is_full:
                self._backlog += size
                self.pending += 1
        if is_full:
            self._lose("the recorder is too far behind")
        else:
            self._queue.put(_Job(job, size))

    async def query[Result](self, question: Callable[[Database], Result]) -> Result:
        """Answered on the recorder's thread, after everything submitted so far is written."""
        answer: Future[Result] = Future()

        def job() -> None:
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(question(self.writer.db))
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
        self.sessions.close()
        self.writer.db.close()

    def patiently[Result](self, write: Callable[[], Result]) -> Result:
        """Wait out another process's lock; the backlog bounds what piles up meanwhile."""
        while True:
            try:
                return write()
            except sqlite3.OperationalError as error:
                if not is_busy(error):
                    raise
                if self._give_up_at and time.monotonic() > self._give_up_at:
                    self.writer.stop_waiting_for_locks()
                    raise
                self._faults.report(
                    "locked", "The store is locked by another program; calls are waiting to be written."
                )

    def _run(self) -> None:
        try:
            prices.preload()
            self.counter = load_counter()
            if not self._config.run:  # a run starts its harness first
                self.counter.warm_up()
            self._meter = Meter(self.counter, self._own_prices)
            self._accountant = Accountant(self.writer.db, self._meter, self.sessions, self._config, self._faults)
        except Exception as error:
            self.ready.set_exception(UserError(f"Cannot start recording: {describe(error)}"))
            return
        self.ready.set_result(None)
        while job := self._next_job():
            try:
                job.run()
            except StoreGone as error:
                self._lose(str(error))
            except BaseException as error:  # a native library's panic is no Exception
                self._lose(describe(error))
            with self._lock:
                self._backlog -= job.size
                self.pending -= 1
            self._unreleased += job.size
            del job  # or the last call's bytes would stay in memory while idle
            self._save_faults()
        self._save_faults()

    def _next_job(self) -> _Job | None:
        while self._unreleased > _WORTH_RELEASING:
            try:
                return self._queue.get(timeout=_RELEASE_SECONDS)
            except queue.Empty:
                if not self.is_relaying():  # it would hold up a stream
                    self._unreleased = 0
                    memory.release()
        while True:
            try:
                return self._queue.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                self._index_while_idle()

    def _index_while_idle(self) -> None:
        try:
            while self._config.bodies and self._queue.empty():
                if not search_index.index_batch(self.writer.db, _IDLE_BATCH):
                    return
        except sqlite3.OperationalError:
            return  # the store is locked or full; the next pause or search tries again
        except BaseException as error:
            self._faults.report("search", f"Calls could not be indexed for search: {describe(error)}")

    def price_unpriced(self) -> None:
        """Applies prices that were added since the calls were made. Only for the recorder's thread."""
        try:
            repricing.price_unpriced(self.writer.db, self._own_prices_file())
        except UserError as error:
            self._faults.report("prices", f"Your price list was not applied: {error}")

    def _own_prices_file(self) -> Path | None:
        return self._config.prices or usual_prices(self._config.home)

    def _reload_own_prices(self) -> None:
        """A list that has gone bad leaves the last good one in force."""
        file = self._own_prices_file()
        stamp = catalogue.stamp(file)
        if stamp == self._own_prices_stamp:
            return
        self._own_prices_stamp = stamp
        try:
            self._meter.own_prices = pricelist.load(file) if file else None
        except UserError as error:
            self._faults.report("prices", f"Your price list was not applied: {error}")

    def _record(self, exchange: Exchange) -> None:
        self._reload_own_prices()
        self.under_way.pop(exchange, None)
        try:
            entry = self._accountant.entry(exchange)
        except BaseException as error:
            message = f"A call could not be metered, and is recorded without counts: {describe(error)}"
            self._faults.report("meter", message, exchange.credentials())
            exchange.drop_content(f"not metered: {type(error).__name__}")
            entry = self._accountant.entry(exchange)
        try:
            entry.row["id"] = self.patiently(lambda: self.writer.write(entry))
        except BaseException:
            spent = spending.of_row(entry.row)
            self.unstored.append(spending.UnstoredCall(entry.thread.session, exchange.started_at, spent))
            raise
        self._file.check()  # after the write: the open file still serves budgets and the guard
        self.recorded += 1
        if self.listeners:
            thread = entry.thread
            row = {**entry.row, "kind": thread.kind, "purpose": thread.purpose, "parent_thread": thread.parent}
            record = queries.call_json(row, entry.tool_calls)
            for listener in self.listeners:
                listener(record)

    def _unrecognised_row(self, exchange: Exchange) -> UnrecognisedRow:
        return UnrecognisedRow(
            started_at=exchange.started_at,
            run=self._config.run,
            label=exchange.target.label,
            method=exchange.method,
            url=without_secrets(exchange.url or exchange.target.path),
            status=exchange.status,
            request_bytes=exchange.request_bytes,
            reply_bytes=exchange.reply_bytes,
        )

    def _record_unrecognised(self, row: UnrecognisedRow, credentials: list[str]) -> None:
        self.patiently(lambda: self.writer.add_unrecognised(row, credentials))
        self._file.check()
        self.unrecognised += 1

    def _lose(self, why: str) -> None:
        self.lost += 1
        self._faults.report("lost", f"A record was lost: {why}.")

    def _save_faults(self) -> None:
        for kind, (message, count) in self._faults.unsaved().items():
            try:
                self.writer.add_fault(kind, message, count)
            except sqlite3.Error:
                return  # they stay unsaved, and health still shows them
            self._faults.saved(kind, count)
