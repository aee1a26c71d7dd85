"""A held call, and what became of earlier ones, in words for a person."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from gateway.wire.jsonio import Json, compact, loads_or_none

WHO_DECIDED = {  # each follows a verdict and its rule
    "requested": "at the owner's request",
    "approved": "by a person",
    "refused": "by a person",
    "session-grant": "by the session's grant",
    "project-grant": "by the project's grant",
    "confirmed": "by the owner's code in the chat",
    "reviewer-approved": "by the reviewer",
    "reviewer-refused": "by the reviewer",
    "timeout": "nobody answered in time",
    "unattended": "nobody was there to ask",
    "dry-run": "dry run, not enforced",
    "undelivered": "never delivered",
}
_COMMAND_NAMES = ("command", "cmd")
_LONGEST_IN_LINE = 100
_DEEPEST = 6  # anything nested further is shown as JSON


class ShownArgument(NamedTuple):
    name: str  # empty for the whole input of a tool that takes text
    text: str
    is_block: bool  # a command, script, patch or other long text


def readable_arguments(arguments: str) -> list[ShownArgument]:
    """All of a call's arguments, with nothing cut and no JSON escapes. A command comes first."""
    parsed = loads_or_none(arguments)
    if not isinstance(parsed, dict):
        return [ShownArgument("", arguments, is_block=True)]
    shown = [argument for name, value in parsed.items() for argument in _flattened(name, value, 1)]
    return sorted(shown, key=lambda argument: argument.name not in _COMMAND_NAMES)


def _flattened(name: str, value: Json, depth: int) -> Iterator[ShownArgument]:
    is_command = name in _COMMAND_NAMES
    if is_command and _is_one_line_of_words(value):
        yield ShownArgument(name, shlex.join(value), is_block=True)
    elif isinstance(value, dict) and value and depth < _DEEPEST:
        for key, inner in value.items():
            yield from _flattened(f"{name}.{key}", inner, depth + 1)
    elif isinstance(value, list) and value and depth < _DEEPEST:
        for index, inner in enumerate(value):
            yield from _flattened(f"{name}[{index}]", inner, depth + 1)
    else:
        text = value if isinstance(value, str) and value else compact(value)
        yield ShownArgument(name, text, is_command or "\n" in text or len(text) > _LONGEST_IN_LINE)


def _is_one_line_of_words(value: Json) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(word, str) and "\n" not in word for word in value)
