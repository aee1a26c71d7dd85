"""The official client and a server built on the official SDK, with the HTTP door between them."""

import asyncio
import socket
from contextlib import asynccontextmanager

import aiohttp
import pytest
import uvicorn
from aiohttp import web
from mcp import Client
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthClientMetadata

from gateway.store import approvals
from tests.proxy.test_mcp_http import DENY, recorded
from tests.support import until


@asynccontextmanager
async def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
        task = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            await task


@pytest.fixture
def lab():
    server = MCPServer("lab", instructions="Be kind.")
    server.events = []

    @server.tool()
    async def count(to: int, context: Context) -> dict[str, int]:
        for step in range(to):
            await context.report_progress(step, to)
        return {"reached": to}

    @server.tool()
    def wipe() -> str:
        server.events.append("wiped")
        return "gone"

    @server.tool()
    async def hang() -> str:
        server.events.append("began")
        try:
            return await asyncio.Future()
        finally:
            server.events.append("cancelled")

    return server


async def observe(url, mode):
    steps = []

    async def progress(done, *_):
        steps.append(done)

    async with Client(url, mode=mode) as client:
        tools = await client.list_tools()
        counted = await client.call_tool("count", {"to": 3}, progress_callback=progress)
        wrong = await client.call_tool("count", {"to": "many"})
        return client.protocol_version, client.instructions, tools, counted, wrong, steps


@pytest.mark.parametrize("policy", ["", DENY], ids=["watched", "guarded"])
@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_the_client_sees_what_it_sees_directly(gateway, lab, tmp_path, policy, mode, version):
    (tmp_path / "p.toml").write_text(policy)
    async with serving(lab.streamable_http_app()) as url:
        running = await gateway(mcp={"lab": url}, policies=[str(tmp_path / "p.toml")] if policy else [])
        direct = await observe(url, mode)
        assert (direct[0], direct[-1]) == (version, [0, 1, 2])
        assert await observe(running.url + "/mcp/lab", mode) == direct
        async with Client(running.url + "/mcp/lab", mode=mode) as client:
            wiped = await client.call_tool("wipe")
            assert (wiped.is_error, lab.events) == ((True, []) if policy else (False, ["wiped"]))
            hanging = asyncio.create_task(client.call_tool("hang"))
            await until(lambda: "began" in lab.events)
            hanging.cancel()
            await until(lambda: "cancelled" in lab.events)
    calls = [(row["tool"], bool(row["error"])) for row in await recorded(running)]
    assert calls == [("count", False), ("count", True), ("wipe", bool(policy)), ("hang", True)]


async def test_a_held_call_waits_for_its_answer_while_others_pass(gateway, lab, tmp_path):
    (tmp_path / "p.toml").write_text(DENY.replace('"deny"', '"ask"'))
    async with serving(lab.streamable_http_app()) as url:
        running = await gateway(mcp={"lab": url}, policies=[str(tmp_path / "p.toml")], attended=True)
        async with Client(running.url + "/mcp/lab") as client:
            held = asyncio.create_task(client.call_tool("wipe"))
            await until(lambda: approvals.pending(running.db))
            assert not (await client.call_tool("count", {"to": 1})).is_error and lab.events == []
            approvals.answer(running.db, approvals.pending(running.db)[0]["id"], "once")
            assert not (await held).is_error and lab.events == ["wiped"]


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


@pytest.mark.parametrize("has_resource_metadata", [True, False])
async def test_the_client_logs_in_through_the_gateway(gateway, upstream, has_resource_metadata):
    base, asked = upstream.url, {}
    endpoints = {f"{name}_endpoint": f"{base}/{name}" for name in ("authorization", "token", "registration")}
    issuer = {"issuer": base, "response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
    documents = {
        "/.well-known/oauth-authorization-server": issuer | endpoints,
        "/registration": {"client_id": "c", "redirect_uris": [base], "token_endpoint_auth_method": "none"},
        "/token": {"access_token": "dummy-access-token", "token_type": "Bearer"},
    }
    if has_resource_metadata:
        documents["/meta"] = {"resource": f"{base}/rpc", "authorization_servers": [base]}

    async def reply(request):
        if request.path != "/rpc":
            return web.json_response(documents.get(request.path), status=200 if request.path in documents else 404)
        if request.headers.get("authorization") != "Bearer dummy-access-token":
            challenge = f'Bearer resource_metadata="{base}/meta"' if has_resource_metadata else "Bearer"
            return web.Response(status=401, headers={"www-authenticate": challenge})
        if request.method != "POST" or "id" not in (message := upstream.seen[-1].json):
            return web.Response(status=202 if request.method == "POST" else 405)
        result = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "in", "version": "1"}}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})

    async def browse(url):
        async with aiohttp.ClientSession() as browser, browser.get(url) as page:
            asked.update(page.url.query)

    async def come_back():
        return AuthorizationCodeResult(code="code", state=asked["state"])

    upstream.reply = reply
    url = (await gateway(mcp={"lab": f"{base}/rpc"})).url + "/mcp/lab"
    auth = OAuthClientProvider(url, OAuthClientMetadata(redirect_uris=[base]), Storage(), browse, come_back)
    async with Client(url, auth=auth, mode="legacy") as client:
        assert client.server_info.name == "in"
    assert asked["resource"] == f"{base}/rpc"
