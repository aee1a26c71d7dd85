"""A configured MCP server that a client dials by its own address, through the forward door."""

import asyncio
import base64
import json

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from tests.proxy.forward.rig import rows, tls_upstream
from tests.proxy.forward.test_intercept import client
from tests.proxy.test_mcp_http import DENY, STREAM, call, event, recorded, result
from tests.support import Upstream, on_disk, until


@pytest.fixture(params=["http", "https"])
async def server(request, tmp_path):
    async with tls_upstream(tmp_path) if request.param == "https" else Upstream() as server:
        server.url, server.reply = f"{request.param}://localhost:{server.port}", result()
        yield server


@pytest.fixture
def front(gateway, server, tmp_path):
    async def start(policy=DENY, **paths):
        (tmp_path / "p.toml").write_text(policy)
        running = await gateway(
            mcp={name: server.url + path for name, path in paths.items()},
            policies=[str(tmp_path / "p.toml")],
            proxy_port=0,
            intercept=["localhost" if hasattr(server, "ca_file") else "other.test"],
            ca_file=getattr(server, "ca_file", None),
        )
        return running, client(running)

    return start


async def post(http, url, message):
    async with http.post(url, json=message) as reply:
        return await reply.json()


async def test_its_calls_are_recorded_and_guarded_and_other_paths_are_only_egress(front, server):
    running, http = await front(lab="/rpc")
    async with http:
        assert await post(http, server.url + "/rpc?a=%20", call()) == result()
        for path in ("/rpc", "/rpc/"):
            assert (await post(http, server.url + path, call("wipe")))["result"]["isError"]
        assert await post(http, server.url + "/other", call("wipe")) == result()
    assert [seen.path for seen in server.seen] == ["/rpc?a=%20", "/other"]
    calls = [(row["server"], row["tool"], row["verdict"]) for row in await recorded(running)]
    assert calls == [("lab", "echo", "allow"), ("lab", "wipe", "deny"), ("lab", "wipe", "deny")]
    assert [row["status"] for row in await rows(running, 4)] == [200] * 4


async def test_servers_at_one_path_are_told_apart_by_their_queries(front, server):
    running, http = await front(plain="/rpc", one="/rpc?p=1", two="/rpc?p=2")
    async with http:
        for query in ("?p=2", "?z=0&p=1", ""):
            await post(http, f"{server.url}/rpc{query}", call())
    assert [row["server"] for row in await recorded(running)] == ["two", "one", "plain"]


async def test_the_egress_policy_comes_first(front, server):
    _, http = await front('[egress]\ndeny = ["localhost"]\n', lab="/rpc")
    async with http:
        try:
            status = (await http.post(server.url + "/rpc", json=call())).status
        except aiohttp.ClientHttpProxyError as refused:
            status = refused.status
    assert status == 403 and not server.seen


async def test_a_login_challenge_keeps_the_servers_own_address(front, server):
    challenge = f'Bearer resource_metadata="{server.url}/meta"'

    async def refuse(_):
        return web.Response(status=401, headers={"www-authenticate": challenge})

    server.reply = refuse
    _, http = await front(lab="/rpc")
    async with http, http.post(server.url + "/rpc", json=call()) as reply:
        assert (reply.status, reply.headers["www-authenticate"]) == (401, challenge)


async def test_messages_for_a_legacy_stream_are_guarded(front, server):
    answers = asyncio.Queue()

    async def legacy(request):
        if request.method == "POST":
            answers.put_nowait(event(result()))
            return web.Response(status=202)
        await (response := web.StreamResponse(headers={"content-type": STREAM})).prepare(request)
        await response.write(b"event: endpoint\ndata: /messages?s=1\n\n")
        await response.write(await answers.get())
        return response

    async def data(stream):
        return (await stream.content.readuntil(b"\n\n")).decode().partition("data: ")[2].strip()

    server.reply = legacy
    _, http = await front(lab="/sse")
    async with http, asyncio.timeout(30), http.get(server.url + "/sse") as stream:
        address = server.url + await data(stream)
        await http.post(address, json=call("wipe", 2))
        assert json.loads(await data(stream))["result"]["isError"]
        await http.post(address, json=call())
        assert json.loads(await data(stream)) == result()
    assert [seen.path for seen in server.seen] == ["/sse", "/messages?s=1"]


@pytest.mark.parametrize("server", ["http"], indirect=True)
async def test_each_request_on_a_connection_has_its_own_label(front, server):
    running, http = await front(lab="/rpc")
    await http.close()
    proxy, body = URL(running.gateway.proxy_url), json.dumps(call())
    reader, writer = await asyncio.open_connection(proxy.host, proxy.port)
    for label in "aba":
        login = base64.b64encode(f"{label}:x".encode()).decode()
        head = f"Host: lab\r\nProxy-Authorization: Basic {login}\r\nContent-Length: {len(body)}"
        writer.write(f"POST {server.url}/rpc HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        await asyncio.wait_for(reader.readuntil(json.dumps(result()).encode()), 30)
    writer.close()
    assert [row["label"] for row in await recorded(running)] == list("aba")


async def test_no_other_spelling_of_its_path_gets_past_the_guard(front, server):
    running, http = await front(lab="/rpc", upper="/Rpc")
    async with http:
        for path in ("/./rpc", "//rpc", "/x/../rpc", "/%72pc//", "/RPC", "/Rpc"):
            assert (await post(http, URL(server.url + path, encoded=True), call("wipe")))["result"]["isError"], path
    assert not server.seen and [row["server"] for row in await recorded(running)] == ["lab"] * 5 + ["upper"]


async def test_a_credential_in_its_path_is_not_kept(front, server, caplog):
    async def hang_up(request):
        request.transport.abort()

    secret = "Zq81" + "x7Kp" * 6
    running, http = await front(lab=f"/s/{secret}/mcp")
    async with http:
        assert await post(http, f"{server.url}/s/{secret}/mcp", call()) == result()
        server.reply = hang_up
        assert "error" in await post(http, f"{server.url}/s/{secret}/mcp", call())
    assert (await rows(running, 2))[0]["url"].startswith(f"{server.url}/s/[redacted]")
    assert "MCP /s/" in caplog.text and secret not in caplog.text and secret.encode() not in on_disk(running.home)


async def test_a_restart_waits_for_its_calls(front, server):
    may_answer = asyncio.Event()

    async def reply(_):
        await may_answer.wait()
        return web.json_response(result())

    server.reply = reply
    running, http = await front(lab="/rpc")
    async with http:
        asking = asyncio.create_task(post(http, server.url + "/rpc", call()))
        await until(lambda: server.seen)
        waited_for = len(running.gateway.pipeline.in_flight)
        may_answer.set()
        await running.gateway.drain()
        assert (waited_for, await asking) == (1, result())
