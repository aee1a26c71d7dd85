"""Find a harness, and its flags, in a command line."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

_RUNNER = re.compile(r"npx|bunx?|pnpx|pnpm|npm|yarn|node|uvx?|pipx|poetry|python[\d.]*")
_RUNNER_WORDS = ("run", "exec", "dlx", "tool", "x")
_RUNNER_OPTIONS = ("--from", "--with", "--python", "--spec", "--package", "-p", "--project", "--directory", "--extra")


def program_at(command: Sequence[str]) -> int:
    """The place of the program that a package runner or an interpreter is asked to start; else 0."""
    if not command or not _RUNNER.fullmatch(program_name(command[0])):
        return 0
    for at in range(1, len(command)):
        word = command[at]
        if word in ("-c", "-e"):
            break
        skipped = word.startswith("-") or word in _RUNNER_WORDS or command[at - 1] in _RUNNER_OPTIONS
        if not skipped and not _RUNNER.fullmatch(program_name(word)):
            return at
    return 0


def program_name(word: str) -> str:
    """Without folder, version, extras or extension."""
    name = word if word.startswith("@") else re.split(r"[/\\]", word)[-1]
    return re.sub(r"(?<=.)[@=<>\[].*|\.(exe|cmd|[cm]?js)$", "", name)


@dataclass(frozen=True)
class Flag:
    start: int
    end: int
    value: str


def flags(command: Sequence[str], spellings: Collection[str]) -> Iterator[Flag]:
    """Each use of a flag that takes a value, among the harness's own arguments."""
    at = program_at(command) + 1
    while at < len(command) and command[at] != "--":
        word, start = command[at], at
        name, equals, value = word.partition("=")
        at += 1
        if word in spellings and at < len(command):
            at += 1
            yield Flag(start, at, command[at - 1])
        elif equals and name in spellings:
            yield Flag(start, at, value)
        elif word[:2] in spellings and word[2:]:
            yield Flag(start, at, word[2:])


def lists(command: Sequence[str], spellings: Collection[str]) -> Iterator[Flag]:
    """Each value of a flag that takes all the words up to the next flag."""
    for flag in flags(command, spellings):
        yield flag
        for at in range(flag.end, len(command)) if command[flag.start] in spellings else ():
            if command[at].startswith("-"):
                break
            yield Flag(at, at + 1, command[at])


def has_switch(command: Sequence[str], spellings: Collection[str]) -> bool:
    own = takewhile(lambda word: word != "--", command[program_at(command) + 1 :])
    return any(word in spellings for word in own)
