"""Reads a command line of cmd.exe, and starts programs as Windows names them."""

import posixpath
import re

from gateway.policy.actions import UNRESOLVED, Run
from gateway.policy.shell.call import ProgramCall
from gateway.policy.shell.state import EMPTY, Scope, ShellReader, Value, joined
from gateway.policy.windows.cmdlets import delete
from gateway.policy.windows.paths import known_folder, neutral

_TOKEN = re.compile(r'\d?>>?&\d|\d?>>?|<|&&?|\|\|?|[\n()]|(?:"[^"\n]*"?|\^.|[^\s"&|<>()])+', re.S)
_QUOTING = re.compile(r'"([^"]*)"?|\^(.)', re.S)
_VARIABLE = re.compile(r"%~\w*\d|%%?~?[A-Za-z](?![\w%])|%([\w()]+)(:[^%\s]*)?%|!(\w+)!")
_ENDS_A_COMMAND = frozenset(["&", "&&", "|", "||", "\n", "(", ")"])
_EXTENSION = re.compile(r"(?i)\.(exe|cmd|bat|com)$")
_PROGRAM_PATH = re.compile(r"(?i)[a-z]:\\[^&|/]*\.(exe|cmd|bat)")
_SWITCHES = re.compile(r"(?i)(//?[a-z?](:[\w-]+)?)+|/(mir|purge|move?)")
_COMPARISONS = frozenset(["==", "equ", "neq", "lss", "leq", "gtr", "geq"])
_DELETES = frozenset(["rd", "rmdir", "del", "erase"])


def split(line: str) -> list[str]:
    return [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"?|[^\s"])+', line)]


def environment_variable(name: str, reader: ShellReader) -> Value:
    folder = known_folder(name, reader.place.home)
    return Value(sources=frozenset(["$" + name.upper()])) if folder is None else Value(folder)


def start(reader: ShellReader, argv: list[Value], scope: Scope, stdin: Value | None) -> Value:
    """A program on disk, which the POSIX reader may know."""
    program = neutral(argv[0].text, reader.place.home)
    written = reader.files.get(reader.path(program, scope))
    if written and written.programs:
        reader.actions.append(Run(posixpath.basename(program).lower(), code_from=written.programs))
    arguments = argv[1:]
    name = _EXTENSION.sub("", posixpath.basename(program)).lower()
    if name not in ("cmd", "pwsh", "powershell", "bash", "sh", "wsl", "reg"):
        arguments = [_as_argument(word, reader.place.home) for word in arguments]
    return reader.run([argv[0].saying(_EXTENSION.sub("", program)), *arguments], scope, stdin)


def _as_argument(word: Value, home: str) -> Value:
    field, at, path = word.text.partition("@")  # curl's way to name a file
    if at and "\\" in path and re.fullmatch(r"([\w-]+=)?", field):
        return word.saying(f"{field}@{neutral(path, home)}")
    is_path = re.match(r"(~|\.{1,2}|[A-Za-z]:|/[^\\\s]*|[\w.-]+)\\|~/|~$", word.text)
    return word.saying(neutral(word.text, home)) if is_path else word


def launch(call: ProgramCall) -> Value:
    """`cmd /c`, started from any shell. Git Bash writes it `//c`."""
    code = call.stdin or EMPTY
    for index, word in enumerate(call.args):
        if switch := re.match(r"(?i)(?:/[a-z])*?//?[ckr]", word.text):
            words = [word.saying(word.text[switch.end() :]), *call.args[index + 1 :]]
            words = [each for each in words if each.text]
            quoted = [each.saying(f'"{each.text}"') if " " in each.text else each for each in words]
            if words and not _PROGRAM_PATH.fullmatch(words[0].text):  # cmd drops the quotes unless they hold a program
                quoted[0] = words[0]
            code = joined(quoted, " ")
            break
    call.code_from |= code.programs
    return Cmd(call.reader, call.child()).line(code.text)


def linux(call: ProgramCall) -> Value:
    """`wsl COMMAND`. Its files are judged as this machine's."""
    rest = list(call.args)
    while rest and rest[0].text in ("-d", "--distribution", "-u", "--user", "--cd"):
        del rest[:2]
    if rest and rest[0].text in ("-e", "--exec", "--"):
        del rest[0]
    if not rest or rest[0].text.startswith("-"):
        return Value()
    if len(rest) == 1:
        return call.reader.shell(rest[0].text, call.child(), call.stdin)
    return call.reader.run(rest, call.child(), call.stdin)


def copy_tree(call: ProgramCall) -> None:
    """robocopy and xcopy are programs, so any shell can start them."""
    Cmd(call.reader, call.scope).copy(call.name, [word.text for word in call.args])


class Cmd:
    """Every branch counts as run, once."""

    def __init__(self, reader: ShellReader, scope: Scope) -> None:
        self._reader = reader
        self._scope = scope
        self._variables: dict[str, str] = {}
        self._loop_item = "./" + UNRESOLVED

    def line(self, text: str) -> Value:
        self._reader.spend(len(text) // 100)
        tokens: list[str] = []
        stdin = None
        output = EMPTY
        for token in [*_TOKEN.findall(text.replace("^\n", "")), "\n"]:
            self._reader.spend(1)
            in_loop_header = tokens and tokens[0].lower().lstrip("@") == "for" and tokens[-1].lower() != "do"
            if token not in _ENDS_A_COMMAND or (in_loop_header and token in "()"):
                tokens.append(token)
                continue
            if tokens:
                output = self._redirected(tokens, stdin)
            stdin = output if token == "|" else None
            tokens = []
        return output

    def _value(self, token: str) -> Value:
        sources: set[str] = set()

        def expand(match: re.Match[str]) -> str:
            name = (match[1] or match[3] or "").lower()
            if not name:
                return self._scope.cwd + "/" if match[0][-1].isdigit() else self._loop_item
            value = environment_variable(name, self._reader)
            sources.update(value.sources)
            known = self._variables.get(name, self._scope.cwd if name == "cd" else value.text)
            self._reader.spend(1 + len(known) // 100)
            return UNRESOLVED if match[2] else known

        text = _VARIABLE.sub(expand, _QUOTING.sub(lambda match: match[1] or match[2] or "", token))
        return Value(text, sources=frozenset(sources))

    def _path(self, text: str) -> str:
        return "/dev/null" if text.lower() == "nul" else neutral(text, self._reader.place.home)

    def _redirected(self, tokens: list[str], stdin: Value | None) -> Value:
        words = []
        targets = []
        rest = iter(tokens)
        for token in rest:
            if token == "<":
                stdin = self._reader.read(self._path(self._value(next(rest, "")).text), self._scope)
            elif re.fullmatch(r"\d?>>?", token):
                targets.append(self._path(self._value(next(rest, "")).text))
            elif not re.fullmatch(r"\d?>>?&\d", token):
                words.append(token)
        output = self._command(words, stdin)
        for target in targets:
            self._reader.write(target, output, self._scope)
        return output

    def _command(self, tokens: list[str], stdin: Value | None) -> Value:
        if not tokens:
            return EMPTY
        self._reader.spend(len(tokens))
        first = self._value(tokens[0]).text.lstrip("@")
        name, slash, switches = first.lower().partition("/")
        if slash and name in _DELETES:  # rd/s/q
            return self._command([name, slash + switches, *tokens[1:]], stdin)
        if name == "rem" or name.startswith(":"):
            return EMPTY
        if name in ("if", "for", "else", "call", "start"):
            return self._command(self._governed(name, tokens[1:]), stdin)
        values = [self._value(token) for token in tokens[1:]]
        texts = [value.text for value in values]
        paths = [self._path(text) for text in texts if not _SWITCHES.fullmatch(text)]
        if name in ("echo", "echo."):
            return joined(values, " ")
        if name == "type":
            return joined([self._reader.read(path, self._scope) for path in paths])
        if name == "set":
            variable, _, text = " ".join(texts).partition("=")
            self._variables[variable.lower()] = text
        elif name in ("cd", "chdir", "pushd"):
            self._scope.cwd = self._reader.path(" ".join(paths), self._scope)
        elif name in ("cd..", "cd\\") or re.fullmatch("[a-z]:", name):
            self._scope.cwd = self._reader.path(self._path(name.removeprefix("cd")), self._scope)
        elif name in _DELETES:
            self._reader.actions.append(Run(name, tuple(texts), tuple(paths)))
            recursive = any("/s" in text.lower() for text in texts if _SWITCHES.fullmatch(text))
            for path in paths:
                delete(self._reader, path, self._scope, recursive)
        elif name in ("copy", "move"):
            self.copy(name, texts)
        else:
            return start(self._reader, [Value(first), *values], self._scope, stdin)
        return EMPTY

    def _governed(self, name: str, tokens: list[str]) -> list[str]:
        """The command that follows `if`, `for` and the like."""
        words = [token.lower() for token in tokens]
        if name == "for":
            if "(" in words[:-1]:
                item = self._value(tokens[words.index("(") + 1]).text
                self._loop_item = "./" + UNRESOLVED if item in (".", "*") or "/f" in words else item
            return tokens[words.index("do") + 1 :] if "do" in words else []
        if name == "start":
            tokens = tokens[1:] if words and words[0].startswith('"') else tokens  # a window's title
            return next((tokens[at:] for at, token in enumerate(tokens) if not token.startswith("/")), [])
        if name != "if":
            return tokens
        at = sum(word in ("/i", "not") for word in words[:2])
        if words[at : at + 1] in (["exist"], ["defined"], ["errorlevel"]):
            return tokens[at + 2 :]
        return tokens[at + (3 if _COMPARISONS.intersection(words[at + 1 : at + 2]) else 1) :]

    def copy(self, name: str, texts: list[str]) -> None:
        paths = [self._path(text) for text in texts if not _SWITCHES.fullmatch(text)]
        switches = {text.lower().lstrip("/") for text in texts if _SWITCHES.fullmatch(text)}
        if len(paths) < 2 or "l" in switches:
            return
        source, target = paths[:2]
        self._reader.write(target, self._reader.read(source, self._scope, name in ("xcopy", "robocopy")), self._scope)
        if name == "move" or switches & {"mov", "move"}:
            delete(self._reader, source, self._scope, recursive=True)
        if switches & {"mir", "purge"}:
            delete(self._reader, posixpath.join(target, "*"), self._scope, recursive=True)
