"""The geometry of the chart of spending over time. Heights and positions are percentages."""

import math
from typing import NamedTuple

from gateway.analysis.daily import Bar, Stacked
from gateway.web.chart import round_step

_LABELS = 8
_WIDEST = 9  # a lone day is still a bar, not a wall


class GridLine(NamedTuple):
    y: float
    amount: float


class Slab(NamedTuple):
    group: int
    y: float
    height: float
    amount: float


class DrawnBar(NamedTuple):
    bar: Bar
    x: float
    middle: float
    slabs: list[Slab]
    label: int | None  # its place among the bars that are labelled


class SpendChart(NamedTuple):
    lines: list[GridLine]
    width: float  # of a bar
    bars: list[DrawnBar]


def spend_chart(stacked: Stacked) -> SpendChart:
    tallest = max(sum(bar.amounts) for bar in stacked.bars) or 1
    step = round_step(tallest / 4)
    count = math.ceil(tallest / step)
    pitch = 100 / len(stacked.bars)
    width = min(0.76 * pitch, _WIDEST)
    every = math.ceil(len(stacked.bars) / _LABELS)
    bars = []
    for index, bar in enumerate(stacked.bars):
        middle = (index + 0.5) * pitch
        label = None if index % every else index // every
        bars.append(DrawnBar(bar, middle - width / 2, middle, _slabs(bar, step * count), label))
    return SpendChart([GridLine(100 - 100 * line / count, step * line) for line in range(count + 1)], width, bars)


def _slabs(bar: Bar, top: float) -> list[Slab]:
    slabs = []
    y = 100.0
    for group, amount in enumerate(bar.amounts):
        if amount:
            height = 100 * amount / top
            y -= height
            slabs.append(Slab(group, y, height, amount))
    return slabs
