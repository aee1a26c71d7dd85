"""What the formats of one JSON object a line share."""

import codecs
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from gateway.wire.jsonio import Json, Object, count, loads_or_none, obj, string

_LATEST = datetime(9000, 1, 1, tzinfo=UTC).timestamp()


def objects_in(path: Path) -> Iterator[Object]:
    """A line that is no JSON object gives an empty one."""
    with path.open("rb", buffering=1 << 20) as file:
        for line in file:
            if not line.isspace():
                yield obj(loads_or_none(line.removeprefix(codecs.BOM_UTF8)))


def has_damaged_counts(usage: Json, input_key: str) -> bool:
    """Whether a count is quoted or the input is no number, which would otherwise pass for a call never made."""
    return count(obj(usage).get(input_key, 0)) is None or has_quoted_counts(usage)


def has_quoted_counts(usage: Json) -> bool:
    """Whether a tool has rewritten numbers of tokens as text, which would otherwise count as none."""
    if isinstance(usage, dict):
        return any(map(has_quoted_counts, usage.values()))
    return isinstance(usage, str) and usage.isdigit()


def moment(value: Json) -> float | None:
    """Seconds since the epoch, from an ISO time or from milliseconds."""
    try:
        seconds = value / 1000 if type(value) is int else datetime.fromisoformat(string(value)).timestamp()
    except (ValueError, OverflowError):
        return None
    return seconds if 0 < seconds < _LATEST else None
