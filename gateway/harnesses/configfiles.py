"""Read harnesses' settings in their several formats, as plain tables."""

import io
import json
import os
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gateway.base.errors import UserError
from gateway.base.userfiles import read_text, toml_error_line
from gateway.harnesses.recipe import Format

type Table = dict[str, Any]

_MAX_INCLUDES = 10


def parse(text: str, format: Format, name: str) -> Table:
    try:
        data = _parse(text, format) if text.strip() else None
    except Exception as error:  # each parser has its own kinds
        # Their messages may quote the line, and the line may hold a key.
        line = _error_line(error, text)
        raise UserError(f"{name}{f':{line}' if line else ''} is not valid {format.upper()}.") from None
    if not isinstance(data, dict | None):
        raise UserError(f"{name} should hold a table of settings.")
    return data or {}


def _error_line(error: Exception, text: str) -> int | None:
    if isinstance(error, tomllib.TOMLDecodeError):
        return toml_error_line(error, text)
    if mark := getattr(error, "problem_mark", None):  # YAML's
        return int(mark.line) + 1
    return getattr(error, "lineno", None)


def _parse(text: str, format: Format) -> Any:
    if format == "toml":
        return tomllib.loads(text)
    if format == "yaml":
        from ruamel.yaml import YAML

        reader = YAML(typ="safe", pure=True)
        reader.allow_duplicate_keys = True
        return reader.load(text)
    if format == "dotenv":
        from dotenv.parser import parse_stream

        return {line.key: line.value for line in parse_stream(io.StringIO(text)) if line.key and line.value}
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        import json5  # for comments and trailing commas; too slow to be the first choice

        try:
            return json5.loads(text)
        except ValueError:
            raise error from None


def read(path: Path, format: Format, include: str = "", depth: int = 0) -> Table:
    """A missing file is an empty one."""

    def expand(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        names = value.get(include, [])
        taken: Table = {}
        for name in names if isinstance(names, list) else [names]:
            taken = merged(taken, read(path.parent / str(name), format, include, depth + 1))
        return merged(taken, {key: expand(inner) for key, inner in value.items() if key != include})

    if depth > _MAX_INCLUDES:
        raise UserError(f"{path} includes itself.")
    data = parse(read_text(path), format, str(path)) if os.path.isfile(path) else {}
    return expand(data) if include else data


def merged(lower: Table, upper: Table) -> Table:
    both = dict(lower)
    for key, value in upper.items():
        below = both.get(key)
        both[key] = merged(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
    return both


def get(data: Any, path: Sequence[str]) -> Any:
    for step in path:
        if isinstance(data, list):
            data = {str(index): item for index, item in enumerate(data)}
        data = data.get(step) if isinstance(data, dict) else None
    return data


def changed(data: Any, path: Sequence[str], value: Any, beneath: Any = None) -> Any:
    """A copy with one value set. Lists don't merge, so one on the path is taken whole from `beneath`."""
    if not path:
        return value
    data = beneath if data is None and isinstance(beneath, list) else data
    inner = changed(get(data, path[:1]), path[1:], value, get(beneath, path[:1]))
    if isinstance(data, list):
        return [inner if str(index) == path[0] else item for index, item in enumerate(data)]
    return (data if isinstance(data, dict) else {}) | {path[0]: inner}
