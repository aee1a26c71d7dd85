"""Placeholders at the doors: where the real key goes, and that it never comes back."""

import base64
import gzip
import json
from urllib.parse import quote

import aiohttp
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from gateway.policy.egress import HostPattern
from gateway.proxy.keys import on_host, under_upstream
from gateway.proxy.scrubbing import Scrubber
from tests.support import MESSAGES, Upstream, ask, on_disk

REAL = "made/up+key-0123456789"


@pytest.fixture
async def keyed(guarded, upstream):
    """Two upstreams on one host. The key is for the first."""
    running = await guarded(f"ours={upstream.url}/ours", 'egress.allow = ["127.0.0.1"]', sandbox=True, proxy_port=0)
    running.gateway.config.add_upstreams([f"theirs={upstream.url}/theirs"])
    running.keys = running.gateway.keys
    running.placeholder = running.keys.bind("KEY", REAL, under_upstream(running.gateway.config.upstreams["ours"]))
    return running


@pytest.mark.parametrize("header", ["x-api-key", "authorization", "x-goog-api-key", "api-key"])
async def test_the_key_is_filled_in_a_header_and_a_query_and_nowhere_else(keyed, upstream, header):
    mark = keyed.placeholder
    headers = {header: f"Bearer {mark}", "anthropic-beta": mark}
    await keyed.send(f"/to/ours{MESSAGES}?a=%20b&key={mark}&q={mark}", ask(mark), headers)
    (seen,) = upstream.seen
    assert seen.headers[header] == f"Bearer {REAL}"
    assert seen.path == f"/ours{MESSAGES}?a=%20b&key={quote(REAL, safe='')}&q={mark}"
    assert seen.headers["anthropic-beta"] == mark
    assert seen.json == ask(mark)


async def test_another_upstream_gets_the_placeholder_by_any_path(keyed, upstream):
    steps = ["..", "%2e%2e", ".%2E", "%252e%252e", "..;", "x%2f..%2f..", "..%5c"]
    paths = ["/to/theirs", "/to/theirs/../ours", *(f"/to/ours/{step}/theirs" for step in steps)]
    for path in paths:
        await keyed.send(path + MESSAGES, ask(), {"x-api-key": keyed.placeholder})
    assert [seen.headers["x-api-key"] for seen in upstream.seen] == [keyed.placeholder] * len(paths)
    assert keyed.keys.strays == {("KEY", upstream.url)}


def test_a_host_gets_its_secret_only_over_tls():
    includes = on_host(HostPattern.parse("git.example.com"))
    assert includes(URL("https://git.example.com/a"))
    assert not includes(URL("http://git.example.com/a"))
    assert not includes(URL("https://git.example.com.example.org/a"))


@pytest.mark.parametrize("coding", ["identity", "gzip"])
async def test_an_echo_reaches_neither_the_harness_nor_the_store(keyed, upstream, home, coding):
    body = " ".join([REAL, quote(REAL, safe=""), REAL.replace("/", "\\/")]).encode()
    body = gzip.compress(body) if coding == "gzip" else body

    async def echo(request):
        response = web.StreamResponse(status=401, reason=REAL, headers={"x-got": REAL, "content-encoding": coding})
        response.content_length = len(body)
        await response.prepare(request)
        for byte in body:
            await response.write(bytes([byte]))
        return response

    upstream.reply = echo
    async with keyed.http.post(f"{keyed.url}/to/ours{MESSAGES}", json=ask()) as reply:
        assert (reply.status, reply.reason, reply.headers["x-got"]) == (401, keyed.placeholder, keyed.placeholder)
        assert (await reply.text()).split() == [keyed.placeholder] * 3
    await keyed.last()
    assert REAL.encode() not in on_disk(home)


async def test_a_reply_that_cannot_be_searched_is_withheld(keyed, upstream):
    upstream.answers(REAL.encode(), content_encoding="unheard-of")
    reply = await keyed.send(f"/to/ours{MESSAGES}", ask())
    assert reply.status == 502
    assert "unknown content encoding" in reply.json["error"]["message"]


async def test_a_websocket_gets_the_key_and_cannot_return_it(keyed, upstream):
    async def echo(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_str(json.dumps({"type": "error", "got": request.headers["authorization"]}))
        await socket.close(message=REAL.encode())
        return socket

    url = f"{keyed.url}/to/ours/v1/responses"
    headers = {"authorization": keyed.placeholder}
    upstream.reply = echo
    async with keyed.http.ws_connect(url, headers=headers) as socket:
        assert (await socket.receive_json())["got"] == keyed.placeholder
        assert (await socket.receive()).extra == keyed.placeholder
    assert upstream.seen[0].headers["authorization"] == REAL

    upstream.answers(REAL.encode(), status=401, x_got=REAL)
    with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
        await keyed.http.ws_connect(url, headers=headers)
    assert refusal.value.headers["x-got"] == keyed.placeholder


async def test_a_bound_secret_is_filled_in_at_its_host_alone(keyed, upstream):
    def basic(password):
        return "Basic " + base64.b64encode(f"git:{password}".encode()).decode()

    async def echo(request):
        return web.Response(text=request.headers["authorization"])

    async with Upstream() as owner:
        owner.reply = echo
        mark = keyed.keys.bind("TOKEN", "short", on_host(HostPattern.parse(f"127.0.0.1:{owner.port}")))
        headers = {"authorization": basic(mark), "host": "elsewhere.example.com"}
        for server in (upstream, owner):
            reply = await keyed.http.post(server.url, data=b"pack", headers=headers, proxy=keyed.gateway.proxy_url)
        assert await reply.text() == basic(mark)
    (seen,) = owner.seen
    assert (seen.headers["authorization"], seen.body) == (basic("short"), b"pack")
    assert seen.headers["host"] == f"127.0.0.1:{owner.port}"
    assert upstream.seen[0].headers["authorization"] == basic(mark)


@given(st.lists(st.text("abc\n", max_size=6)))
def test_a_stream_is_scrubbed_wherever_it_is_cut_and_a_finished_line_never_waits(chunks):
    scrubber = Scrubber({"abab": "X"})
    sent = passed = b""
    for chunk in map(str.encode, chunks):
        sent += chunk
        passed += scrubber.feed(chunk, is_last=False)
        if sent.endswith(b"\n"):
            assert passed == sent.replace(b"abab", b"X")
    assert passed + scrubber.feed(b"", is_last=True) == sent.replace(b"abab", b"X")
