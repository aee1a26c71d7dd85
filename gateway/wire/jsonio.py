"""JSON that keeps every value, and accessors that tolerate any shape.

orjson is fast but refuses lone surrogates (JavaScript sends them when it cuts a string inside an emoji) and rounds
long numbers. Documents with either take a slower, exact route.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import orjson

type Json = Any
type Object = dict[str, Any]
type Path = tuple[str | int, ...]

_DIGITS_AS_ZERO = bytes.maketrans(b"123456789.", b"0" * 10)
_LONG_NUMBER = b"0" * 17  # digits and a point: more than a float is sure to keep
SLICE = 1 << 20  # bytes for one call into C, during which no other thread runs
MAX_PARTS = 2_000_000
CROWDED = f"it has over {MAX_PARTS:,} lines, objects and arrays"


@dataclass(frozen=True, slots=True)
class Numeral:
    """A number that neither int nor float would give back unchanged."""

    text: str


def loads(data: bytes | str) -> Json:
    """Parse a document. Raises ValueError for anything that is not JSON, or is nested too deeply to read."""
    raw = utf8(data) if isinstance(data, str) else data
    if raw.startswith(b'"') or not _has_long_number(raw):
        try:
            return orjson.loads(raw)
        except orjson.JSONDecodeError:
            pass
    try:
        return json.loads(raw, parse_float=_float, parse_int=_int, parse_constant=Numeral)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def is_crowded(data: bytes) -> bool:
    """Parsed, each line or bracket takes tens of bytes, so a limit on size alone does not bound memory."""
    return len(data) > MAX_PARTS and count_parts(data) > MAX_PARTS


def count_parts(data: bytes) -> int:
    slices = (data[start : start + SLICE] for start in range(0, len(data), SLICE))
    return sum(piece.count(sign) for piece in slices for sign in b"\r\n[{" if sign in piece)


def loads_or_none(data: bytes | str) -> Json:
    try:
        return loads(data)
    except ValueError:
        return None


def loads_if_sparse(data: bytes) -> Json:
    """None for a document that is malformed or crowded."""
    return None if is_crowded(data) else loads_or_none(data)


def dumps(value: Json) -> bytes:
    """Compact UTF-8 JSON, keys in their given order."""
    try:
        return orjson.dumps(value, option=orjson.OPT_PASSTHROUGH_DATACLASS)
    except orjson.JSONEncodeError:
        return _exact(value)


def dumps_in_pieces(value: Json, depth: int = 4) -> bytes:
    """The same as `dumps`, and slower, but other threads get their turns. For bodies of many megabytes."""
    return b"".join(_pieces(value, depth))


def _pieces(value: Json, depth: int) -> Iterator[bytes]:
    if not (depth and value and isinstance(value, dict | list)):
        yield dumps(value)
    elif isinstance(value, list):
        for number, entry in enumerate(value):
            yield b"," if number else b"["
            yield from _pieces(entry, depth - 1)
        yield b"]"
    else:
        for number, (key, member) in enumerate(value.items()):
            yield (b"," if number else b"{") + dumps(key) + b":"
            yield from _pieces(member, depth - 1)
        yield b"}"


def compact(value: Json) -> str:
    return dumps(value).decode()


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _has_long_number(raw: bytes) -> bool:
    return raw.translate(_DIGITS_AS_ZERO).find(_LONG_NUMBER) >= 0  # quicker than `in`, which first tries an int


def _float(text: str) -> float | Numeral:
    value = float(text)
    if math.isfinite(value) and not _has_long_number(text.encode()):
        return value  # as on the fast route
    try:
        return value if Decimal(repr(value)) == Decimal(text) else Numeral(text)
    except ArithmeticError:
        return Numeral(text)


def _int(text: str) -> int | Numeral:
    return int(text) if len(text) < 1000 else Numeral(text)


def _exact(value: Json) -> bytes:
    if isinstance(value, dict):
        return b"{" + b",".join([dumps(key) + b":" + dumps(item) for key, item in value.items()]) + b"}"
    if isinstance(value, list | tuple):
        return b"[" + b",".join([dumps(item) for item in value]) + b"]"
    if isinstance(value, Numeral):
        return value.text.encode()
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace")


def obj(value: Json) -> Object:
    return value if isinstance(value, dict) else {}


def arr(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def string(value: Json) -> str:
    return value if isinstance(value, str) else ""


def has_content(value: Json) -> bool:
    """Whether a value holds, at any depth, more than nulls, zeros and what is empty."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value
        elif value:
            return True
    return False


def count(value: Json) -> int | None:
    """A plausible token count or index, else None."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value < 2**53 else None


def objects(value: Json, start: int = 0) -> list[tuple[int, Object]]:
    """The objects of a list, each with its index."""
    if not isinstance(value, list):
        return []
    return [(index, item) for index, item in enumerate(value[start:], start) if isinstance(item, dict)]


def dig(value: Json, *path: str | int) -> Json:
    """The value at a path, or None where the path leads nowhere."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and -len(value) <= step < len(value):
            value = value[step]
        else:
            return None
    return value


def put(root: Json, path: Path, value: Json) -> None:
    """Replace the value at a path whose parent exists."""
    for step in path[:-1]:
        root = root[step]
    root[path[-1]] = value


def show_path(path: Path) -> str:
    """`messages[3].content`"""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def readable(value: Json) -> str:
    """Indented where that is possible without changing a value; always safe for a terminal."""
    try:
        return json.dumps(value, indent=2)
    except (TypeError, RecursionError):
        return re.sub("[^ -~]", lambda found: json.dumps(found[0])[1:-1], compact(value))
