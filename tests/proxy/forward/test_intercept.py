import asyncio
import json
import ssl
import sys
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from gateway.base.errors import UserError
from tests.proxy.forward.rig import FETCH, child, curl, node, policy, rows, tls_upstream
from tests.proxy.test_guard import DENYING
from tests.support import MESSAGES, answer, ask, on_disk, sse, started, until

KEY = "dummy-key-0123456789"
START = sse({"type": "message_start", "message": answer() | {"content": [], "stop_reason": None}})
REST = sse(
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}},
    {"type": "message_stop"},
)


@pytest.fixture
async def secure(tmp_path):
    async with tls_upstream(tmp_path) as server:
        server.url = f"https://localhost:{server.port}"
        yield server


@pytest.fixture
async def running(gateway, secure):
    return await gateway(secure.url, proxy_port=0, intercept=["localhost"], ca_file=secure.ca_file, run="r")


def client(running):
    trust = ssl.create_default_context(cafile=running.gateway.child_environment({})["SSL_CERT_FILE"])
    return aiohttp.ClientSession(proxy=running.gateway.proxy_url, connector=aiohttp.TCPConnector(ssl=trust))


async def test_a_model_call_streams_and_is_metered_like_a_base_url_one(running, secure):
    go_on = asyncio.Event()

    async def stream(request):
        await (response := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
        await response.write(START)
        await go_on.wait()
        await response.write(REST)
        return response

    secure.reply = stream
    async with client(running) as http, asyncio.timeout(30):
        reply = await http.post(secure.url + MESSAGES, json=ask(stream=True), headers={"x-api-key": KEY})
        assert await reply.content.readexactly(len(START)) == START
        go_on.set()
        assert await reply.content.read() == REST
    await running.send(MESSAGES, ask(stream=True))
    opened, direct = await running.calls(2)
    for key in ("url", "outcome", "input_tokens", "output_tokens", "parts", "cost_usd"):
        assert opened[key] == direct[key] is not None
    assert (secure.seen[0].body, secure.seen[0].headers["x-api-key"]) == (secure.seen[1].body, KEY)
    (row,) = await rows(running)
    assert (row["url"], row["status"], row["session"]) == (secure.url + MESSAGES, 200, opened["session"])
    assert KEY.encode() not in on_disk(running.home)


async def test_a_model_call_on_a_websocket_is_metered(running, secure):
    async def serve(request):
        await (server := web.WebSocketResponse()).prepare(request)
        async for _ in server:
            response = {
                "id": "r",
                "status": "completed",
                "output": [],
                "usage": {"input_tokens": 31, "output_tokens": 7},
            }
            await server.send_json({"type": "response.completed", "response": response})
        return server

    secure.reply = serve
    async with client(running) as http, http.ws_connect(secure.url + "/v1/responses") as socket:
        await socket.send_json({"type": "response.create", "model": "gpt-5.5", "input": "hello"})
        assert (await socket.receive_json(timeout=10))["type"] == "response.completed"
    call = await running.last()
    assert (call["transport"], call["input_tokens"]) == ("websocket", 31)


@pytest.mark.parametrize("name", ["curl", "python", "node"])
async def test_children_trust_the_authority_and_urls_are_recorded(running, secure, name):
    python = [sys.executable, "-c", "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())"]
    command = [node(), "-e", FETCH] if name == "node" else python if name == "python" else ["curl", "-qsS"]
    assert "Hi." in await child(running, *command, secure.url + "/page?token=hunter2222")
    (row,) = await rows(running)
    assert (row["kind"], row["url"]) == ("https", secure.url + "/page?token=[redacted]")
    assert secure.seen[0].path == "/page?token=hunter2222"
    assert not await running.calls() and not running.gateway.faults.counts


async def test_a_profiles_own_variable_is_trusted_and_replaced(gateway, secure, home, monkeypatch):
    (home / "harnesses").mkdir(parents=True)
    (home / "harnesses" / "mine.toml").write_text('title = "Mine"\nca_variables = ["MINE_CA"]\n')
    monkeypatch.setenv("MINE_CA", str(secure.ca_file))
    running = await gateway(secure.url, proxy_port=0, intercept=["localhost"])
    assert (await running.send(MESSAGES, ask())).status == 200
    given = running.gateway.child_environment({"MINE_CA": str(secure.ca_file)})
    assert given["MINE_CA"] == given["CODEX_CA_CERTIFICATE"] == given["SSL_CERT_FILE"]
    assert secure.ca_file.read_text().strip() in await asyncio.to_thread(Path(given["MINE_CA"]).read_text)


async def test_hanging_up_ends_the_upstream_call(running, secure):
    ended = []

    async def stall(request):
        await (response := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
        await response.write(START)
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(True)

    secure.reply = stall
    async with client(running) as http:
        reply = await http.post(secure.url + MESSAGES, json=ask(stream=True))
        await reply.content.readexactly(len(START))
        reply.close()
    await until(lambda: ended)
    assert (await running.last())["outcome"] == "aborted"


async def test_the_real_command_opens_tls_behind_the_users_proxy_and_prints_no_noise(gateway, secure, tmp_path):
    corporate = await gateway(proxy_port=0, home=tmp_path / "corporate")
    flags = ["--proxy-port", 0, "--intercept", "localhost", "--ca-file", secure.ca_file]
    with started(*flags, env={"https_proxy": corporate.gateway.proxy_url}) as process:
        async with aiohttp.ClientSession() as http:
            health = await (await http.get(process.url + "/_gateway/health")).json()
            through = {"proxy": health["proxy_url"], "ssl": ssl.create_default_context(cafile=health["ca_bundle"])}
            with pytest.raises(aiohttp.ClientSSLError):
                await http.get(secure.url, proxy=health["proxy_url"])
            for path in ("/page", MESSAGES, "/page"):
                assert await (await http.post(secure.url + path, json=ask("a" * 300_000), **through)).json() == answer()
            process.terminate()  # with the connection still open
            out, errors = await asyncio.to_thread(process.communicate, timeout=30)
    assert "1 call recorded" in out and errors == ""
    assert [row["kind"] for row in await rows(corporate, 2)] == ["tunnel"] * 2


async def test_an_untrusted_upstream_gets_nothing(gateway, secure):
    running = await gateway(proxy_port=0, intercept=["localhost"])
    assert "is not trusted" in await curl(running, secure.url + "/page")
    assert "is not trusted" in await curl(running, secure.url + MESSAGES, "-d", json.dumps(ask()))
    assert [row["status"] for row in await rows(running, 2)] == [502, 502] and not secure.seen


async def test_the_policy_binds_opened_hosts(gateway, secure, tmp_path):
    running = await gateway(proxy_port=0, intercept=["localhost"], policies=policy(tmp_path, 'default = "deny"'))
    assert "403" in await curl(running, secure.url + MESSAGES, "-d", json.dumps(ask()))
    assert not secure.peers


@pytest.mark.parametrize("denying", [True, False])
async def test_a_stored_reply_is_judged(guarded, secure, denying):
    call = {"type": "function_call", "id": "fc_1", "call_id": "call_abcdefghijkl", "name": "refund", "arguments": "{}"}
    secure.reply = {"id": "resp_1", "object": "response", "status": "completed", "output": [call]}
    opened = {"proxy_port": 0, "intercept": ["localhost"], "ca_file": secure.ca_file}
    running = await guarded(secure.url, DENYING if denying else "", **opened)
    async with client(running) as http:
        (got,) = (await (await http.get(secure.url + "/v1/responses/resp_1?stream=false")).json())["output"]
    assert [(seen.method, seen.path) for seen in secure.seen] == [("GET", "/v1/responses/resp_1?stream=false")]
    assert got["call_id"] == call["call_id"]
    assert got["name"].startswith("gateway_blocked") if denying else got == call


@pytest.mark.parametrize(("rules", "status"), [(DENYING, 403), ("", 200)], ids=["denying", "no rules"])
@pytest.mark.parametrize(("method", "path"), [("POST", "/model/m/invoke"), ("GET", "/v1/messages/batches/b/results")])
async def test_an_api_that_cannot_be_judged_is_closed_under_a_policy(guarded, secure, rules, status, method, path):
    running = await guarded(secure.url, rules, proxy_port=0, intercept=["localhost"], ca_file=secure.ca_file)
    async with client(running) as http:
        reply = await http.request(method, secure.url + path)
        assert (reply.status, "cannot be judged" in await reply.text()) == (status, status == 403)
        assert (await http.get(secure.url + "/page")).status == 200
    assert [seen.path for seen in secure.seen] == (["/page"] if status == 403 else [path, "/page"])


async def test_a_client_that_does_not_trust_us_leaves_a_row_saying_so(running, secure):
    await curl(running, "--cacert", secure.ca_file, secure.url)
    assert "may not trust" in (await rows(running))[0]["error"]


async def test_the_users_authorities_are_kept_and_the_key_is_private(gateway, secure, home):
    running = await gateway(proxy_port=0, intercept=["localhost"], bodies=False)
    variables = running.gateway.child_environment({"NODE_EXTRA_CA_CERTS": str(secure.ca_file)})
    bundle = Path(variables["NODE_EXTRA_CA_CERTS"]).read_text()
    assert secure.ca_file.read_text().strip() in bundle and "PRIVATE" not in bundle and bundle.count("BEGIN") > 50
    assert (home / "ca" / "key.pem").stat().st_mode & 0o777 == 0o600
    await curl(running, secure.url + "/private-path")
    assert (await rows(running))[0]["url"] is None
    (home / "ca" / "key.pem").write_text("damaged")
    with pytest.raises(UserError, match="Delete it"):
        await gateway(proxy_port=0, intercept=["localhost"])
