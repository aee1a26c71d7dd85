"""A list of phrases to look for. One regular expression for each list would take seconds to compile in all."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain

UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # kana, Han and Hangul: no space marks where a word begins
_STARTS = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+|[^\w\s]")
_GOES_ON = re.compile(rf"'|[-./]?[^\W{UNSPACED}]")  # "deploy" is not in "deploy.sh" or "deployment"
_IS_UNSPACED = re.compile(f"[{UNSPACED}]")
_CHOICE = re.compile(r"\(([^()]*\|[^()]*)\)")
_UNACCENTED = str.maketrans(
    {letter: unicodedata.normalize("NFD", letter)[0] for letter in map(chr, range(0xE0, 0x17F))}
    | {"ł": "l", "ı": "i", "ё": "е"}
)
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})
_KEY = 2  # letters


def is_unspaced(text: str) -> bool:
    return _IS_UNSPACED.match(text) is not None


class Phrases:
    """In a phrase, `*` is the rest of a word, `...` up to seven words, and `(a|b|)` a choice.

    It matches whole words of lower-case text, with or without their accents, and prefers the longest.
    """

    def __init__(self, phrases: Iterable[str]) -> None:
        self._by_start: dict[str, set[str]] = defaultdict(set)
        for phrase in chain.from_iterable(map(_choices, phrases)):
            for spelling in (phrase,) if phrase.isascii() else (phrase, phrase.translate(_UMLAUTS)):
                bare = _bare(spelling)
                self._by_start[bare[:_KEY].rstrip("* ")].add(bare)

    def match(self, text: str) -> re.Match[str] | None:
        return self._match_at(_bare(text), 0)

    def fullmatch(self, text: str) -> re.Match[str] | None:
        match = self.match(text)
        return match if match and match.end() == len(text) else None

    def search(self, text: str) -> re.Match[str] | None:
        return next(self.finditer(text), None)

    def finditer(self, text: str) -> Iterator[re.Match[str]]:
        text = _bare(text)
        end = 0
        for word in _STARTS.finditer(text) if self._by_start else ():
            match = self._match_at(text, word.start()) if word.start() >= end else None
            if match:
                end = match.end()
                yield match

    def split(self, text: str) -> list[str]:
        pieces = []
        start = 0
        for match in self.finditer(text):
            pieces.append(text[start : match.start()])
            start = match.end()
        return [*pieces, text[start:]]

    def _match_at(self, text: str, at: int) -> re.Match[str] | None:
        longest = None
        for key in (text[at : at + _KEY], text[at : at + 1]):
            for phrase in self._by_start.get(key, ()):
                match = _whole_match(phrase, text, at) if text.startswith(_literal_start(phrase), at) else None
                if match and (longest is None or match.end() > longest.end()):
                    longest = match
        return longest


def _bare(text: str) -> str:
    """Letter for letter, so that places in it are places in the text."""
    return text if text.isascii() else text.translate(_UNACCENTED)


def _choices(phrase: str) -> list[str]:
    choice = _CHOICE.search(phrase)
    if choice is None:
        return [phrase]
    filled = (phrase[: choice.start()] + option + phrase[choice.end() :] for option in choice[1].split("|"))
    return [chosen for text in dict.fromkeys(filled) for chosen in _choices(text)]


@cache
def _literal_start(phrase: str) -> str:
    return re.split(r"[ *]", phrase, maxsplit=1)[0]


@cache
def _pattern(phrase: str) -> re.Pattern[str]:
    pattern = re.escape(phrase).replace(r"\*", r"\w*").replace(r"\ \.\.\.\ ", r"(?:\s+\S+){0,7}?\s+")
    ends_a_word = phrase[-1].isalnum() and phrase[-1].isascii() and " " in phrase
    return re.compile(pattern.replace(r"\ ", r"\s+") + (r"\b" if ends_a_word else ""))


def _whole_match(phrase: str, text: str, at: int) -> re.Match[str] | None:
    match = _pattern(phrase).match(text, at)
    if match and phrase[-1].isalnum() and not is_unspaced(phrase[-1]) and _GOES_ON.match(text, match.end()):
        return None
    return match
