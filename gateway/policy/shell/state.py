"""What is known while a command is read: values and their origins, the shell's scope, and the actions so far."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from gateway.policy.actions import CURRENT_BRANCH, UNRESOLVED, Action, Fetch, Place, Touch, Unknown
from gateway.policy.shell.past import Past
from gateway.policy.windows.paths import from_posix

type Access = Literal["read", "write", "delete"]
type Folders = tuple[str, ...]
type Jumps = tuple[tuple[str, str], ...]  # `return`, `break`, `continue` or `exit`, and the folder it was made in

MAX_DEPTH = 40
MAX_FOLDERS = 8
MAX_TEXT = 1_000_000
BUDGET = 60_000  # steps for one call; a word costs one, and so do 100 characters
TEMPORARY = "/tmp/tmp." + UNRESOLVED
STDIN = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
_DEVICES = {f"/dev/{name}" for name in ("null", "zero", "stdin", "stdout", "stderr", "tty", "random", "urandom")}


class TooComplex(Exception):
    pass


class Value(NamedTuple):
    """A word, or the content of a pipe or a file."""

    text: str = UNRESOLVED
    programs: frozenset[str] = frozenset()  # whose output went into it
    sources: frozenset[str] = frozenset()  # the files and "$VARIABLES" that went into it
    stored: bool = False  # it is just the content of files that were there before

    def saying(self, text: str) -> "Value":
        return Value(text, self.programs, self.sources)


EMPTY = Value("")


def joined(values: Iterable[Value], separator: str = "") -> Value:
    parts = [value for value in values if value != EMPTY or separator]
    if len(parts) == 1:
        return parts[0]
    if not parts:
        return EMPTY
    texts, programs, sources, stored = zip(*parts, strict=True)
    if sum(map(len, texts)) > MAX_TEXT:
        raise TooComplex
    return Value(separator.join(texts), EMPTY.programs.union(*programs), EMPTY.sources.union(*sources), all(stored))


@dataclass(slots=True)
class Scope:
    cwd: str
    variables: dict[str, list[Value]] = field(default_factory=dict)  # a plain variable is an array of one
    arguments: list[Value] | None = None  # $0, $1...
    folders: tuple[str, ...] = ()  # pushd's stack
    remote: bool = False  # on another machine or in a container, whose paths are not ours
    others: Folders = ()  # where the shell is instead, if an earlier `cd` did not run
    jumps: Jumps = ()  # those that have not landed yet
    mounts: tuple[tuple[str, str], ...] = ()  # a container's folder, and ours that it stands for

    @property
    def where(self) -> Folders:
        return (self.cwd, *self.others)

    def move(self, folders: Folders) -> None:
        """With no folder, what follows cannot be reached; it is still judged, where the shell last was."""
        folders = tuple(dict.fromkeys(folders))
        if len(folders) > MAX_FOLDERS:  # keep the newest and the oldest; the rest are like a `cd` to a computed path
            half = MAX_FOLDERS // 2
            rest = folders[half - 2 : -half]
            top = posixpath.commonpath(rest).partition(UNRESOLVED)[0].rstrip("/")
            if not all(f"{folder}/".startswith(top + "/") for folder in rest):
                top = top.rpartition("/")[0]
            kept = [top] if top in rest else []
            folders = tuple(dict.fromkeys((*folders[: half - 2], *kept, f"{top}/{UNRESOLVED}", *folders[-half:])))
        if folders:
            self.cwd, self.others = folders[0], folders[1:]


class ShellReader(ABC):
    """Gathers the actions of one call."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.actions: list[Action] = []
        self.files: dict[str, Value] = {}  # what the command itself has written so far
        self.branch = CURRENT_BRANCH  # or the one that the command has switched to
        self.steps = 0
        self.aliases: dict[str, str] = {}  # those that the command itself has defined, links included
        self.following: set[str] = set()  # the aliases and tasks that are being read
        self.past = Past()
        self.depends_on_past = False
        self.recalled: list[str] = []

    @abstractmethod
    def shell(self, text: str, scope: Scope, stdin: Value | None) -> Value:
        """Reads shell text, and gives its output."""

    @abstractmethod
    def run(self, argv: list[Value], scope: Scope, stdin: Value | None) -> Value:
        """Reads one program's start, and gives its output."""

    @abstractmethod
    def code(self, language: str, code: str, scope: Scope) -> None:
        """Reads a snippet in another language."""

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > BUDGET:
            raise TooComplex

    def fork(self, scope: Scope) -> Scope:
        self.spend(1 + len(scope.variables) // 50)
        return replace(scope, variables=dict(scope.variables), jumps=())

    def unknown(self, why: str) -> None:
        self.actions.append(Unknown(why))

    def content(self, path: str) -> Value | None:
        """Of a file that this command or an earlier call wrote."""
        self.depends_on_past = True
        if path in self.files or path not in self.past.files:
            return self.files.get(path)
        self.recalled.append(path)
        return self.past.files[path]

    def path(self, text: str, scope: Scope) -> str:
        self.spend(1 + (len(text) + len(scope.cwd)) // 100)
        text = from_posix(text, self.place)
        return "/" + posixpath.normpath(posixpath.join(scope.cwd, text)).lstrip("/")

    def touch(self, access: Access, text: str, scope: Scope, recursive: bool = False) -> None:
        if not text:
            return
        path = self.path(text, scope)
        if scope.remote:
            for inside, ours in scope.mounts:
                if f"{path}/".startswith(inside + "/"):
                    self.actions.append(Touch(access, posixpath.normpath(ours + path.removeprefix(inside)), recursive))
            return
        if access != "delete" and (path in _DEVICES or path.startswith("/dev/fd/")):
            return
        # A folder that `cd` could not follow is kept as an UNRESOLVED part at the end of the last known one.
        lost = text[0] == UNRESOLVED or (text[0] != "/" and scope.cwd.endswith("/" + UNRESOLVED))
        if lost and not text.strip(UNRESOLVED + "/*."):
            if access == "delete" and recursive:
                self.unknown("a folder whose path is computed would be deleted")
            return
        self.depends_on_past |= text[0] != "/" or path.startswith(self.place.cwd)  # the shell may be elsewhere
        self.actions.append(Touch(access, path, recursive))
        is_the_link_itself = access == "delete" and not text.endswith("/")
        self.spend(len(self.aliases) // 50)
        for link, target in (self.past.aliases | self.aliases).items():
            if path.startswith(link + "/") or (path == link and not is_the_link_itself):
                self.recalled.append(link)
                self.actions.append(Touch(access, target + path.removeprefix(link), recursive))

    def read(self, text: str, scope: Scope, recursive: bool = False) -> Value:
        self.touch("read", text, scope, recursive)
        path = self.path(text, scope)
        if path == "/dev/null":
            return EMPTY
        known = self.content(path) or Value(stored=True)
        if scope.remote or path.startswith("/dev/fd/"):
            return known
        return known._replace(sources=known.sources | {path})

    def write(self, text: str, content: Value, scope: Scope, append: bool = False) -> None:
        self.touch("write", text, scope)
        path = self.path(text, scope)
        if path not in _DEVICES:
            self.files[path] = joined([self.content(path) or EMPTY, content]) if append else content
            self.spend(len(self.files[path].text) // 1000)

    def connect(self, url: str, method: str = "GET") -> None:
        self.spend(1)
        self.actions.append(Fetch(url, method, incidental=True))

    def fetch(self, url: str, method: str = "GET", sends: Iterable[str] = ()) -> None:
        sent = tuple(sorted(set(sends)))
        self.spend(1 + len(sent) // 10)
        self.actions.append(Fetch(url if "://" in url else "http://" + url, method.upper(), sent))
