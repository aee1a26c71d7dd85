import base64
import copy
import gzip
import json
import random
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway import wire
from gateway.wire import encoding, frames, jsonio, media, replies
from gateway.wire.view import Endpoint, Media
from tests.support import shared_data, sse

ANTHROPIC, CHAT, RESPONSES, GEMINI, CONVERSE = wire.PROTOCOLS.values()
WORDS = st.sampled_from(
    """type role content text tools messages input name id system parts contents function tool_calls arguments output
    usage choices delta index item response message candidates functionCall functionResponse tool_use tool_result user
    assistant tool namespace cache_control content_block_start content_block_delta content_block function_call image
    source response.output_item.done response.completed iterations partialArgs thinking error defer_loading""".split()  # noqa: SIM905
)
ANY = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=5),
    max_leaves=25,
)


def read(protocol, body):
    return replies.read(protocol, body if isinstance(body, bytes) else json.dumps(body).encode())


def test_anthropic_stream_usage_is_the_last_value_of_each_field():
    start = {"input_tokens": 8834, "output_tokens": 1, "cache_creation_input_tokens": 5}
    end = {"input_tokens": 18, "cache_read_input_tokens": 8831, "cache_creation_input_tokens": None, "output_tokens": 0}
    events = [{"type": "message_start", "message": {"usage": start}}, {"type": "message_delta", "usage": end}]
    usage = read(ANTHROPIC, sse(*events)).usage
    assert (usage.input, usage.cache_read, usage.cache_write, usage.output) == (18 + 8831 + 5, 8831, 5, 0)


def test_cached_and_thought_tokens_nest_the_same_way_everywhere():
    gemini = {
        "promptTokenCount": 100,
        "cachedContentTokenCount": 90,
        "candidatesTokenCount": 5,
        "thoughtsTokenCount": 20,
    }
    chat = {"prompt_tokens": 100, "completion_tokens": 25, "prompt_cache_hit_tokens": 90}
    responses = {"input_tokens": 100, "output_tokens": 25, "input_tokens_details": {"cached_tokens": 90}}
    anthropic = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 25}
    bodies = [
        {"usage": anthropic},
        {"choices": [{"usage": chat}]},
        {"usage": responses},
        {"response": {"usageMetadata": gemini}},
        {"usage": {"inputTokens": 10, "cacheReadInputTokens": 90, "outputTokens": 25}},
    ]
    for protocol, body in zip(wire.PROTOCOLS.values(), bodies, strict=True):
        usage = read(protocol, body).usage
        assert (usage.input, usage.cache_read, usage.output) == (100, 90, 25)


@pytest.mark.parametrize(
    ("protocol", "body", "limit"),
    [
        (ANTHROPIC, {"stop_reason": "max_tokens"}, "output"),
        (ANTHROPIC, {"stop_reason": "model_context_window_exceeded"}, "context"),
        (ANTHROPIC, {"error": {"message": "prompt is too long: 5 > 4"}}, "context"),
        (CHAT, {"choices": [{"finish_reason": "length"}]}, "output"),
        (CHAT, {"choices": [{"finish_reason": "tool_calls", "native_finish_reason": "MAX_TOKENS"}]}, "output"),
        (CHAT, {"error": {"code": "context_length_exceeded"}}, "context"),
        (RESPONSES, {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "output"),
        (RESPONSES, {"status": "incomplete", "incomplete_details": {"reason": "steered"}}, None),
        (GEMINI, {"candidates": [{"finishReason": "CONTINUATION"}]}, "output"),
        (GEMINI, [{"error": {"message": "The input exceeds the maximum number of tokens"}}], "context"),
    ],
)
def test_limits_in_each_spelling(protocol, body, limit):
    assert read(protocol, body).limit == limit


def test_a_gemini_array_cut_short_gives_its_finished_chunks():
    chunk = json.dumps({"candidates": [{"content": {"parts": [{"text": 'a } " b'}]}}]})
    reply = read(GEMINI, f"[{chunk},\r\n{chunk},{chunk[:-9]}".encode())
    assert (reply.text, reply.ended) == ('a } " b' * 2, False)


def test_vertex_arguments_are_gathered_from_their_pieces():
    calls = [
        {"name": "run", "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.a.b[0]", "stringValue": "ec"}], "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.a.b[0]", "stringValue": "ho"}, {"jsonPath": "$.n", "numberValue": 2}]},
    ]
    (call,) = read(
        GEMINI, [{"candidates": [{"content": {"parts": [{"functionCall": one}]}}]} for one in calls]
    ).tool_calls
    assert (call.name, call.arguments, call.complete) == ("run", {"a": {"b": ["echo"]}, "n": 2}, True)


def test_a_deferred_tool_enters_the_prompt_where_it_is_loaded():
    tools = [{"name": name, "input_schema": {}, "defer_loading": name != "search"} for name in ("a", "search", "b")]
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "tool_reference", "tool_name": "b"}]}
    request = ANTHROPIC.read_request({"tools": tools, "messages": [{"role": "user", "content": [result]}]}, Endpoint())
    assert [(block.kind, block.label) for block in request.blocks] == [
        ("tool", "search"),
        ("tool_result", ""),
        ("tool", "b"),
        ("deferred_tool", "a"),
    ]


def test_a_screenshot_is_counted_by_its_pixels():
    def png(width, height):
        head = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)
        return Media("image", base64.b64encode(head + bytes(250_000)).decode())

    assert media.tokens(png(1920, 1080), "anthropic") == 1600
    assert media.tokens(png(300, 250), "anthropic") == 100
    assert media.tokens(png(1024, 1024), "openai") == 765


def check_total(protocol, body, events):
    """No shape of JSON raises, and the request always comes back from its frame and blocks."""
    request = protocol.read_request(copy.deepcopy(body), Endpoint())
    assert all(isinstance(block.text, str) for block in request.blocks)
    values = [jsonio.loads(jsonio.dumps(block.value)) for block in request.blocks]
    frame = jsonio.loads(frames.frame_of(request))
    assert request.body == body
    assert frames.fill(frame, [block.path for block in request.blocks], values) == body
    replies.from_events(protocol, events)
    protocol.read_reply(body)


@pytest.mark.parametrize("protocol", wire.PROTOCOLS.values(), ids=wire.PROTOCOLS)
@given(body=st.dictionaries(WORDS, ANY), events=st.lists(ANY, max_size=6))
@settings(max_examples=60)
def test_any_json_is_read(protocol, body, events):
    check_total(protocol, body, events)


def test_real_exchanges_with_a_value_of_the_wrong_type_are_read():
    chance = random.Random(1)

    def spoil(value):
        if chance.random() < 0.04:
            return chance.choice([None, 1, "x", [], {}, [[]], [{}], {"type": []}, True, -1.5])
        if isinstance(value, dict):
            return {key: spoil(item) for key, item in value.items()}
        return [spoil(item) for item in value] if isinstance(value, list) else value

    for row in shared_data("exchanges.jsonl.gz") * 2:
        protocol = wire.PROTOCOLS[row["protocol"]]
        events = [jsonio.loads_or_none(line[5:]) for line in row["body"].split("\n") if line.startswith("data:")]
        check_total(protocol, jsonio.obj(spoil(row["request"])), [spoil(event) for event in events])
        protocol.read_reply(jsonio.obj(spoil(jsonio.loads_or_none(row["body"]))))


@given(
    st.recursive(st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(st.characters()), st.lists)
)
def test_json_keeps_every_value(value):
    text = json.dumps(value)
    assert json.loads(jsonio.dumps(jsonio.loads(text))) == json.loads(text)


def test_several_frames_and_a_cut_body_decode():
    assert encoding.decode(encoding.zstd.compress(b"a") + encoding.zstd.compress(b"b"), "zstd", 9) == b"ab"
    assert encoding.decode(gzip.compress(b"a" * 3_000_000) + gzip.compress(b"b")[:-8], "gzip", 1 << 30)[-2:] == b"ab"
