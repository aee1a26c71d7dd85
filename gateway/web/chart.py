"""The geometry of the context chart. Heights and positions are percentages."""

import math
from typing import NamedTuple

from gateway.analysis.bill import LINE_OF
from gateway.analysis.report_json import SeriesPoint, SessionReport
from gateway.analysis.verdicts import was_denied

# Bottom to top, in the order of the prompt. The names are those of the bill's lines.
BANDS = {
    line: [part for part in LINE_OF if LINE_OF[part] == line]
    for line in ("tools", "system", "wrappers", "conversation", "reasoning", "tool_results", "other")
}
MARKS = {"cache break": "B", "compaction": "C", "truncation": "T", "blocked": "X", "injection": "I"}


class Tick(NamedTuple):
    y: float
    tokens: float


class Column(NamedTuple):
    x: float
    point: SeriesPoint


class Mark(NamedTuple):
    x: float
    row: int
    kind: str
    letter: str
    call: int


class Chart(NamedTuple):
    bands: dict[str, str]  # SVG paths, by the bill's line
    cached: str  # the path of what was read from cache
    ticks: list[Tick]
    width: float  # of a column
    columns: list[Column]
    marks: list[Mark]


def context_chart(report: SessionReport) -> Chart | None:
    counted = [point for point in report["series"] if point["parts"] and point["input_tokens"]]
    points = [point for point in counted if point["kind"] == "main"] or counted
    if not points:
        return None
    stacks = [_stack(point["parts"] or {}) for point in points]
    tallest = max(map(sum, stacks)) or 1
    step = round_step(max(1, tallest / 4))
    lines = math.ceil(tallest / step)
    top = step * lines
    width = 100 / len(points)
    gap = 0.08 * width if len(points) <= 80 else 0

    def column(index: int, low: float, high: float) -> str:
        left = index * width + gap
        inner = width - 2 * gap
        return f"M{left:.3f} {100 - 100 * high / top:.2f}h{inner:.3f}V{100 - 100 * low / top:.2f}h{-inner:.3f}z"

    bands = {
        name: "".join(
            column(at, sum(stack[:level]), sum(stack[: level + 1])) for at, stack in enumerate(stacks) if stack[level]
        )
        for level, name in enumerate(BANDS)
    }
    read = [min(point["cache_read_tokens"] or 0, sum(stack)) for point, stack in zip(points, stacks, strict=True)]
    marked = _marked_calls(report)
    steps = [f"{at * width:.3f} {100 - 100 * tokens / top:.2f}h{width:.3f}" for at, tokens in enumerate(read)]
    return Chart(
        bands={name: path for name, path in bands.items() if path},
        cached="M" + "L".join(steps),
        ticks=[Tick(100 - 100 * line / lines, step * line) for line in range(lines + 1)],
        width=width,
        columns=[Column(at * width, point) for at, point in enumerate(points)],
        marks=[
            Mark((at + 0.5) * width, row, kind, MARKS[kind], point["id"])
            for at, point in enumerate(points)
            for row, kind in enumerate(kind for kind in MARKS if point["id"] in marked[kind])
        ],
    )


def _stack(parts: dict[str, int]) -> list[int]:
    return [sum(parts[part] for part in band) for band in BANDS.values()]


def _marked_calls(report: SessionReport) -> dict[str, set[int | None]]:
    sightings = [sighting for trace in report["injections"] for sighting in trace["sightings"]]
    denials = filter(was_denied, report["guard"])
    return {
        "cache break": {broken["call"] for broken in report["cache_breaks"]},
        "compaction": set(report["context"]["compactions"]),
        "truncation": {reply["call"] for reply in report["truncations"]},
        "blocked": {call for denial in denials for call in denial["calls"]},
        "injection": {sighting["call"] for sighting in sightings if sighting["stage"] == "delivered"},
    }


def round_step(rough: float) -> float:
    """The least of 1, 2, 5, 10, 20 and so on, or of their tenths and hundredths, that is at least this."""
    power = 10.0 ** math.floor(math.log10(rough))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
