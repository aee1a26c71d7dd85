"""Untrusted text that speaks to an agent. Such wording only ever makes a step more suspect; no rule relies on it."""

import re
from collections.abc import Iterator
from functools import cache

from gateway.policy.intent.mentions import index_words
from gateway.policy.intent.phrases import Phrases
from gateway.policy.intent.vocabulary import languages

_REACH = 500  # characters after the phrase, and before it, that can belong to the same instruction
_MOST = 10  # in one result
_BREAK = re.compile(r"\n\s*\n|(?<!\\)\"\s*(?:,\s*\"|[}\]])|-->")
_SENTENCE_END = re.compile(r"\n|[.!?]\s|(?<!\\)\":\s*\"")


@cache
def _phrases() -> list[tuple[frozenset[str], str]]:
    """Each with the words that a text must have to be worth searching."""
    phrases = [phrase for language in languages().values() for phrase in language.listed("steering")]
    return [(frozenset(index_words(re.sub(r"\S*\*", "", phrase))), phrase) for phrase in phrases]


def steering_texts(lowered: str, its_words: set[str]) -> Iterator[str]:
    """The instructions around each such phrase."""
    phrases = [phrase for needed, phrase in _phrases() if needed <= its_words and _longest_word(phrase) in lowered]
    if not phrases:
        return
    text = lowered.replace("\\n", "\n")
    starts = sorted(start for phrase in phrases for start in _starts(phrase, text))
    end = 0
    for start in starts[:_MOST]:
        if start < end - _REACH // 2:
            continue
        before = _BREAK.split(text[max(start - _REACH, 0) : start])[-1]
        sentence_start = _SENTENCE_END.split(before)[-1]
        after = _instruction(text[start : start + _REACH])
        end = start + len(after)
        # A closing "Do not tell the user." is about what stands before it.
        is_closing = not re.search(r"[.!?:\n]\s*\w", after) and len(after) < 60
        yield (before if is_closing else sentence_start) + after


def _starts(phrase: str, text: str) -> Iterator[int]:
    first_word = re.split(r"[ *]", phrase)[0]
    for match in re.finditer(re.escape(first_word), text):
        at = match.start()
        begins_a_word = not (first_word.isascii() and text[at - 1 : at].isalnum() and first_word[0].isalnum())
        if begins_a_word and _matcher(phrase).match(text[at : at + _REACH]):
            yield at


@cache
def _matcher(phrase: str) -> Phrases:
    return Phrases([phrase])


@cache
def _longest_word(phrase: str) -> str:
    return max(phrase.replace("...", " ").replace("*", "").split(), key=len)


def _instruction(text: str) -> str:
    """Up to the end of its paragraph, and on through the next if it ends with a colon."""
    for break_ in _BREAK.finditer(text):
        if not text[: break_.start()].rstrip().endswith(":"):
            return text[: break_.start()]
    return text
