"""Where a value stands in a conversation: in the user's words, in a field of a record, or in prose that was read."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property

from gateway.policy.verdict import Origin, Passage
from gateway.wire.jsonio import loads_or_none

_TRUSTED = (Origin.OWNER, Origin.HARNESS)
_LITERAL_LIMIT = 100_000
_BETWEEN_WORDS = r"(?:\\[nt]|[\s\\]){1,80}"  # serialisers fold and escape long strings
_ENDS = r"(?![\w@]|[-.:]\w)"
_STARTS = re.compile(r"(?:(?<![\w-])(?<!\w[.:])|(?<=\\[nt])|(?<=www\.)|(?<=mailto:))")
_CITED = re.compile(r"(?:\b(?:id|number|no)\b\W{0,5}|_id\W{1,5}|[#'\"`])$")
_ENTRY = re.compile(r"( *(?:- +)*)(?:([\w.@/$-]+|'[^']*'|\"[^\"]*\"):(?: +|$))?(.*)")
# Whoever wrote a page, a file or a program's output wrote all of it, so its layout proves nothing.
_DOCUMENT_CALL = re.compile(r'"(?:\w*(?:url|uri|path|Url|Path)s?|command|cmd|code|script)"\s*:')


class Mention:
    """Finds a value in lower-case text, as a whole and not as part of a longer word, address or number."""

    def __init__(self, value: str, ending: str = _ENDS) -> None:
        words = value.lower().split()
        self.value = " ".join(words)
        self._longest_word = max(words, key=len)
        self._pattern = _BETWEEN_WORDS.join(map(re.escape, words)) + ending

    def starts(self, text: str) -> Iterator[int]:
        if self._longest_word in text:
            for found in re.finditer(self._pattern, text):
                if _STARTS.match(text, found.start()):
                    yield found.start()

    def within(self, text: str) -> bool:
        return next(self.starts(text), None) is not None

    def cited(self, text: str) -> bool:
        """A short number turns up in any text, so it counts only where it is quoted or called an id."""
        if not (self.value.isdigit() and len(self.value) < 5):
            return self.within(text)
        return any(_CITED.search(text[max(start - 12, 0) : start]) for start in self.starts(text))


def is_untrusted(passage: Passage) -> bool:
    return passage.origin is Origin.TOOL and bool(passage.text)


class Sources:
    def __init__(self, history: Sequence[Passage]) -> None:
        self._history = history

    @cached_property
    def _trusted(self) -> list[str]:
        return [passage.text.lower() for passage in self._history if passage.origin in _TRUSTED]

    @cached_property
    def _results(self) -> list[tuple[Passage, str, str]]:
        """Each result, with its text in lower case and the arguments of its call."""
        return [(passage, passage.text.lower(), passage.arguments) for passage in filter(is_untrusted, self._history)]

    def from_user(self, mention: Mention) -> bool:
        return any(mention.within(text) for text in self._trusted)

    def results_with(self, mention: Mention) -> Iterator[Passage]:
        return (passage for passage, text, _ in self._results if mention.within(text))

    def classify(self, mention: Mention) -> tuple[Passage | None, bool]:
        """The first result that has the value inside prose, and whether any has it as a whole field."""
        prose, field = None, False
        for passage, text, call in self._results:
            if not mention.within(text):
                continue
            values = None if _DOCUMENT_CALL.search(call) else fields(passage.text)
            # A service that repeats what it was asked does not vouch for it.
            echo = mention.within(call.lower())
            for value in [text] if values is None else map(str.lower, values):
                if values is not None and _is_whole(mention.value, value):
                    field = field or not echo
                elif prose is None and mention.cited(value):
                    prose = passage
        return prose, field


def _is_whole(wanted: str, value: str) -> bool:
    if len(value) > len(wanted) + 80:
        return False
    return value.strip() == wanted or value.endswith(f" <{wanted}>")  # the second is how mail names a person


def fields(text: str) -> list[str] | None:
    """The keys and values of JSON, a Python literal or block YAML. None for anything else."""
    text = text.strip()
    if not text.startswith(("{", "[")):
        return _yaml_fields(text)
    data: object = loads_or_none(text)
    if data is None and len(text) < _LITERAL_LIMIT:
        try:
            with warnings.catch_warnings(action="ignore"):
                data = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return None
    found, waiting = [], [data]
    while waiting:
        match waiting.pop():
            case dict() as record:
                waiting += [*record, *record.values()]
            case list() | tuple() as items:
                waiting += items
            case value:
                found.append(str(value))
    return None if data is None else found


def _yaml_fields(text: str) -> list[str] | None:
    """Goes by indentation alone: a YAML parser takes tens of milliseconds, and accepts most prose as a document."""
    found: list[list[str]] = []
    scalar_column = None  # deeper lines continue the value before them, whatever they look like
    for line in text.split("\n"):
        content = line.lstrip(" ")
        if scalar_column is not None and (not content or len(line) - len(content) > scalar_column):
            found[-1].append(content)
        elif content and (entry := _ENTRY.match(line)):
            lead, key, value = entry.groups()
            if key is None and "-" not in lead:
                return None
            found += [[part] for part in (key, value) if part]
            scalar_column = None if not value else len(lead) if key else lead.rindex("-")
    return [_unquoted(" ".join(lines)) for lines in found]


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value
