"""A pause of the whole process, header bytes that are not UTF-8, HTTP/1.0, and what these need of aiohttp."""

import asyncio
import json
import signal
import sys
import tomllib
from contextlib import asynccontextmanager, closing
from urllib.parse import urlsplit

import aiohttp
import pytest
from aiohttp import http_writer, web

from tests.proxy.test_faults import MB, STREAM, endless
from tests.proxy.test_guard import CLOSING, DENYING
from tests.proxy.test_relay import OPENING
from tests.support import MESSAGES, ROOT, ask, started, until

BODY = json.dumps(ask()).encode()
ODD = b"x-name: caf\xe9 caf\xc3\xa9\r\nuser-agent: \xe9\r\nx-claude-code-session-id: \xe9\r\n"


def request(target=MESSAGES, version="1.1", headers=b"connection: close\r\n"):
    head = f"POST {target} HTTP/{version}\r\nhost: localhost\r\ncontent-length: {len(BODY)}\r\n"
    return head.encode() + headers + b"\r\n" + BODY


@asynccontextmanager
async def connection(url):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
    with closing(writer):
        async with asyncio.timeout(30):
            yield reader, writer


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
async def test_a_pause_longer_than_the_timeout_breaks_no_call(upstream):
    """The upstream is silent meanwhile, as a model on the same laptop would be."""
    awake = asyncio.Event()

    async def reply(request):
        response = web.StreamResponse(headers={"content-type": STREAM})
        if "x-late" in request.headers:
            await awake.wait()
        await response.prepare(request)
        await response.write(OPENING)
        await awake.wait()
        await response.write(CLOSING)
        return response

    upstream.reply = reply
    with started("--upstream", upstream.url, "--timeout", 1.5) as process:
        async with connection(process.url) as sending, connection(process.url) as waiting:
            async with connection(process.url) as streaming:
                sending[1].write(request()[:-1])
                waiting[1].write(request(headers=b"connection: close\r\nx-late: 1\r\n"))
                streaming[1].write(request())
                await streaming[0].readuntil(b"message_start")
                process.send_signal(signal.SIGSTOP)
                await asyncio.sleep(1.7)
                process.send_signal(signal.SIGCONT)
                await asyncio.sleep(0.1)
                awake.set()
                assert CLOSING in await streaming[0].read()
            sending[1].write(BODY[-1:])
            assert CLOSING in await sending[0].read() and CLOSING in await waiting[0].read()


async def test_a_slow_client_is_not_taken_for_a_silent_upstream(gateway, upstream):
    state = endless(upstream)
    async with connection((await gateway(upstream.url, timeout=0.3)).url) as (reader, writer):
        writer.write(request())
        sent = 0
        while not sent or sent != state["sent"]:
            sent = state["sent"]
            await asyncio.sleep(0.6)
        await reader.readexactly(sent + MB)
    await until(lambda: state["closed"])


@pytest.mark.parametrize("policy", ["", DENYING], ids=["relayed", "guarded"])
@pytest.mark.parametrize("door", ["url", "proxy_url"])
async def test_http_1_0_and_latin_1_headers_pass_both_ways(guarded, policy, door):
    seen = []

    async def serve(reader, writer):
        with closing(writer):
            seen.append(await reader.readuntil(BODY))
            writer.write(b"HTTP/1.0 200 Tr\xe8s bien\r\ncontent-type: text/event-stream\r\n" + ODD + b"\r\n")
            writer.write(OPENING + CLOSING)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        running = await guarded(url, policy, proxy_port=0, intercept=["127.0.0.1"])
        target = MESSAGES if door == "url" else url + MESSAGES
        async with connection(getattr(running.gateway, door)) as (reader, writer):
            writer.write(request(target, "1.0", b"connection: keep-alive\r\n" + ODD))
            answered = await reader.read()
    assert ODD in seen[0].lower() and ODD in answered.lower() and b" 200 Tr\xe8s bien\r\n" in answered
    assert answered.endswith(b"\r\n\r\n" + OPENING + CLOSING)
    assert (await running.last())["outcome"] == "complete" and not running.gateway.faults.counts


def test_aiohttp_is_pinned_to_the_version_whose_private_members_are_used():
    major, minor = map(int, aiohttp.__version__.split(".")[:2])
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"aiohttp>={major}.{minor},<{major}.{minor + 1}" in dependencies


async def test_the_private_members_of_aiohttp_are_where_they_were(upstream):
    assert "_serialize_headers" in http_writer.StreamWriter.write_headers.__code__.co_names
    assert "_prepare_headers" in web.StreamResponse._start.__code__.co_names
    assert "finish_response" in web.RequestHandler._handle_request.__code__.co_names
    assert "_read_nowait" in aiohttp.StreamReader.readany.__code__.co_names
    async with aiohttp.ClientSession() as http, http.get(upstream.url) as response:
        assert response.headers is response._headers is response._cache["headers"]
        assert b"".join(response.content._buffer) == await response.read()
