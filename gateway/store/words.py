"""Text as the search index sees it, and finding what was typed in a text."""

import re
from typing import NamedTuple

WORD_LENGTH = 12  # the index keeps this much of a word, so hashes and encoded data stay cheap
# Thai, Lao, Myanmar, Khmer, kana, Han, Hangul and emoji come without spaces, so each character is a word.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2600-\u27bf\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
    "\uff66-\uff9f\U0001f300-\U0001faff\U00020000-\U000323af"
)
_WORD = re.compile(f"[^\\W_{_UNSPACED}]+|[{_UNSPACED}]")
_ASCII_WORDS = bytes(ord(chr(code).lower()) if code < 128 and chr(code).isalnum() else 32 for code in range(256))
PASTED_WORDS = 3  # a text of this many words may have been lines, whose breaks a search field dropped
_BEFORE = 70  # characters of a snippet around its match
_AFTER = 150
_LONGEST_MARK = 400


class MatchSnippet(NamedTuple):
    before: str
    match: str
    after: str


def words_of(text: str) -> list[str]:
    if text.isascii():  # several times quicker
        return text.encode().translate(_ASCII_WORDS).decode().split()
    return _WORD.findall(_folded(text))


def index_entry(text: str) -> str:
    return " ".join({word[:WORD_LENGTH] for word in set(words_of(text))})


class Needle:
    """What was typed. It matches in any case, and any white space matches any other."""

    def __init__(self, typed: str) -> None:
        self.words = words_of(typed)
        self.text = " ".join(_folded(typed).split())
        self._unspaced = self.text.replace(" ", "")

    def snippet(self, text: str) -> MatchSnippet | None:
        line = " ".join(text.split())
        span = self._span(_folded(line))
        if span is None:
            return None
        start = span[0]
        end = min(span[1], start + _LONGEST_MARK)
        before = line[max(0, start - _BEFORE) : start]
        if start > _BEFORE:
            before = "…" + before.split(" ", 1)[-1]
        after = line[end : end + _AFTER]
        if end + _AFTER < len(line):
            after = (after.rsplit(" ", 1)[0] or after) + "…"
        return MatchSnippet(before, line[start:end], after)

    def _span(self, line: str) -> tuple[int, int] | None:
        start = line.find(self.text)
        if start >= 0:
            return start, start + len(self.text)
        if len(self.words) < PASTED_WORDS:
            return None
        start = line.replace(" ", "").find(self._unspaced)
        if start < 0:
            return None
        positions = [position for position, character in enumerate(line) if character != " "]
        return positions[start], positions[start + len(self._unspaced) - 1] + 1


def _folded(text: str) -> str:
    """In lower case, with every character in its place."""
    return text.replace("İ", "i").lower().replace("ς", "\N{GREEK SMALL LETTER SIGMA}")
