"""Differences between texts, for people to read."""

import difflib
import json
import re
import unicodedata

_EMOJI_PARTS = re.compile("(?<=[\u2190-\u2bff\U0001f000-\U0001faff])\ufe0f?\u200d?")
_BLANK = re.compile("[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0000-\U000e01ef]")
_BEFORE, _WIDTH = 30, 80


def short_diff(old: str, new: str) -> str:
    """Two lines, "- " and "+ ", around the first difference. Linear in the texts' length."""
    start = _shared(old, new)
    shared_end = _shared(old[start:][::-1], new[start:][::-1])
    left = max(0, start - _BEFORE)

    def excerpt(text: str) -> str:
        right = min(len(text) - shared_end + 12, start + _WIDTH)
        body = text[left:right].replace("\n", "\\n")
        return ("..." if left else "") + body + ("..." if right < len(text) else "")

    return "\n".join(f"{sign} {excerpt(text)}" for sign, text in (("-", old), ("+", new)) if text)


def _shared(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (left, right) in pairs if left != right), min(len(one), len(other)))


def json_diff(old: str | None, new: str) -> str:
    """The lines that differ between two JSON texts, with invisible characters spelt out."""

    def lines(text: str | None) -> list[str]:
        return [] if text is None else json.dumps(json.loads(text), indent=1, sort_keys=True).split("\n")

    return "\n".join(
        line for line in list(difflib.unified_diff(lines(old), lines(new), n=1, lineterm=""))[2:] if line[0] != "@"
    )


def invisible_characters(json_text: str) -> list[str]:
    """Code points that a model reads and a person does not see, in the strings of a JSON text."""
    text = _EMOJI_PARTS.sub("", json_text)
    found = {ord(one) for one in set(text) if unicodedata.category(one) in ("Cf", "Cc", "Co") or _BLANK.match(one)}
    found |= {int(code, 16) for code in re.findall(r"(?<!\\)\\u(00[01][0-9a-f])", text)}
    return [f"U+{code:04X}" for code in sorted(found)[:8]]
