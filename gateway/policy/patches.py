"""The files that a patch changes."""

import re
from collections.abc import Iterator
from typing import Literal

type Change = tuple[Literal["write", "delete"], str]

# As lenient as the most lenient harness: any indentation, any spacing after the stars.
_ENVELOPE = re.compile(r"\s*\*\*\*\s*(add\s+file|update\s+file|delete\s+file|move\s+file|move\s+to)\s*:(.+)", re.I)
_GIT_HEADER = re.compile(r"(rename from|rename to|copy to) (.+)")
_NOTHING = "/dev/null"


def changes(patch: str) -> list[Change]:
    """Of a `*** Begin Patch` envelope or a unified diff. A move deletes one path and writes another."""
    lines = patch.split("\n")
    return list(_envelope(lines)) or list(_unified(lines))


def _envelope(lines: list[str]) -> Iterator[Change]:
    current = ""
    for found in filter(None, map(_ENVELOPE.match, lines)):
        verb, path = " ".join(found[1].lower().split()), found[2].strip()
        if verb == "move file":
            current, _, path = (part.strip() for part in path.partition("->"))
        if verb.startswith("move") and current:
            yield "delete", current
        yield "delete" if verb == "delete file" else "write", path
        current = path


def _unified(lines: list[str]) -> Iterator[Change]:
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if line.startswith("--- ") and following.startswith("+++ "):
            old, new = _named(line, "a/"), _named(following, "b/")
            yield ("delete", old) if new == _NOTHING else ("write", new)
        elif found := _GIT_HEADER.match(line):
            yield "delete" if found[1] == "rename from" else "write", found[2].strip().strip('"')


def _named(header: str, prefix: str) -> str:
    return header[4:].partition("\t")[0].strip().strip('"').removeprefix(prefix)
