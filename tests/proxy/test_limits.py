"""The limit on calls at once and the time limit on a request's head, at every door."""

import asyncio
import json
import ssl
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager, closing
from urllib.parse import urlsplit

import aiohttp
import anthropic
import pytest
from aiohttp import web

from tests.proxy.forward.rig import raw, tls_upstream
from tests.proxy.forward.test_intercept import client
from tests.support import MESSAGES, answer, ask, until

HEAD_SECONDS = 0.4


def hold(upstream):
    """Each reply begins, and ends once the event is set."""
    go_on = asyncio.Event()

    async def reply(request):
        response = web.StreamResponse(headers={"content-type": "application/json"})
        await response.prepare(request)
        await go_on.wait()
        await response.write_eof(json.dumps(answer()).encode())
        return response

    upstream.reply = reply
    return go_on


@pytest.fixture
async def secure(tmp_path):
    async with tls_upstream(tmp_path) as server:
        yield server


@pytest.fixture
async def running(gateway, upstream, secure):
    config = {"proxy_port": 0, "intercept": ["localhost"], "ca_file": secure.ca_file, "mcp": {"docs": upstream.url}}
    return await gateway(upstream.url, **config)


async def test_a_call_past_the_limit_is_refused_at_every_door_and_an_sdk_tries_again(running, upstream):
    go_on = hold(upstream)
    running.gateway.capacity.limit = 1
    first = await running.http.post(running.url + MESSAGES, json=ask())

    refused = await running.send(MESSAGES, ask())
    assert (refused.status, refused.headers["retry-after"]) == (503, "1") and "x-should-retry" not in refused.headers
    assert refused.json["type"] == "error" and "calls at once" in refused.json["error"]["message"]
    assert (await running.send("/v1beta/models/m:generateContent", {})).json["error"]["status"] == "UNAVAILABLE"
    refused = await running.send("/mcp/docs", {})
    assert (refused.status, refused.headers["retry-after"], refused.json["jsonrpc"]) == (503, "1", "2.0")
    with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
        await running.http.ws_connect(running.url + "/v1/responses")
    async with raw(running, f"CONNECT 127.0.0.1:{upstream.port} HTTP/1.1") as (head, _, _):
        assert " 503 " in head and "calls at once" in head and "Retry-After: 1" in head
    async with running.http.post(upstream.url + MESSAGES, json=ask(), proxy=running.gateway.proxy_url) as reply:
        assert (reply.status, reply.headers["retry-after"], (await reply.json())["type"]) == (503, "1", "error")
    assert (await running.send("/_gateway/health", method="GET")).json["faults"] == {"busy": 6}
    assert len(upstream.seen) == 1

    async with anthropic.AsyncAnthropic(base_url=running.url, api_key="dummy", max_retries=5) as sdk:
        retried = asyncio.create_task(sdk.messages.create(**ask(model="m")))
        await until(lambda: running.gateway.faults.counts["busy"] > 6)
        go_on.set()
        assert (await retried).content[0].text == "Hi."
    assert await first.json() == answer()
    await until(lambda: running.gateway.capacity.taken == 0)


async def test_a_call_in_an_opened_tunnel_counts_too(running, secure):
    running.gateway.capacity.limit = 1
    async with client(running) as http:
        reply = await http.post(f"https://localhost:{secure.port}{MESSAGES}", json=ask())
        assert (reply.status, reply.headers["retry-after"], (await reply.json())["type"]) == (503, "1", "error")
    await until(lambda: running.gateway.capacity.taken == 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs the shell's ulimit")
@pytest.mark.parametrize(("files", "calls", "passed"), [("-Sn 256", 500, 500), ("-n 160", 50, 30)])
async def test_as_many_streams_pass_as_open_files_allow(gateway, upstream, files, calls, passed):
    await gateway()  # which raises this process's own limit on open files
    go_on = hold(upstream)
    start = [sys.executable, "-m", "gateway", "start", "--port", "0", "--upstream", upstream.url]
    command = ["sh", "-c", f'ulimit {files} && exec "$@"', "sh", *start]
    async with AsyncExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        url = process.stdout.readline().split()[-1] + MESSAGES
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        replies = await asyncio.gather(*(http.post(url, json=ask()) for _ in range(calls)))
        go_on.set()
        bodies = [await reply.json() for reply in replies]
    assert bodies.count(answer()) == passed
    assert sum("ulimit" in body["error"]["message"] for body in bodies if "error" in body) == calls - passed


@pytest.fixture(params=["base URL", "forward proxy", "opened tunnel"])
def door(request, running, upstream, secure, monkeypatch):
    """Opens a connection. Gives it, with the server behind it and a whole request for it."""

    @asynccontextmanager
    async def connect():
        address = running.url if request.param == "base URL" else running.gateway.proxy_url
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(address).port)
        target = upstream.url + "/x" if request.param == "forward proxy" else "/x"
        with closing(writer):
            if request.param == "opened tunnel":
                writer.write(f"CONNECT localhost:{secure.port} HTTP/1.1\r\n\r\n".encode())
                await reader.readuntil(b"\r\n\r\n")
                trust = ssl.create_default_context(cafile=running.gateway.child_environment({})["SSL_CERT_FILE"])
                await writer.start_tls(trust, server_hostname="localhost")
            server = secure if request.param == "opened tunnel" else upstream
            async with asyncio.timeout(30):
                yield reader, writer, server, f"GET {target} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode()

    monkeypatch.setattr("gateway.proxy.http_server.HEAD_SECONDS", HEAD_SECONDS)
    return connect


async def test_a_first_head_that_never_ends_gets_408(door):
    async with door() as (reader, writer, _, request):
        writer.write(request[:-2])
        answered = await reader.read()
    assert answered.startswith(b"HTTP/1.1 408 ") and answered.endswith(b"headers did not end within 0.4 s\n")


async def test_long_replies_and_idle_connections_have_no_limit_but_a_later_head_has(door):
    async with door() as (reader, writer, server, request):
        go_on = hold(server)
        writer.write(request)
        assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
        await asyncio.sleep(HEAD_SECONDS * 1.5)
        go_on.set()
        await reader.readuntil(b"\r\n0\r\n\r\n")
        await asyncio.sleep(HEAD_SECONDS * 1.5)
        writer.write(request)
        assert (await reader.readuntil(b"\r\n0\r\n\r\n")).startswith(b"HTTP/1.1 200 ")

        writer.write(request[:-2] + b"x-endless: ")
        answered = asyncio.create_task(reader.readuntil(b" s\n"))
        while not (await asyncio.wait([answered], timeout=HEAD_SECONDS * 0.3))[0]:
            writer.write(b"x")
        assert answered.result().startswith(b"HTTP/1.1 408 ")
