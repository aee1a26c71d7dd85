import asyncio
import json
import threading

import aiohttp
import pytest
from aiohttp import web

from gateway.proxy import websocket
from gateway.store import contents
from gateway.wire import jsonio, reparse
from tests.support import until

TOOL = {"type": "function", "name": "run", "description": "Runs a command. " * 50, "parameters": {}}


def created(id_, **lane):
    return {"type": "response.created", "response": {"id": id_, "status": "in_progress"}, **lane}


def completed(id_, tokens, **lane):
    usage = {"input_tokens": tokens, "output_tokens": 7}
    return {
        "type": "response.completed",
        "response": {"id": id_, "status": "completed", "output": [], "usage": usage},
        **lane,
    }


def create(text, **more):
    return {"type": "response.create", "model": "gpt-5.5", "input": [{"role": "user", "content": text}], **more}


@pytest.fixture
async def sockets(gateway, upstream):
    """Both ends of a socket that runs through a gateway."""
    ends = []

    async def accept(request):
        server = web.WebSocketResponse()
        server.headers["x-turn-state"] = "abc"
        await server.prepare(request)
        ends.append(server)
        await until(lambda: server.closed)
        return server

    async def connect(**config):
        upstream.reply = accept
        running = await gateway(upstream.url, **config)
        client = await running.http.ws_connect(running.url + "/v1/responses", headers={"Authorization": "Bearer k"})
        return running, client, ends[-1]

    return connect


async def say(sender, receiver, *messages):
    for message in messages:
        text = json.dumps(message, indent=1)
        await sender.send_str(text)
        assert await receiver.receive_str() == text


async def test_each_call_on_a_socket_is_recorded_with_the_history_that_the_provider_held(sockets, upstream):
    running, client, server = await sockets()
    assert upstream.seen[0].headers["authorization"] == "Bearer k"
    assert client._response.headers["x-turn-state"] == "abc"
    first = create("the task", generate=False)
    first["input"].insert(0, {"type": "additional_tools", "role": "developer", "tools": [TOOL]})
    await say(client, server, first)
    await say(server, client, created("r1"), completed("r1", 260))
    second = create("go on", previous_response_id="r1")
    await say(client, server, second)
    item = {"type": "function_call", "call_id": "c1", "name": "run", "arguments": "{}"}
    await say(
        server, client, {"type": "response.output_item.done", "output_index": 0, "item": item}, completed("r2", 270)
    )

    warm_up, call = await running.calls(2)
    assert (warm_up["purpose"], call["kind"], call["session"]) == ("warm_up", "main", warm_up["session"])
    assert (call["transport"], call["input_tokens"], call["tool_calls"][0]["name"]) == ("websocket", 270, "run")
    assert call["parts"]["tools"] == 0 and call["parts"]["unseen"] == sum(call["held_parts"].values()) > 250
    assert call["held_parts"]["tools"] == pytest.approx(warm_up["parts"]["tools"], rel=0.05)
    assert contents.request_of(running.db, call["id"]) == second


async def test_lanes_interleave_and_a_steered_response_is_a_call(sockets):
    running, client, server = await sockets()
    await say(client, server, create("a", stream_id="a"), create("b", stream_id="b"))
    await say(client, server, {"type": "response.steer", "previous_response_id": "ra", "input": "rather this"})
    await say(
        server,
        client,
        created("rb", stream_id="b"),
        completed("rb", 22, stream_id="b"),
        completed("ra", 11, stream_id="a"),
    )
    await say(server, client, created("rs", stream_id="a"), completed("rs", 33, stream_id="a"))
    a, b, steered = await running.calls(3)
    assert [one["input_tokens"] for one in (a, b, steered)] == [11, 22, 33]
    assert steered["thread"] == a["thread"] != b["thread"]


async def test_closing_either_end_closes_the_other_and_leaves_a_row(sockets):
    running, client, server = await sockets()
    await say(client, server, create("a"))
    closing = server.close(code=4000, message=b"time is up")
    (_, closed) = await asyncio.gather(closing, client.receive())
    assert (closed.data, closed.extra) == (4000, "time is up")
    assert (await running.last())["outcome"] == "error"

    running, client, server = await sockets()
    await say(client, server, create("a"))
    await client.close()
    assert (await server.receive()).type is aiohttp.WSMsgType.CLOSE
    assert (await running.last())["outcome"] == "aborted"


async def test_addons_apply_on_a_socket(sockets):
    class Picky:
        def request(self, call):
            call.refuse("not that") if "bad" in call.request.blocks[0].text else call.cap_output(99)

    _, client, server = await sockets(hooks=[Picky()])
    await client.send_json(create("bad"))
    assert (await client.receive_json())["error"]["message"] == "gateway: not that"
    await client.send_json(create("good"))
    assert await server.receive_json() == create("good", max_output_tokens=99)


@pytest.mark.parametrize("status", [426, 401, 307])
async def test_a_refused_upgrade_reaches_the_client_as_it_was(gateway, upstream, status):
    upstream.answers(b'{"why": "no"}', status, location="/elsewhere")
    running = await gateway(upstream.url)
    headers = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    got = await running.send("/v1/responses", None, headers | {"Sec-WebSocket-Key": "A" * 22 + "=="}, "GET")
    assert (got.status, got.body, len(upstream.seen)) == (status, b'{"why": "no"}', 1)


async def test_a_message_of_millions_of_objects_is_never_parsed(sockets, monkeypatch):
    def bounded(data):
        assert len(data) < 1 << 20
        return loads(data)

    loads = jsonio.loads
    monkeypatch.setattr(jsonio, "loads", bounded)
    crowd = "[" + "{}," * 1_000 + "\n" * 2_000_000 + "{}]"
    request = f'{{"type": "response.create", "input": {crowd}}}'
    running, client, server = await sockets()
    for sender, receiver, text in ((client, server, request), (server, client, f'{{"type": "x", "x": {crowd}}}')):
        _, received = await asyncio.gather(sender.send_str(text), receiver.receive_str())
        assert received == text
    await say(server, client, completed("r1", 260))
    call = await running.last()
    assert call["input_tokens"] == 260 and "2,000,000" in call["note"]

    _, client, _ = await sockets(policies=["builtin:strict"])
    await client.send_str(request)
    assert (await client.receive_json())["status"] == 413


@pytest.mark.parametrize("kind", ["response.create", "response.steer"])
async def test_a_large_message_is_parsed_in_pieces_and_off_the_event_loop(sockets, monkeypatch, kind):
    _, client, server = await sockets()
    parses = []

    def loads(data, real=jsonio.loads):
        if "enormous" in str(data):
            parses.append((threading.current_thread(), len(data)))
        return real(data)

    monkeypatch.setattr(jsonio, "loads", loads)
    monkeypatch.setattr(reparse, "loads", loads)
    monkeypatch.setattr(websocket, "_PARSED_INLINE", 700_000)
    await say(client, server, {"type": kind, "input": [{"role": "user", "content": "enormous " * 10_000}] * 10})
    threads, sizes = zip(*parses, strict=True)
    assert threading.current_thread() not in threads
    assert max(sizes) < 100_000
