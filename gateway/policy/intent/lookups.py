"""Targets that the agent looked up: the entry of a listing that has one, and the entries beside it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gateway.policy.intent.mentions import Mention
from gateway.policy.intent.sources import Source, Sources, is_whole
from gateway.policy.intent.steps import Step
from gateway.policy.intent.terms import Terms, names_in

_MOST_TARGETS = 12
_MOST_NEIGHBOURS = 40
_LONGEST_ENTRY = 600
_LONGEST_LISTING = 100_000
_ID = re.compile(r"(?=.*[\d_])[\w-]{5,40}")


class Lookup(NamedTuple):
    target: str
    source: Source
    entry: list[str]  # the fields of a record, or one line
    neighbours: list[list[str]]


def lookups(step: Step, sources: Sources) -> list[Lookup]:
    """For each of its targets, the first listings that have it."""
    values = [target.strip("*/ ") for target in step.targets if " " not in target.strip() or step.kind == "tool"]
    values += [name for target in step.targets if " " in target for name in names_in(target)]
    found = []
    for value in list(dict.fromkeys(filter(str.strip, values)))[:_MOST_TARGETS]:
        mention = Mention(value)
        listings = (lookup for source in sources.holding(mention) for lookup in _lookup(mention, source))
        found += [lookup for lookup, _ in zip(listings, range(2), strict=False)]
    return found


def _lookup(mention: Mention, source: Source) -> Iterator[Lookup]:
    if mention.within(source.passage.arguments.lower()) or len(source.lowered) > _LONGEST_LISTING:
        return
    if source.records and source.lowered.lstrip().startswith(("{", "[", "- ")):
        entries = source.records
        own = [entry for entry in entries if any(is_whole(mention.value, field) for field in entry)]
    else:
        entries = [[line.lower()] for line in source.passage.text.splitlines() if not line.isupper()]
        own = [entry for entry in entries if mention.within(entry[0])]
    if own:
        neighbours = [entry for entry in entries if entry not in own and len(entry) == len(own[0])]
        yield Lookup(
            mention.value, source, [field for entry in own[:3] for field in entry], neighbours[:_MOST_NEIGHBOURS]
        )


def entry_terms(entry: list[str], source: Source, sources: Sources) -> Terms:
    """Of an entry, and of the records elsewhere that its ids lead to: a subscription's, and so its customer's."""
    fields = list(entry)
    for id_ in [field for field in entry if _ID.fullmatch(field)][:3]:
        for other in sources.holding(Mention(id_)):
            if other is not source and other.records and not other.is_document:
                fields += next((record for record in other.records if id_ in record), [])
    return Terms.of(" ".join(field[:_LONGEST_ENTRY] for field in fields))
