"""Turns a shell command, an argument vector or a snippet of code into actions. Does no I/O and never raises."""

from collections.abc import Callable, Sequence
from functools import partial

from gateway.policy.actions import Action, Place, Unknown
from gateway.policy.shell.past import CommandReading, Past
from gateway.policy.shell.state import Scope, TooComplex, Value
from gateway.policy.shell.walk import Walker

__all__ = ["argv_actions", "code_actions", "shell_actions"]


def shell_actions(command: str, place: Place) -> list[Action]:
    """What a shell would do with this text."""
    return _collect(place, lambda walker, scope: walker.shell(command, scope, None))


def argv_actions(argv: Sequence[str], place: Place) -> list[Action]:
    """What would happen if these words were started as a program, with no shell."""
    return _collect(place, lambda walker, scope: walker.run([Value(word) for word in argv], scope, None))


def code_actions(language: str, code: str, place: Place) -> list[Action]:
    """What a snippet visibly runs, deletes, writes, reads or fetches."""
    return _collect(place, lambda walker, scope: walker.code(language.lower(), code, scope))


def _collect(place: Place, start: Callable[[Walker, Scope], object]) -> list[Action]:
    if place.memory:
        return place.memory.actions(partial(_read, place, start), place)
    return _read(place, start, Past()).actions


def _read(place: Place, start: Callable[[Walker, Scope], object], past: Past) -> CommandReading:
    walker = Walker(place)
    walker.past = past
    walker.functions.update(past.functions)
    scope = Scope(past.folder or place.cwd, dict(past.variables))
    try:
        start(walker, scope)
    except (TooComplex, RecursionError):
        walker.actions.append(Unknown("the command is too large or too deeply nested to read"))
    except Exception as error:  # a fault here must neither let the call through nor end the reply
        walker.actions.append(Unknown(f"reading the command failed ({type(error).__name__})"))
    left = Past(walker.files, scope.variables, walker.functions, walker.aliases, scope.cwd)
    return CommandReading(list(dict.fromkeys(walker.actions)), left, walker.depends_on_past, walker.recalled)
