"""The commands behind a Make target, a just recipe, a task or a package script. A fragment is read like a whole."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gateway.policy.actions import UNRESOLVED

_MAX_EXPANDED = 100_000
_SETTING = re.compile(r"(?:export\s+|override\s+)?([\w.-]+)\s*(:{0,2}|[?+])=\s*(.*)")
_RULE = re.compile(r"@?([^:#\s][^:#]*)::?([^;#]*)(?:;(.*))?")
_MAKE_REFERENCE = re.compile(r"\$(?:\$|@|\(([^()]*)\)|\{([^{}]*)\})")
_JUST_REFERENCE = re.compile(r"\{\{\s*+([^{}\s]*)\s*\}\}")
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_PAIR = re.compile(rf"(?<!\\)({_STRING})\s*:\s*({_STRING})")
_TASK_LINE = re.compile(r"(?:- +)?(?:(cmd|task): +)?(.*)")
_ANY_TARGET = ""  # holds the recipe lines that an edit gave without their target


@dataclass
class _Target:
    prerequisites: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)


class Recipes:
    """A Makefile or a justfile."""

    def __init__(self, text: str, is_just: bool) -> None:
        self._is_just = is_just
        self._variables = {"MAKE": "make", "RM": "rm -f", "CURDIR": "$PWD"}
        self._targets = {_ANY_TARGET: _Target()}
        current = [self._targets[_ANY_TARGET]]
        for line in text.replace("\r\n", "\n").replace("\\\n", " ").split("\n"):
            if line[:1].isspace():
                for target in current:
                    target.lines.append(line.strip().lstrip("@-+"))
            elif setting := _SETTING.match(line):
                self._set(*setting.groups())
            elif rule := _RULE.match(line):
                current = self._add_rule(*rule.groups(""))

    def commands(self, words: list[str]) -> Iterator[str]:
        """For the operands of `make` or `just`: targets, settings and a recipe's arguments."""
        goals = [word for word in words if "=" not in word]
        self._variables |= settings_in(words)
        if self._is_just and goals and goals[0] in self._targets:
            self._variables |= dict(zip(self._targets[goals[0]].parameters, goals[1:], strict=False))
        ordinary = [name for name in self._targets if name and name[0] != "." and "%" not in name]
        waiting = [_ANY_TARGET, *(goals or self._variables.get(".DEFAULT_GOAL", "").split() or ordinary[:1])]
        seen = set()
        while waiting:
            name = waiting.pop()
            if name in seen or name not in self._targets:
                continue
            seen.add(name)
            target = self._targets[name]
            waiting += self._expanded(" ".join(target.prerequisites), name).split()
            lines = [self._expanded(line, name) for line in target.lines if line]
            is_one_script = ".ONESHELL" in self._targets or "".join(lines).startswith("#!")
            yield from ["\n".join(lines)] if is_one_script else lines

    def _set(self, name: str, operator: str, value: str) -> None:
        if self._is_just:
            value = value.strip("'\"")
        if operator == "+":
            value = f"{self._variables.get(name, '')} {value}"
        if operator != "?" or name not in self._variables:
            self._variables[name] = value

    def _add_rule(self, heading: str, prerequisites: str, inline: str) -> list[_Target]:
        names = heading.split()
        parameters = []
        if self._is_just:
            parameters = [word.lstrip("+*$").partition("=") for word in names[1:]]
            self._variables |= {name: default.strip("'\"") for name, _, default in parameters}
            names = names[:1]
        targets = [self._targets.setdefault(name, _Target()) for name in names[:20]]
        for target in targets:
            target.prerequisites += prerequisites.split()
            target.parameters = [name for name, _, _ in parameters]
            target.lines.append(inline.strip().lstrip("@-+"))
        return targets

    def _expanded(self, text: str, target: str) -> str:
        left = _MAX_EXPANDED

        def value(reference: re.Match[str], depth: int = 0) -> str:
            nonlocal left
            if reference[0] in ("$$", "$@"):
                return "$" if reference[0] == "$$" else target
            name = reference[reference.lastindex or 0]
            if name.startswith("shell "):
                return f"$({name.removeprefix('shell ')})"
            if name not in self._variables:
                return f"${{{name}}}" if name.isidentifier() else UNRESOLVED
            left -= 100 + len(self._variables[name])
            if left < 0 or depth > 8:
                return UNRESOLVED
            return reference.re.sub(lambda inner: value(inner, depth + 1), self._variables[name])

        return (_JUST_REFERENCE if self._is_just else _MAKE_REFERENCE).sub(value, text)


def task_commands(text: str, names: list[str]) -> Iterator[str]:
    """Of a Taskfile: the items listed under these tasks. One that names another task is given as `task NAME`."""
    depth = None  # of the wanted task's name, while its lines are read
    for line in filter(str.strip, text.splitlines()):
        item = line.strip()
        indent = len(line) - len(line.lstrip())
        if depth is None or indent <= depth:
            depth = indent if item.removesuffix(":") in names else None
        elif item.startswith(("- ", "cmd: ")) and (listed := _TASK_LINE.fullmatch(item)):
            command = listed[2]
            if command.startswith(("'", '"')):
                command = command[1:-1]
            yield f"task {command}" if listed[1] == "task" else command


def settings_in(words: list[str]) -> dict[str, str]:
    """Of the words that are NAME=value."""
    return {name: value for name, equals, value in (word.partition("=") for word in words) if equals}


def package_scripts(text: str) -> dict[str, str]:
    """Of a package.json or the like. In a fragment, any pair of strings may be a script."""
    with suppress(ValueError, AttributeError, RecursionError):
        manifest = json.loads(text)
        scripts = manifest.get("scripts") or manifest.get("tasks") or {}
        return {name: script for name, script in scripts.items() if isinstance(script, str)}
    pairs = {}
    for name, script in _PAIR.findall(text):
        with suppress(ValueError):
            pairs[json.loads(name)] = json.loads(script)
    return pairs
