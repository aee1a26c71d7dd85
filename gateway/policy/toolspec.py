"""What a harness's profile says about a tool, and the actions that follow from a call's arguments."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from gateway.base.userfiles import Strict
from gateway.policy import patches
from gateway.policy.actions import UNRESOLVED, Action, Fetch, Place, Run, Touch, Unknown
from gateway.policy.edits import Edit, hunk_edit, patch_edits
from gateway.policy.format import Words
from gateway.policy.shell import argv_actions, code_actions, shell_actions
from gateway.policy.windows.paths import from_posix
from gateway.wire.jsonio import Json, arr, obj, string

_URL = re.compile(r"https?://[^\s<>\"'`]+", re.I)
_HOME = re.compile(r"(~|\$HOME|\$\{HOME\})(?=/|$)")
_LEADING_CD = re.compile(r"""\s*cd\s+(?:'([^']*)'|"([^"]*)"|([^\s;&]+))\s*(?:&&|;|\n)""")
_PATCH_PROGRAMS = ("apply_patch", "applypatch")
_ENDS_LINE = re.compile("[\r\x03\x04\x15\x1a]")
_EDITS_LINE = re.compile("[\x01\x02\x08\x0b\x17\x19\x7f]")
_KEYS = {"enter": "\n", "return": "\n", "space": " ", "tab": "\t", "bspace": "\x7f", "backspace": "\x7f"}


class ToolSpec(Strict):
    """Most keys list arguments: `a.b` is nested, `a.*` is each item of a list, `.` is a free-form tool's text."""

    names: Words = Field(default=[])
    like: re.Pattern[str] | None = None  # for tools that no profile names; searched in the name in snake case
    when: dict[str, re.Pattern[str]] = Field(default={})  # an argument -> what its whole value must be
    shell: Words = Field(default=[])  # a command line, or a program and its arguments
    interpreter: Words = Field(default=[])  # the program that is given that command line
    cwd: Words = Field(default=[])
    keeps_folder: bool = False  # the next call starts where this one ended
    folder_reset: re.Pattern[str] | None = None  # in a result: the shell is back in the workspace
    typed: Words = Field(default=[])  # text, or a list of keys, for a running process
    typed_hex: Words = Field(default=[])
    read: Words = Field(default=[])
    search: Words = Field(default=[])  # a folder that is read throughout; by default the working directory
    write: Words = Field(default=[])
    content: Words = Field(default=["content", "contents", "file_text"])  # all of the file that is written
    old: Words = Field(default=["old_string", "oldString", "old_str", "old_text", "oldText"])  # what an edit replaces
    new: Words = Field(default=["new_string", "newString", "new_str", "new_text", "newText", "insert_text"])
    edits: Words = Field(default=["edits.*"])  # several edits, each with its `old` and `new`
    hunks: Words = Field(default=["diff"])  # a patch of that one file
    delete: Words = Field(default=[])
    patch: Words = Field(default=[])
    fetch: Words = Field(default=[])
    method: Words = Field(default=[])
    fetch_in: Words = Field(default=[])  # prose with URLs in it
    acts_as: str = ""  # a command with the same effect, so that a rule about it covers the tool
    code: Words = Field(default=[])
    language: str = "python"  # of that code, unless an argument named `language` says otherwise
    module: str = ""  # from which Python code imports the harness's tools
    functions: dict[str, list[str]] = Field(default={})  # in that module, with their parameters in order
    script: Words = Field(default=[])  # JavaScript that calls other tools through `tools`
    repl: dict[str, Annotated[list[str], Field(min_length=2)]] | None = None  # that script's helpers, if it is a REPL
    calls: Words = Field(default=[])  # the name of another tool to call
    passing: Words = Field(default=[])  # and its arguments

    @property
    def inert(self) -> bool:
        return self.model_fields_set <= {"names", "like", "when"}

    @cached_property
    def only_runs(self) -> bool:
        """Whether all that it does follows from its commands."""
        return self.model_fields_set <= {"names", "like", "when", "shell", "interpreter", "cwd", "keeps_folder"}

    def applies(self, arguments: Json) -> bool:
        for key, pattern in self.when.items():
            value = next(iter(pick(arguments, [key])), "")
            text = str(value).lower() if isinstance(value, str | bool) else ""
            if UNRESOLVED not in text and not pattern.fullmatch(text.strip()):
                return False
        return True

    def actions(
        self, arguments: Json, place: Place, guessed: bool, commands: list[Json], dialect: str = "bash"
    ) -> Iterator[Action]:
        """`guessed`: the tool may not be this one, so only what its arguments state counts.
        `commands`: the values of `shell` that no other spec has read."""
        for here in [_moved(place, folder) for folder in texts(arguments, self.cwd)] or [place]:
            yield from self._runs(arguments, commands, dialect, here)
            yield from self._touches(arguments, here, guessed)
        for url in texts(arguments, self.fetch):
            method = next(iter(texts(arguments, self.method)), "GET").upper()
            yield Unknown("the URL is computed") if url.startswith(UNRESOLVED) else Fetch(url.strip(), method)
        for prose in texts(arguments, self.fetch_in):
            yield from (Fetch(url.rstrip(".,;:!?)]")) for url in _URL.findall(prose))

    def _runs(self, arguments: Json, commands: list[Json], dialect: str, place: Place) -> Iterator[Action]:
        interpreters = texts(arguments, self.interpreter)
        for program in interpreters:
            dialect = _dialect_of(program)
        for command in commands:
            yield from _command(command, place, dialect)
            for program in interpreters:
                if dialect == "bash" and not program.endswith("sh") and isinstance(command, str):
                    yield from argv_actions([program, "-c", command], place)
        for keys in pick(arguments, self.typed):
            yield from _typed(keys if isinstance(keys, str) else "".join(map(_key, arr(keys))), place)
        for codes in pick(arguments, self.typed_hex):
            digits = "".join(string(code).lower().removeprefix("0x").zfill(2) for code in arr(codes))
            yield from _typed(bytes.fromhex(digits).decode(errors="replace"), place)
        for code in texts(arguments, self.code):
            language = next(iter(texts(arguments, ["language"])), self.language).lower()
            if UNRESOLVED in code:
                yield Unknown("the code is computed")
            if language in ("sh", "bash", "zsh", "shell"):
                yield from _command(code, place)
            else:
                yield from code_actions(language, code, place)
        if self.acts_as:
            yield from shell_actions(self.acts_as, place)

    def _touches(self, arguments: Json, place: Place, guessed: bool) -> Iterator[Action]:
        for path in texts(arguments, self.read):
            yield _touch("read", path, place)
        for path in texts(arguments, self.search) or (["."] if self.search and not guessed else []):
            yield _touch("read", path, place, recursive=True)
        for path in texts(arguments, self.write):
            yield _touch("write", path, place)
            if place.memory:
                for edit in self._edits(arguments, path):
                    place.memory.note(edit._replace(path=absolute(path, place)))
        for path in texts(arguments, self.delete):
            yield _touch("delete", path, place, recursive=True)
        for patch in texts(arguments, self.patch):
            yield from _patch(patch, place)

    def _edits(self, arguments: Json, path: str) -> Iterator[Edit]:
        for part in [arguments, *pick(arguments, self.edits)]:
            if obj(part).get("path", path) != path:
                continue
            old = "".join(texts(part, self.old)[:1])
            new = "".join(texts(part, self.new)[:1])
            if old or new:
                yield Edit(path, new, old)
            yield from (Edit(path, content) for content in texts(part, self.content))
            yield from (hunk_edit(path, hunks.splitlines()) for hunks in texts(part, self.hunks))


def pick(arguments: Json, keys: list[str]) -> list[Json]:
    found: list[Json] = []
    for key in keys:
        if key == ".":
            values = [arguments] if isinstance(arguments, str) else []
        elif isinstance(arguments, dict) and key.partition(".")[0] not in arguments:
            continue
        else:
            values = [arguments]
            for step in key.split("."):
                values = [item for value in values for item in _inside(value, step)]
        found += [value for value in values if value is not None and value != ""]
    return found


def texts(arguments: Json, keys: list[str]) -> list[str]:
    if not keys:
        return []
    return [item for value in pick(arguments, keys) for item in arr(value) or [value] if isinstance(item, str)]


def _inside(value: Json, step: str) -> list[Json]:
    if value == UNRESOLVED:
        return [value]
    return arr(value) if step == "*" else [obj(value).get(step)]


def absolute(path: str, place: Place) -> str:
    path = from_posix(path.strip().removeprefix("file://"), place)
    if found := _HOME.match(path):
        path = place.home + path[found.end() :]
    return "/" + posixpath.normpath(posixpath.join(place.cwd, path)).lstrip("/")


def _moved(place: Place, folder: str) -> Place:
    cwd = "/" + UNRESOLVED if folder.startswith(UNRESOLVED) else absolute(folder, place)
    return replace(place, cwd=cwd)


def _touch(access: Literal["read", "write", "delete"], path: str, place: Place, recursive: bool = False) -> Action:
    if path.startswith(UNRESOLVED):
        return Unknown("the path is computed")
    return Touch(access, absolute(path, place), recursive)


def _patch(patch: str, place: Place) -> Iterator[Action]:
    if UNRESOLVED in patch:
        yield Unknown("the patch is computed")
    for access, path in patches.changes(patch):
        yield _touch(access, path, place)
    if place.memory:
        for edit in patch_edits(patch):
            place.memory.note(edit._replace(path=absolute(edit.path, place)))


def _dialect_of(interpreter: str) -> str:
    name = re.split(r"[\\/]", interpreter.lower())[-1].removesuffix(".exe")
    return {"pwsh": "powershell", "powershell": "powershell", "cmd": "cmd"}.get(name, "bash")


def _command(command: Json, place: Place, dialect: str = "bash") -> Iterator[Action]:
    words = [command] if isinstance(command, str) else command
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        yield Unknown("the command is not text")
        return
    if not words:
        return
    if any(UNRESOLVED in word for word in words):
        yield Unknown("the command is computed")
    if len(words) == 1 and dialect != "bash" and not words[0].startswith(_PATCH_PROGRAMS):
        yield from code_actions(dialect, words[0], place)
        return
    for action in shell_actions(words[0], place) if len(words) == 1 else argv_actions(words, place):
        yield action
        if isinstance(action, Run) and action.program in _PATCH_PROGRAMS:
            moved = _LEADING_CD.match(words[-1])
            here = _moved(place, "".join(moved.groups(""))) if moved else place
            yield from _patch(action.stdin or "\n".join(action.args) or UNRESOLVED, here)


def _key(name: Json) -> str:
    text = string(name)
    if re.fullmatch("[Cc]-[A-Za-z]", text):
        return "\n" if text[2] in "jJ" else chr(ord(text[2].upper()) - ord("@"))
    return _KEYS.get(text.lower(), text)


def _typed(text: str, place: Place) -> Iterator[Action]:
    """The process is not known, so the text is read as input to a shell and, if it calls something, to Python."""
    text = _ENDS_LINE.sub("\n", text)
    if not any(letter.isalnum() or letter == UNRESOLVED for letter in text):
        return
    if _EDITS_LINE.search(text):
        yield Unknown("the line is edited as it is typed")
    yield from _command(text, place)
    if re.search(r"\w\(", text):
        yield from (action for action in code_actions("python", text, place) if not isinstance(action, Unknown))
