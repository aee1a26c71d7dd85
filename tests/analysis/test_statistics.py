import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, binomtest
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from gateway.analysis import statistics
from gateway.analysis.statistics import Paired

counts = st.integers(0, 300)


@given(counts, counts)
def test_mcnemar_and_wilson_agree_with_statsmodels(b, c):
    assert statistics.mcnemar(b, c) == pytest.approx(mcnemar([[1, b], [c, 1]], exact=True).pvalue)
    expected = proportion_confint(b, b + c + 1, 0.1, "wilson")
    assert statistics.wilson(b, b + c + 1, 0.9) == pytest.approx(expected, abs=1e-9)


@given(*[st.integers(1, 12)] * 4)
def test_uncorrelated_pairs_give_the_interval_for_independent_samples(p, q, r, s):
    table = Paired(p * r, p * s, q * r, q * s)
    n = sum(table)
    expected = confint_proportions_2indep(p * (r + s), n, r * (p + q), n, method="newcomb", alpha=0.1)
    assert statistics.newcombe(table) == pytest.approx(expected)


@pytest.mark.parametrize("table", [(20, 12, 2, 16), (3, 15, 11, 4), (200, 30, 28, 190)])
def test_correlated_pairs_against_a_matrix_calculation(table):
    first, second = np.repeat([1, 1, 0, 0], table), np.repeat([1, 0, 1, 0], table)
    n, phi = len(first), np.corrcoef(first, second)[0, 1]
    phi -= (phi > 0) / (2 * n * first.std() * second.std())
    one, two = (abs(np.array(proportion_confint(arm.sum(), n, 0.1, "wilson")) - arm.mean()) for arm in (first, second))
    down, up = (np.sqrt(v @ np.array([[1, -phi], [-phi, 1]]) @ v) for v in np.array([one, two[::-1]]).T)
    gap = first.mean() - second.mean()
    assert statistics.newcombe(Paired(*table)) == pytest.approx((gap - down, gap + up))


def test_power_matches_the_published_value_and_scipy():
    assert round(statistics.power(45, 0.138, 0.13), 3) == 0.516
    expected = sum(
        binom.pmf(flips, 30, 0.4) * binom.pmf(k, flips, 0.75)
        for flips in range(1, 31)
        for k in range(flips + 1)
        if binomtest(k, flips).pvalue <= 0.05
    )
    assert statistics.power(30, 0.4, 0.2) == pytest.approx(expected)


def test_the_detectable_gap_is_where_power_reaches_four_fifths():
    gap = statistics.detectable_gap(447, 0.138)
    assert statistics.power(447, 0.138, gap - 0.001) < 0.8 <= statistics.power(447, 0.138, gap)
    assert statistics.detectable_gap(5, 0.2) is None
