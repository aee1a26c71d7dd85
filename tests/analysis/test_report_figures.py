import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.analysis.bill import split_call
from gateway.analysis.growth import compactions, growth
from gateway.meter.parts import PARTS
from gateway.meter.prices import Rates
from gateway.wire.view import Usage

COUNT = st.integers(0, 300_000)


def call(parts, read=0, written=0, long=0, output=0, rates=(10, 1, 12, 20, 50), factor=1, source="user", usd=1):
    usage = Usage(sum(parts.values()), read, written, long, output)
    cost = Rates(*rates).cost(usage) * factor
    counts = {
        f"{key}_tokens": getattr(usage, key) for key in ("input", "cache_read", "cache_write", "cache_write_long")
    }
    money = {"cost": cost, "cost_usd": usd and cost * usd, "currency": "USD", "price_source": source, "rates": rates}
    parts = dict.fromkeys(PARTS, 0) | parts
    return {"parts": parts, "held_parts": None, "passes": None, "output_tokens": output, **counts, **money}


@given(
    st.builds(
        call,
        st.dictionaries(st.sampled_from(PARTS), COUNT),
        *[COUNT] * 4,
        st.tuples(*[st.integers(0, 10_000).map(lambda cents: cents / 100)] * 5),
        st.sampled_from([1, 0.4, 1.7]),
        st.sampled_from(["user", "billed"]),
        st.sampled_from([1, 1.08]),
    )
)
def test_every_split_sums_to_the_bill(row):
    lines = split_call(row)
    assert sum(lines.values()) == row["cost_usd"]
    assert min(lines.values()) >= 0


def test_cached_tokens_are_priced_where_they_lie():
    lines = split_call(call({"tools": 1000, "system": 1000, "tool_results": 1000}, read=1500, written=1000, output=10))
    expected = {"tools": 1000, "system": 500 + 500 * 12, "tool_results": 500 * 12 + 500 * 10, "output": 500}
    assert {line: cost * 1e6 for line, cost in lines.items() if cost} == pytest.approx(expected)


def test_held_history_is_attributed_and_fees_are_other():
    row = call({"unseen": 1000}, factor=1.5) | {"held_parts": {"tools": 1000}}
    assert {k: v for k, v in split_call(row).items() if v} == pytest.approx({"tools": 0.01, "other": 0.005})
    assert split_call(call({"user": 5}, usd=None)) is None


def test_growth_ignores_outliers_and_stops_at_a_fall():
    inputs = [30_000, 31_000, 32_000, 45_000, 34_000, 35_000, 36_000, 9_000, 9_001, 9_002]
    assert (growth(inputs), compactions(inputs)) == (1000, [7])
    assert growth(inputs[3:]) is None
    assert growth(list(range(0, 35_000, 7))) == 7
    assert compactions([20_000, 100]) == []
