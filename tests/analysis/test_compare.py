import json
from math import prod

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.analysis.compare import compare
from gateway.analysis.cost_split import shape, split_ratio
from gateway.meter.parts import PARTS
from tests.support import MESSAGES, answer, ask, cli


def call(preamble, rest, output, cached=0.0, price=1.0):
    total = preamble + rest
    read = int(total * cached)
    rates = [price, price / 10, price, price, price * 5]
    parts = dict.fromkeys(PARTS, 0) | {"system": preamble, "user": rest}
    cost = (total - read * 0.9 + output * 5) * price / 1e6
    return {
        **{"preamble_tokens": preamble, "held_parts": None, "parts": parts},
        **{"currency": "USD", "price_source": "user", "passes": None},
        **{"input_tokens": total, "output_tokens": output, "cache_read_tokens": read, "cache_write_tokens": 0},
        **{"cache_write_long_tokens": 0, "reasoning_tokens": 0, "rates": rates, "cost": cost, "cost_usd": cost},
    }


def session(preamble=5000, steps=10, growth=800, output=200, cache=0.5, price=1.0):
    return [call(preamble, growth * (step + 1), output, cache, price) for step in range(steps)]


sizes = st.integers(0, 200_000)
calls = st.builds(call, sizes, st.integers(1, 10**6), sizes, st.floats(0, 1), st.floats(0.01, 100))
groups = st.lists(st.lists(calls, min_size=1, max_size=5), min_size=1, max_size=3)


@given(groups, groups)
def test_the_parts_account_for_the_whole_difference(old, new):
    before, after = (sum(c["cost"] for one in group for c in one) / len(group) for group in (old, new))
    parts = split_ratio(shape(old, "USD"), shape(new, "USD"))["parts"].values()
    assert sum(part["amount"] for part in parts) == pytest.approx(after - before, abs=1e-9)
    assert prod(part["factor"] for part in parts) == pytest.approx(after / before)


@pytest.mark.parametrize(
    ("cause", "value"), {"preamble": 9000, "steps": 30, "growth": 2000, "cache": 0, "output": 900, "price": 3}.items()
)
def test_a_planted_cause_takes_all_the_blame(cause, value):
    split = split_ratio(shape([session()], "USD"), shape([session(**{cause: value})], "USD"))
    assert split["ratio"] > 1.1
    assert split["parts"][cause]["factor"] == pytest.approx(split["ratio"])


@pytest.fixture
async def recorded(gateway, upstream):
    running = await gateway(upstream.url)
    for label, tokens in [("a1", 1000), ("a2", 3000), ("b1", 4000), ("b2", 8000), ("odd", 500)]:
        upstream.reply = answer(input_tokens=tokens, output_tokens=0)
        model = {"model": "unheard-of"} if label == "odd" else {}
        await running.send(f"/s/{label}{MESSAGES}", ask(label, system="Be brief.", **model))
    await running.calls(5)
    return running


async def test_an_unknown_price_compares_tokens(recorded):
    result = compare(recorded.db, ["a1", "odd"])
    split = result["contrasts"][0]["split"]
    assert (result["groups"][1]["cost"], split["unit"], split["ratio"]) == (None, "tokens", 0.5)
    assert "no price in USD for 1 call" in cli("compare", "a1", "odd").stdout


async def test_arms_take_their_cost_from_labels(recorded, tmp_path):
    file = tmp_path / "o.csv"
    file.write_text("label,task,arm,passed\na1,1,a,1\na2,2,a,0\nb1,1,b,1\nb2,2,b,1\ngone,1,c,1\n")
    result = json.loads(cli("compare", "--outcomes", file, "--json").stdout)
    costs = [group["outcomes"]["cost_per_solved"] for group in result["groups"]]
    assert costs == pytest.approx([0.012, 0.018, None])
    assert result["contrasts"][0]["split"]["ratio"] == pytest.approx(3)
    text = cli("compare", "--outcomes", file).stdout
    assert "x3.00" in text and "within noise" in text and max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("rows", "ratio", "tasks", "note"),
    [
        ("a1,1,a,1,1 b2,2,a,1,1 a2,1,b,1,1", 3, 1, "leaves out 1 task"),
        ("a1,1,a,1,1 b2,2,a,1,1 a2,1,b,1,1 small,2,b,1,infra", 3, 1, "leaves out 1 task"),
        ("a1,1,a,1,1 a2,1,a,2,1 b1,2,a,1,1 b2,1,b,1,1 small,2,b,1,0", 8500 / 6000, 2, ""),
        ("a1,1,a,1,1 a2,2,b,1,1", None, None, "different tasks"),
        ("a1,1,a,1,1 a1,2,a,1,1 a2,1,b,1,1", None, None, "different tasks"),
        ("a1,1,a,1,1 a1,2,a,1,1 a2,1,b,1,1 a2,2,b,1,1", 3, None, ""),
    ],
)
async def test_the_cost_ratio_is_paired_by_task(recorded, upstream, tmp_path, rows, ratio, tasks, note):
    upstream.reply = answer(input_tokens=500, output_tokens=0)
    await recorded.send(f"/s/small{MESSAGES}", ask("small", system="Be brief."))
    await recorded.calls(6)
    file = tmp_path / "o.csv"
    file.write_text("\n".join(["label,task,arm,run,passed", *rows.split()]))
    result = json.loads(cli("compare", "--outcomes", file, "--json").stdout)
    (contrast,) = result["contrasts"]
    assert (contrast["split"] and contrast["split"]["ratio"]) == pytest.approx(ratio)
    assert contrast["paired_tasks"] == tasks
    assert [note in said for said in result["notes"]] == ([True] if note else [])
