"""What a server's command line would fetch. Commands are only ever read."""

import re
import shlex
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from gateway.audit.credentials import VARIABLE, literal
from gateway.base.userfiles import Strict, TomlFile

_MAX_DEPTH = 12
_SHELLS = {"sh", "bash", "zsh", "dash", "ash", "fish", "cmd", "powershell", "pwsh"}
_SCRIPT_FLAG = re.compile(r"-[a-z]{0,3}c[a-z]{0,2}|/[ck]|-command", re.IGNORECASE)
_SPACED_PATH = re.compile(r"(?:/|[A-Za-z]:[/\\])(?!.* [-@./]).*[/\\][^ ]+")  # a program, not a whole command line
_SEMVER = r"v?\d+\.\d+\.\d+(?:-[\w.-]+)?(?:\+[\w.-]+)?"
_LOCAL = re.compile(rf"[./~\\]|[A-Za-z]:[/\\]|(?:git\+)?file:|link:|{VARIABLE}[/\\]")
_COMMIT = re.compile(r"[#@][0-9a-f]{40}(?:$|[#&])|[#&]sha256=[0-9a-f]{64}")
_EXACT = {
    "npm": rf"(?:[^@]+@npm:)?@?[^@:]+@=?{_SEMVER}|https://.*-{_SEMVER}\.tgz",
    "deno": rf"(?!npm:|jsr:|https?:).*|.*[^:]@{_SEMVER}(?:/.*)?",
    "python": r"[\w.-]+ ?(?:\[.*\])? ?(?:===?|@) ?v?\d[\w.!+-]*(?: ?;.*)?|[^:]*\.(?:py|whl)|.*https://.*\.whl",
    "go": rf"[^@]+|.+@{_SEMVER}",
    "image": rf".+@sha256:[0-9a-f]{{64}}|(?:sha256:)?[0-9a-f]{{64}}|.+:{_SEMVER}",
}
_EXAMPLES = {"python": "NAME==1.2.3", "image": "IMAGE@sha256:DIGEST", "go": "MODULE@v1.2.3"}


class Runner(Strict):
    """A program that fetches a package and runs it. runners.toml explains the keys."""

    commands: list[str]
    kind: Literal["npm", "deno", "python", "go", "image"]
    valued: str = ""
    bare: str = ""
    package: str = ""
    extra: str = ""
    offline: str = ""
    runs_local: bool = False

    def takes_value(self, flag: str) -> bool:
        if self.bare and flag.startswith("--"):
            return flag not in self.bare.split()
        last = f"-{flag[-1]}" if re.fullmatch(r"-[dit]+[a-z]", flag) else flag  # as in -ie NAME
        return last in f"{self.valued} {self.package} {self.extra}".split()

    def fetched(self, words: Sequence[str]) -> list[str] | None:
        """None where the words are not this runner's."""
        path = [program(words[0])]
        named = []
        extra = []
        rest = iter(words[1:])
        for word in rest:
            if word.startswith("-"):
                flag, equals, value = word.partition("=")
                if flag in self.offline.split():
                    return []
                if not equals and self.takes_value(flag):
                    value = next(rest, "")
                if flag in self.package.split():
                    named.append(value)
                if flag in self.extra.split():
                    extra += re.split(r",(?=[A-Za-z])(?![^\[]*\])", value)
            elif " ".join(path) in self.commands:
                return named + extra if named or self.runs_local else [word, *extra]
            else:
                path.append(word)
        return named + extra if " ".join(path) in self.commands else None


class _RunnersFile(Strict):
    wrappers: dict[str, str]
    runners: list[Runner]


@cache
def _runners_file() -> _RunnersFile:
    return TomlFile.read(Path(__file__).with_name("runners.toml")).load(_RunnersFile)


def program(word: str) -> str:
    return re.sub(r"\.(exe|cmd|bat|ps1)$", "", re.split(r"[/\\]", word)[-1].lower())


def split(script: str) -> list[list[str]]:
    """The commands of a script, roughly: a wrong guess costs a finding, and runs nothing."""
    reader = shlex.shlex(script.replace("\\\n", " ").replace("\n", " ; "), posix=True, punctuation_chars=";&|()")
    reader.whitespace_split = True
    reader.commenters = ""
    if re.search(r"[A-Za-z]:\\", script):  # a Windows path
        reader.escape = ""
    try:
        words = list(reader)
    except ValueError:
        words = script.split()
    pieces: list[list[str]] = [[]]
    for word in words:
        if word and not word.strip(";&|()"):
            pieces.append([])
        else:
            pieces[-1].append(word)
    return [command for command in pieces if command]


def commands(words: Sequence[str], depth: int = 0) -> Iterator[list[str]]:
    """A command, and those that it wraps."""
    if not words or depth > _MAX_DEPTH:
        return
    name = program(words[0])
    rest = list(words[1:])
    inner: list[list[str]] = []
    if re.match(r"\w+=", words[0]):
        inner = [rest]
    elif name in _runners_file().wrappers:
        while rest and rest[0].startswith("-"):
            rest = rest[2 if rest[0] in _runners_file().wrappers[name].split() else 1 :]
        inner = [rest]
    elif name in _SHELLS:
        inner = [next((rest[at + 1 :] for at, word in enumerate(rest) if _SCRIPT_FLAG.fullmatch(word)), [])]
    elif " " in words[0] and not _SPACED_PATH.fullmatch(words[0]):
        inner = split(words[0])
        if inner:
            inner[-1] += rest
    else:
        yield list(words)
        if "--" in rest:
            inner = [rest[rest.index("--") + 1 :]]
    for command in inner:
        yield from commands(command, depth + 1)


def missing_pin(command: Sequence[str]) -> str | None:
    """The form to use, where a command may fetch something different tomorrow."""
    words = [literal(word) for word in command]
    for runner in _runners_file().runners:
        for spec in runner.fetched(words) or []:
            if not (_LOCAL.match(spec) or _COMMIT.search(spec) or re.fullmatch(_EXACT[runner.kind], spec)):
                git = re.search(r"git\+|git://|git@|github:", spec)
                return "a full commit hash" if git else _EXAMPLES.get(runner.kind, "NAME@1.2.3")
    return None
