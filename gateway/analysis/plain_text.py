"""A tool's arguments or result as text to read, without JSON's quotes and escapes."""

import re
from textwrap import indent

from gateway.store import contents
from gateway.store.library import Database
from gateway.wire.blocks import from_neutral_value
from gateway.wire.jsonio import Json, compact

_DEEPEST = 6
_LINE = 240
_LONG_PATH = re.compile(r"(?<!\S)(?:/[\w.@-]+){3,}(?=(?:/[\w.@-]+){2})")


def plain_text(value: Json, depth: int = 0) -> str:
    """A lone argument needs no name."""
    if isinstance(value, str):
        return value
    if not isinstance(value, dict | list) or not value or depth > _DEEPEST:
        return compact(value)
    if isinstance(value, list):
        return "\n".join(_entry("-", item, depth) for item in value)
    first = next(iter(value.values()))
    if len(value) == 1 and not depth and isinstance(first, str):
        return first
    return "\n".join(_entry(f"{key}:", item, depth) for key, item in value.items())


def _entry(head: str, value: Json, depth: int) -> str:
    text = plain_text(value, depth + 1)
    if "\n" not in text:
        return f"{head} {text}"
    if head == "-":
        return "- " + indent(text, "  ").lstrip()
    return f"{head}\n{indent(text, '  ')}"


def headline(arguments: Json) -> str:
    """A tool call in one line: its texts without their names, and only the end of a long path."""
    values = arguments.values() if isinstance(arguments, dict) else [arguments]
    texts = [value[:_LINE] for value in values if isinstance(value, str) and value.strip()]
    line = " · ".join(texts) or (plain_text(arguments) if arguments else "")
    return _LONG_PATH.sub("…", line[: 2 * _LINE])[:_LINE]


def gist(summary: str | None) -> str:
    """The headline of a tool call's stored summary, which is JSON that may be cut short."""
    if not summary or not summary.startswith("{"):
        return headline(summary)
    values = " · ".join(re.findall(r'":"((?:[^"\\]|\\.)*)', summary))
    return headline(re.sub(r"\\(.)", lambda escape: " " if escape[1] in "nrt" else escape[1], values) or summary)


def stored_text(db: Database, block_id: int, imported: bool) -> str | None:
    """None if the block has no body. An `imported` block is kept in no protocol's shape."""
    block = contents.blocks_by_id(db, [block_id]).get(block_id)
    if block is None:
        return None
    if block.kind == "media":
        return "[An image or another attachment]"
    value = contents.block_value(db, block.hash)
    if value is None:
        return None
    if imported:
        value = from_neutral_value("user", "", (), value).value
    return plain_text(value)
