"""Which folders a shell can be in after commands that may not all have run."""

from typing import NamedTuple

from gateway.policy.shell.outline import Branch
from gateway.policy.shell.scan import Script, bare
from gateway.policy.shell.state import Folders

# Taken to succeed, or every `mkdir a && cd a; rm -r *` would be an alarm.
_RELIABLE = {"cd", "pushd", "popd", "mkdir"}
_JUMPS = {"exit", "return", "break", "continue"}


class Outcome(NamedTuple):
    """Where the shell is if a command succeeded, and where if it failed. Empty where that is not expected."""

    good: Folders
    bad: Folders


type Ending = tuple[Branch, Outcome]  # a chain, and its outcome


def outcome(node: Branch, script: Script, before: Folders, after: Folders, latest: Ending | None = None) -> Outcome:
    while node.children and node.kind in ("program", "compound_statement", "case_item", "redirected_statement"):
        node = node.children[0 if node.kind == "redirected_statement" else -1]
    if node.command >= 0:
        command = script.commands[node.command]
        name = bare(command.words[0]) if command.words and not command.inert else ""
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

    def leave(self, operator: str, link: Outcome) -> None:
        good, bad = self.outcome
        if operator == "&&":
            self.outcome = Outcome(link.good, tuple(dict.fromkeys(link.bad + bad)))
        elif bad or not {*link.good, *link.bad} <= {*self._before}:  # `cd a || echo no` still ends in a
            self.outcome = Outcome(tuple(dict.fromkeys(link.good + good)), link.bad)
