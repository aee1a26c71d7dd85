"""Works out what earlier calls left behind, by reading each once, as the guard read it when it was made."""

import threading
from copy import copy
from dataclasses import fields, replace

from gateway.policy.actions import UNRESOLVED, Action, Fetch, Place, Run, Touch
from gateway.policy.edits import Edit, patch_edits
from gateway.policy.shell.past import CommandReading, Past, Read
from gateway.policy.shell.state import Value
from gateway.policy.tools import Toolbox
from gateway.policy.toolspec import absolute
from gateway.policy.verdict import Origin, Passage
from gateway.wire.view import ToolCall

MAX_FILES = 1000
MAX_FILE = 200_000  # characters
MAX_CHARACTERS = 4_000_000  # of all files
MAX_NAMES = 200  # of each kind: variables, functions, aliases, downloads
MAX_VALUE = 20_000
MAX_SOURCES = 10  # URLs of one file
_DOWNLOADERS = frozenset(["curl", "wget", "fetch", "http", "https", "xh", "aria2c", "nc", "ncat", "socat"])


class _Gatherer:
    """The memory with which an earlier call is read: it gathers what that call left behind."""

    def __init__(self, past: Past) -> None:
        self._past = past
        self.readings: list[CommandReading] = []
        self.edits: list[Edit] = []

    def actions(self, read: Read, place: Place) -> list[Action]:
        reading = read(self._past)
        self.readings.append(reading)
        for action in reading.actions:
            if isinstance(action, Run) and action.stdin and _applies_a_diff(action):
                here = replace(place, cwd=reading.left.folder)
                self.edits += [edit._replace(path=absolute(edit.path, here)) for edit in patch_edits(action.stdin)]
        return reading.actions

    def note(self, edit: Edit) -> None:
        self.edits.append(edit)


class Leftovers:
    """A digest of the transcript. When it is full, what was set longest ago is forgotten."""

    def __init__(self, toolbox: Toolbox, place: Place, past: Past | None = None) -> None:
        self._toolbox = toolbox
        self._place = place
        self._past = past or Past()
        self._characters = sum(len(content.text) for content in self._past.files.values())
        self._unanswered: list[Passage] = []  # calls that may yet turn out to have been refused
        self._lock = threading.Lock()

    def add(self, passage: Passage) -> None:
        with self._lock:
            if passage.is_call and self._toolbox.may_act(passage.tool):
                self._unanswered.append(passage)
            elif passage.origin in (Origin.TOOL, Origin.GATEWAY):
                self._answer(passage)

    def past(self) -> Past:
        """A copy. A call that has no result by now is taken to have run."""
        with self._lock:
            while self._unanswered:
                self.learn(_call_of(self._unanswered.pop(0)))
            return Past(*(copy(getattr(self._past, part.name)) for part in fields(Past)))

    def _answer(self, result: Passage) -> None:
        for call in self._unanswered:
            if (call.call_id or call.tool) == (result.call_id or result.tool):
                self._unanswered.remove(call)
                if result.origin is Origin.TOOL:
                    self.learn(_call_of(call), result.text)
                return

    def learn(self, call: ToolCall, result: str = "") -> None:
        """Takes in a call that ran."""
        shell = self._toolbox.lasting_shell(call.name)
        gatherer = _Gatherer(self._past if shell else replace(self._past, folder=""))
        uses = self._toolbox.read(call, replace(self._place, memory=gatherer))
        for action in (action for use in uses for action in use.actions):
            if isinstance(action, Touch) and action.access == "delete" and not gatherer.readings:
                self._forget(action.path)
        for reading in gatherer.readings:
            self._keep(reading)
            if shell:
                self._past.folder = reading.left.folder
        if shell and shell.folder_reset and shell.folder_reset.search(result):
            self._past.folder = ""
        for edit in dict.fromkeys(gatherer.edits):  # several profiles may describe one tool
            before = self._past.files.get(edit.path) if edit.old is not None else None
            before = before or Value("")
            self._keep_file(edit.path, before.saying(edit.applied_to(before.text)))

    def _keep(self, reading: CommandReading) -> None:
        left = reading.left
        fetches = [fetch for name in reading.recalled for fetch in self._past.downloads.get(name, ())]
        fetches += [Fetch(action.url[:MAX_VALUE]) for action in reading.actions if isinstance(action, Fetch)]
        for path, content in left.files.items():
            if path.startswith("/dev/"):
                continue
            self._keep_file(path, content)
            if content.programs & _DOWNLOADERS:
                _update(self._past.downloads, {path: fetches[:MAX_SOURCES]})
        variables = {name: values for name, values in left.variables.items() if _size(values) <= MAX_VALUE}
        _update(self._past.variables, variables)
        _update(self._past.functions, left.functions)
        _update(self._past.aliases, {name: text[:MAX_VALUE] for name, text in left.aliases.items()})

    def _keep_file(self, path: str, content: Value) -> None:
        """Content that is not known counts as a file that was there before, unless it was downloaded."""
        self._forget(path)
        text = content.text[:MAX_FILE]
        is_opaque = not text.strip(UNRESOLVED + "\n")
        self._past.files[path] = Value(text, content.programs & _DOWNLOADERS, content.sources, stored=is_opaque)
        self._characters += len(text)
        while len(self._past.files) > MAX_FILES or self._characters > MAX_CHARACTERS:
            self._forget(next(iter(self._past.files)))

    def _forget(self, path: str) -> None:
        if content := self._past.files.pop(path, None):
            self._characters -= len(content.text)


def _call_of(passage: Passage) -> ToolCall:
    return ToolCall(passage.call_id, passage.tool, passage.text)


def _applies_a_diff(run: Run) -> bool:
    return run.program == "patch" or (run.program == "git" and run.subcommand[:1] == ("apply",))


def _size(values: list[Value]) -> int:
    return sum(1 + len(value.text) for value in values)


def _update[T](known: dict[str, T], new: dict[str, T]) -> None:
    for name, value in new.items():
        known.pop(name, None)
        known[name] = value
    for name in list(known)[:-MAX_NAMES]:
        del known[name]
