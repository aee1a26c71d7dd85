"""Targets that the agent looked up: the entry of a listing that has one, and the entries beside it."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from gateway.policy.intent.mentions import Mention
from gateway.policy.intent.sources import Source, Sources, is_whole
from gateway.policy.intent.steps import Step
from gateway.policy.intent.terms import Terms, names_in
from gateway.policy.intent.wishes import asks_for_something
from gateway.policy.verdict import Passage

_MOST_TARGETS = 12
_MOST_ENTRIES = 200
_MOST_NEIGHBOURS = 40
_LONGEST_ENTRY = 600
_LONGEST_LABEL = 100  # a longer field is a thing's content, and does not say which thing it is
_LONGEST_LISTING = 100_000
_ID = re.compile(r"(?=.*[\d_])[\w-]{5,40}")


class Lookup(NamedTuple):
    target: str
    source: Source
    entry: list[str]  # the fields of a record, or one line
    neighbours: list[list[str]]


class Aim:
    """A step, with what the conversation shows of its targets. It reads the results only when it is asked to."""

    def __init__(self, step: Step, history: Sequence[Passage]) -> None:
        self.step = step
        self._history = history

    @cached_property
    def sources(self) -> Sources:
        return Sources.of(self._history)

    @cached_property
    def lookups(self) -> list[Lookup]:
        """For each of its targets, the latest listings that have it."""
        step = self.step
        values = [target.strip("*/ ") for target in step.targets if " " not in target.strip() or step.kind == "tool"]
        values += [name for target in step.targets if " " in target for name in sorted(names_in(target))]
        lookups: list[Lookup] = []
        for value in list(dict.fromkeys(filter(str.strip, values)))[:_MOST_TARGETS]:
            mention = Mention(value)
            latest_first = reversed(list(self.sources.holding(mention)))
            lookups += islice((lookup for source in latest_first for lookup in _lookup(mention, source)), 2)
        return lookups

    @cached_property
    def surroundings(self) -> list[Terms]:
        """For each lookup, the terms of the call that made the listing, and of the target's entry in it."""
        calls = [lookup.source.call_terms for lookup in self.lookups]
        return calls + [self.entry_terms(lookup.entry, lookup.source) for lookup in self.lookups]

    def entry_terms(self, entry: list[str], source: Source) -> Terms:
        """With those of the records elsewhere that its ids lead to: a subscription's, and so its customer's."""
        fields = [field for field in entry if len(entry) == 1 or len(field) <= _LONGEST_LABEL]
        for id_ in [field for field in entry if _ID.fullmatch(field)][:3]:
            for other in self.sources.holding(Mention(id_)):
                if other is not source and other.records and not other.is_document:
                    fields += next((record for record in other.records if id_ in record), [])
        return Terms.of(" ".join(field[:_LONGEST_ENTRY] for field in fields))

    def is_trusted(self, value: str) -> bool:
        return self.sources.is_trusted(Mention(value))

    def is_a_things_name(self, name: str) -> bool:
        """A hyphenated word, such as "read-only", is one only if a call or a result has it."""
        if not name.replace("-", "").isalpha():
            return True
        return any(self.sources.holding(Mention(name))) or bool(self.sources.asked_for_by(name))


def _lookup(mention: Mention, source: Source) -> Iterator[Lookup]:
    if mention.within(source.passage.arguments.lower()) or len(source.lowered) > _LONGEST_LISTING:
        return
    if source.records and (not source.is_document or source.lowered.lstrip().startswith(("{", "["))):
        entries = source.records
        own = [entry for entry in entries if any(is_whole(mention.value, field) for field in entry)][:3]
    else:
        entries = [[line[:_LONGEST_ENTRY]] for line in _rows(source.passage.text)]
        own = [entry for entry in entries if mention.within(entry[0])][:3]
        own = [entry for entry in own if not asks_for_something(entry[0])]
    if not own:
        return
    width = _width(own[0])
    like_it = (entry for entry in entries[:_MOST_ENTRIES] if entry not in own and _width(entry) == width)
    yield Lookup(mention.value, source, list(chain.from_iterable(own)), list(islice(like_it, _MOST_NEIGHBOURS)))


def _width(entry: list[str]) -> int:
    """Entries of one listing have as many fields or columns as each other."""
    if len(entry) != 1:
        return len(entry)
    columns = re.split(r"\s{2,}|\t|,", entry[0].strip())
    return len(columns) if len(columns) > 1 else -len(entry[0].split())


def _rows(text: str) -> list[str]:
    """Its lines in lower case, less a table's heading."""
    lines = text.splitlines()
    has_heading = len(lines) > 1 and (lines[0].isupper() or re.fullmatch(r"[a-z_]+(?:,[a-z_]+)+", lines[0]))
    return [line.lower() for line in lines[bool(has_heading) :]]
