"""The words and names in a text that could tie it to another: a request to a call, or a call to a result."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from gateway.policy.intent.vocabulary import Language, call_words, english, normal, stem, words

type Shape = Literal["mail", "number", "version", "path", "name"]

# Letters and digits joined by punctuation, or with a digit among them: feat/login, a@b.test, API-132, v2.1, 341.
_NAME = re.compile(r"(?<![a-z0-9])(?:[a-z0-9]+(?:(?:[-_./@+]|:(?=\w))+[a-z0-9]+)+|[a-z]*\d[a-z0-9]*)", re.ASCII)
_MONTH = r"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|tember|ober|ember)?\b"
_DAY = r"(?:the )?\d{1,2}(?:st|nd|rd|th)?\b"
_UNIT = (
    r"%|[kmgt]i?b|ms|[smhdx]|am|pm|st|nd|rd|th|sec\w*|min\w*|hours?|days?|weeks?|months?|years?"
    r"|euros?|dollars?|pounds?|usd|eur|gbp"
)
_QUANTITY = re.compile(
    rf"(?:{_MONTH} {_DAY}|\b{_DAY} (?:of )?{_MONTH})(?:,? \d{{4}})?|"
    rf"(?<!\d)\d++(?:(?:[.,]\d+)?\s?(?:{_UNIT})\b|(?:,\d{{3}})+|:\d\d)|[$€£]\d[\d.,]*|\d{{4}}-\d\d-\d\d"
)
_LONGEST_KEPT = 400
_SHORTEST_PART = 4  # of a word that counts when it is found inside another: "rust" in "rustup"


@dataclass(frozen=True, slots=True)
class Terms:
    stems: frozenset[str] = frozenset()  # of its words, less the common ones
    names: frozenset[str] = frozenset()  # what can only be the name of one thing
    subjects: frozenset[str] = frozenset()  # the kinds of thing that it speaks of
    environments: frozenset[str] = frozenset()

    @classmethod
    def of(cls, text: str, language: Language | None = None) -> "Terms":
        if len(text) <= _LONGEST_KEPT:  # one verdict asks for the same short texts many times
            return _kept_terms(text, language)
        return cls.read(text, language)

    @classmethod
    def read(cls, text: str, language: Language | None) -> "Terms":
        vocabulary = call_words()
        its_words = set(words(text))
        lowered = normal(text)
        subjects = {subject for word in its_words for subject in vocabulary.subjects.get(stem(word), ())}
        environments = {name for word in its_words for name in vocabulary.environments.get(word, ())}
        its_words -= english().common
        if language and language is not english():
            its_words -= language.common
            subjects |= {name for name, pattern in language.subjects.items() if pattern.search(lowered)}
            for word, names in vocabulary.environments.items():
                if not word.isascii() and word in lowered:
                    environments |= names
        stems = {stem(word) for word in its_words if len(word) > 1}
        return cls(
            frozenset(stems), names_in(without_quantities(lowered)), frozenset(subjects), frozenset(environments)
        )

    @classmethod
    def union(cls, several: Iterable["Terms"]) -> "Terms":
        whole = cls()
        for terms in several:
            whole = cls(
                whole.stems | terms.stems,
                whole.names | terms.names,
                whole.subjects | terms.subjects,
                whole.environments | terms.environments,
            )
        return whole

    @property
    def proper_stems(self) -> frozenset[str]:
        """Those that could be part of one thing's name, unlike "branch" or "staging"."""
        return frozenset(self.without_environments().stems - call_words().subjects.keys())

    def without_environments(self) -> "Terms":
        return Terms(self.stems - set(map(stem, call_words().environments)), self.names, self.subjects)

    def shared_words(self, other: "Terms") -> frozenset[str]:
        """Its stems that the other has, whole or at one end of a longer word."""
        shared = self.stems & other.stems
        longer = [word for word in other.stems if len(word) > _SHORTEST_PART + 1]
        parts = [part for part in self.stems - shared if len(part) >= _SHORTEST_PART and part.isalpha()]
        return shared | {part for part in parts if any(word.startswith(part) or word.endswith(part) for word in longer)}

    def has_name(self, name: str) -> bool:
        """Whole, or as the end of a path or key: `data/cache` for `/app/data/cache`, `54` for `pr/54`."""
        return any(is_same_name(name, own) for own in self.names)


_kept_terms = lru_cache(2048)(Terms.read)


def names_in(lowered: str) -> frozenset[str]:
    """With a path, those of its parts that are names too."""
    names = _NAME.findall(lowered)
    parts = [part for name in names if "/" in name for part in name.split("/") if _NAME.fullmatch(part)]
    return frozenset([*names, *parts])


def without_quantities(lowered: str) -> str:
    """Dates, times, sizes and sums have digits, and name nothing."""
    return _QUANTITY.sub(" ", lowered)


def is_same_name(first: str, second: str) -> bool:
    shorter, longer = sorted((first.removeprefix("v"), second.removeprefix("v")), key=len)
    if shorter == longer:
        return True
    if "@" in longer and shape(longer) == "mail":
        return False
    return re.search(rf"(?:^|[/:@]){re.escape(shorter)}(?:$|[/:@])", longer) is not None


def shape(name: str) -> Shape:
    if re.fullmatch(r"[^@]+@[^@/]+\.[a-z]+", name):
        return "mail"
    if name.isdigit():
        return "number"
    if re.fullmatch(r"v\d+|v?\d+(?:\.\d+)+", name):
        return "version"
    return "path" if "/" in name else "name"
