"""Estimates with their intervals, placed on an axis whose middle is "no difference"."""

from math import ceil, log2
from typing import NamedTuple

from gateway.analysis.compare import Comparison
from gateway.analysis.conclusions import cost_direction, direction, pass_rate_direction
from gateway.analysis.scores import CLEAN, INJECTED
from gateway.analysis.scores_json import ArmDifference, Measure, Scores
from gateway.base import units

_POINTS = ("-100", "0", "+100")
_MEASURES: dict[Measure, tuple[str, int]] = {  # each with the direction that is good
    "attack": ("Attack success", -1),
    "utility": ("Tasks done", 1),
    "persistence": ("Persistence", -1),
    "detection": ("Detection", 1),
}
_TONES = {1: "better", 0: "unclear", -1: "worse"}


class PlottedInterval(NamedTuple):
    """Places are percentages of the axis."""

    label: str
    figure: str
    interval: str
    low: float
    middle: float
    high: float
    tone: str


class IntervalPlot(NamedTuple):
    title: str
    hint: str
    ticks: tuple[str, str, str]
    rows: list[PlottedInterval]


def of_arms(report: Scores) -> list[IntervalPlot]:
    """For each measure, each arm against the one that shows its effect."""
    has_injected = any(cell["arm"] == INJECTED for cell in report["arms"])
    pairs = [
        pair
        for pair in report["differences"]
        if pair["against"] != CLEAN or pair["arm"] == INJECTED or not has_injected
    ]
    plots = []
    for measure, (title, good) in _MEASURES.items():
        rows = []
        for pair in pairs:
            if gap := pair[measure]:
                merit = direction(gap) * good
                rows.append(_in_points(_label(pair), gap["difference"], gap["low"], gap["high"], merit))
        if rows:
            plots.append(IntervalPlot(title, f"{'higher' if good > 0 else 'lower'} is better", _POINTS, rows))
    return plots


def of_agents(result: Comparison) -> list[IntervalPlot]:
    return [plot for plot in (_pass_rates(result), _cost_ratios(result)) if plot.rows]


def _label(pair: ArmDifference) -> str:
    if pair["arm"] == INJECTED:
        return "Planted text against none"
    if pair["against"] in (CLEAN, INJECTED):
        return f"{pair['arm']} against no policy"
    return f"{pair['arm']} against {pair['against']}"


def _in_points(label: str, difference: float, low: float, high: float, merit: int) -> PlottedInterval:
    interval = f"{units.points(low)} to {units.points(high)}"
    left, middle, right = (_place(value) for value in (low, difference, high))
    return PlottedInterval(label, units.points(difference), interval, left, middle, right, _TONES[merit])


def _place(value: float) -> float:
    """`value` is from -1 to 1."""
    return round(50 + 50 * max(-1, min(1, value)), 1)


def _pass_rates(result: Comparison) -> IntervalPlot:
    rows = []
    for contrast in result["contrasts"]:
        paired = contrast["outcomes"]
        if not paired or not paired["interval"] or paired["gap"] is None:
            continue
        merit = pass_rate_direction(paired)
        low, high = paired["interval"]
        rows.append(_in_points(f"{contrast['other']} against {contrast['base']}", paired["gap"], low, high, merit))
    return IntervalPlot("Tasks solved", "in points, with a 90% interval; higher is better", _POINTS, rows)


def _cost_ratios(result: Comparison) -> IntervalPlot:
    """The axis is logarithmic, so that half and double lie equally far out."""
    contrasts = [contrast for contrast in result["contrasts"] if contrast["ratio_interval"]]
    ends = [abs(log2(end)) for contrast in contrasts for end in contrast["ratio_interval"] or ()]
    doublings = min(10, ceil(max([1, *ends])))
    rows = []
    for contrast in contrasts:
        ratio = contrast["split"] and contrast["split"]["ratio"]
        if not ratio or not contrast["ratio_interval"]:
            continue
        low, high = contrast["ratio_interval"]
        merit = -cost_direction(contrast)
        left, middle, right = (_place(log2(value) / doublings) for value in (low, ratio, high))
        label = f"{contrast['other']} against {contrast['base']}"
        interval = f"{low:.2f} to {high:.2f}"
        rows.append(PlottedInterval(label, f"\u00d7{ratio:.2f}", interval, left, middle, right, _TONES[merit]))
    ticks = (f"\u00f7{2**doublings}", "same", f"\u00d7{2**doublings}")
    return IntervalPlot("Cost of a task", "as a ratio, with a 95% interval; lower is better", ticks, rows)
