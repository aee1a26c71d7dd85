import asyncio
import gzip
import json
import urllib.request

import aiohttp
import pytest

from gateway.lab.client import ask
from gateway.lab.model import ScriptedModel
from gateway.lab.provider import BLOCK_OVERHEAD
from gateway.lab.script import Answer, HttpError, in_order
from gateway.wire import PROTOCOLS
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.encoding import zstd
from gateway.wire.view import Reasoning, Text, ToolCall, Usage

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
HELLO = Conversation("m", turns=[User("Hello")], stream=True)


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


@every_protocol
@pytest.mark.parametrize("stream", [False, True])
async def test_a_tool_round_trip_is_counted_and_cached(http, protocol, stream):
    async def script(prompt):
        if results := prompt.of_kind("tool_result"):
            return f"Got {results[-1].text}"
        return Answer([Reasoning("Hmm."), ToolCall("", "look", {"at": "it"})])

    conversation = Conversation("m", "s" * 2000, [Tool("look")], [User("Go")], stream=stream)
    async with ScriptedModel(script, count=len) as model:
        first = await ask(http, model.url + "/any/prefix", protocol, conversation)
        conversation.turns += [Assistant(first.items), Result(first.tool_calls[0], "forty-two")]
        second = await ask(http, model.url, protocol, conversation)
    assert first.tool_calls[0].id
    reasoning = None if protocol == "bedrock-converse" else 4  # Converse does not count it apart
    assert (first.usage.output, first.usage.reasoning) == (len('Hmm.{"at":"it"}'), reasoning)
    assert "forty-two" in second.text
    assert (first.usage.cache_read, second.usage.cache_read) == (0, first.usage.input)
    assert [call.reply.usage.input for call in model.calls] == [first.usage.input, second.usage.input]
    growth = second.usage.input - first.usage.input
    assert model.calls[1].cache.written == growth > 0
    assert (second.usage.cache_write or 0) == (growth if protocol in ("anthropic", "bedrock-converse") else 0)
    assert all(call.sent for call in model.calls)


@every_protocol
async def test_the_output_limit_cuts_the_reply(http, protocol):
    script = in_order("0123456789", Answer([Text("ab"), ToolCall("c", "t", {"key": "value"})], cut_after=6))
    async with ScriptedModel(script, count=len) as model:
        text = await ask(http, model.url, protocol, Conversation("m", turns=HELLO.turns, max_output=4))
        call = await ask(http, model.url, protocol, HELLO)
    assert (text.text, text.limit, text.usage.output) == ("0123", "output", 4)
    assert (call.text, call.limit, call.usage.output) == ("ab", "output", 6)
    assert call.tool_calls == ([] if protocol == "gemini" else [ToolCall("c", "t", '{"ke', complete=False)])


@every_protocol
async def test_failures_and_usage_overrides(http, protocol):
    script = in_order(HttpError(429, "Slow down."), Answer(usage=False), Answer(usage=Usage(input=7, output=3)))
    async with ScriptedModel(script, count=len) as model:
        failed, silent, fixed = [await ask(http, model.url, protocol, HELLO) for _ in range(3)]
    assert "Slow down." in failed.error
    assert (silent.usage.input, fixed.usage.input, fixed.usage.output) == (None, 7, 3)
    assert [call.reply.usage.input for call in model.calls] == [5 + BLOCK_OVERHEAD] * 2


@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
async def test_requests_are_kept_exactly(http, coding, compress):
    data = compress(b'{ "input":"hi" , "model":"m"}')
    async with ScriptedModel() as model:
        response = await http.post(model.url + "/v1/responses?a=b%20c", data=data, headers={"Content-Encoding": coding})
        assert (await response.json())["status"] == "completed"
    [seen] = model.requests
    assert (seen.method, seen.path, seen.body) == ("POST", "/v1/responses?a=b%20c", data)
    assert (seen.headers["content-encoding"], seen.json["input"]) == (coding, "hi")


async def test_probes_and_bad_bodies(http):
    async with ScriptedModel() as model:
        assert (await http.get(model.url + "/v1/models")).status == 404
        assert (await http.head(model.url + "/api/hello")).status == 404
        for data in (b"{", b"[]"):
            assert (await http.post(model.url + "/v1/messages", data=data)).status == 400
    assert (len(model.requests), model.calls) == (4, [])


@pytest.mark.parametrize(
    ("protocol", "path", "key"),
    [
        ("anthropic", "/v1/messages/count_tokens", "input_tokens"),
        ("openai-responses", "/v1/responses/input_tokens", "input_tokens"),
        ("gemini", "/v1beta/models/m:countTokens", "totalTokens"),
    ],
)
async def test_token_counting(http, protocol, path, key):
    async with ScriptedModel(count=len) as model:
        response = await http.post(model.url + path, json=PROTOCOLS[protocol].compose.write_request(HELLO)[1])
        assert (await response.json())[key] == 5 + BLOCK_OVERHEAD
    assert model.calls == []


async def test_deferred_tools_and_image_data_are_not_counted_as_text(http):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 100_000}}
    body = {"model": "m", "messages": [{"role": "user", "content": [image]}]}
    deferred = {"name": "rare", "description": "x" * 500, "input_schema": {}, "defer_loading": True}
    async with ScriptedModel(count=len) as model:
        for request in (body, {**body, "tools": [deferred]}):
            await (await http.post(model.url + "/v1/messages", json=request)).read()
    bare, with_tool = (call.reply.usage.input for call in model.calls)
    assert bare == with_tool < 2000


def transcript(prompt):
    return "|".join(block.text for block in prompt.blocks)


async def test_held_history_and_compaction_over_http(http):
    async with ScriptedModel(transcript) as model:

        async def post(path="", **body):
            return await (await http.post(f"{model.url}/v1/responses{path}", json={"model": "m", **body})).json()

        first = await post(instructions="rules", input="one")
        await post(input="two", previous_response_id=first["id"])
        assert model.calls[-1].reply.text == "one|rules|one|two"
        assert "not found" in (await post(input="x", previous_response_id="unknown"))["error"]["message"]
        compacted = await post("/compact", input="two", previous_response_id=first["id"])
    assert [item["type"] for item in compacted["output"]] == ["message", "message", "compaction"]
    assert compacted["usage"]["input_tokens"] == model.calls[-1].reply.usage.input


async def test_websocket_warm_up_then_continuation(http):
    async def create(socket, **body):
        await socket.send_json({"type": "response.create", "model": "m", "stream_id": "lane", **body})
        while (event := await socket.receive_json())["type"] not in ("response.completed", "error"):
            assert event["stream_id"] == "lane"
        return event

    async with ScriptedModel(transcript, count=len) as model, http.ws_connect(model.url + "/v1/responses") as socket:
        warm = (await create(socket, input="p" * 2000, generate=False))["response"]
        real = (await create(socket, input="task", previous_response_id=warm["id"]))["response"]
        assert (await create(socket, previous_response_id="unknown"))["status"] == 400
    assert warm["output"] == []
    assert real["output"][0]["content"][0]["text"] == "p" * 2000 + "|task"
    assert real["usage"]["input_tokens_details"]["cached_tokens"] == warm["usage"]["input_tokens"]
    assert [request.method for request in model.requests] == ["GET", "WS", "WS", "WS"]


async def test_websocket_can_be_refused(http):
    async with ScriptedModel(websocket=False) as model:
        with pytest.raises(aiohttp.WSServerHandshakeError, match="426"):
            await http.ws_connect(model.url + "/v1/responses")


async def test_a_paced_stream_can_be_left_or_dropped(http):
    target, body = PROTOCOLS["anthropic"].compose.write_request(HELLO)
    async with ScriptedModel(in_order(Answer([Text("hi")], pace=60), Answer([Text("hi")], drop_after=2))) as model:
        async with http.post(model.url + target, json=body) as response:
            assert b"message_start" in await asyncio.wait_for(response.content.readline(), 30)
        with pytest.raises(aiohttp.ClientPayloadError):
            await ask(http, model.url, "anthropic", HELLO)
    assert [call.sent for call in model.calls] == [False, False]


async def test_a_fault_in_the_script_is_raised_at_the_end(http):
    with pytest.raises(ZeroDivisionError):
        async with ScriptedModel(lambda prompt: 1 / 0) as model:
            reply = await ask(http, model.url, "gemini", HELLO)
    assert "ZeroDivisionError" in reply.error


def test_it_serves_from_a_thread():
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with ScriptedModel(in_order("Hi.")) as model, direct.open(model.url + "/v1/messages", b'{"model":"m"}') as response:
        assert json.load(response)["content"] == [{"type": "text", "text": "Hi."}]
    with pytest.raises(OSError, match="refused"):
        direct.open(model.url)
