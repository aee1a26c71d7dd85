"""The geometry of the context chart. Heights and positions are percentages."""

import math

from gateway.analysis.bill import LINE_OF
from gateway.analysis.verdicts import was_denied
from gateway.store.database import Row

# Bottom to top, in the order of the prompt. The names are those of the bill's lines.
BANDS = {
    line: [part for part in LINE_OF if LINE_OF[part] == line]
    for line in ("tools", "system", "wrappers", "conversation", "reasoning", "tool_results", "other")
}
MARKS = {"cache break": "B", "compaction": "C", "truncation": "T", "blocked": "X", "injection": "I"}


def context_chart(report: Row) -> Row | None:
    counted = [point for point in report["series"] if point["parts"] and point["input_tokens"]]
    points = [point for point in counted if point["kind"] == "main"] or counted
    if not points:
        return None
    stacks = [[sum(point["parts"][part] for part in parts) for parts in BANDS.values()] for point in points]
    step = _round_step((max(map(sum, stacks)) or 1) / 4)
    lines = math.ceil((max(map(sum, stacks)) or 1) / step)
    top, width = step * lines, 100 / len(points)
    gap = 0.08 * width if len(points) <= 80 else 0

    def column(index: int, low: float, high: float) -> str:
        left, inner = index * width + gap, width - 2 * gap
        return f"M{left:.3f} {100 - 100 * high / top:.2f}h{inner:.3f}V{100 - 100 * low / top:.2f}h{-inner:.3f}z"

    bands = {
        name: "".join(
            column(at, sum(stack[:level]), sum(stack[: level + 1])) for at, stack in enumerate(stacks) if stack[level]
        )
        for level, name in enumerate(BANDS)
    }
    read = [min(point["cache_read_tokens"] or 0, sum(stack)) for point, stack in zip(points, stacks, strict=True)]
    marked = _marked_calls(report)
    return {
        "bands": {name: path for name, path in bands.items() if path},
        "cached": "M"
        + "L".join(f"{at * width:.3f} {100 - 100 * n / top:.2f}h{width:.3f}" for at, n in enumerate(read)),
        "ticks": [{"y": 100 - 100 * line / lines, "tokens": step * line} for line in range(lines + 1)],
        "width": width,
        "columns": [{"x": at * width, "point": point} for at, point in enumerate(points)],
        "marks": [
            {"x": (at + 0.5) * width, "row": row, "kind": kind, "letter": MARKS[kind], "call": point["id"]}
            for at, point in enumerate(points)
            for row, kind in enumerate(kind for kind in MARKS if point["id"] in marked[kind])
        ],
    }


def _marked_calls(report: Row) -> dict[str, set[int]]:
    sightings = [one for trace in report["injections"] for one in trace["sightings"]]
    denials = filter(was_denied, report["guard"])
    return {
        "cache break": {one["call"] for one in report["cache_breaks"]},
        "compaction": set(report["context"]["compactions"]),
        "truncation": {one["call"] for one in report["truncations"]},
        "blocked": {call for one in denials for call in one["calls"]},
        "injection": {one["call"] for one in sightings if one["stage"] == "delivered"},
    }


def _round_step(rough: float) -> float:
    power = 10.0 ** math.floor(math.log10(max(rough, 1)))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
