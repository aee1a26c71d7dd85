"""One settings file under audit. Only keys leave it, never values, so that no report can repeat a secret."""

import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

from gateway.audit.credentials import holds_secret
from gateway.audit.findings import Audit, AuditFinding, KeyLocation
from gateway.base.redact import MASK
from gateway.base.userfiles import TomlFile
from gateway.harnesses.audit import AuditLayout
from gateway.harnesses.profile import Profile
from gateway.policy.toolspec import ToolSpec

type Key = tuple[str | int, ...]
type FileRole = Literal["settings", "servers", "skill", "instructions", "program"]

_KINDS = {dict: "a table", list: "a list", str: "text", bool: "true or false"}
_PLAIN_KEY = re.compile(r"[\w./~@*$-]*(?: \*)?")


def select(data: Any, pattern: str, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    step, _, rest = pattern.partition(".")
    if not step:
        yield key, data
    elif step == "[]" and isinstance(data, list):
        for index, value in enumerate(data):
            yield from select(value, rest, (*key, index))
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
    profile: Profile
    layout: AuditLayout
    audit: Audit
    role: FileRole
    format: str
    tools: list[ToolSpec]  # those that its rules may name
    lines: dict[Key, int] = field(default_factory=dict)  # where its parser knows them
    inherited: dict[str, Any] = field(default_factory=dict)

    def each(self, patterns: list[str], *kinds: type) -> Iterator[tuple[Key, Any]]:
        """The values under these keys that are of one of these types."""
        for pattern in patterns:
            steps = pattern.split(".")
            for depth in range(1, len(steps)):
                for key, value in select(self.data, ".".join(steps[:depth])):
                    self.expect(key, value, list if steps[depth] == "[]" else dict)
            for key, value in select(self.data, pattern):
                if self.expect(key, value, *kinds):
                    yield key, value

    def texts(self, key: Key, value: Any) -> list[tuple[Key, str]]:
        items = enumerate(value) if self.expect(key, value, list) else ()
        return [((*key, at), str(item)) for at, item in items if self.expect((*key, at), item, str, int, float)]

    def expect(self, key: Key, value: Any, *kinds: type) -> bool:
        """Null is absent. A wrong type is a problem, and the rest of the file is still checked."""
        if value is not None and not isinstance(value, kinds):
            wanted = " or ".join(_KINDS[kind] for kind in kinds if kind in _KINDS)
            self.skip(key, f"should be {wanted}")
        return isinstance(value, kinds)

    def skip(self, key: Key, why: str) -> None:
        self.skip_at(self.place(key), why)

    def skip_at(self, place: KeyLocation, why: str) -> None:
        self.audit.skip(place, f"{place.file}:{place.line}: {place.where} {why}, so it was not checked.")

    def report(self, key: Key, check: str, message: str, fix: str) -> None:
        self.audit.findings.append(AuditFinding.at(self.place(key), check, message, fix))

    def place(self, key: Key) -> KeyLocation:
        where = "".join(f"[{step}]" if isinstance(step, int) else f".{_shown(step)}" for step in key)
        return KeyLocation(str(self.path), where.removeprefix("."), self._line_of(key))

    def _line_of(self, key: Key) -> int:
        lines = self._parsed_lines if self.format in ("json", "toml") else self.lines
        while key and key not in lines:
            key = key[:-1]
        return lines.get(key, 1)

    @cached_property
    def _parsed_lines(self) -> dict[Key, int]:
        if self.format == "toml":
            return TomlFile(str(self.path), self.text).key_lines()
        return _json_lines(self.text)


def _json_lines(text: str) -> dict[Key, int]:
    """The JSON parsers keep no positions, so the text is read again as a JavaScript expression."""
    tree = Parser(Language(tree_sitter_javascript.language())).parse(f"({text}\n)".encode())
    lines = {}
    waiting: deque[tuple[Node, Key]] = deque([(tree.root_node, ())])
    while waiting:
        node, key = waiting.popleft()
        for index, child in enumerate(child for child in node.named_children if child.type != "comment"):
            inner_key = key
            if node.type == "array" or child.type == "pair":
                inner_key = (*key, index if node.type == "array" else _pair_name(child))
                lines[inner_key] = child.start_point[0] + 1
            waiting.append((child, inner_key))
    return lines


def _pair_name(pair: Node) -> str:
    name = (pair.children[0].text or b"").decode()
    try:
        return str(json.loads(name))
    except ValueError:  # bare, or in single quotes
        return name.strip("'")


def _shown(step: str) -> str:
    """A key can be a whole command line, as in a table of permissions: only its first word is safe to repeat."""
    if not _PLAIN_KEY.fullmatch(step) and re.search(r"[:=]| -", step):
        step = re.split(r"[^\w./~@*$-]", step)[0] + "..."
    return MASK if holds_secret("", step) else step
