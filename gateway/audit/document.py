"""One settings file under audit. Only keys leave it, never values, so that no report can repeat a secret."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from gateway.audit.credentials import holds_secret
from gateway.audit.findings import Audit, Finding, Place
from gateway.audit.layout import Layout
from gateway.base.redact import MASK
from gateway.base.userfiles import TomlFile

type Key = tuple[str | int, ...]

_KINDS = {dict: "a table", list: "a list", str: "text", bool: "true or false"}
_TOKEN = re.compile(r"""//.*|/\*[\s\S]*?\*/|"(?:[^"\\]|\\[\s\S])*"|'(?:[^'\\]|\\[\s\S])*'|[\n{}\[\],]|[\w$.+-]+""")
_PLAIN_KEY = re.compile(r"[\w./~@*$-]*(?: \*)?")


def select(data: Any, pattern: str, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    step, _, rest = pattern.partition(".")
    if not step:
        yield key, data
    elif isinstance(data, dict):
        for name, value in data.items():
            if fnmatchcase(name, step):
                yield from select(value, rest, (*key, name))


@dataclass
class Document:
    path: Path
    text: str
    data: dict[str, Any]
    harness: str
    layout: Layout
    audit: Audit

    def each(self, patterns: list[str], *kinds: type) -> Iterator[tuple[Key, Any]]:
        for pattern in patterns:
            steps = pattern.split(".")
            for depth in range(1, len(steps)):
                for key, value in select(self.data, ".".join(steps[:depth])):
                    self.expect(key, value, dict)
            yield from (found for found in select(self.data, pattern) if self.expect(*found, *kinds))

    def texts(self, key: Key, value: Any) -> list[tuple[Key, str]]:
        items = enumerate(value) if self.expect(key, value, list) else ()
        return [((*key, at), str(item)) for at, item in items if self.expect((*key, at), item, str, int, float)]

    def expect(self, key: Key, value: Any, *kinds: type) -> bool:
        """Null is absent. A wrong type is a problem, and the rest of the file is still checked."""
        if value is not None and not isinstance(value, kinds):
            place = self.place(key)
            wanted = " or ".join(_KINDS[kind] for kind in kinds if kind in _KINDS)
            problem = f"{place.file}:{place.line}: {place.where} should be {wanted}, so it was not checked."
            if problem not in self.audit.problems:
                self.audit.problems.append(problem)
        return isinstance(value, kinds)

    def report(self, key: Key, check: str, message: str, fix: str) -> None:
        self.audit.findings.append(Finding.at(self.place(key), check, message, fix))

    def place(self, key: Key) -> Place:
        where = "".join(f"[{step}]" if isinstance(step, int) else f".{_shown(step)}" for step in key)
        if self.layout.format == "toml":
            line = TomlFile(str(self.path), self.text).line_of(key)
        else:
            line = next((self._lines[key[:size]] for size in range(len(key), 0, -1) if key[:size] in self._lines), 1)
        return Place(str(self.path), where.removeprefix("."), line)

    @cached_property
    def _lines(self) -> dict[Key, int]:
        """The JSON parsers keep no positions. The text is known to be valid."""
        lines: dict[Key, int] = {}
        path: list[str | int] = []
        line, wants_key = 1, False
        for token in _TOKEN.findall(self.text):
            if token in ("}", "]"):
                path, wants_key = path[:-1], False
            elif token == "," and path:
                wants_key = isinstance(path[-1], str)
                path[-1] = path[-1] + 1 if isinstance(path[-1], int) else ""
            elif token[0] not in "/\n":
                if wants_key:
                    path[-1] = token.strip("'\"")
                    with suppress(ValueError):
                        path[-1] = str(json.loads(token))
                if wants_key or (path and isinstance(path[-1], int)):
                    lines[tuple(path)] = line
                wants_key = token == "{"
                path += [""] if token == "{" else [0] if token == "[" else []
            line += token.count("\n")
        return lines


def _shown(step: str) -> str:
    """A key can be a whole command line, as in a table of permissions: only its first word is safe to repeat."""
    if not _PLAIN_KEY.fullmatch(step):
        step = re.split(r"[^\w./~@*$-]", step)[0] + "..." if re.search(r"[:=]| -", step) else step
    return MASK if holds_secret("", step) else step
