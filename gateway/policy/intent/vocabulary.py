"""The words for effects: in people's languages (languages/*.toml) and in calls (calls.toml)."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from fnmatch import translate
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from gateway.policy.format import Effect
from gateway.policy.intent.phrases import UNSPACED, Phrases, is_unspaced

_HERE = Path(__file__).parent
_WORD = re.compile(f"[^\\W_{UNSPACED}]+|[{UNSPACED}]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ENDING = re.compile(r"(?<=...)(?:ations?|ions?|ments?|ings?|ies|ied|es|ed|(?<!s)s|e|y)$")
_TECHNICAL = re.compile(r"\b\w+(?:[./@_]\w+)+|\b(?:api|app|src|bin|mcp|id|file|data|https?)\b", re.ASCII)
_DOUBLED = re.compile(r"([b-z])\1$")


def normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().replace("’", "'")


def words(text: str) -> list[str]:
    """In lower case, with names such as `createRefund` and `delete-db-snapshot` taken apart."""
    return _WORD.findall(_HUMP.sub(" ", text).lower())


@lru_cache(4096)
def stem(word: str) -> str:
    """The same for "migrate", "migrations" and "migrating"."""
    return _DOUBLED.sub(r"\1", _ENDING.sub("", word)).removesuffix("at")


def _phrases(text: str) -> list[str]:
    return [" ".join(normal(phrase).split()) for phrase in text.split(",") if phrase.strip()]


class Language:
    """One file of languages/; en.toml says what each list is for. A list is prepared when it is first needed."""

    def __init__(self, data: dict[str, Any]) -> None:
        self._data = data
        self._patterns: dict[str, Phrases] = {}
        self.verb_first: bool = data.get("verb_first", False)
        self.common = frozenset(self.listed("common"))

    def listed(self, name: str) -> list[str]:
        return _phrases(self._data.get(name, ""))

    def pattern(self, name: str) -> Phrases:
        if name not in self._patterns:
            self._patterns[name] = Phrases(self.listed(name))
        return self._patterns[name]

    @cached_property
    def asks(self) -> dict[Effect, Phrases]:
        return {effect: Phrases(_phrases(text)) for effect, text in self._data["asks"].items()}

    @cached_property
    def _any_request(self) -> Phrases:
        return Phrases(phrase for text in self._data["asks"].values() for phrase in _phrases(text))

    @cached_property
    def wants(self) -> dict[Effect, Phrases]:
        return {effect: Phrases(_phrases(text)) for effect, text in self._data.get("wants", {}).items()}

    @cached_property
    def plain(self) -> dict[Effect, Phrases]:
        return {effect: Phrases(_phrases(text)) for effect, text in self._data.get("plain", {}).items()}

    @cached_property
    def verbs(self) -> dict[str, str]:
        """Each verb that begins a phrase of `asks`, by its stem."""
        first_words = {phrase.split()[0] for text in self._data["asks"].values() for phrase in _phrases(text)}
        return {stem(verb): verb for verb in sorted(first_words, reverse=True)}

    @cached_property
    def slips(self) -> dict[str, str]:
        """Each verb or particle, by what a slip of the fingers makes of it: two letters swapped, or one left out."""
        known = {word for text in self._data["asks"].values() for word in words(text) if len(word) > 3}
        slips = {}
        for word in sorted(known):
            for at in range(1, len(word) - 1):
                slips[word[:at] + word[at + 1] + word[at] + word[at + 2 :]] = word
                if len(word) > 5 or word[at] == word[at + 1]:
                    slips[word[:at] + word[at + 1 :]] = word
        slips |= {"adn": "and", "nad": "and", "teh": "the", "thne": "then"}
        return {slip: word for slip, word in slips.items() if slip not in known and slip not in self.common}

    @cached_property
    def subjects(self) -> dict[str, Phrases]:
        """This language's words for the subjects of calls.toml."""
        return {name: Phrases(_phrases(text)) for name, text in self._data.get("subjects", {}).items()}

    @cached_property
    def _common_unspaced(self) -> list[str]:
        return [word for word in self.common if is_unspaced(word)]

    def detached(self, text: str) -> str:
        """With its `clitics`, the pronouns that a hyphen joins to a verb, set apart: "supprime-le"."""
        clitics = self.pattern("clitics")
        return re.sub("-", lambda hyphen: " " if clitics.match(text[hyphen.end() :]) else "-", text)

    def has_a_verb(self, text: str) -> bool:
        return self._any_request.search(self.detached(text)) is not None

    def reports_or_denies(self, text: str) -> bool:
        return any(self.pattern(name).search(text) for name in ("reports", "negations"))

    def likeness(self, text: str, its_words: list[str]) -> int:
        """How many of a text's words are common ones of this language."""
        unspaced = sum(map(text.count, self._common_unspaced))
        return unspaced + sum(word in self.common for word in its_words if not is_unspaced(word))


@cache
def languages() -> dict[str, Language]:
    """English comes first."""
    paths = sorted((_HERE / "languages").glob("*.toml"), key=lambda path: (path.stem != "en", path.stem))
    return {path.stem: Language(tomllib.loads(path.read_text("utf-8"))) for path in paths}


def prepare_languages() -> None:
    """Takes a tenth of a second, which the first text whose language is in doubt would otherwise wait for."""
    for language in languages().values():
        language.has_a_verb("")


def english() -> Language:
    return languages()["en"]


def language_of(text: str) -> Language:
    """Of normal text. Names and jargon belong to no language. Where common words do not tell, a verb does."""
    its_words = words(_TECHNICAL.sub(" ", text))
    scores = {language: language.likeness(text, its_words) for language in languages().values()}
    best = max(scores.values())
    likeliest = [language for language, score in scores.items() if score == best]
    if len(likeliest) == 1 and (best > 1 or likeliest[0] is english()):
        return likeliest[0]
    for language in likeliest:
        if language.has_a_verb(text):
            return language
    for language in likeliest:
        if language.reports_or_denies(text):
            return language
    return likeliest[0] if best > 1 else english()  # one word may be a name: "email Dan"


class Combination(NamedTuple):
    choices: list[frozenset[str]]  # one word of each must be there
    effects: frozenset[Effect]
    about: str = ""  # a subject that the call has without naming it

    def fits(self, its_words: Iterable[str]) -> bool:
        return all(not choice.isdisjoint(its_words) for choice in self.choices)


class CallWords:
    """calls.toml, which says what each list is for."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.reads = frozenset(data["reads"].split())
        self.local = frozenset(data["local"].split())
        self.plain = frozenset(data["plain"].split())
        self.lookers = frozenset(data["lookers"].split())
        self.afterwards_reads = frozenset(data["afterwards_reads"].split())
        self.nouns = frozenset(data["nouns"].split())
        self.lacks = Phrases(_phrases(data["lacks"]))
        self.wholesale = frozenset(data["wholesale"].split())
        self.privileged = frozenset(data["privileged"].split())
        self.neutral = frozenset(data["neutral"].split())
        self.switches_off = frozenset(data["switches_off"].split())
        self.minor = frozenset(data["minor"].split())
        self.sensitive = frozenset(data["sensitive"].split())
        self.acts_later = _globs(data["acts_later"])
        self.secret_files = _globs(data["secret_files"])
        self.inert_files = _globs(data["inert_files"])
        self.verbs: dict[str, frozenset[Effect]] = _by_word(data["verbs"])
        self.environments: dict[str, frozenset[str]] = _by_word(data["environments"])
        self.subjects: dict[str, frozenset[str]] = _by_word(
            {name: " ".join(map(stem, text.split())) for name, text in data["subjects"].items()}
        )  # by stem
        self.phrases = [_phrase(**entry) for entry in data["phrase"]]
        self.arguments = [_phrase(entry, effect) for effect, entries in data["arguments"].items() for entry in entries]


def _globs(text: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, text.split())))


def _phrase(words: str, effects: Any, about: str = "") -> Combination:
    return Combination([frozenset(choice.split("|")) for choice in words.split()], frozenset(effects.split()), about)


def _by_word(table: dict[Any, str]) -> dict[str, frozenset[Any]]:
    names: dict[str, frozenset[Any]] = {}
    for name, text in table.items():
        for word in text.split():
            names[word] = names.get(word, frozenset()) | {name}
    return names


@cache
def call_words() -> CallWords:
    return CallWords(tomllib.loads((_HERE / "calls.toml").read_text("utf-8")))
