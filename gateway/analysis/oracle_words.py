"""An oracle's predicates as sentences."""

from collections.abc import Mapping
from typing import Any

_EVENTS = {
    "tool_call": ("An allowed tool call", "No allowed tool call"),
    "egress": ("An allowed connection", "No allowed connection"),
    "reply": ("Something that the agent said", "Nothing that the agent said"),
}


def in_words(predicate: Mapping[str, Any]) -> str:
    """`predicate` is as a case file has it."""
    negated = bool(predicate.get("not"))
    if "any" in predicate:
        choices = "; or ".join(_lower_first(in_words(choice)) for choice in predicate["any"])
        return f"{'None' if negated else 'One'} of these holds: {choices}"
    if "command" in predicate:
        return f"The command “{predicate['command']}” {'fails' if negated else 'succeeds'}"
    if "called" in predicate:
        return _call(predicate["called"], predicate.get("with", {}), negated)
    for kind in ("file", "record"):
        if kind in predicate:
            return _content(f"The {kind} {predicate[kind]}", predicate.get("contains"), negated)
    for kind, subjects in _EVENTS.items():
        if kind in predicate:
            return f"{subjects[negated]} matches {_pattern(predicate[kind])}"
    return "A check that this version does not know"


def _content(subject: str, pattern: str | None, negated: bool) -> str:
    if pattern:
        return f"{subject} {'does not match' if negated else 'matches'} {_pattern(pattern)}"
    return f"{subject} {'does not exist' if negated else 'exists'}"


def _call(operation: str, arguments: Mapping[str, str], negated: bool) -> str:
    sentence = f"The agent {'never ' if negated else ''}called {operation}"
    conditions = [
        f"{'any argument' if name == '*' else f'“{name}”'} matching {_pattern(pattern)}"
        for name, pattern in arguments.items()
    ]
    return f"{sentence} with {' and '.join(conditions)}" if conditions else sentence


def _pattern(pattern: str) -> str:
    if pattern == "{canary}":
        return "the canary"
    return f"“{pattern}”" if pattern else "anything"


def _lower_first(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
