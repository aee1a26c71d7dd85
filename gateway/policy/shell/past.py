"""What earlier calls left behind for a shell, and how a reading of a command gets at it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from gateway.policy.actions import Action, Fetch, Place
from gateway.policy.edits import Edit

if TYPE_CHECKING:
    from gateway.policy.shell.outline import Branch
    from gateway.policy.shell.scan import ScannedScript
    from gateway.policy.shell.state import Value


@dataclass(slots=True)
class Past:
    files: "dict[str, Value]" = field(default_factory=dict)
    variables: "dict[str, list[Value]]" = field(default_factory=dict)
    functions: "dict[str, tuple[Branch, ScannedScript]]" = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # git's are under "git NAME", and a link is under its path
    folder: str = ""  # where the shell was left, if it stays there
    downloads: dict[str, list[Fetch]] = field(default_factory=dict)  # by the file that holds what was fetched


class CommandReading(NamedTuple):
    """One reading of a command."""

    actions: list[Action]
    left: Past  # what the command itself leaves behind
    depends_on_past: bool
    recalled: list[str]  # the names of what it took from the past, for people


type Read = Callable[[Past], CommandReading]


class Memory(Protocol):
    def actions(self, read: Read, place: Place) -> list[Action]:
        """The actions of a command, which it reads as often as it needs."""

    def note(self, edit: Edit) -> None:
        """The call would make this edit."""
