"""Parts, truncation and cost, as `gateway calls` reports them."""

import base64
import itertools
import struct
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from hypothesis import given
from hypothesis import strategies as st

from gateway.analysis.detail import call_detail
from gateway.meter import parts
from gateway.meter.prices import Purchase, price
from gateway.meter.tokens import Counter, load_counter
from gateway.wire.view import Usage
from tests.support import MESSAGES, ROOT, answer, ask

CHAT = "/v1/chat/completions"


def words(count):
    return " word" * count


def chat_reply(message, finish="stop", **usage):
    return {"choices": [{"message": message, "finish_reason": finish}], **({"usage": usage} if usage else {})}


async def test_parts_follow_what_the_harness_added_down_to_each_item(gateway, upstream):
    reminder = f"<system-reminder>{words(100)}\nContents of /p/CLAUDE.md (project):\n{words(400)}</system-reminder>"
    request = ask(system=words(1000))
    request["tools"] = [
        {"name": "mcp__docs__find", "description": words(2000), "input_schema": {}},
        {"name": "later", "description": words(9000), "input_schema": {}, "defer_loading": True},
    ]
    request["messages"] = [
        {"role": "user", "content": reminder + words(200)},
        {"role": "system", "content": words(1000)},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "mcp__docs__find", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": words(3000)}]},
    ]
    upstream.reply = answer(input_tokens=8200)
    running = await gateway(upstream.url)
    await running.send(MESSAGES, request, {"user-agent": "claude-cli/2.1"})
    call = await running.last()
    expected = {"system": 2000, "tools": 2450, "wrappers": 520, "user": 200, "tool_results": 3000, "unseen": 0}
    assert {part: call["parts"][part] for part in expected} == pytest.approx(expected, rel=0.04)
    assert call["preamble_tokens"] == sum(call["parts"][part] for part in parts.PREAMBLE)
    pieces = {
        (one["part"], one["label"], one["server"]): one["tokens"] for one in call_detail(running.db, call)["blocks"]
    }
    assert pieces["wrappers", "/p/CLAUDE.md", None] == pytest.approx(410, rel=0.04)
    assert pieces["tool_results", "mcp__docs__find", "docs"] == call["parts"]["tool_results"]


async def test_an_unchanged_preamble_keeps_its_size_as_the_conversation_grows(gateway, upstream):
    running = await gateway(upstream.url)
    for length in (10, 5000):
        upstream.reply = answer(input_tokens=1400 + length)
        await running.send(MESSAGES, ask(words(length), system=words(1000)), {"x-session-id": "s"})
    first, second = await running.calls(2)
    assert first["preamble_tokens"] == second["preamble_tokens"] == pytest.approx(1400, rel=0.01)


async def test_a_screenshot_in_a_tool_result_is_media(gateway, upstream):
    png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1920, 1080) + bytes(range(256)) * 1000
    image = {"type": "image", "source": {"type": "base64", "data": base64.b64encode(png).decode()}}
    upstream.reply = answer(input_tokens=2600)
    running = await gateway(upstream.url)
    await running.send(
        MESSAGES, ask([{"type": "tool_result", "tool_use_id": "t", "content": [image]}], system=words(1000))
    )
    call = await running.last()
    assert (call["parts"]["media"], call["parts"]["system"]) == pytest.approx((1600, 1000), rel=0.01)


async def test_history_that_was_never_recorded_is_unseen(gateway, upstream):
    upstream.reply = {"status": "completed", "usage": {"input_tokens": 5000, "output_tokens": 1}}
    running = await gateway(upstream.url)
    await running.send("/v1/responses", {"input": words(97), "previous_response_id": "resp_elsewhere"})
    call = await running.last()
    assert (call["parts"]["user"], call["parts"]["unseen"], call["held_parts"]) == (100, 4900, None)


async def test_absent_usage_is_estimated_and_marked(gateway, upstream):
    upstream.reply = chat_reply({"content": words(40)})
    running = await gateway(upstream.url)
    await running.send(CHAT, ask(words(97), model="local-7b"))
    call = await running.last()
    assert (call["usage_source"], call["input_tokens"], call["output_tokens"]) == ("estimated", 100, 40)
    assert (call["cache_read_tokens"], call["cost_usd"]) == (None, None)


@pytest.mark.parametrize(
    ("arguments", "output", "truncated"), [('{"command": "rm -', 300, True), ("{}", 300, False), ("{oops}", 40, False)]
)
async def test_a_cut_that_the_label_hides_is_inferred(gateway, upstream, arguments, output, truncated):
    message = {"tool_calls": [{"id": "c", "function": {"name": "bash", "arguments": arguments}}]}
    upstream.reply = chat_reply(message, "tool_calls", prompt_tokens=9, completion_tokens=output)
    running = await gateway(upstream.url)
    await running.send(CHAT, ask(max_tokens=300))
    call = await running.last()
    assert (call["stop_reason"], call["truncated"], call["truncation_inferred"]) == ("tool_calls", truncated, truncated)


async def test_context_overflow_is_not_truncation(gateway, upstream):
    upstream.answers(b'{"error": {"message": "prompt is too long: 210000 tokens"}}', 400)
    running = await gateway(upstream.url)
    await running.send(MESSAGES, ask())
    call = await running.last()
    assert (call["context_overflow"], call["truncated"], call["outcome"]) == (True, False, "error")


async def test_one_hour_cache_writes_have_their_own_price(gateway, upstream):
    split = {"ephemeral_1h_input_tokens": 1_000_000, "ephemeral_5m_input_tokens": 0}
    upstream.reply = answer(
        input_tokens=0, output_tokens=0, cache_creation_input_tokens=1_000_000, cache_creation=split
    )
    running = await gateway(upstream.url)
    await running.send(MESSAGES, ask(model="claude-sonnet-4-6"))
    assert (await running.last())["cost_usd"] == pytest.approx(6.0)


async def test_extra_passes_are_counted_and_priced_by_their_own_model(gateway, upstream):
    passes = [
        {"type": "message", "input_tokens": 1000, "output_tokens": 100},
        {"type": "advisor_message", "model": "claude-opus-5", "input_tokens": 2000, "output_tokens": 10},
    ]
    upstream.reply = answer(input_tokens=1000, output_tokens=100, iterations=passes)
    running = await gateway(upstream.url)
    await running.send(MESSAGES, ask())
    call = await running.last()
    assert (call["input_tokens"], call["output_tokens"], call["parts"]["unseen"]) == (3000, 110, 2000)
    assert call["cost_usd"] == pytest.approx((1000 * 3 + 100 * 15 + 2000 * 5 + 10 * 25) / 1e6)


@pytest.mark.parametrize(("rate", "usd"), [("usd_rate = 1.25", 2.5), ("", None)])
async def test_the_users_price_list_comes_first_in_any_currency(gateway, upstream, tmp_path, rate, usd):
    (tmp_path / "p.toml").write_text(f'currency = "EUR"\n{rate}\n[models."claude-*"]\ninput = 1\noutput = 10\n')
    upstream.reply = answer(input_tokens=1_000_000, output_tokens=100_000)
    running = await gateway(upstream.url, prices=tmp_path / "p.toml")
    await running.send(MESSAGES, ask())
    call = await running.last()
    assert (call["cost"], call["currency"], call["cost_usd"], call["price_source"]) == (2.0, "EUR", usd, "user")


def test_the_host_picks_the_price_and_tiers_reprice_everything():
    def cost(model, tokens, url=""):
        found = price(Usage(input=tokens, output=0), Purchase((model,), 1_798_000_000, url))
        assert found is None or found.rates.cost(Usage(input=tokens, output=0)) == pytest.approx(found.amount)
        return found and found.usd

    assert cost("glm-5.3-flash", 10**6, "https://api.z.ai/api/paas/v4/chat/completions") == pytest.approx(0.15)
    assert (cost("gpt-5.5", 100_000), cost("gpt-5.5", 300_000)) == pytest.approx((0.5, 3.0))
    assert cost("no-such-model", 5) is None


def test_every_listed_model_costs_what_the_library_says():
    moment, checked = datetime(2026, 12, 1, tzinfo=UTC), 0
    for provider in get_snapshot().providers:
        for model, size in itertools.product(provider.models, (1000, 100_000)):
            usage = Usage(input=4 * size, cache_read=size, cache_write=2 * size, cache_write_long=size, output=77)
            counts = {"cache_read_tokens": size, "cache_write_tokens": 2 * size, "cache_write_1h_tokens": size}
            found = price(usage, Purchase((model.id,), moment.timestamp(), upstream=provider.id))
            if found and found.source == provider.id:
                same = genai_prices.Usage(input_tokens=4 * size, output_tokens=77, **counts)
                theirs = genai_prices.calc_price(
                    same, model.id, provider_id=provider.id, genai_request_timestamp=moment
                )
                assert found.usd == pytest.approx(float(theirs.total_price)), (provider.id, model.id)
                checked += 1
    assert checked > 1000


@given(
    st.fixed_dictionaries({part: st.integers(0, 10**6) for part in parts.PARTS[:-1]}),
    st.integers(0, 10**15),
    st.integers(0, 10**15),
    st.none() | st.floats(0.5, 2),
)
def test_parts_always_sum_to_the_total(local, prompt, total, scale):
    found = parts.reconcile(local | {"unseen": 0}, prompt, total, scale)
    assert sum(found.values()) == total and min(found.values()) >= 0


def test_the_estimator_is_near_the_vocabulary():
    exact = load_counter(wait=True)
    if exact.name != "o200k":
        pytest.skip("no vocabulary; `make test` installs it")
    # Code, prose, and a list of rare names, where counting word-like pieces falls short.
    for name, error in (
        ("gateway/meter/threads.py", 0.15),
        ("docs/reference/store.md", 0.15),
        ("pyproject.toml", 0.25),
    ):
        text = (ROOT / name).read_text()
        assert Counter().count(text) == pytest.approx(exact.count(text), rel=error)


@pytest.mark.parametrize(("limit", "is_truncated"), [(1, False), (2, True)])
async def test_a_probe_of_one_token_is_no_truncation(gateway, upstream, limit, is_truncated):
    upstream.reply = answer() | {"stop_reason": "max_tokens"}
    running = await gateway(upstream.url)
    await running.send(MESSAGES, ask() | {"max_tokens": limit})
    assert (await running.last())["truncated"] == is_truncated
