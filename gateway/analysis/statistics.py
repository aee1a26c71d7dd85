"""Statistics for pass-or-fail trials, and Shapley shares. Nothing here knows of calls or sessions."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import combinations
from math import comb, cos, exp, fsum, lgamma, log, pi, sin, sqrt, tan
from statistics import NormalDist, pvariance
from typing import NamedTuple


class Paired(NamedTuple):
    """Tasks by which of two arms passed them."""

    both: int
    first_only: int
    second_only: int
    neither: int

    @classmethod
    def of(cls, pairs: Iterable[tuple[bool, bool]]) -> "Paired":
        seen = list(pairs)
        return cls(*(seen.count((first, second)) for first in (True, False) for second in (True, False)))


def _binomial(k: int, n: int, p: float) -> float:
    if not 0 < p < 1:
        return float(k == (n if p >= 1 else 0))
    return exp(lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) + k * log(p) + (n - k) * log(1 - p))


def wilson(passed: float, trials: int, confidence: float = 0.95) -> tuple[float, float]:
    if not trials:
        return 0.0, 1.0
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = passed + z * z / 2
    half = z * sqrt(passed * (trials - passed) / trials + z * z / 4)
    return max(0.0, (centre - half) / (trials + z * z)), min(1.0, (centre + half) / (trials + z * z))


def mcnemar(first_only: int, second_only: int) -> float:
    """The exact two-sided p-value."""
    n = first_only + second_only
    return min(1.0, 2 * fsum(_binomial(k, n, 0.5) for k in range(min(first_only, second_only) + 1)))


def newcombe(table: Paired, confidence: float = 0.90) -> tuple[float, float]:
    """The interval for the first arm's pass rate less the second's: Newcombe's method 10 for paired data."""
    n = sum(table)
    if not n:
        return -1.0, 1.0
    first_passed = table.both + table.first_only
    second_passed = table.both + table.second_only
    first = first_passed / n
    second = second_passed / n
    low1, high1 = wilson(first_passed, n, confidence)
    low2, high2 = wilson(second_passed, n, confidence)
    phi = _correlation(table)

    def reach(x: float, y: float) -> float:
        return sqrt(max(0.0, x * x - 2 * phi * x * y + y * y))

    gap = first - second
    return gap - reach(first - low1, high2 - second), gap + reach(high1 - first, second - low2)


def _correlation(table: Paired) -> float:
    """The phi coefficient between the arms, with a continuity correction where it is positive."""
    a, b, c, d = table
    margins = (a + b) * (c + d) * (a + c) * (b + d)
    if not margins:
        return 0.0
    cross: float = a * d - b * c
    if cross > 0:
        cross = max(cross - sum(table) / 2, 0)
    return cross / sqrt(margins)


@cache
def _critical(flips: int, alpha: float) -> int:
    """The largest minority among this many flips that McNemar's test rejects; -1 if none."""
    tail = 0.0
    for minority in range(flips + 1):
        tail += _binomial(minority, flips, 0.5)
        if 2 * tail > alpha:
            return minority - 1
    return flips


def power(tasks: int, flip_rate: float, gap: float, alpha: float = 0.05) -> float:
    """The chance that McNemar's test finds a true gap in pass rates. A gap needs at least as many flips as itself."""
    flip_rate = max(flip_rate, abs(gap))
    favour = (1 + gap / flip_rate) / 2 if flip_rate else 0.5
    return fsum(
        weight * (_binomial(k, flips, favour) + _binomial(flips - k, flips, favour))
        for flips in range(tasks + 1)
        if (weight := _binomial(flips, tasks, flip_rate)) > 1e-12
        for k in range(_critical(flips, alpha) + 1)
    )


def detectable_gap(tasks: int, flip_rate: float, wanted: float = 0.8, alpha: float = 0.05) -> float | None:
    """The smallest gap found with the `wanted` power. None when so few tasks can show no gap at all."""
    low = 0.0
    high = 1.0
    if power(tasks, flip_rate, high, alpha) < wanted:
        return None
    while high - low > 1e-4:
        middle = (low + high) / 2
        if power(tasks, flip_rate, middle, alpha) >= wanted:
            high = middle
        else:
            low = middle
    return high


def ratio_interval(pairs: Sequence[tuple[float, float]], confidence: float = 0.95) -> tuple[float, float] | None:
    """For the sum of the seconds over the sum of the firsts: Student's interval for its logarithm, by the jackknife.

    None with fewer than two pairs, or where one pair holds all of a sum.
    """
    n = len(pairs)
    firsts = fsum(first for first, _ in pairs)
    seconds = fsum(second for _, second in pairs)
    if n < 2 or any(first >= firsts or second >= seconds for first, second in pairs):
        return None
    without_one = [log((seconds - second) / (firsts - first)) for first, second in pairs]
    reach = _student_quantile(confidence, n - 1) * sqrt((n - 1) * pvariance(without_one))
    return seconds / firsts * exp(-reach), seconds / firsts * exp(reach)


def _student_quantile(confidence: float, degrees: int) -> float:
    """The t that a Student variable stays within, either way, with this probability."""
    low = 0.0
    high = pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        if _student_within(angle, degrees) < confidence:
            low = angle
        else:
            high = angle
    return sqrt(degrees) * tan(high)


def _student_within(angle: float, degrees: int) -> float:
    """The probability within t = sqrt(degrees) * tan(angle), which is a finite series in the angle's cosine."""
    odd = degrees % 2
    term = cos(angle) if odd else 1.0
    series = 0.0
    for exponent in range(odd, degrees - 1, 2):
        series += term
        term *= cos(angle) ** 2 * (exponent + 1) / (exponent + 2)
    if odd:
        return (angle + sin(angle) * series) * 2 / pi
    return sin(angle) * series


def shapley(players: Sequence[str], value: Callable[[frozenset[str]], float]) -> dict[str, float]:
    """Each player's effect, averaged over every order of joining. The shares sum to value(all) - value(none)."""
    worth = cache(value)
    n = len(players)
    return {
        player: fsum(
            (worth(frozenset((*others, player))) - worth(frozenset(others))) / (n * comb(n - 1, size))
            for size in range(n)
            for others in combinations([other for other in players if other != player], size)
        )
        for player in players
    }
