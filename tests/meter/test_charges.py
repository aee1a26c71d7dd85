"""What providers and their imitators report, and what the call then costs."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.meter.prices import Purchase, price
from gateway.wire.anthropic.usage import updated
from gateway.wire.view import Usage
from tests.support import MESSAGES, ROOT, answer, ask
from tests.wire.gating import as_body

CHAT = "/v1/chat/completions"
NOW = 1_798_600_000
INPUT_KEYS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


@pytest.fixture
async def metered(gateway, upstream):
    running = await gateway(upstream.url, f"chatgpt={upstream.url}", f"openrouter={upstream.url}")

    async def send(path, request, reply, headers=None):
        before = len(await running.calls())
        kind = "text/event-stream" if isinstance(reply, list) else "application/json"
        upstream.answers(as_body(reply), content_type=kind)
        await running.send(path, request, headers)
        return (await running.calls(before + 1))[-1]

    return send


def chat(**fields):
    return {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}], **fields}


async def test_the_made_up_replies_get_their_figures(metered):
    path = ROOT.parent / "shared" / "cases" / "replies.jsonl"
    if not path.exists():
        pytest.skip("the cases in ../shared/cases are not on this machine")
    cases = [case for case in map(json.loads, path.read_text().splitlines()) if "verdicts" not in case["expect"]]
    assert len(cases) > 10
    for case in cases:
        call = await metered(case["path"], case["request"], case["reply"], case.get("headers"))
        assert {key: call[key] for key in case["expect"]} == pytest.approx(case["expect"]), case["name"]


@pytest.mark.parametrize(
    "model",
    ["claude-opus-5-6", "claude-sonnet-5-6", "anthropic/claude-opus-5.6", "gpt-6.3-astra", "gemini-3.8-flash"],
)
def test_the_pinned_harnesses_default_models_have_prices(model):
    assert price(Usage(input=1000, output=10), Purchase((model,), NOW)).usd > 0


@pytest.mark.parametrize(
    ("start", "delta", "expected"),
    [
        ((70, 900, 30), (0, 0, 0), (70, 900, 30)),
        ((70, 900, 30), (70, 0, 0), (70, 900, 30)),
        ((70, 900, 30), (0, 900, 30), (70, 900, 30)),
        ((70, 900, 0), (95, 0, 0), (95, 900, 0)),
        ((1000, 0, 0), (0, 960, 0), (0, 960, 0)),
        ((1000, 0, 0), (100, 900, 0), (100, 900, 0)),
    ],
)
def test_a_closing_zero_counts_only_if_its_tokens_moved(start, delta, expected):
    usage = updated(dict(zip(INPUT_KEYS, start, strict=True)), dict(zip(INPUT_KEYS, delta, strict=True)))
    assert tuple(usage[key] for key in INPUT_KEYS) == expected


def test_closing_counts_that_list_their_passes_are_taken_as_they_are():
    delta = {"cache_read_input_tokens": 0, "iterations": [{"type": "compaction", "cache_read_input_tokens": 900}]}
    assert updated({"cache_read_input_tokens": 900}, delta) == delta


@settings(derandomize=True, max_examples=50)
@given(st.fixed_dictionaries(dict.fromkeys((*INPUT_KEYS, "output_tokens"), st.integers(0, 10**6))))
def test_a_closing_event_of_zeros_changes_nothing(usage):
    assert updated(usage, dict.fromkeys(usage, 0)) == usage


async def test_zeros_after_real_counts_are_ignored_in_chat_too(metered):
    events = [chat(usage={"prompt_tokens": 700, "completion_tokens": 9}), {"usage": {"prompt_tokens": 0}}]
    call = await metered(CHAT, ask(model="gpt-5.4"), events)
    assert (call["input_tokens"], call["output_tokens"], call["usage_source"]) == (700, 9, "provider")


@pytest.mark.parametrize(
    ("usage", "usd"),
    [
        ({"cost": 0.002, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.04}}, 0.042),
        ({"cost": 0.002, "is_byok": True}, None),
        ({"cost": {"total_cost": 0.007}}, 0.007),
        ({"cost_in_usd_ticks": 25_000_000}, 0.0025),
    ],
)
async def test_a_stated_charge_is_the_cost(metered, usage, usd):
    call = await metered(CHAT, ask(model="acme-1"), chat(usage={"prompt_tokens": 9, "completion_tokens": 1, **usage}))
    assert call["cost_usd"] == pytest.approx(usd)


@pytest.mark.parametrize(("output", "category", "billed"), [(40, "cyber", 1), (0, "bio", 1), (0, "cyber", 0)])
async def test_an_attempt_before_a_fallback_is_priced_if_it_is_billed(metered, output, category, billed):
    attempts = [
        {"type": "message", "model": "claude-opus-5-6", "input_tokens": 1100, "output_tokens": output},
        {"type": "fallback_message", "model": "claude-sonnet-4-6", "input_tokens": 1000, "output_tokens": 100},
    ]
    reply = answer(input_tokens=1000, output_tokens=100, iterations=attempts)
    reply["content"] = [{"type": "fallback", "from": {"model": "claude-opus-5-6"}, "trigger": {"category": category}}]
    call = await metered(MESSAGES, ask(model="claude-opus-5-6"), reply)
    assert call["cost_usd"] == pytest.approx((4500 + billed * (1100 * 4 + output * 20)) / 1e6)
    assert (call["input_tokens"], call["context_tokens"]) == (1000 + billed * 1100, 1000)


@pytest.mark.parametrize(
    ("traffic", "factor"), [("ON_DEMAND", 1), ("ON_DEMAND_FLEX", 0.5), ("ON_DEMAND_PRIORITY", 1.8)]
)
async def test_vertex_traffic_types_select_the_price(metered, traffic, factor):
    usage = {"promptTokenCount": 2000, "candidatesTokenCount": 100, "trafficType": traffic}
    reply = {"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}
    request = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}
    call = await metered("/v1beta/models/gemini-3-flash-preview:generateContent", request, reply)
    assert call["cost_usd"] == pytest.approx(factor * (2000 * 0.5 + 100 * 3) / 1e6)


@pytest.mark.parametrize(
    ("more", "fee"),
    [
        ({}, 1056 * 40),
        ({"tool_usage": {"image_gen": {"input_tokens": 50, "output_tokens": 2000}}}, 50 * 5 + 2000 * 40),
        (
            {
                "tool_usage": {"image_gen": {"input_tokens": 50, "output_tokens": 2000}},
                "tools": [{"type": "image_generation", "model": "gpt-image-2"}],
            },
            50 * 5 + 2000 * 30,
        ),
    ],
)
async def test_a_generated_image_adds_its_own_models_price(metered, more, fee):
    image = {"type": "image_generation_call", "size": "1024x1024", "quality": "medium"}
    reply = {"status": "completed", "output": [image], "usage": {"input_tokens": 1000, "output_tokens": 10}, **more}
    call = await metered("/v1/responses", {"model": "gpt-5.4", "input": "Draw a cat."}, reply)
    assert (call["input_tokens"], call["cost_usd"]) == (1000, pytest.approx((2500 + 150 + fee) / 1e6))


@pytest.mark.parametrize(
    ("model", "url", "source"),
    [
        ("deepseek-r1:8b", "http://127.0.0.1:9000/v1", "local"),
        ("deepseek-r1", "http://192.168.1.4:11434/v1", "local"),
        ("Mistral-Small-Q4_K_M.gguf", "http://localhost:8080/v1", "local"),
        ("deepseek-r1:8b", "https://models.example.com/v1", None),
        ("deepseek-v3.1:671b-cloud", "http://localhost:11434/v1", None),
        ("deepseek-reasoner", "http://localhost:4000/v1", "deepseek"),
    ],
)
def test_open_weights_do_not_get_their_makers_price(model, url, source):
    found = price(Usage(input=1000, output=10), Purchase((model,), NOW, url))
    assert (found and found.source) == source


async def test_llama_cpps_timings_give_the_counts(metered):
    reply = chat(timings={"cache_n": 900, "prompt_n": 100, "predicted_n": 7})
    call = await metered(CHAT, ask(model="deepseek-r1"), reply)
    figures = [call[key] for key in ("input_tokens", "cache_read_tokens", "output_tokens", "usage_source", "cost_usd")]
    assert figures == [1000, 900, 7, "provider", 0]


async def test_tool_use_instructions_are_counted_only_for_claude(metered):
    request = ask(model="claude-sonnet-4-6") | {"tools": [{"name": "Bash", "input_schema": {"type": "object"}}]}
    claude = await metered(MESSAGES, request, answer() | {"model": "claude-sonnet-4-6"})
    other = await metered(MESSAGES, request, answer() | {"model": "qwen3-coder"})
    assert claude["counted_tokens"] - other["counted_tokens"] == 450
