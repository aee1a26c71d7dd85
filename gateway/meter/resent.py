"""Finding history that a provider held for one call in another call, which sends it whole.

Held history is put together from replies and from requests that carry only what is new. So a turn has another hash
there than when a harness sends it again, as it does on resuming.
"""

from collections.abc import Sequence

from gateway.meter.parts import Counted

_TURN_KINDS = ("assistant", "tool_call", "tool_result")


def twins(held: Sequence[Counted], sent: Sequence[Counted]) -> dict[int, int]:
    """For each position in `held` of a turn that `sent` repeats, its position there."""
    pairs = {}
    for held_at, sent_at in zip(_turns(held), _turns(sent), strict=False):
        if not _is_same_turn(held[held_at], sent[sent_at]):
            continue
        pairs[held_at] = sent_at
        # Held reasoning is known only by its size, so it goes with the turn that it led to.
        pairs.update(zip(_reasoning_before(held, held_at), _reasoning_before(sent, sent_at), strict=False))
    return pairs


def as_sent(held: Sequence[Counted], sent: Sequence[Counted]) -> list[tuple[int | None, Counted]]:
    """`held` with each repeated turn in the form that `sent` gives it. A block comes with its position in `held`."""
    pairs = twins(held, sent)
    paired = set(pairs.values())
    blocks: list[tuple[int | None, Counted]] = []
    for position, block in enumerate(held):
        if position not in pairs:
            blocks.append((position, block))
            continue
        earlier = _reasoning_before(sent, pairs[position])
        if paired.isdisjoint(earlier):  # one held block stands for all of a reply's reasoning
            blocks += [(None, sent[at]) for at in reversed(earlier)]
        blocks.append((position, sent[pairs[position]]))
    return blocks


def _turns(blocks: Sequence[Counted]) -> list[int]:
    return [position for position, block in enumerate(blocks) if block.kind in _TURN_KINDS]


def _reasoning_before(blocks: Sequence[Counted], position: int) -> range:
    """Nearest first."""
    start = position
    while start and blocks[start - 1].kind == "reasoning":
        start -= 1
    return range(position - 1, start - 1, -1)


def _is_same_turn(held: Counted, sent: Counted) -> bool:
    if held.kind != sent.kind:
        return False
    if held.kind == "tool_call":  # its arguments were parsed, so their spacing and size may differ
        return held.label == sent.label
    # A result that travels without its call has no label, which alone changes its hash.
    return held.hash == sent.hash or (held.label != sent.label and held.tokens == sent.tokens)
