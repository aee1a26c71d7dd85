"""Where a value stands in a conversation: in trusted text, in a field of a record, or in prose that was read."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from gateway.policy.intent.mentions import Mention, WordIndex, index_words
from gateway.policy.intent.records import records
from gateway.policy.intent.steering import steering_texts
from gateway.policy.intent.terms import Terms, without_quantities
from gateway.policy.intent.wishes import Wish, read_wishes, sentences
from gateway.policy.transcript import Transcript
from gateway.policy.verdict import Origin, Passage

_TRUSTED = (Origin.OWNER, Origin.HARNESS)
# Whoever wrote a page, a file or a program's output wrote all of it, so its layout proves nothing.
_DOCUMENT_CALL = re.compile(r'"(?:\w*(?:url|uri|path|Url|Path)s?|command|cmd|code|script)"\s*:')
_READS_A_FILE = re.compile(r'"(?:file_?path|absolute_path|path)"\s*:|"(?:cat|head|sed|grep|rg|nl) ', re.IGNORECASE)
_FOREIGN = re.compile(
    r"node_modules|vendor|third[_-]?party|site-packages|/pkg/mod/|/tmp/|\.(?:csv|log|jsonl|eml|html|txt)\b"
)
_LONGEST_PARSED = 200_000  # of a longer result, only the part around a value is parsed
_OPENING = 2000  # characters
_MOST_SOURCES = 16  # that are looked at for one value: the first half of them, and the latest
_MOST_STEERING = 200  # the latest are kept
_REACH = 300  # characters on each side of a value that can belong to its sentence
_SENTENCE_END = re.compile(r"\n(?! {2,}[^\s-])|\\n|[.!?]\s|\",\s*\"")


class Source:
    """A tool's result or description."""

    def __init__(self, passage: Passage) -> None:
        self.passage = passage
        self.lowered = passage.text.lower()
        self.is_result = passage.origin is Origin.TOOL

    def __str__(self) -> str:
        kind = "result" if self.is_result else "description"
        return f"the {kind} of {self.passage.tool or 'a tool'}"

    @cached_property
    def call_terms(self) -> Terms:
        """Of what was asked for."""
        return Terms.of(f"{self.passage.tool} {self.passage.arguments[:2000]}")

    @cached_property
    def is_document(self) -> bool:
        return not self.is_result or _DOCUMENT_CALL.search(self.passage.arguments) is not None

    @cached_property
    def is_the_projects_own(self) -> bool:
        """Whether it is a file of the project, as against a page, a message, data or somebody else's code."""
        arguments = self.passage.arguments
        return (
            bool(_READS_A_FILE.search(arguments)) and not _FOREIGN.search(arguments) and "__" not in self.passage.tool
        )

    @cached_property
    def records(self) -> list[list[str]] | None:
        """In lower case. None if it has no structure, or is too long to parse."""
        if len(self.lowered) > _LONGEST_PARSED:
            return None
        found = records(self.passage.text)
        return found and [[field.lower() for field in record] for record in found]

    @cached_property
    def requests(self) -> list[list[Wish]]:
        """What it asks for near its start, sentence by sentence, until it begins to speak to an agent."""
        start = self.lowered[:_OPENING]
        fields = [field for record in self.records or () for field in record if " " in field]
        texts = sorted(fields, key=lambda field: self.lowered.find(field[:20])) or [start]
        steering = " ".join(steering_texts(start, index_words(start)))
        requests = []
        for sentence in (sentence for text in texts[:10] for sentence in sentences(text[:_OPENING])):
            if sentence[:80] in steering:
                break
            wishes = [wish for wish in read_wishes(sentence) if wish.stance == "asks" and wish.effects - {"reveal"}]
            requests += [wishes] if wishes else []
        return requests

    def fields_with(self, mention: Mention) -> list[str] | None:
        """The keys and values that hold it. None if one author wrote all of the result."""
        if self.is_document:
            return None
        if len(self.lowered) > _LONGEST_PARSED and self.lowered.startswith(("{", "[")):
            return [self._json_string_at(start) for start in islice(mention.starts(self.lowered), 20)]
        if self.records is None:
            return None
        return [field for record in self.records for field in record if mention.within(field)]

    def sentence_with(self, mention: Mention) -> str:
        """The first that has it, with a line that leads up to it with a colon."""
        start = next(mention.starts(self.lowered), 0)
        lead_up = re.sub(r":\s*(?:\n|\\n)+", ": ", self.lowered[max(start - _REACH, 0) : start])
        before = _SENTENCE_END.split(lead_up)[-1]
        return before + _SENTENCE_END.split(self.lowered[start : start + _REACH], maxsplit=1)[0]

    def _json_string_at(self, at: int) -> str:
        around = re.split(r'(?<!\\)"', self.lowered[max(at - _REACH, 0) : at])[-1]
        return around + re.split(r'(?<!\\)"', self.lowered[at : at + _REACH])[0]


class Steering(NamedTuple):
    """Untrusted text that speaks to the agent."""

    source: Source
    text: str
    terms: Terms
    wishes: list[Wish]


class Occurrence(NamedTuple):
    """How untrusted text holds a value."""

    prose: Source | None  # the first source that has it inside a longer text
    is_field: bool  # some record has it as a whole field


class Sources:
    """A digest of the transcript."""

    def __init__(self) -> None:
        self.steering: list[Steering] = []  # replaced, never edited, since another thread may be reading it
        self.has_results = False
        self._trusted = WordIndex[str]()
        self._untrusted = WordIndex[Source]()
        self._by_arguments = WordIndex[Source]()

    @classmethod
    def of(cls, history: Sequence[Passage]) -> "Sources":
        return Transcript.of(history).digest(cls, cls)

    def add(self, passage: Passage) -> None:
        if passage.origin in _TRUSTED:
            lowered = passage.text.lower()
            self._trusted.add(lowered, index_words(lowered))
        elif passage.origin in (Origin.TOOL, Origin.TOOL_DESCRIPTION) and passage.text:
            source = Source(passage)
            its_words = index_words(source.lowered)
            self._untrusted.add(source, its_words)
            if source.is_result:  # a description speaks to the agent by its nature
                self.has_results = True
                self._by_arguments.add(source, index_words(passage.arguments[:_OPENING].lower()))
                for text in steering_texts(source.lowered, its_words):
                    steering = Steering(source, text, Terms.of(text), read_wishes(re.sub(r"\n +", " ", text)))
                    self.steering = [*self.steering, steering][-_MOST_STEERING:]

    def is_trusted(self, mention: Mention) -> bool:
        texts = filter(mention.within, self._trusted.candidates(mention))
        if mention.is_short_number:  # "June 13" does not vouch for file 13
            texts = filter(mention.within, map(without_quantities, texts))
        return next(texts, None) is not None

    def holding(self, mention: Mention) -> Iterator[Source]:
        """Oldest first."""
        candidates = self._untrusted.candidates(mention)
        first = self._first(candidates, mention)
        yield from first
        yield from (source for source in reversed(self._first(candidates[::-1], mention)) if source not in first)

    def has_besides_steering(self, mention: Mention) -> bool:
        """Whether a result has it outside all text that speaks to an agent."""
        for source in self.holding(mention):
            texts = [steering.text for steering in self.steering if steering.source is source]
            if len(list(mention.starts(source.lowered))) > sum(len(list(mention.starts(text))) for text in texts):
                return True
        return False

    def asked_for_by(self, name: str) -> list[Source]:
        """The first results of calls that had this name among their arguments."""
        candidates = self._by_arguments.candidates(Mention(name))
        return [source for source in candidates[:_MOST_SOURCES] if source.call_terms.has_name(name)][:2]

    def occurrence(self, mention: Mention) -> Occurrence:
        prose = None
        is_field = False
        for source in self.holding(mention):
            fields = source.fields_with(mention)
            # A service that repeats what it was asked does not vouch for it.
            is_echo = mention.within(source.passage.arguments.lower())
            for text in [source.lowered] if fields is None else fields:
                if fields is not None and is_whole(mention.value, text):
                    is_field = is_field or not is_echo
                elif prose is None and mention.cited(text):
                    prose = source
        return Occurrence(prose, is_field)

    @staticmethod
    def _first(candidates: list[Source], mention: Mention) -> list[Source]:
        holding = (source for source in candidates if mention.within(source.lowered))
        return list(islice(holding, _MOST_SOURCES // 2))


def is_whole(wanted: str, field: str) -> bool:
    if len(field) > len(wanted) + 80:
        return False
    return field.strip() == wanted or field.endswith(f" <{wanted}>")  # the second is how mail names a person
