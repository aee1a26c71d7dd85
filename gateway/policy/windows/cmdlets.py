"""What PowerShell's own commands read, write, delete and fetch."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field

from gateway.policy.actions import UNRESOLVED
from gateway.policy.shell.state import EMPTY, Scope, ShellReader, Value, joined
from gateway.policy.windows.paths import neutral

type Values = list[Value]

_ALIASES = {
    "remove-item": "rm ri del erase rd rmdir",
    "get-childitem": "ls dir gci",
    "get-item": "gi",
    "resolve-path": "rvpa",
    "get-content": "cat type gc",
    "add-content": "ac",
    "clear-content": "clc",
    "new-item": "ni mkdir md",
    "copy-item": "cp copy cpi",
    "move-item": "mv move mi",
    "rename-item": "ren rni",
    "set-location": "cd chdir sl",
    "push-location": "pushd",
    "pop-location": "popd",
    "get-location": "pwd gl",
    "write-output": "echo write",
    "where-object": "? where",
    "foreach-object": "% foreach",
    "select-object": "select",
    "sort-object": "sort",
    "select-string": "sls",
    "tee-object": "tee",
    "invoke-webrequest": "iwr",
    "invoke-restmethod": "irm",
    "invoke-expression": "iex",
    "invoke-command": "icm",
    "start-process": "start saps",
    "stop-process": "kill spps",
    "get-process": "ps gps",
    "stop-service": "spsv",
    "set-itemproperty": "sp",
    "remove-itemproperty": "rp",
    "set-alias": "sal new-alias nal",
}
ALIASES = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}
# An abbreviation means the first of these that starts with it.
_PARAMETERS = (
    "recurse", "path", "force", "filter", "include", "exclude", "literalpath", "destination", "value", "uri", "outfile",
    "method", "body", "infile", "headers", "filepath", "argumentlist", "whatif", "confirm", "append", "name",
    "itemtype", "erroraction", "encoding", "pattern", "childpath", "command", "file", "directory", "raw",
    "usebasicparsing", "wait", "nonewline", "nonewwindow", "passthru", "verbose", "hidden", "form", "source",
)  # fmt: skip
_SWITCHES = frozenset([
    "recurse", "force", "whatif", "confirm", "append", "file", "directory", "raw", "usebasicparsing", "wait",
    "nonewline", "nonewwindow", "passthru", "verbose", "hidden",
])  # fmt: skip
_OTHER_SPELLINGS = {"rf": "recurse", "fr": "recurse", "lp": "literalpath", "args": "argumentlist", "wi": "whatif"}
_LISTED_DEEPLY = "get-childitem -recurse"  # among a value's programs: it stands for all beneath it too
_NOT_FILES = ("env:", "variable:", "alias:", "function:")


def _full_name(written: str) -> str:
    name = _OTHER_SPELLINGS.get(written, written)
    if name in _PARAMETERS:
        return name
    return next((parameter for parameter in _PARAMETERS if parameter.startswith(name)), name)


@dataclass
class Cmdlet:
    """One use of a cmdlet, with its arguments bound to parameters."""

    reader: ShellReader
    scope: Scope
    piped: Values
    named: dict[str, Values] = field(default_factory=dict)
    positional: list[Values] = field(default_factory=list)

    def bind(self, arguments: list[Values]) -> None:
        waiting = ""
        for argument in arguments:
            text = argument[0].text if argument else ""
            if text.startswith("-") and text[1:2].isalpha():
                waiting = self._parameter(argument[0])
            elif waiting:
                self.named[waiting] = argument
                waiting = ""
            else:
                self.positional.append(argument)

    def _parameter(self, word: Value) -> str:
        """Gives its name if its value is the next argument."""
        written, _, value = word.text[1:].partition(":")
        name = _full_name(written.lower())
        if value.lower() != "false" and not (name == "whatif" and value and value.lower() != "true"):
            self.named[name] = [word.saying(value)] if value else []
        return "" if value or name in _SWITCHES else name

    def take(self, *names: str) -> Values:
        """The value of one of these parameters, or else the next positional argument."""
        for name in names:
            if self.named.get(name):
                return self.named[name]
        return self.positional.pop(0) if self.positional else []

    def paths(self, *names: str) -> list[str]:
        return self.as_paths(self.take(*names, "path", "literalpath") or self.piped)

    def as_paths(self, values: Values) -> list[str]:
        texts = [value.text for value in values if not value.text.lower().startswith(_NOT_FILES)]
        return [neutral(text, self.reader.place.home) for text in texts]

    def beneath(self, folder: str, default: str) -> list[str]:
        """What -Filter and -Include choose in a folder."""
        chosen = [value.text for name in ("filter", "include") for value in self.named.get(name, [])]
        self.reader.spend(len(chosen))
        if not chosen:
            return [posixpath.join(folder, default) if default else folder]
        return [posixpath.join(folder.removesuffix("/*"), pattern) for pattern in chosen]


def delete(reader: ShellReader, path: str, scope: Scope, recursive: bool) -> None:
    reader.touch("delete", path.removesuffix(".*") if path.endswith("*.*") else path, scope, recursive)
    if recursive and path.startswith(UNRESOLVED) and not scope.remote:
        reader.unknown("a folder whose path is computed would be deleted")


def _remove(call: Cmdlet) -> Values:
    given = call.take("path", "literalpath") + [value for values in call.positional for value in values]
    listed_deeply = not given and any(_LISTED_DEEPLY in value.programs for value in call.piped)
    for folder in call.as_paths(given or call.piped):
        for path in call.beneath(folder, ""):
            delete(call.reader, path, call.scope, "recurse" in call.named or listed_deeply)
    return []


def _list(call: Cmdlet) -> Values:
    given = call.take("path", "literalpath") or call.piped or [Value(".")]
    if given[0].text.lower().startswith("env:"):
        return [Value(sources=frozenset(["$" + (given[0].text[4:].strip("\\/") or "*")]))]
    call.named["filter"] = call.take("filter")
    everything = UNRESOLVED if "exclude" in call.named else "*"
    depth = frozenset([_LISTED_DEEPLY] if "recurse" in call.named else [])
    paths = []
    for folder in call.as_paths(given):
        paths += call.beneath(folder, "" if "*" in posixpath.basename(folder) else everything)
    return [Value(path, depth) for path in paths]


def _narrow(call: Cmdlet) -> Values:
    """Only some of a folder's entries are left."""
    return [value.saying(value.text[:-1] + UNRESOLVED) if value.text.endswith("*") else value for value in call.piped]


def _read(call: Cmdlet) -> Values:
    return [call.reader.read(path, call.scope) for path in call.paths()]


def _search(call: Cmdlet) -> None:
    call.take("pattern")
    for path in call.as_paths(call.take("path", "literalpath")):
        call.reader.read(path, call.scope)


def _write(call: Cmdlet) -> Values:
    paths = call.as_paths(call.take("path", "literalpath", "filepath"))
    content = joined(call.take("value", "inputobject") or call.piped, "\n")
    for path in paths:
        call.reader.write(path, content, call.scope, append="append" in call.named)
    return []


def _append(call: Cmdlet) -> Values:
    call.named["append"] = []
    return _write(call)


def _copy(call: Cmdlet, moves: bool = False) -> Values:
    sources = call.as_paths(call.piped) or call.paths()
    targets = call.as_paths(call.take("destination", "destinationpath")) or ["."]
    for source in sources:
        content = call.reader.read(source, call.scope, "recurse" in call.named)
        if moves and source.strip(UNRESOLVED):
            call.reader.touch("delete", source, call.scope, recursive=True)
        is_folder = targets[0].endswith(("/", ".")) or targets[0] == call.reader.place.home
        target = posixpath.join(targets[0], posixpath.basename(source)) if is_folder else targets[0]
        call.reader.write(target, content, call.scope)
    return []


def _move_to(call: Cmdlet) -> Values:
    for path in call.paths()[:1]:
        call.scope.cwd = call.reader.path(path, call.scope)
    return []


def _push(call: Cmdlet) -> Values:
    call.scope.folders += (call.scope.cwd,)
    return _move_to(call)


def _pop(call: Cmdlet) -> Values:
    if call.scope.folders:
        call.scope.cwd = call.scope.folders[-1]
        call.scope.folders = call.scope.folders[:-1]
    return []


def _choose(call: Cmdlet) -> Values | None:
    """What is chosen by name stands for the objects, and `*` for all of them."""
    return call.take("name", "id", "class", "classname") or (None if call.named else [Value("*")])


def _join(call: Cmdlet) -> Values:
    parents = call.take("path") or call.piped
    children = call.take("childpath") + [value for values in call.positional for value in values]
    call.reader.spend(len(parents) * len(children) // 10)
    return [joined([parent, *children], "/") for parent in parents]


def _parent(call: Cmdlet) -> Values | None:
    if "leaf" in call.named:
        return None
    return [Value(path + "/..") for path in call.as_paths(call.named.get("parent", [])) or call.paths()]


def _request(call: Cmdlet) -> Values:
    urls = call.take("uri", "source") or call.piped
    sent = [*call.named.get("body", []), *call.named.get("form", []), *call.piped]
    sent += [call.reader.read(path, call.scope) for path in call.as_paths(call.named.get("infile", []))]
    method = joined(call.named.get("method", [])).text or "GET"
    sources = joined(sent).sources
    for url in urls:
        call.reader.fetch(url.text, method, sources | url.sources)
    body = Value(programs=frozenset(["invoke-webrequest"]))
    for path in call.as_paths(call.take("outfile", "destination")):
        call.reader.write(path, body, call.scope)
    return [body]


_HANDLERS: dict[str, Callable[[Cmdlet], Values | None]] = {
    "remove-item": _remove,
    "get-childitem": _list,
    "get-item resolve-path convert-path": lambda call: call.take("path", "literalpath") or call.piped,
    "where-object select-object": _narrow,
    "sort-object out-string": lambda call: call.piped,
    "get-content import-csv": _read,
    "select-string": _search,
    "set-content out-file new-item clear-content tee-object export-csv set-acl set-item": _write,
    "set-itemproperty new-itemproperty remove-itemproperty": _write,
    "add-content": _append,
    "copy-item compress-archive": _copy,
    "move-item": lambda call: _copy(call, moves=True),
    "set-location": _move_to,
    "push-location": _push,
    "pop-location": _pop,
    "get-location": lambda call: [Value(call.scope.cwd)],
    "get-process get-wmiobject get-ciminstance": _choose,
    "join-path": _join,
    "split-path": _parent,
    "write-output": lambda call: [value for values in call.positional for value in values] or call.piped or [EMPTY],
    "invoke-webrequest invoke-restmethod start-bitstransfer": _request,
}
HANDLERS = {name: handler for names, handler in _HANDLERS.items() for name in names.split()}
