"""Finding what was under way at a moment, without looking at all that ever was."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple


class TimeSpan[Moment: (float, str), Item](NamedTuple):
    began: Moment
    ended: Moment
    item: Item


class UnderWay[Moment: (float, str), Item]:
    def __init__(self, spans: Iterable[TimeSpan[Moment, Item]]) -> None:
        self._spans: list[TimeSpan[Moment, Item]] = sorted(spans, key=lambda span: span.began)
        self._latest_ends: list[Moment] = list(accumulate((span.ended for span in self._spans), max))

    def at(self, moment: Moment) -> list[Item]:
        """Both ends count as inside."""
        items = []
        index = bisect_right(self._spans, moment, key=lambda span: span.began) - 1
        while index >= 0 and self._latest_ends[index] >= moment:
            if self._spans[index].ended >= moment:
                items.append(self._spans[index].item)
            index -= 1
        return items
