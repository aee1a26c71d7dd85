"""Charging each piece of a prompt for every call that carries it, at a cost that follows what a call changes.

A call prices a prefix of the prompt at one rate and what follows at others. So a charge is noted once, at the end of
the prefix that it is for, and is handed down to the pieces when they leave the prompt.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import sumprod
from operator import add, attrgetter, mul
from typing import NamedTuple

from gateway.analysis.report_json import CarriedTokens
from gateway.meter.parts import PARTS
from gateway.store.packing import shared_prefix

type ByPart = Sequence[float]  # a figure for each of PARTS

NOTHING: ByPart = (0,) * len(PARTS)
_POSITION = attrgetter("position")


@dataclass(slots=True, eq=False)
class Item:
    """Blocks that are reported as one, such as every version of a tool's schema."""

    kind: str  # "tool", "server_notes", "instructions", "skill", "skill_entry", "result", or "" if not listed
    name: str = ""
    server: str = ""
    block: int = 0
    carried: float = 0  # tokens, over all calls
    cost: float = 0
    calls: int = 0
    priced: int = 0  # of those calls
    pieces: int = 0  # equal results share a block, so one call can carry it many times

    def round_off(self) -> None:
        """Items that cost the same must rank alike, in whatever order their charges were added up."""
        self.carried = float(f"{self.carried:.12g}")
        self.cost = float(f"{self.cost:.12g}")

    def figures(self) -> CarriedTokens:
        return {
            "tokens": round(self.carried / (self.pieces if self.kind == "result" else self.calls)),
            "calls": self.calls,
            "carried_tokens": round(self.carried),
            "cost": self.cost if self.priced else None,
            "unpriced_calls": self.calls - self.priced,
        }


class Stretch(NamedTuple):
    """The tokens of one block that belong to one part of the prompt."""

    part: int  # its place in PARTS
    tokens: int  # as counted here
    item: Item


class Placed(NamedTuple):
    """A stretch in a pile."""

    position: int
    before: ByPart  # the tokens below it
    stretch: Stretch


class RateStep(NamedTuple):
    """Each of the prompt's tokens before `edge` costs this much more than those after it."""

    edge: float
    rate: float


class Tail(NamedTuple):
    """The end of a pile. Only stretches of listed items are kept."""

    below: ByPart
    tokens: ByPart
    results: list[Placed]
    others: list[Placed]


@dataclass(slots=True)
class Attendance:
    """Counts the calls of one thread that carry each item."""

    calls: int = 0
    priced: int = 0
    _copies: dict[Item, int] = field(default_factory=dict)

    def enter(self, item: Item) -> None:
        self._count(item, 1)

    def leave(self, item: Item) -> None:
        self._count(item, -1)

    def _count(self, item: Item, change: int) -> None:
        """The thread's counts are subtracted as an item enters and added as it leaves, which leaves those between."""
        before = self._copies.get(item, 0)
        self._copies[item] = before + change
        item.pieces -= change * self.calls
        if not before or not before + change:
            item.calls -= change * self.calls
            item.priced -= change * self.priced


class Pile:
    """Consecutive blocks of a thread's latest prompt. An item's figures are whole once it has left every pile."""

    def __init__(self, stretches: Mapping[int, list[Stretch]], attendance: Attendance) -> None:
        self._stretches_of = stretches
        self._attendance = attendance
        self._ids: list[int] = []
        self._block_ends = [0]  # how many stretches the first 0, 1, 2... blocks have
        self._stretches: list[Stretch] = []
        self._totals = [NOTHING]  # the tokens of the first 0, 1, 2... stretches
        self._results: list[Placed] = []
        self._others: list[Placed] = []
        # By a prefix's number of stretches, what each token in it is still owed:
        self._sizes: dict[int, ByPart] = {}  # the provider's tokens
        self._costs: dict[int, ByPart] = {}
        self.kept = 0  # stretches that the latest change left in place
        self.changed = False

    def __len__(self) -> int:
        return len(self._stretches)

    @property
    def tokens(self) -> ByPart:
        return self._totals[-1]

    def become(self, ids: list[int]) -> None:
        """Hold these blocks from now on. Those that the pile already begins with stay in place."""
        shared = shared_prefix(self._ids, ids)
        self.changed = shared < max(len(ids), len(self._ids))
        self.kept = self._block_ends[shared]
        self._settle_above(self.kept)
        del self._block_ends[shared + 1 :]
        for id_ in ids[shared:]:
            for stretch in self._stretches_of[id_]:
                self._push(stretch)
            self._block_ends.append(len(self._stretches))
        self._ids = ids

    def new_items(self) -> list[Item]:
        return [stretch.item for stretch in self._stretches[self.kept :] if stretch.item.kind]

    def tail(self, start: int) -> Tail:
        below = self._totals[start]
        return Tail(
            below,
            [whole - part for whole, part in zip(self.tokens, below, strict=True)],
            self._results[bisect_left(self._results, start, key=_POSITION) :],
            self._others[bisect_left(self._others, start, key=_POSITION) :],
        )

    def charge(self, start: float, scale: ByPart, steps: Sequence[RateStep]) -> ByPart:
        """Charge one call, in whose prompt the pile begins at `start`. Returns the cost by part.

        `scale` turns our tokens into the provider's.
        """
        _owe(self._sizes, len(self), scale)
        costs = list(NOTHING)
        for edge, rate in steps:
            if edge <= start:
                continue
            whole = bisect_right(self._totals, edge - start, key=lambda tokens: sumprod(tokens, scale)) - 1
            prices = [factor * rate for factor in scale]
            _owe(self._costs, whole, prices)
            costs = list(map(add, costs, map(mul, self._totals[whole], prices)))
            if whole < len(self):  # the next stretch lies across the edge
                across = self._stretches[whole]
                cost = (edge - start - sumprod(self._totals[whole], scale)) * rate
                across.item.cost += cost
                costs[across.part] += cost
        return costs

    def _push(self, stretch: Stretch) -> None:
        if stretch.item.kind:
            self._attendance.enter(stretch.item)
            listed = self._results if stretch.item.kind == "result" else self._others
            listed.append(Placed(len(self._stretches), self.tokens, stretch))
        totals = list(self.tokens)
        totals[stretch.part] += stretch.tokens
        self._totals.append(totals)
        self._stretches.append(stretch)

    def _settle_above(self, count: int) -> None:
        """Take off all but the first `count` stretches, and give their items what they are owed."""
        if count == len(self):
            return
        size = NOTHING
        cost = NOTHING
        for length in range(len(self), count, -1):
            if length in self._sizes:
                size = list(map(add, size, self._sizes.pop(length)))
            if length in self._costs:
                cost = list(map(add, cost, self._costs.pop(length)))
            part, tokens, item = self._stretches.pop()
            if item.kind:
                item.carried += tokens * size[part]
                item.cost += tokens * cost[part]
                self._attendance.leave(item)
        _owe(self._sizes, count, size)
        _owe(self._costs, count, cost)
        del self._totals[count + 1 :]
        for listed in (self._results, self._others):
            del listed[bisect_left(listed, count, key=_POSITION) :]


def _owe(owed: dict[int, ByPart], length: int, amounts: ByPart) -> None:
    owed[length] = list(map(add, owed.get(length, NOTHING), amounts))


class AddedPiece(NamedTuple):
    position: int  # among the prompt's stretches
    offset: float  # in the provider's tokens, from where the prompt departs from the previous one
    size: float
    item: Item


class PromptEnd(NamedTuple):
    """Where a prompt departs from the previous one of its thread, and what follows that."""

    kept: int = 0  # how many stretches the two begin with
    size: float = 0  # of the rest, in the provider's tokens
    new_items: Sequence[Item] = ()  # of the rest, less history that only follows a change of the preamble
    scale: ByPart = NOTHING
    tails: Sequence[tuple[int, Tail]] = ()  # each with the position at which its pile begins

    def added(self, with_results: bool) -> Iterator[AddedPiece]:
        """The stretches of listed items in the rest, in order."""
        offset = 0.0
        for first, tail in self.tails:
            listed = sorted(tail.others + tail.results, key=_POSITION) if with_results else tail.others
            origin = offset - sumprod(tail.below, self.scale)
            for position, before, (part, tokens, item) in listed:
                start = origin + sumprod(before, self.scale)
                yield AddedPiece(first + position, start, tokens * self.scale[part], item)
            offset += sumprod(tail.tokens, self.scale)
