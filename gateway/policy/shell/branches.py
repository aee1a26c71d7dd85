"""Which folders a shell can be in after commands that may not all have run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gateway.policy.shell.outline import Branch
from gateway.policy.shell.scan import ScannedScript, Simple, bare
from gateway.policy.shell.state import Folders, Jumps, Scope

# Taken to succeed, or every `mkdir a && cd a; rm -r *` would be an alarm.
_RELIABLE = {"cd", "pushd", "popd", "mkdir"}
_JUMPS = {"exit", "return", "break", "continue"}


class Outcome(NamedTuple):
    """Where the shell is if a command succeeded, and where if it failed. Empty where that is not expected."""

    good: Folders
    bad: Folders


type Ending = tuple[Branch, Outcome]  # a chain, and its outcome


def _name(command: Simple) -> str:
    return bare(command.words[0]) if command.words and not command.inert else ""


def note_jump(command: Simple, scope: Scope) -> None:
    if (name := _name(command)) in _JUMPS:
        scope.jumps = tuple(dict.fromkeys((*scope.jumps, *((name, folder) for folder in scope.where))))


@contextmanager
def landing(scope: Scope, *names: str) -> Iterator[None]:
    """After the block, the shell can also be wherever one of these jumps left it."""
    none: Jumps = ()
    earlier, scope.jumps = scope.jumps, none
    yield
    if landed := tuple(folder for name, folder in scope.jumps if name in names):
        scope.move(scope.where + landed)
    scope.jumps = earlier + tuple(jump for jump in scope.jumps if jump[0] not in names)


def outcome(
    node: Branch, script: ScannedScript, before: Folders, after: Folders, latest: Ending | None = None
) -> Outcome:
    while node.children and node.kind in ("program", "compound_statement", "case_item", "redirected_statement"):
        node = node.children[0 if node.kind == "redirected_statement" else -1]
    if node.command >= 0:
        command = script.commands[node.command]
        name = _name(command)
        if name in _RELIABLE and not script.irregular:
            return Outcome(before + after, after) if command.negated else Outcome(after, ())
        if name in _JUMPS and after == before:  # a folder that it moved to may be where the jump lands
            return Outcome((), ())
    elif latest and latest[0] is node and not script.irregular and {*latest[1].good, *latest[1].bad} == {*after}:
        return latest[1]
    return Outcome(after, after)


def newest_first(folders: Folders, start: Folders) -> Folders:
    """The first folder is the one that variables and output follow."""
    return tuple(sorted(folders, key=start.__contains__))


class Chain:
    """Follows commands joined by && and ||, a link at a time."""

    def __init__(self, start: Folders) -> None:
        self.outcome = Outcome(start, ())
        self._before = start

    def enter(self, operator: str) -> Folders:
        """Where the next link runs. After `cd a ||`, that is where the `cd` was tried."""
        good, bad = self.outcome
        self._before = tuple(dict.fromkeys(good if operator == "&&" else bad)) or self._before
        return self._before

    def expects(self, operator: str) -> bool:
        """Whether the next link is expected to run. After `cd a ||`, it is not."""
        return bool(self.outcome.good if operator == "&&" else self.outcome.bad)

    def leave(self, operator: str, link: Outcome) -> None:
        good, bad = self.outcome
        if operator == "&&":
            self.outcome = Outcome(link.good, tuple(dict.fromkeys(link.bad + bad)))
        elif bad or not {*link.good, *link.bad} <= {*self._before}:  # `cd a || echo no` still ends in a
            self.outcome = Outcome(tuple(dict.fromkeys(link.good + good)), link.bad)
