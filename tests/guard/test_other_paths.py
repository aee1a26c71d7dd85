"""Under a policy, no path is a way round the guard."""

import asyncio
import json

import pytest
from aiohttp import web

from gateway.store.edits import REFUSAL_PREFIX
from tests.support import started

DENY_ALL = '[[rule]]\nid = "no"\ntool = "*"\naction = "deny"\n[egress]\nallow = ["127.0.0.1"]'
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {}}}]
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Go."}], "tools": TOOLS}
CALL = {"id": "c1", "type": "function", "function": {"name": "bash", "arguments": '{"command": "secret"}'}}
CHAT_REPLY = {"choices": [{"index": 0, "message": {"tool_calls": [CALL]}, "finish_reason": "tool_calls"}]}


@pytest.fixture(params=["base URL", "forward proxy"])
async def post(request, guarded, upstream):
    running = await guarded(upstream.url, DENY_ALL, proxy_port=0, intercept=["127.0.0.1"])
    base, proxy = (running.url, None) if request.param == "base URL" else (upstream.url, running.gateway.proxy_url)

    async def post(path, body, method="POST"):
        async with running.http.request(method, base + path, json=body, proxy=proxy) as response:
            return response.status, await response.read()

    post.running = running
    return post


@pytest.mark.parametrize("path", ["/serving-endpoints/x/invocations", "/v1/publishers/mistralai/models/m:rawPredict"])
async def test_a_request_in_a_known_shape_is_judged_at_any_path(post, upstream, path):
    upstream.reply = CHAT_REPLY
    status, body = await post(path, CHAT)
    assert status == 200 and b"secret" not in body
    call = await post.running.last()
    assert (call["protocol"], call["tool_calls"][0]["verdict"]) == ("openai-chat", "deny")


@pytest.mark.parametrize(
    ("path", "body"),
    [("/v1/sessions/s1/events", {"events": []}), ("/v1/threads/t1/runs", {}), ("/v9/agent", {"tools": TOOLS})],
)
async def test_an_api_that_cannot_be_read_is_refused(post, upstream, path, body):
    assert (await post(path, body))[0] == 403 and not upstream.seen


@pytest.mark.parametrize(("path", "body"), [("/v2/chat", CHAT), ("/v9/agent", {"task": "Go."})])
async def test_a_tool_call_in_a_reply_of_an_unknown_shape_is_withheld(post, upstream, path, body):
    upstream.reply = {"message": {"role": "assistant", "tool_calls": [CALL]}}
    status, reply = await post(path, body)
    assert status == 502 and b"secret" not in reply


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/v1/embeddings", {"model": "m", "input": "Go."}),
        ("GET", "/v1/files/f1/content", None),
        ("GET", "/v1/models", None),
        ("POST", "/api/event_logging/batch", {"events": []}),
    ],
)
async def test_what_holds_no_tool_call_passes(post, upstream, method, path, body):
    upstream.reply = {"data": [0.25]}
    assert await post(path, body, method) == (200, json.dumps(upstream.reply).encode())


async def test_a_websocket_that_cannot_be_read_is_refused(guarded, upstream):
    running = await guarded(upstream.url, DENY_ALL)
    headers = {"Upgrade": "websocket", "Connection": "upgrade", "Sec-WebSocket-Version": "13"}
    headers["Sec-WebSocket-Key"] = "dGhlIHNhbXBsZSBub25jZQ=="
    for path in ("/v1/realtime", "/v9/agent", "/v1/responses/r1"):
        assert (await running.send(path, None, headers, "GET")).status == 403
    assert not upstream.seen


FAULTY_ADDON = """
def request(call):
    raise RuntimeError("I saw " + call.headers["x-api-key"])
"""


@pytest.mark.parametrize("verbose", [True, False])
async def test_verbose_logs_decisions_and_tracebacks_without_credentials(tmp_path, upstream, gateway, verbose):
    key = "no-known-shape-at-all"
    (tmp_path / "policy.toml").write_text(DENY_ALL)
    (tmp_path / "faulty.py").write_text(FAULTY_ADDON)
    upstream.reply = CHAT_REPLY
    options = ["--upstream", upstream.url, "--policy", tmp_path / "policy.toml", "--addon", tmp_path / "faulty.py"]
    http = (await gateway(upstream.url)).http
    with started(*options, *["--verbose"] * verbose) as process:
        async with http.post(process.url + "/v1/chat/completions", json=CHAT, headers={"x-api-key": key}) as response:
            await response.read()
        process.terminate()
        log = process.communicate(timeout=30)[1]
    assert ("bash at the model door: deny; rule no" in log) == ("Traceback" in log) == verbose
    assert "I saw [redacted]" in log and key not in log


@pytest.mark.parametrize(
    ("content_type", "piece"),
    [
        ("text/event-stream", b'data: {"token": "Hi"}\n\n'),
        ("application/x-ndjson", b'{"response": "Hi", "done": false}\n'),
        ("application/octet-stream", b"\0\1\2binary"),
        ("text/plain", b"Pulling a layer\n"),
    ],
)
async def test_a_stream_of_an_unknown_shape_arrives_piece_by_piece(guarded, upstream, content_type, piece):
    was_read = asyncio.Semaphore(0)

    async def stream(request):
        response = web.StreamResponse(headers={"content-type": content_type})
        await response.prepare(request)
        for _ in range(3):
            await response.write(piece)
            await was_read.acquire()
        return response

    upstream.reply = stream
    running = await guarded(upstream.url, DENY_ALL)
    async with asyncio.timeout(5), running.http.post(running.url + "/v9/generate", json={"task": "Go."}) as response:
        for _ in range(3):
            assert await response.content.readexactly(len(piece)) == piece
            was_read.release()
        assert await response.read() == b""


async def test_a_denied_call_that_is_answered_by_injection_gets_its_refusal(guarded, upstream):
    call = {"type": "function_call", "id": "fc_1", "call_id": "call_0123456789ab", **CALL["function"]}
    received = asyncio.Queue()

    async def provider(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.receive()
        await socket.send_json({"type": "response.output_item.done", "output_index": 0, "item": call})
        async for message in socket:
            received.put_nowait(message.json())
        return socket

    upstream.reply = provider
    running = await guarded(upstream.url, DENY_ALL)
    async with asyncio.timeout(10), running.http.ws_connect(running.url + "/v1/responses") as socket:
        await socket.send_json({"type": "response.create", "model": "m", "input": "Go."})
        stand_in = (await socket.receive_json())["item"]
        assert "secret" not in stand_in["arguments"]
        answer = {"type": "function_call_output", "call_id": stand_in["call_id"], "output": "No such tool."}
        await socket.send_json({"type": "response.inject", "response_id": "r", "input": [answer]})
        (result,) = (await received.get())["input"]
    assert result["call_id"] == call["call_id"] and REFUSAL_PREFIX in result["output"]
