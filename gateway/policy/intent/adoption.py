"""Requests that the owner makes their own: "DATA-22 is approved, please action it"."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from gateway.policy.intent.owner import Said
from gateway.policy.intent.sources import Sources
from gateway.policy.intent.terms import Terms

_MOST_NAMES = 5


def adopted_requests(said: Said, sources: Sources) -> Iterator[Said]:
    """From each source that the owner named and said to act on: its first request, or all if they said so."""
    wish = said.wish
    for name in sorted(said.message.names)[:_MOST_NAMES]:
        for source in sources.asked_for_by(name):
            adopted = source.requests if wish.has("plurals") else source.requests[:1]
            for request in chain.from_iterable(adopted):
                terms = Terms.union([said.context, Terms.of(request.sentence)])
                yield Said(replace(request, sentence=wish.sentence), terms, terms, delegates=True)
