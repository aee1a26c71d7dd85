"""Egress rows on their way to the store: written as they open, while they last, and when they end."""

import asyncio
import time
from dataclasses import replace
from functools import partial

from gateway.config.options import Config
from gateway.record.recorder import Recorder
from gateway.store.egress import Connection, EgressWriter
from gateway.store.rows import CallRecord

_REFRESH_SECONDS = 1


class Ledger:
    def __init__(self, config: Config, recorder: Recorder) -> None:
        self._recorder = recorder
        self._run = config.run
        self._writer = EgressWriter(recorder.writer.db, config.run, config.bodies)
        self._open: dict[Connection, tuple[object, ...] | None] = {}  # each with what was last written of it
        self._used = False
        recorder.listeners.append(self._call_recorded)

    def open(self, host: str, port: int, kind: str, label: str | None) -> Connection:
        row = Connection(host, port, kind, label, self._run)
        self._open[row] = None
        self._used = True
        return row

    def close(self, row: Connection | None, keep: bool = True) -> None:
        """Without `keep` the row is dropped, as a tunnel's is once each request inside it has a row."""
        if row is None or row not in self._open:
            return
        del self._open[row]
        row.ended_at = time.time()
        if keep:
            self._defer(partial(self._writer.write, [replace(row)]))
        else:
            self._defer(partial(self._writer.drop, row.uid))

    def refresh(self) -> None:
        changed = []
        for row, written in self._open.items():
            state = row.verdict, row.status, row.bytes_out, row.bytes_in
            if state != written:
                self._open[row] = state
                changed.append(replace(row))
        if changed:
            self._defer(partial(self._writer.write, changed))

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            self.refresh()

    def close_all(self) -> None:
        for row in list(self._open):
            self.close(row)

    def _defer(self, job: "partial[None]") -> None:
        self._recorder.defer(partial(self._recorder.patiently, job))

    def _call_recorded(self, call: CallRecord) -> None:
        if self._used:
            self._recorder.patiently(partial(self._writer.tie_around, call["id"]))
