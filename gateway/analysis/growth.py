"""How a thread's context grows. `inputs` are the input tokens of its steps, in order."""

from itertools import pairwise
from statistics import median

from gateway.meter.cachebreak import COMPACTION_ABOVE, is_compaction
from gateway.store.rows import CallRecord

_MIN_STEPS = 5
_MAX_POINTS = 700  # the pairs grow with the square of this


def context_size(call: CallRecord) -> int:
    return call["context_tokens"] or call["input_tokens"] or 0


def growth(inputs: list[int]) -> float | None:
    """Tokens a step: the Theil-Sen slope up to the first fall of over 20,000. None with under five such steps.

    Beyond 700 steps it is taken over evenly spaced ones.
    """
    falls = (step for step, (before, after) in enumerate(pairwise(inputs), 1) if before - after > COMPACTION_ABOVE)
    rising = inputs[: next(falls, len(inputs))]
    if len(rising) < _MIN_STEPS:
        return None
    stride = -(-len(rising) // _MAX_POINTS)
    points = rising[::stride]
    slopes = [(b - a) / lag for lag in range(1, len(points)) for a, b in zip(points, points[lag:], strict=False)]
    return median(slopes) / stride


def compactions(inputs: list[int]) -> list[int]:
    """The indexes of steps whose input is under 60% of the previous one's, that being over 20,000."""
    steps = enumerate(pairwise(inputs), 1)
    return [step for step, (before, after) in steps if is_compaction(before, after)]
