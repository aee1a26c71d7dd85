import pytest

from gateway.store.filters import Filter
from gateway.store.rollup import rollup
from tests.support import MESSAGES, answer, ask


async def test_groups_sum_to_the_total_and_say_what_is_unpriced(gateway, upstream):
    running = await gateway(upstream.url)
    upstream.reply = answer(input_tokens=250, cache_read_input_tokens=750)
    for label, model in [("a", "claude-opus-5"), ("a", "claude-opus-5"), ("b", "unheard-of")]:
        await running.send(f"/s/{label}{MESSAGES}", ask(model=model), {"x-session-id": "s"})
    calls = await running.calls(3)
    result = rollup(running.db, "label")
    a, b = result["groups"]
    assert (a["name"], a["calls"], a["sessions"], a["cache_hit_rate"]) == ("a", 2, 1, 0.75)
    assert (b["cost_usd"], result["total"]["unpriced_calls"], result["total"]["sessions"]) == (None, 1, 2)
    assert result["total"]["cost_usd"] == pytest.approx(2 * calls[0]["cost_usd"])
    assert sum(day["calls"] for day in rollup(running.db, "day")["groups"]) == 3
    assert rollup(running.db, "model", Filter(since=2**40))["total"] is None
