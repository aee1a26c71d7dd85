"""Importing transcripts in batches. The store is locked only while a batch is written, so a gateway can go on."""

import sqlite3
from collections.abc import Iterator, Mapping
from dataclasses import replace

from gateway.base.errors import UserError
from gateway.config.options import Config
from gateway.harnesses.history.events import Event
from gateway.harnesses.profile import GENERIC, Profile
from gateway.meter import pricelist, threads
from gateway.record.history.calls import Transcriber
from gateway.record.history.sources import TranscriptSource, problem
from gateway.store import transcripts
from gateway.store.library import Database
from gateway.store.transcripts import TranscriptWriter, Version
from gateway.store.writer import Entry

_BATCH = 200  # calls


class Importer:
    def __init__(self, db: Database, config: Config, profiles: Mapping[str, Profile]) -> None:
        self.writer = TranscriptWriter(db, config.bodies)
        self.skipped_lines = 0
        self.problems: list[str] = []
        self._db = db
        self._keep_bodies = config.bodies
        self._profiles = profiles
        self._own_prices = pricelist.load(config.prices) if config.prices else None

    def add(self, source: TranscriptSource) -> None:
        """A transcript that has changed is read from its start, and only its new calls are written."""
        profile = self._profiles.get(source.harness) or self._profiles[GENERIC]
        transcriber = Transcriber(source.harness, profile, self._own_prices, self._session_of)
        problems = len(self.problems)
        batch: list[Entry] = []
        for entry in transcriber.entries(self._events(source)):
            entry.row["label"] = source.label
            batch.append(entry)
            if len(batch) == _BATCH:
                self._write(batch, transcriber, None)
                batch = []
        was_read_whole = len(self.problems) == problems
        self._write(batch, transcriber, source.version._replace(folder=transcriber.folder) if was_read_whole else None)
        self.skipped_lines += transcriber.skipped

    def _events(self, source: TranscriptSource) -> Iterator[Event]:
        try:
            yield from source.events()
        except (OSError, sqlite3.Error) as error:
            self.problems.append(problem(source.path, error))
        except UserError as error:
            self.problems.append(str(error))

    def _write(self, batch: list[Entry], transcriber: Transcriber, finished: Version | None) -> None:
        attribution = transcriber.attribution
        if not self._keep_bodies:
            attribution = replace(attribution, prompt=None)
        self.writer.write_batch(batch, attribution, finished)

    def _session_of(self, key: str) -> str:
        return transcripts.session_with_key(self._db, key) or threads.session_id(None, key)
