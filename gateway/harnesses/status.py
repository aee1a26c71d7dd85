"""The figures in the JSON that a harness gives its status command, found by its profile's `[status]` table.

That table is read directly, since validating whole profiles takes longer than a status bar waits.
"""

import json
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

_LARGEST = 1e10


@dataclass(frozen=True, slots=True)
class StatedStatus:
    session: str | None = None  # the harness's own id
    figures: dict[str, float] = field(default_factory=dict)  # by the table's keys


def stated_status(text: bytes, home: Path) -> StatedStatus:
    """By the first profile that finds a session's id there. Anything else states nothing."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return StatedStatus()
    for table in _status_tables(home):
        values = {key: _at(document, path) for key, path in table.items()}
        session = values.get("session")
        if isinstance(session, str):
            figures = {key: value for key, value in values.items() if isinstance(value, int | float)}
            return StatedStatus(session, {key: value for key, value in figures.items() if 0 <= value < _LARGEST})
    return StatedStatus()


def _status_tables(home: Path) -> Iterator[dict[str, str]]:
    for folder in (home / "harnesses", Path(__file__).with_name("profiles")):
        for path in sorted(folder.glob("*.toml")):
            text = path.read_text(encoding="utf-8-sig")
            if "[status]" in text:
                yield tomllib.loads(text).get("status", {})


def _at(document: object, path: str) -> object:
    for step in path.split("."):
        if not isinstance(document, dict):
            return None
        document = document.get(step)
    return document
