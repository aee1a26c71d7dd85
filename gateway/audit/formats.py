"""Reading each format of audited file as plain tables."""

import ast
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gateway.audit.document import FileRole, Key
from gateway.base.errors import UserError
from gateway.base.userfiles import read_text
from gateway.harnesses import configfiles

type FileFormat = Literal["json", "toml", "yaml", "calls", "markdown", "text"]

_BY_SUFFIX: dict[str, FileFormat] = {
    ".json": "json", ".jsonc": "json", ".toml": "toml", ".yaml": "yaml", ".yml": "yaml", ".rules": "calls",
}  # fmt: skip
_MAX_MEGABYTES = {"json": 64}  # a harness may keep its history beside its settings
_USUAL_MAX_MEGABYTES = 2
_MAX_YAML_VALUES = 100_000
_FRONT_MATTER = re.compile(r"[\s\ufeff]*---[ \t]*\n(.*?)(^---[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)
_ENTRY = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:(.*(?:\n(?!["']?[\w-]+["']?[ \t]*:).*)*)""", re.MULTILINE)
_PROSE_KEYS = ("name", "description", "argument-hint", "when_to_use", "metadata")


@dataclass
class ParsedFile:
    text: str
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[Key, int] = field(default_factory=dict)
    skipped: list[tuple[Key, str]] = field(default_factory=list)  # each with its cause


def format_of(path: Path, role: FileRole, usual: FileFormat) -> FileFormat:
    if role == "instructions":
        return "text"
    known = [_BY_SUFFIX[suffix] for suffix in map(str.lower, path.suffixes) if suffix in _BY_SUFFIX]
    if role == "skill" and path.suffix.lower() != ".toml":
        return "markdown"
    return known[-1] if known else usual


def read(path: Path, format: FileFormat) -> ParsedFile:
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device might never end
        raise UserError(f"Cannot read {path}: it is not a regular file.")
    limit = _MAX_MEGABYTES.get(format, _USUAL_MAX_MEGABYTES)
    if os.path.isfile(path) and os.path.getsize(path) > limit * 2**20:
        raise UserError(f"{path} is larger than {limit} MB, so it was not checked.")
    parsed = ParsedFile(read_text(path))
    if format == "markdown":
        _read_front_matter(parsed, path)
    elif format == "calls":
        _read_calls(parsed, path)
    elif format == "yaml":
        parsed.data = _yaml(parsed.text, path)
        parsed.lines = _entry_lines(parsed.text, 1)
    elif format != "text":
        parsed.data = configfiles.parse(parsed.text, format, str(path))
    return parsed


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _entry_lines(text: str, first_line: int) -> dict[Key, int]:
    """The line of each top-level key of YAML."""
    entries = enumerate(map(_ENTRY.match, text.split("\n")), first_line)
    return {(entry[1],): number for number, entry in entries if entry}


def _yaml(text: str, path: Path) -> dict[str, Any]:
    def plain(value: Any, budget: Iterator[int]) -> Any:
        if next(budget, None) is None:  # aliases multiply
            raise UserError(f"{path} holds more than {_MAX_YAML_VALUES:,} values, so it was not checked.")
        if isinstance(value, dict):
            return {str(key): plain(inner, budget) for key, inner in value.items()}
        if isinstance(value, list):
            return [plain(inner, budget) for inner in value]
        return value

    return dict(plain(configfiles.parse(text, "yaml", str(path)), iter(range(_MAX_YAML_VALUES))))


def _read_front_matter(parsed: ParsedFile, path: Path) -> None:
    """Harnesses accept lines that are not YAML, such as a description with a colon, so each entry is tried alone."""
    front = _FRONT_MATTER.match(parsed.text)
    if not front:
        return
    entries = list(_ENTRY.finditer(front[1]))
    parsed.lines = _entry_lines(front[1], line_at(parsed.text, front.start(1)))
    if not front[2]:
        parsed.skipped.append((("front matter",), "has no closing ---"))
        return
    try:
        parsed.data = _yaml(front[1], path)
        return
    except UserError:
        if not entries:
            parsed.skipped.append((("front matter",), "is not valid YAML"))
    for entry in entries:
        try:
            parsed.data |= _yaml(entry[0], path)
        except UserError:
            if "\n" not in entry[2].strip():
                parsed.data[entry[1]] = entry[2].strip()
            elif entry[1] not in _PROSE_KEYS:
                parsed.skipped.append(((entry[1],), "is not valid YAML"))


def _read_calls(parsed: ParsedFile, path: Path) -> None:
    """Starlark whose statements are calls with literal arguments. Nothing is evaluated."""
    try:
        statements = ast.parse(parsed.text).body
    except SyntaxError as error:
        raise UserError(f"{path}:{error.lineno} is not valid Starlark.") from None
    except MemoryError:
        raise UserError(f"{path} is nested too deeply.") from None
    for number, statement in enumerate(statements):
        call = _literal_call(statement)
        if call is None:
            parsed.lines["statement", number] = statement.lineno
            parsed.skipped.append((("statement", number), "is not a call with named, literal arguments"))
            continue
        name, arguments = call
        calls = parsed.data.setdefault(name, [])
        parsed.lines[name, len(calls)] = statement.lineno
        calls.append(arguments)


def _literal_call(statement: ast.stmt) -> tuple[str, dict[str, Any]] | None:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name), [], keywords)):
            try:
                return name, {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
            except (ValueError, TypeError):
                return None
    return None
