import asyncio
import json
import socket
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web

from gateway.base.errors import UserError
from gateway.proxy.forward import dialer
from tests.proxy.forward.rig import FETCH, child, curl, node, policy, raw, rows, tls_upstream
from tests.support import MESSAGES, ask, on_disk

URLOPEN = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"
CHILDREN = {
    "curl": lambda: ["curl", "-qsS"],
    "python": lambda: [sys.executable, "-c", URLOPEN],
    "node": lambda: [node(), "-e", FETCH],
}


@pytest.mark.parametrize("name", CHILDREN)
async def test_children_show_as_rows(gateway, upstream, tmp_path, name):
    running = await gateway(proxy_port=0)
    async with tls_upstream(tmp_path) as secure:
        trust = dict.fromkeys(("SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"), str(secure.ca_file))
        for server in (upstream, secure):
            server.answers(b"x" * 5000)
            assert "x" * 5000 in await child(running, *CHILDREN[name](), server.url + "/file", **trust)
        found = await rows(running, 2)
    assert [(row["host"], row["port"], row["verdict"]) for row in found] == [
        ("127.0.0.1", server.port, "allow") for server in (upstream, secure)
    ]
    assert all(row["bytes_in"] > 5000 > row["bytes_out"] > 0 for row in found)
    assert (found[1]["kind"], found[1]["url"]) == ("tunnel", None)
    assert not (running.home / "ca").exists()


async def test_plain_http_streams_unchanged_and_shows_before_it_ends(gateway, upstream):
    go_on = asyncio.Event()

    async def events(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream", "X-Odd": "1"})
        await response.prepare(request)
        await response.write(b"data: one\n\n")
        await go_on.wait()

    upstream.reply = events
    running = await gateway(proxy_port=0)
    head = f"GET {upstream.url}/a/../%7e?key=hunter2222 HTTP/1.1\r\nHost: 127.0.0.1:{upstream.port}\r\nx-MiXed: 1"
    async with raw(running, head + "\r\nProxy-Connection: keep-alive") as (reply, reader, _):
        await reader.readuntil(b"data: one")
        assert "X-Odd: 1" in reply
        (row,) = await rows(running, 0)
        assert row["ended_at"] is None and row["bytes_in"] > len(reply)
        await running.stop()
    assert upstream.seen[0].path == "/a/../%7e?key=hunter2222"
    assert dict(upstream.seen[0].headers) == {"Host": f"127.0.0.1:{upstream.port}", "x-MiXed": "1"}
    assert running.db.execute("SELECT count(ended_at) FROM egress").fetchall() == [(1,)]
    assert b"hunter2222" not in on_disk(running.home)


async def test_a_tunnel_counts_exactly_and_survives_a_half_close(gateway):
    async def double(reader, writer):
        writer.write(await reader.read() * 2)
        writer.close()

    running = await gateway(proxy_port=0)
    async with await asyncio.start_server(double, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        async with raw(running, f"CONNECT localhost:{port} HTTP/1.1") as (_, reader, writer):
            writer.write(b"a" * 1_000_000)
            writer.write_eof()
            assert len(await reader.read()) == 2_000_000
    (row,) = await rows(running)
    assert (row["host"], row["bytes_out"], row["bytes_in"]) == ("localhost", 1_000_000, 2_000_000)


@pytest.mark.parametrize("form", ["CONNECT {} HTTP/1.1", "GET http://{}/ HTTP/1.1\r\nHost: x"])
async def test_a_denial_comes_before_any_lookup_however_the_host_is_spelled(
    gateway, upstream, tmp_path, monkeypatch, form
):
    looked_up = []

    async def resolve(host, port):
        looked_up.append(host)
        return ["127.0.0.1"]

    monkeypatch.setattr(dialer, "_resolve", resolve)
    running = await gateway(proxy_port=0, policies=policy(tmp_path, 'deny = ["localhost", "127.0.0.1"]'))
    hosts = ["localhost", "LocalHost.", "127.0.0.1", "2130706433", "0x7f.1", "127.1", "[::ffff:127.0.0.1]"]
    for host in hosts:
        async with raw(running, form.format(f"{host}:{upstream.port}")) as (reply, reader, _):
            assert reply.startswith("HTTP/1.1 403") and b"egress.deny" in await reader.readline()
    found = await rows(running, len(hosts))
    assert {(row["host"], row["verdict"], row["rule"]) for row in found} == {
        (host, "deny", f"egress.deny {host}") for host in ("localhost", "127.0.0.1")
    }
    assert not looked_up and not upstream.seen


async def test_a_name_that_resolves_into_a_denied_range(gateway, upstream, tmp_path):
    running = await gateway(proxy_port=0, policies=policy(tmp_path, 'allow = ["localhost"]\ndeny = ["127.0.0.0/8"]'))
    for flags in ([], ["--proxytunnel"]):
        assert "403" in await curl(running, "-i", *flags, f"http://localhost:{upstream.port}/")
    assert [row["rule"] for row in await rows(running, 2)] == ["egress.deny 127.0.0.0/8"] * 2
    assert not upstream.seen


async def test_each_request_on_one_connection_is_judged(gateway, upstream, tmp_path):
    running = await gateway(upstream.url, proxy_port=0, policies=policy(tmp_path, 'deny = ["localhost"]'))
    health = running.url + "/_gateway/health"
    urls = [health, upstream.url + "/a", f"http://localhost:{upstream.port}/b", health, upstream.url + "/c"]
    said = await curl(running, "--noproxy", "", *urls)
    assert said.count("proxy_url") == 2
    assert [seen.path for seen in upstream.seen] == ["/a", "/c"]
    assert [row["status"] for row in await rows(running, 3)] == [200, 403, 200]


async def test_a_failed_dial_is_a_row(gateway):
    running = await gateway(proxy_port=0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for flags in ([], ["--proxytunnel"]):
            said = await curl(running, "-i", *flags, f"http://127.0.0.1:{closed.getsockname()[1]}/")
            assert "502" in said and "connection refused" in said
    assert [(row["verdict"], "refused" in row["error"]) for row in await rows(running, 2)] == [("allow", True)] * 2


@pytest.mark.parametrize("flags", [[], ["--proxytunnel"]])
async def test_the_base_url_is_handed_over_whatever_the_policy(gateway, upstream, flags):
    running = await gateway(upstream.url, proxy_port=0, sealed=True)
    through = ["--noproxy", "", *flags]
    assert "Hi." in await curl(running, *through, running.url + "/s/one" + MESSAGES, "-d", json.dumps(ask()))
    assert (await running.last())["label"] == "one"
    assert running.gateway.proxy_url in await curl(running, *through, running.url + "/_gateway/health")
    assert "not served through" in await curl(running, *through, running.url + "/s/a//_gateway/calls")
    assert "is foreign" in await curl(running, *through, running.url + MESSAGES, "-H", "Origin: http://localhost:1")
    assert await rows(running, 0) == []
    assert "--sealed" in await curl(running, "-i", *through, upstream.url)


async def test_websockets_pass(gateway, upstream):
    async def echo(request):
        await (server := web.WebSocketResponse()).prepare(request)
        async for message in server:
            await server.send_str(message.data)
        return server

    upstream.reply = echo
    running = await gateway(upstream.url, proxy_port=0)
    async with aiohttp.ClientSession(proxy=running.gateway.proxy_url) as http:
        for url in (running.url, upstream.url):
            async with http.ws_connect(url + "/socket") as client:
                await client.send_str("a" * 3000)
                assert await client.receive_str(timeout=10) == "a" * 3000
    (row,) = await rows(running)
    assert row["status"] == 101 and row["bytes_in"] > 3000


@pytest.mark.parametrize(
    "head",
    [
        "GET / HTTP/1.1\r\nOrigin: http://localhost:1",
        "CONNECT localhost:99999 HTTP/1.1",
        "CONNECT a..b:1 HTTP/1.1",
        "?",
    ],
)
async def test_what_is_not_a_proxy_request_is_refused(gateway, head):
    running = await gateway(proxy_port=0, sealed=True)
    async with raw(running, head) as (reply, _, _):
        assert reply.startswith("HTTP/1.1 400")
    assert not running.gateway.faults.counts


async def test_the_users_own_proxy_is_used_unless_they_exempt_the_host(gateway, upstream, tmp_path, monkeypatch):
    corporate = await gateway(proxy_port=0, home=tmp_path / "corporate")
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, corporate.gateway.proxy_url.replace("//", "//alice:secret@"))
    monkeypatch.setenv("no_proxy", "localhost")
    running = await gateway(proxy_port=0)
    for arguments in ([f"http://localhost:{upstream.port}"], [upstream.url], ["--proxytunnel", upstream.url]):
        assert "Hi." in await curl(running, *arguments)
    assert len(await rows(running, 3)) == 3
    assert [(row["kind"], row["label"]) for row in await rows(corporate, 2)] == [("http", "alice"), ("tunnel", "alice")]
    assert not any("proxy-authorization" in seen.headers for seen in upstream.seen)


async def test_a_gateway_that_would_be_its_own_proxy_does_not_start(gateway, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{port}")
    with pytest.raises(UserError, match="HTTPS_PROXY names this gateway"):
        await gateway(proxy_port=port)


async def test_loopback_is_direct_only_when_sealed(gateway, tmp_path):
    async def direct(**config):
        running = await gateway(proxy_port=0, **config)
        own, *others = running.gateway.child_environment({"NO_PROXY": "*"})["no_proxy"].split(",")
        assert f"http://{own}" == running.url
        return others

    assert await direct() == await direct(sealed=True, policies=policy(tmp_path, 'allow = ["localhost"]')) == []
    assert "localhost" in await direct(sealed=True)


def test_mitmproxy_is_not_imported_until_needed():
    code = "import sys, gateway.cli.start; print('mitmproxy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
