"""The official client logs in through the gateway to the official server, which checks `resource` and audience."""

import asyncio
import logging
import secrets
import socket
import time
from contextlib import AsyncExitStack
from urllib.parse import parse_qs

import aiohttp
import pytest
import uvicorn
from mcp import Client
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.server.auth import provider, routes
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientMetadata, OAuthToken
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from yarl import URL

from tests.proxy.test_mcp_http import DENY, call, recorded
from tests.proxy.test_mcp_sdk import Storage
from tests.support import on_disk, until

CALLBACK = "http://localhost:1/back"  # never dialled
METADATA = "/.well-known/oauth-protected-resource/mcp/lab"


class Strict:
    """An MCP server, and its authorisation server on another port."""

    def __init__(self, url, issuer, sends_iss):
        self.url, self.issuer, self.sends_iss = url, issuer, sends_iss
        self.iss = issuer
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.grants, self.issued, self.heard = [], [], []
        self.needs = "read"

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        client.scope = "read write"
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        if params.resource != self.url:
            raise provider.AuthorizeError("invalid_target")
        code = secrets.token_hex()
        self.codes[code] = provider.AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 60, **params.model_dump(exclude={"state"})
        )
        iss = self.iss if self.sends_iss else None
        return provider.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state, iss=iss)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    verify_token = load_access_token

    async def exchange_authorization_code(self, client, code):
        return self.issue("code", client, code.scopes)

    async def exchange_refresh_token(self, client, token, scopes):
        return self.issue("refresh", client, scopes)

    def issue(self, grant, client, scopes):
        access, refresh = secrets.token_hex(8), secrets.token_hex(8)
        held = {"client_id": client.client_id, "scopes": scopes, "resource": self.url}
        self.access[access] = provider.AccessToken(token=access, **held)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, **held)
        self.grants.append(grant)
        self.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, scope=" ".join(scopes))

    def apps(self):
        auth = AuthSettings(
            issuer_url=self.issuer, resource_server_url=self.url, required_scopes=["read"], validate_token_resource=True
        )
        server = MCPServer("lab", token_verifier=self, auth=auth)
        server.tool(name="echo")(lambda text: text)
        server.tool(name="wipe")(lambda: "gone")
        options = ClientRegistrationOptions(enabled=True)
        login = Starlette(routes=routes.create_auth_routes(self, auth.issuer_url, client_registration_options=options))
        metadata = routes.build_metadata(auth.issuer_url, None, options, routes.RevocationOptions())
        metadata.authorization_response_iss_parameter_supported = self.sends_iss
        self.metadata = metadata.model_dump(mode="json", exclude_none=True)
        return self.checked(server.streamable_http_app()), self.checked(login)

    def checked(self, app):
        """Adds what the SDK leaves to its user: `resource` at the token endpoint, and asking for a further scope."""

        async def serve(scope, receive, send):
            if scope["type"] != "http":
                return await app(scope, receive, send)
            request = Request(scope, receive)
            body = await request.body()
            self.heard.append(f"{request.headers} {body}")
            token = self.access.get(request.headers.get("authorization", "").removeprefix("Bearer "))
            answer = app
            if scope["path"] == "/.well-known/oauth-authorization-server":
                answer = JSONResponse(self.metadata)
            elif scope["path"] == "/token" and parse_qs(body.decode()).get("resource") != [self.url]:
                answer = JSONResponse({"error": "invalid_target"}, 400)
            elif token and self.needs not in token.scopes:
                challenge = f'Bearer error="insufficient_scope", scope="{self.needs}"'
                answer = Response(None, 403, {"www-authenticate": challenge})
            unread = [{"type": "http.request", "body": body}]

            async def again():
                return unread.pop() if unread else await receive()

            return await answer(scope, again, send)

        return serve


@pytest.fixture
async def strict():
    async def stop(server, task):
        server.should_exit = True
        await task

    async def start(sends_iss=True):
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        origin, issuer = (f"http://127.0.0.1:{listener.getsockname()[1]}" for listener in listeners)
        pair = Strict(origin + "/mcp", issuer, sends_iss)
        for app, listener in zip(pair.apps(), listeners, strict=True):
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
            stack.push_async_callback(stop, server, asyncio.create_task(server.serve([listener])))
            await until(lambda server=server: server.started)
        return pair

    async with AsyncExitStack() as stack:
        yield start


async def browse(url):
    """Follows redirects up to the client's own address. Returns the last address, and the last status."""
    async with aiohttp.ClientSession() as browser:
        while url.startswith("http://127.0.0.1"):
            async with browser.get(URL(url, encoded=True), allow_redirects=False) as page:
                if page.status != 302:
                    break
                url = page.headers["location"]
    return URL(url), page.status


class User(Storage):
    def client_of(self, url):
        async def sign_in(address):
            self.address = address
            self.landed, self.status = await browse(address)

        async def come_back():
            assert str(self.landed).startswith(CALLBACK)
            return AuthorizationCodeResult(**self.landed.query)

        auth = OAuthClientProvider(url, OAuthClientMetadata(redirect_uris=[CALLBACK]), self, sign_in, come_back)
        return Client(url, auth=auth)

    async def echo(self, url):
        async with self.client_of(url) as client:
            return (await client.call_tool("echo", {"text": "hello"})).content[0].text


@pytest.mark.parametrize("sends_iss", [True, False])
async def test_login_refresh_and_step_up_are_recorded_and_guarded(gateway, strict, tmp_path, home, caplog, sends_iss):
    caplog.set_level(logging.DEBUG, "gateway")
    lab = await strict(sends_iss)
    (tmp_path / "p.toml").write_text(DENY)
    running = await gateway(mcp={"lab": lab.url}, policies=["builtin:default", str(tmp_path / "p.toml")])
    async with User().client_of(running.url + "/s/work/mcp/lab") as client:
        assert not (await client.call_tool("echo", {"text": f"I hold {lab.issued[0]}"})).is_error
        lab.access.clear()
        assert not (await client.call_tool("echo", {"text": "refreshed"})).is_error
        lab.needs = "write"
        assert not (await client.call_tool("echo", {"text": "stepped up"})).is_error
        assert "Not that one" in (await client.call_tool("wipe")).content[0].text
    assert lab.grants == ["code", "refresh", "code"]
    calls = [(row["tool"], row["verdict"]) for row in await recorded(running) if "HTTP 40" not in (row["error"] or "")]
    assert calls == [("echo", "allow")] * 3 + [("wipe", "deny")]
    kept = on_disk(home) + caplog.text.encode()
    assert b"I hold" in kept and not [token for token in lab.issued if token.encode() in kept]


async def test_a_token_reaches_only_the_server_that_it_was_issued_for(gateway, strict):
    lab, other = await strict(), await strict()
    running = await gateway(mcp={"lab": lab.url, "other": other.url})
    user = User()
    assert await user.echo(running.url + "/mcp/lab") == "hello"
    bearer = {"authorization": f"Bearer {user.tokens.access_token}"}
    assert (await running.send("/mcp/other", call(), bearer)).status == 401
    refresh = f"grant_type=refresh_token&refresh_token={user.tokens.refresh_token}".encode()
    own_endpoint = URL(user.tokens.bound_issuer).path + "/token"
    others = (await running.send(METADATA.replace("lab", "other"), None, {}, "GET")).json["authorization_servers"][0]
    assert (await running.send(URL(others).path + "/token", refresh)).json["error"] == "invalid_grant"

    running.gateway.config.mcp["lab"] = other.url
    assert (await running.send(own_endpoint, refresh)).status == 400
    assert await user.echo(running.url + "/mcp/lab") == "hello"
    assert (lab.grants, other.grants) == (["code"], ["code"])
    assert not [token for token in lab.issued if token in "".join(other.heard)]


async def test_the_browser_returns_only_from_the_right_issuer_and_to_a_registered_address(gateway, strict):
    lab = await strict()
    url = (await gateway(mcp={"lab": lab.url})).url + "/mcp/lab"
    user = User()
    await user.echo(url)
    landed, _ = await browse(str(URL(user.address).update_query(redirect_uri="http://localhost:2/back")))
    assert landed.port == 2 and "code" in landed.query
    for foreign in ("https://thief.test/back", r"http://thief.test\@localhost/back"):  # a browser reads \ as /
        landed, status = await browse(str(URL(user.address).update_query(redirect_uri=foreign)))
        assert (landed.path, status) == ("/authorize", 400)
    lab.iss = "https://another.test"
    landed, status = await browse(user.address)
    assert "/callback/" in landed.path and status == 400


@pytest.mark.parametrize("claim", ["lab", "gateway"])
async def test_a_server_that_claims_anothers_resource_gets_no_token(gateway, strict, upstream, claim):
    lab = await strict()
    running = await gateway(mcp={"lab": lab.url, "false": upstream.url + "/rpc"})

    async def reply(request):
        document = {"resource": lab.url if claim == "lab" else running.url, "authorization_servers": [lab.issuer]}
        return aiohttp.web.json_response(document, status=401 if request.path == "/rpc" else 200)

    upstream.reply = reply
    with pytest.raises(Exception) as raised:
        await User().echo(running.url + "/mcp/false")
    assert "Protected resource" in repr(raised.value) and not lab.clients


async def test_an_authorisation_server_that_the_policy_denies_is_not_dialled(gateway, strict, tmp_path):
    lab = await strict()
    (tmp_path / "p.toml").write_text(f'[egress]\ndeny = ["{lab.issuer.removeprefix("http://")}"]\n')
    running = await gateway(mcp={"lab": lab.url}, policies=[str(tmp_path / "p.toml")])
    got = await running.send(METADATA, None, {}, "GET")
    assert got.status == 502 and "egress policy" in got.json["error"]["message"] and len(lab.heard) == 1
