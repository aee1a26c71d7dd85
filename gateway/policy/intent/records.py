"""The structure of a tool's result: its fields, and the records that they are grouped in."""

import ast
import re
import warnings

from gateway.wire.jsonio import loads_or_none

_LITERAL_LIMIT = 100_000
_ENTRY = re.compile(r"( *(?:- +)*)(?:([\w.@/$-]+|'[^']*'|\"[^\"]*\"):(?: +|$))?(.*)")


def records(text: str) -> list[list[str]] | None:
    """The keys and values of each object in JSON, a Python literal or block YAML. None for anything else."""
    text = text.strip()
    if not text.startswith(("{", "[")):
        return _yaml_records(text)
    data = _data(text)
    if data is None:
        return None
    flattened = []
    waiting = [data]
    while waiting:
        flattened.append(_flattened(waiting.pop(), waiting))
    return flattened


def _data(text: str) -> object:
    data = loads_or_none(text)
    if data is not None or len(text) > _LITERAL_LIMIT:
        return data
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _flattened(record: object, others: list[object]) -> list[str]:
    """An object in a list is a record of its own, and goes to `others`."""
    fields = []
    waiting = [record]
    while waiting:
        match waiting.pop():
            case dict() as inner:
                waiting += [*inner, *inner.values()]
            case list() | tuple() as items:
                others += [item for item in items if isinstance(item, dict)]
                waiting += [item for item in items if not isinstance(item, dict)]
            case value:
                fields.append(str(value))
    return fields


def _yaml_records(text: str) -> list[list[str]] | None:
    """Goes by indentation alone: a YAML parser takes tens of milliseconds, and accepts most prose as a document."""
    parsed: list[list[list[str]]] = [[]]  # records, of fields, of lines
    scalar_column = None  # deeper lines continue the value before them, whatever they look like
    for line in text.split("\n"):
        content = line.lstrip(" ")
        if scalar_column is not None and (not content or len(line) - len(content) > scalar_column):
            parsed[-1][-1].append(content)
            continue
        entry = _ENTRY.match(line)
        if not content or entry is None:
            continue
        lead, key, value = entry.groups()
        if key is None and "-" not in lead:
            return None
        if line.startswith("-"):
            parsed.append([])
        parsed[-1] += [[part] for part in (key, value) if part]
        scalar_column = None
        if value:
            scalar_column = len(lead) if key else lead.rindex("-")
    return [[_unquoted(" ".join(lines)) for lines in record] for record in parsed]


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value
