"""Finding transcripts: in the harnesses' usual places, or under a path."""

import hashlib
import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gateway.base.errors import UserError
from gateway.harnesses.history import chat_log, foreign, harbor, message_tables, message_tree, rollout
from gateway.harnesses.history.events import Event, Whereabouts
from gateway.harnesses.history.layout import HistoryLayout
from gateway.harnesses.profile import Profile
from gateway.store import harness_database
from gateway.store.transcripts import Version

_LINE_FORMATS = {"message-tree": message_tree.read, "rollout": rollout.read, "chat-log": chat_log.read}
_SUFFIXES = (".jsonl", ".json", ".db")
_SQLITE = b"SQLite format 3\0"
_START = 1 << 16  # bytes in which a format is recognised
_DATE = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d(-\d\d\b)?")
_MESSAGE_BYTES = 4000  # a guess, for the progress bar


@dataclass(frozen=True, slots=True)
class TranscriptSource:
    """One transcript: a file, or a session in a database."""

    harness: str
    path: Path
    version: Version
    size: int
    events: Callable[[], Iterable[Event]]
    label: str | None = None  # a Harbor trial's


class SourceFinder:
    def __init__(self, profiles: Mapping[str, Profile], stamps: Mapping[str, str]) -> None:
        self.changed: list[TranscriptSource] = []
        self.unchanged = 0
        self.problems: list[str] = []
        self.harbor_trials = 0
        self.without_trajectory = 0
        self._layouts = {name: profile.history for name, profile in profiles.items() if profile.history}
        self._stamps = stamps

    @property
    def transcripts(self) -> int:
        return len(self.changed) + self.unchanged

    def usual_folders(self) -> list[tuple[str, Path]]:
        """Each with its harness."""
        folders = []
        for harness, layout in self._layouts.items():
            named = os.environ.get(layout.variable)
            folders += [(harness, Path(folder).expanduser()) for folder in ([named] if named else layout.folders)]
        return folders

    def add_usual(self) -> None:
        for harness, folder in self.usual_folders():
            files = [file for pattern in self._layouts[harness].files for file in folder.glob(pattern)]
            self._add_files(files, harness)

    def add_path(self, path: Path) -> bool:
        """Whether it is a transcript, or a folder that has one."""
        before = self.transcripts
        files = [file for file in path.rglob("*") if file.suffix in _SUFFIXES] if path.is_dir() else [path]
        trials = set(self.add_harbor_trials(files))
        # A trial's folder may also hold the harness's own transcript of the same calls.
        self._add_files([file for file in files if trials.isdisjoint(file.parents)], None)
        return self.transcripts > before or bool(trials)

    def add_harbor_trials(self, files: Iterable[Path]) -> list[Path]:
        """Returns their folders."""
        results = harbor.trial_results(files)
        self.harbor_trials += len(results)
        for file in results:
            try:
                self._add_trial(file)
            except UserError as error:
                self.problems.append(str(error))
            except OSError as error:
                self.problems.append(problem(file, error))
        return [file.parent for file in results]

    def _add_trial(self, result: Path) -> None:
        trial = foreign.load(result, harbor.HarborTrial)
        statuses = [file.stat() for file in harbor.trajectory_files(result.parent, trial)]
        if not statuses:
            self.without_trajectory += 1
            return
        size = sum(status.st_size for status in statuses)
        version = Version(_key(result, trial.id), f"{size} {max(status.st_mtime_ns for status in statuses)}")
        if not self._is_known(version):
            events = partial(harbor.events, result.parent, trial)
            self.changed.append(TranscriptSource(trial.agent_info.name, result, version, size, events, trial.label))

    def _add_files(self, files: list[Path], harness: str | None) -> None:
        for file in sorted(filter(os.path.isfile, files), key=_originals_first):
            try:
                self._add_file(file, harness)
            except (OSError, sqlite3.Error) as error:
                self.problems.append(problem(file, error))

    def _add_file(self, file: Path, harness: str | None) -> None:
        status = file.stat()
        version = Version(_key(file), f"{status.st_size} {status.st_mtime_ns}")
        if self._is_known(version):
            return
        harness = harness or self._recognise(file)
        if harness is None:
            return
        layout = self._layouts[harness]
        if layout.format in _LINE_FORMATS:
            events = partial(_LINE_FORMATS[layout.format], file, layout)
            self.changed.append(TranscriptSource(harness, file, version, status.st_size, events))
        else:
            self._add_database(file, harness)

    def _add_database(self, file: Path, harness: str) -> None:
        roots: dict[str | None, str] = {}
        for session in harness_database.sessions(file):
            root = roots[session.id] = roots.get(session.parent) or session.parent or session.id
            version = Version(_key(file, session.id), f"{session.messages} {session.changed}")
            if self._is_known(version):
                continue
            agent = session.id if session.parent else ""
            parent = session.parent if session.parent != root else None
            place = Whereabouts(root, agent, parent or "", folder=session.folder)
            events = partial(_session_events, file, session.id, place)
            self.changed.append(TranscriptSource(harness, file, version, session.messages * _MESSAGE_BYTES, events))

    def _is_known(self, version: Version) -> bool:
        is_known = self._stamps.get(version.key) == version.stamp
        self.unchanged += is_known
        return is_known

    def _recognise(self, file: Path) -> str | None:
        with file.open("rb") as opened:
            start = opened.read(_START)
        is_database = start.startswith(_SQLITE)
        text = harness_database.schema(file) if is_database else start.decode(errors="replace")
        return next((name for name, layout in self._layouts.items() if _fits(layout, text, is_database)), None)


def problem(file: Path, error: Exception) -> str:
    return f"Cannot read {file}: {getattr(error, 'strerror', None) or error}."


def _fits(layout: HistoryLayout, text: str, is_database: bool) -> bool:
    return is_database == (layout.format not in _LINE_FORMATS) and bool(layout.recognise.search(text))


def _session_events(file: Path, session: str, place: Whereabouts) -> Iterator[Event]:
    yield place
    yield from message_tables.read(harness_database.messages(file, session))


def _key(file: Path, session: str = "") -> str:
    return hashlib.sha256(os.fsencode(f"{os.path.abspath(file)}\0{session}")).hexdigest()[:24]


def _originals_first(file: Path) -> tuple[int, str, float]:
    """Forks and sub-agents repeat calls, which count for the transcript that is read first."""
    date = _DATE.search(file.name)
    return len(file.parts), date[0] if date else "", os.path.getmtime(file)
