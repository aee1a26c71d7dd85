"""The door is invisible: what goes in comes out, at once, and only where it should."""

import asyncio
import gzip
import json
import socket
import ssl
import zlib

import aiohttp
import brotli
import pytest
import trustme
from aiohttp import web

from gateway.store import contents, queries
from gateway.wire.encoding import zstd
from tests.support import MESSAGES, Upstream, answer, ask, on_disk, sse, until

CODINGS = {"gzip": gzip.compress, "br": brotli.compress, "zstd": zstd.compress, "deflate": zlib.compress}
PATHS = ["/v1/messages", "/v1/chat/completions", "/v1/responses", "/v1beta/models/m:generateContent"]
OPENING = sse(
    {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 500, "output_tokens": 1}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    *[{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " some words"}}] * 3,
)


def dripping(upstream, first=OPENING, then=None):
    """Sends `first`, then waits for `state.go`. `state.closed` is set when the handler ends."""
    state = type("State", (), {"go": asyncio.Event(), "closed": asyncio.Event()})

    async def reply(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        try:
            await response.prepare(request)
            await response.write(first)
            await state.go.wait()
            await response.write(then) if then else request.transport.abort()
        finally:
            state.closed.set()
        return response

    upstream.reply = reply
    return state


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return placeholder.getsockname()[1]


async def test_a_subscription_login_and_unknown_headers_pass_and_never_reach_the_disk(gateway, upstream):
    token = "login-of-no-known-shape"
    headers = {"Authorization": f"Bearer {token}", "anthropic-beta": "new-2031-01-01", "X-Odd": "a, b", "Cookie": "c=1"}
    upstream.answers(json.dumps({"error": {"message": f"bad token {token}"}}).encode(), 401, x_new="1")
    running = await gateway(upstream.url)
    got = await running.send(f"{MESSAGES}?key=query-credential&beta=true", ask(f"my token is {token}"), headers)
    arrived = {
        name: value for name, value in upstream.seen[0].headers.items() if name not in ("Host", "Content-Length")
    }
    assert arrived == headers
    assert upstream.seen[0].path == f"{MESSAGES}?key=query-credential&beta=true"
    assert (got.status, got.headers["x-new"]) == (401, "1")
    assert "bad token [redacted]" in (await running.last())["error"]
    assert token.encode() not in on_disk(running.home) and b"query-credential" not in on_disk(running.home)


async def test_no_header_is_added_to_the_reply(gateway):
    async def bare(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 Fine\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: 2\r\n\r\nok")
        writer.close()

    async with await asyncio.start_server(bare, "127.0.0.1", 0) as server:
        running = await gateway(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        got = await running.send("/anything", method="GET")
    assert list(got.headers.items()) == [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Content-Length", "2")]


async def test_a_credential_reaches_only_its_own_route(gateway, upstream):
    async with Upstream() as other:
        running = await gateway(f"one={upstream.url}", f"two={other.url}")
        upstream.answers(b"", 307, location=other.url + MESSAGES, set_cookie="login=1")
        redirected = await running.send(f"/to/one{MESSAGES}", ask(), {"Authorization": "Bearer for-one"})
        await running.send(f"/s/x/to/two{MESSAGES}", ask(), {"x-api-key": "for-two"})
        unknown = await running.send(f"/to/tow{MESSAGES}", ask(), {"x-api-key": "for-two"})
    assert redirected.status == 307
    assert [{"authorization", "cookie"} & {name.lower() for name in seen.headers} for seen in other.seen] == [set()]
    assert len(upstream.seen) == 1 and "x-api-key" not in upstream.seen[0].headers
    assert unknown.status == 404 and "Did you mean 'two'" in unknown.json["error"]["message"]


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("status", [200, 404])
async def test_compressed_bodies_pass_as_they_are_and_are_recorded_decoded(gateway, upstream, coding, status):
    reply = CODINGS[coding](json.dumps(answer() if status == 200 else {"error": {"message": "no model"}}).encode())
    upstream.answers(reply, status, content_encoding=coding)
    running = await gateway(upstream.url)
    sent = CODINGS[coding](json.dumps(ask()).encode())
    got = await running.send(MESSAGES, sent, {"content-encoding": coding})
    assert (upstream.seen[0].body, upstream.seen[0].headers["content-encoding"]) == (sent, coding)
    assert (got.body, got.headers["content-encoding"]) == (reply, coding)
    call = await running.last()
    assert (call["input_tokens"], call["error"]) == ((20, None) if status == 200 else (None, "no model"))
    assert contents.request_of(running.db, call["id"]) == ask()


@pytest.mark.parametrize(
    ("body", "headers", "note"),
    [
        (b"not zstd", {"content-encoding": "zstd"}, "could not be decoded"),
        (b"{}", {"content-encoding": "novel"}, "unknown content encoding"),
        (b'{"model": ', {}, "malformed JSON"),
        (b"[1]", {}, "malformed JSON"),
        (b"[" * 100_000, {}, "malformed JSON"),
    ],
    ids=["zstd", "unknown coding", "cut", "array", "deep"],
)
async def test_an_unreadable_request_is_relayed_and_noted(gateway, upstream, body, headers, note):
    running = await gateway(upstream.url)
    assert (await running.send(MESSAGES, body, headers)).json == answer()
    assert upstream.seen[0].body == body
    call = await running.last()
    assert note in call["note"] and call["parts"]["unseen"] == call["input_tokens"] == 20
    assert queries.oddities(running.db)["faults"] == {"unreadable": 1}


async def test_odd_json_arrives_as_the_same_bytes_and_is_rebuilt_exactly(gateway, upstream):
    body = (
        b'{ "zzz" : 123456789012345678901234567890, "messages":[{"content":"cut \\ud83d","role":"user"}],'
        b'"x":0.10000000000000000000001,\n"model":"m\\ud83d"}'
    )
    running = await gateway(upstream.url)
    await running.send(MESSAGES, body)
    assert upstream.seen[0].body == body
    rebuilt = contents.request_of(running.db, (await running.last())["id"])
    assert (rebuilt["zzz"], rebuilt["messages"][0]["content"]) == (123456789012345678901234567890, "cut \ud83d")
    assert rebuilt["x"].text == "0.10000000000000000000001"


async def test_large_requests_and_events_pass(gateway, upstream):
    delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "word " * 220_000}}
    stream = OPENING + sse(
        delta, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}}
    )
    upstream.answers(stream, content_type="text/event-stream")
    running = await gateway(upstream.url)
    request = ask("line of text\n" * 170_000)
    assert (await running.send(MESSAGES, request)).body == stream
    assert upstream.seen[0].json == request
    assert (await running.last())["output_tokens"] == 9


async def test_text_that_breaks_the_tokeniser_is_counted_and_the_recorder_lives(gateway, upstream):
    running = await gateway(upstream.url)
    for text in (" " * 2_000_000, "<|endoftext|>", "a" * 1_000_000, "fine"):
        await running.send(MESSAGES, ask(text))
    assert [call["counted_tokens"] > 0 for call in await running.calls(4)] == [True] * 4
    assert not running.gateway.faults.counts


async def test_bodies_over_the_limit_get_413(gateway, upstream):
    running = await gateway(upstream.url, max_body_mb=5)
    plain = await running.send(MESSAGES, b" " * (6 << 20))
    bombs = [
        await running.send(MESSAGES, pack(b" " * (6 << 20)), {"content-encoding": name})
        for name, pack in CODINGS.items()
    ]
    assert {one.status for one in (plain, *bombs)} == {413} and not upstream.seen
    assert plain.json["error"]["type"] == "request_too_large" and "5 MB" in plain.json["error"]["message"]
    assert {call["outcome"] for call in await running.calls(5)} == {"error"}


async def test_events_arrive_before_the_stream_ends_and_hanging_up_closes_the_upstream(gateway, upstream):
    state = dripping(upstream)
    running = await gateway(upstream.url)
    response = await running.http.post(running.url + MESSAGES, json=ask(stream=True))
    assert await response.content.readexactly(len(OPENING)) == OPENING
    response.close()
    await until(state.closed.is_set)
    call = await running.last()
    assert (call["outcome"], call["input_tokens"], call["usage_source"]) == ("aborted", 500, "estimated")
    assert call["output_tokens"] == 6 and call["stop_reason"] is None and call["cache_read_tokens"] is None
    assert 0 < call["ttfb_ms"] <= call["duration_ms"]


async def test_an_upstream_that_breaks_off_breaks_the_clients_stream_too(gateway, upstream):
    state = dripping(upstream)
    running = await gateway(upstream.url)
    response = await running.http.post(running.url + MESSAGES, json=ask(stream=True))
    await response.content.readexactly(len(OPENING))
    state.go.set()
    with pytest.raises(aiohttp.ClientPayloadError):
        await response.read()
    call = await running.last()
    assert (call["outcome"], call["input_tokens"]) == ("error", 500) and "closed the connection" in call["error"]


async def test_a_call_in_flight_at_shutdown_leaves_a_row(gateway, upstream):
    dripping(upstream)
    running = await gateway(upstream.url)
    response = await running.http.post(running.url + MESSAGES, json=ask(stream=True))
    await response.content.readexactly(len(OPENING))
    await running.gateway.__aexit__()
    assert [call["outcome"] for call in queries.calls(running.db)] == ["aborted"]


@pytest.mark.parametrize(("path", "key"), list(zip(PATHS, ["type", "param", "param", "status"], strict=True)))
async def test_a_dead_upstream_is_an_error_in_the_providers_shape(gateway, path, key):
    port = closed_port()
    running = await gateway(f"http://127.0.0.1:{port}")
    got = await running.send(path, ask())
    assert got.status == 502 and key in got.json["error"]
    assert f"127.0.0.1:{port}: connection refused" in got.json["error"]["message"]
    call = await running.last()
    assert (call["outcome"], call["status"], call["input_tokens"], call["cost_usd"]) == ("error", 502, None, None)


async def test_a_silent_upstream_times_out(gateway, upstream):
    upstream.reply = lambda request: asyncio.Event().wait()
    got = await (await gateway(upstream.url, timeout=0.2)).send(MESSAGES, ask())
    assert got.status == 504 and "sent nothing for 0.2 s" in got.json["error"]["message"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "evil.example"},
        {"Host": "127.0.0.1.evil.example"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
    ],
)
async def test_a_foreign_host_or_origin_is_refused(gateway, upstream, headers):
    running = await gateway(upstream.url, allow_hosts=["host.docker.internal"])
    assert (await running.send(MESSAGES, ask(), headers)).status == 403
    assert not upstream.seen
    assert (await running.send(MESSAGES, ask(), {"Host": "host.docker.internal:1"})).status == 200


async def test_anything_else_is_relayed_and_counted(gateway, upstream):
    running = await gateway(upstream.url)
    for method, path in [
        ("GET", "/v1/models?a=%2F&b"),
        ("HEAD", "/api/hello"),
        ("POST", "/v1/a%2Fb/../c"),
        ("GET", MESSAGES),
    ]:
        assert (await running.send(path, method=method)).status == 200
        assert (upstream.seen[-1].method, upstream.seen[-1].path) == (method, path)
    assert await running.calls() == []
    assert (await running.send("/_gateway/health", method="GET")).json["unrecognised"] == 4
    assert len(upstream.peers) == 1  # one connection served them all


async def test_https_is_verified_and_goes_through_the_users_proxy(gateway, upstream, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    asked = []

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def corporate_proxy(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", secure.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer), return_exceptions=True)

    proxy = await asyncio.start_server(corporate_proxy, "127.0.0.1", 0)
    async with Upstream(tls) as secure:
        untrusting = await (await gateway(secure.url)).send(MESSAGES, ask())
        assert untrusting.status == 502 and "not trusted" in untrusting.json["error"]["message"]
        assert (await (await gateway(secure.url, ca_file=tmp_path / "ca.pem")).send(MESSAGES, ask())).status == 200
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:pw@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "ca.pem"))
        assert (await (await gateway(secure.url)).send(MESSAGES, ask(), {"x-api-key": "k"})).status == 200
    proxy.close()
    assert asked[0].startswith(f"CONNECT 127.0.0.1:{secure.port} ".encode()) and b"Basic bWU6cHc=" in asked[0]
    assert b"x-api-key" not in asked[0] and "Proxy-Authorization" not in secure.seen[-1].headers
