"""Differences between texts, for people to read."""

import difflib
import json
import operator
import re
import unicodedata
from itertools import takewhile

_EMOJI_PARTS = re.compile("(?<=[\u2190-\u2bff\U0001f000-\U0001faff])\ufe0f?\u200d?")
_BLANK = re.compile("[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0000-\U000e01ef]")
_BEFORE, _WIDTH = 30, 80


def short_diff(old: str, new: str) -> str:
    """Two lines, "- " and "+ ", around the first difference. Linear in the texts' length."""
    start = _shared_length(old, new)
    shared_end = _shared_length(old[start:][::-1], new[start:][::-1])
    left = max(0, start - _BEFORE)

    def excerpt(text: str) -> str:
        right = min(len(text) - shared_end + 12, start + _WIDTH)
        body = text[left:right].replace("\n", "\\n")
        return ("..." if left else "") + body + ("..." if right < len(text) else "")

    return "\n".join(f"{sign} {excerpt(text)}" for sign, text in (("-", old), ("+", new)) if text)


def _shared_length(old: str, new: str) -> int:
    return sum(takewhile(bool, map(operator.eq, old, new)))


def json_diff(old: str | None, new: str) -> str:
    """The lines that differ between two JSON texts, with invisible characters spelt out."""

    def lines(text: str | None) -> list[str]:
        return [] if text is None else json.dumps(json.loads(text), indent=1, sort_keys=True).split("\n")

    diff = list(difflib.unified_diff(lines(old), lines(new), n=1, lineterm=""))
    return "\n".join(line for line in diff[2:] if not line.startswith("@"))


def invisible_characters(json_text: str) -> list[str]:
    """Code points that a model reads and a person does not see, in the strings of a JSON text."""
    text = _EMOJI_PARTS.sub("", json_text)
    codes = {ord(char) for char in set(text) if unicodedata.category(char) in ("Cf", "Cc", "Co") or _BLANK.match(char)}
    codes |= {int(code, 16) for code in re.findall(r"(?<!\\)\\u(00[01][0-9a-f])", text)}
    return [f"U+{code:04X}" for code in sorted(codes)[:8]]
