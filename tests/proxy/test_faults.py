"""What the gateway does when the disk, the store, an upstream or a client fails. No command here is ever run."""

import asyncio
import gzip
import json
import re
import socket
import sqlite3
import struct
import sys
import threading
import time
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from gateway.base.errors import UserError
from gateway.launch.health import health
from gateway.record import recorder
from gateway.store import queries
from gateway.store.database import FILE_NAME, NewerStore, open_store, scalar
from tests.proxy.test_guard import CLOSING, DENYING, SHELL, use
from tests.proxy.test_injection import NOTE, history
from tests.proxy.test_relay import OPENING
from tests.support import MESSAGES, answer, ask, sse, started, until

linux = pytest.mark.skipif(sys.platform != "linux", reason="limits and measures a process as only Linux can")
MB = 1 << 20
STREAM = "text/event-stream"
TOOLS = [{"name": SHELL.name, "input_schema": {"type": "object", "properties": {"command": {"type": "string"}}}}]
TEXT = sse({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "word " * 4000}})


def calling(command, id_="toolu_0123456789"):
    call = {"type": "tool_use", "id": id_, "name": "Bash", "input": {"command": command}}
    return answer() | {"content": [call], "stop_reason": "tool_use"}


async def post(url, body, **options):
    async with aiohttp.ClientSession(auto_decompress=False) as http, http.post(url, json=body, **options) as response:
        return response.status, await response.read()


async def health_after(process, calls):
    """Once that many calls are recorded or lost."""
    async with asyncio.timeout(90):
        while not (found := await asyncio.to_thread(health, process.url)) or found["calls"] + found["lost"] < calls:
            await asyncio.sleep(0.05)
    return found


@asynccontextmanager
async def raw_upstream(data, then):
    """Answers with exactly these bytes, and then does a "close", a "reset" or a "stall"."""

    async def serve(reader, writer):
        with closing(writer), suppress(ConnectionError):
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            writer.write(data)
            await writer.drain()
            if then == "stall":
                await reader.read()
            elif then == "reset":
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def endless(upstream, opening=b"", piece=TEXT):
    """Streams until it is hung up on."""
    state = {"sent": 0, "closed": False}

    async def reply(request):
        response = web.StreamResponse(headers={"content-type": STREAM})
        await response.prepare(request)
        try:
            await response.write(opening)
            while state["sent"] < 1000 * MB:
                await response.write(piece)
                state["sent"] += len(piece)
                await asyncio.sleep(0)
        finally:
            state["closed"] = True
        return response

    upstream.reply = reply
    return state


async def test_kill_9_under_load_loses_no_settled_call_and_no_edit_that_was_sent(upstream, home, tmp_path, gateway):
    async def reply(request):
        name = request.headers["x-name"]
        return web.json_response(calling("git push", f"toolu_{name:0>12}"))

    upstream.reply, ended = reply, {}
    (tmp_path / "p.toml").write_text(DENYING)

    async def client(url, number):
        with suppress(aiohttp.ClientError):
            for turn in range(10_000):
                name = f"{number}x{turn}"
                _, body = await post(f"{url}/s/{name}{MESSAGES}", ask(name, tools=TOOLS), headers={"x-name": name})
                ended[name] = time.monotonic(), json.loads(body)["content"]
                await asyncio.sleep(0.1)

    with started("--upstream", upstream.url, "--policy", tmp_path / "p.toml") as process:
        clients = asyncio.gather(*(client(process.url, number) for number in range(4)))
        await health_after(process, 12)
        settled = set(ended)
        await asyncio.sleep(2)
        process.kill()
        await clients

    with closing(open_store(home)) as db:
        assert scalar(db, "PRAGMA integrity_check") == "ok"
        assert settled <= {call["label"] for call in queries.calls(db)}
    upstream.reply = answer()
    restarted = await gateway(upstream.url)
    for _, (stand_in,) in ended.values():
        assert stand_in["input"]["command"].startswith("echo")
        request, result = ask(tools=TOOLS), {"type": "tool_result", "tool_use_id": stand_in["id"], "content": "x"}
        request["messages"] += [{"role": "assistant", "content": [stand_in]}, {"role": "user", "content": [result]}]
        await restarted.send(MESSAGES, request)
        assert upstream.seen[-1].json["messages"][1]["content"][0]["input"] == {"command": "git push"}


@linux
async def test_a_full_disk_is_counted_and_shown_and_recording_resumes(upstream, home, tmp_path):
    import resource

    (tmp_path / "p.toml").write_text(DENYING)
    with started("--upstream", upstream.url, "--policy", tmp_path / "p.toml") as process:
        url = process.url + MESSAGES
        before = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, before[1]))
        assert [(await post(url, ask(str(turn))))[0] for turn in range(3)] == [200] * 3
        upstream.reply = calling("git push")
        status, body = await post(url, ask(tools=TOOLS))
        assert status == 502 and b"could not be stored" in body
        assert (await health_after(process, 4))["lost"] == 4

        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, before)
        assert (await post(url, ask(tools=TOOLS)))[0] == 200
        process.terminate()
        out, err = await asyncio.to_thread(process.communicate)
    assert "1 call recorded" in out and "4 lost" in out and "A record was lost" in err and "Traceback" not in err
    with closing(open_store(home)) as db:
        assert scalar(db, "PRAGMA integrity_check") == "ok"
        assert scalar(db, "SELECT sum(count) FROM faults WHERE kind = 'lost'") == 4


def spoil(home, keep):
    """Overwrite all of the store but its first bytes."""
    with closing(sqlite3.connect(home / FILE_NAME)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with (home / FILE_NAME).open("r+b") as file:
        size = file.seek(0, 2)
        file.seek(keep)
        file.write(b"\xa5" * (size - keep))


async def test_a_store_damaged_while_running_stops_no_call(gateway, upstream, home, caplog):
    running = await gateway(upstream.url)
    await running.send(MESSAGES, ask())
    await running.last()
    spoil(home, 0)
    assert [(await running.send(MESSAGES, ask(str(turn)))).json for turn in range(3)] == [answer()] * 3
    await running.gateway.flush()
    assert (await running.send("/_gateway/health", method="GET")).json["lost"] == 3
    assert "A record was lost" in caplog.text


@pytest.mark.parametrize("keep", [0, 4096], ids=["header", "pages"])
async def test_a_store_damaged_at_start_is_set_aside_unless_a_policy_needs_it(
    gateway, guarded, upstream, home, caplog, keep
):
    open_store(home).close()
    spoil(home, keep)
    damaged = (home / FILE_NAME).read_bytes()
    with pytest.raises(UserError, match="the store"):
        await guarded(upstream.url, DENYING)
    running = await gateway(upstream.url)
    assert (await running.send(MESSAGES, ask())).status == 200 and (await running.last())["status"] == 200
    (kept,) = home.glob("damaged-*.db")
    assert kept.read_bytes() == damaged and kept.name in caplog.text


async def test_a_newer_store_is_not_taken_for_a_damaged_one(gateway, upstream, home):
    with closing(open_store(home)) as db:
        db.execute("PRAGMA user_version=9999")
    with pytest.raises(NewerStore):
        await gateway(upstream.url)
    assert not list(home.glob("damaged-*"))


async def test_a_recorder_that_falls_behind_drops_content_then_records_and_says_so(gateway, upstream, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_BACKLOG", 100_000)
    monkeypatch.setattr(recorder, "_RESERVE", 10_000)
    running = await gateway(upstream.url)
    behind, go = running.gateway.recorder, threading.Event()
    behind.defer(go.wait)
    try:
        for turn in range(30):
            assert (await running.send(MESSAGES, ask(f"{turn} " * 10_000))).status == 200
        shown = (await running.send("/_gateway/health", method="GET")).json
        question = asyncio.create_task(behind.query(lambda db: "answered"))
        await asyncio.sleep(0)
    finally:
        go.set()
    assert await asyncio.wait_for(question, 20) == "answered"
    assert shown["lost"] and shown["faults"]["behind"] and shown["pending"] < 20
    assert len(await running.calls()) + behind.lost == 30
    assert scalar(running.db, "SELECT sum(count) FROM faults WHERE kind = 'lost'") == behind.lost


def head(framing, kind=STREAM):
    return f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\n{framing}\r\n\r\n".encode()


HALF = OPENING + use()[:-20]
CHUNKED = head("transfer-encoding: chunked") + b"%x\r\n%s\r\n" % (len(HALF), HALF)
BROKEN = {
    "reset at once": (b"", "reset"),
    "reset in an event": (CHUNKED, "reset"),
    "closed in an event": (CHUNKED, "close"),
    "stalled in an event": (CHUNKED, "stall"),
    "shorter than its length": (head("content-length: 9999", "application/json") + b'{"content": [', "close"),
    "a length that is no number": (head("content-length: -5") + HALF, "close"),
    "a wrong chunk size": (head("transfer-encoding: chunked") + b"5\r\n" + HALF, "close"),
    "not HTTP": (b"\x00\x01 hello\r\n\r\n", "close"),
}


@pytest.mark.parametrize("policy", ["", DENYING], ids=["relayed", "guarded"])
async def test_a_broken_reply_is_an_error_for_the_client_and_on_its_row(guarded, policy):
    running = await guarded("http://127.0.0.1:9", policy, timeout=1)
    for count, (name, (data, then)) in enumerate(BROKEN.items(), 1):
        async with raw_upstream(data, then) as url:
            running.gateway.config.add_upstreams([f"broken{count}={url}"])
            with suppress(aiohttp.ClientPayloadError):
                reply = await running.send(f"/to/broken{count}{MESSAGES}", ask())
                assert reply.status in (502, 504) and reply.json["error"]["message"].startswith("gateway:"), name
            call = (await running.calls(count))[-1]
        assert call["outcome"] == "error" and call["error"], name
    assert "relay" not in running.gateway.faults.counts


async def test_half_a_call_never_passes_the_guard_when_the_length_makes_it_look_whole(guarded):
    async with raw_upstream(head(f"content-length: {len(HALF)}") + OPENING + use() + CLOSING, "close") as url:
        reply = await (await guarded(url, DENYING)).send(MESSAGES, ask())
    assert b"gateway:" in reply.body and b"git" not in reply.body


async def test_slow_and_vanishing_clients_hold_up_nobody(gateway, upstream):
    running = await gateway(upstream.url)
    body = json.dumps(ask()).encode()
    request = f"POST {MESSAGES} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body
    writers = [(await asyncio.open_connection("127.0.0.1", running.gateway.port))[1] for _ in range(20)]
    for number, writer in enumerate(writers):
        writer.write(request[: 10 if number % 2 else -5])
    assert (await running.send(MESSAGES, ask())).status == 200 and len(upstream.seen) == 1
    deaf = writers.pop(0)
    for writer in writers:
        writer.transport.abort()

    state, sent = endless(upstream), 0
    deaf.write(request[-5:])
    while not sent or sent != state["sent"]:
        sent = state["sent"]
        await asyncio.sleep(0.2)
    assert sent < 100 * MB and not state["closed"]  # the upstream waits for a client that does not read
    deaf.transport.abort()
    await until(lambda: state["closed"])
    assert "relay" not in running.gateway.faults.counts and not running.gateway.recorder.lost


@pytest.mark.parametrize(("timeout", "silence", "words"), [(0.2, 30, "did not arrive"), (900, 0.2, "no more of")])
async def test_a_client_that_never_finishes_its_request_is_told_so(
    gateway, upstream, monkeypatch, timeout, silence, words
):
    monkeypatch.setattr("gateway.proxy.pipeline.SILENT_SENDER_SECONDS", silence)
    running = await gateway(upstream.url, timeout=timeout)
    reader, writer = await asyncio.open_connection("127.0.0.1", running.gateway.port)
    with closing(writer):
        writer.write(f"POST {MESSAGES} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: 9\r\n\r\n{{".encode())
        answered = await reader.readuntil(b"\r\n\r\n")
    assert b" 408 " in answered and b"x-should-retry" not in answered
    assert words in (await running.last())["error"] and not upstream.seen


async def test_a_client_that_keeps_sending_may_take_longer_than_the_limit_on_silence(gateway, upstream, monkeypatch):
    async def trickle():
        for byte in json.dumps(ask()).encode():
            yield bytes([byte])
            await asyncio.sleep(0.03)

    monkeypatch.setattr("gateway.proxy.pipeline.SILENT_SENDER_SECONDS", 2)
    running = await gateway(upstream.url)
    async with running.http.post(running.url + MESSAGES, data=trickle()) as response:
        assert response.status == 200 and upstream.seen[0].json == ask()


async def test_a_request_of_millions_of_objects_is_never_parsed(gateway, guarded, upstream):
    body = b'{"model": "m", "messages": [' + b"{}," * 3_000_000 + b"{}]}"
    running = await gateway(upstream.url)
    assert (await running.send(MESSAGES, body)).status == 200
    assert "2,000,000" in (await running.last())["note"]
    for policy in ('include = ["builtin:strict"]', NOTE + 'tool = "*"'):
        reply = await (last := await guarded(upstream.url, policy)).send(MESSAGES, body)
        assert reply.status == 413 and b"2,000,000" in reply.body and len(upstream.seen) == 1
    await last.send(MESSAGES, history("a result"))
    assert (await running.send(MESSAGES, body)).status == 413  # it could hold the result that was just injected


async def test_a_reply_that_decodes_to_nothing_is_not_held_for_ever(guarded, upstream, monkeypatch):
    monkeypatch.setattr("gateway.proxy.gated.MAX_REPLY", MB)
    upstream.answers(gzip.compress(b"") * 100_000, content_encoding="gzip")
    reply = await (await guarded(upstream.url, DENYING)).send(MESSAGES, ask())
    assert reply.status == 502 and b"before any of it could be judged" in reply.body


@linux
async def test_huge_replies_get_a_clear_result_under_a_memory_cap(upstream):
    megabyte = gzip.compress(b" " * MB)
    deep = json.dumps(calling("NESTED")).replace('"NESTED"', "[" * 100_000 + "]" * 100_000).encode()
    withheld = {
        "a bomb": (gzip.compress(b"{") + megabyte * 2000, "application/json"),
        "a bomb of events": (gzip.compress(OPENING + use() + b"\n" * 30 * MB), STREAM),
        "a bomb of objects": (gzip.compress(b'{"tool_use": [' + b"{}," * 10 * MB + b"{}]}"), "application/json"),
        "deep nesting": (gzip.compress(deep), "application/json"),
    }
    with started("--upstream", upstream.url, "--policy", "builtin:default", afresh=True) as process:
        url = process.url + MESSAGES
        for name, (data, kind) in withheld.items():
            upstream.answers(data, content_type=kind, content_encoding="gzip")
            assert b"gateway: the reply was withheld" in (await post(url, ask(tools=TOOLS)))[1], name

        upstream.reply = calling("true; " * (10 * MB // 6) + "git push --force origin main")
        status, body = await post(url, ask(tools=TOOLS))
        assert status == 200 and b"Blocked" in body and len(body) < 2000

        state = endless(upstream, OPENING + use(), b": " + b"x" * 60_000 + b"\n\n")
        assert b"32 MB" in (await post(url, ask(tools=TOOLS)))[1]
        await until(lambda: state["closed"])

        state, received = endless(upstream, OPENING, b": " + b"x" * 60_000 + b"\n\n"), 0
        async with aiohttp.ClientSession() as http, http.post(url, json=ask()) as response:
            while received < 600 * MB:
                chunk = await response.content.readany()
                assert chunk
                received += len(chunk)
        await until(lambda: state["closed"])
        found = await health_after(process, 7)
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10
    assert peak < 600 and not found["lost"]


async def test_with_no_policy_a_bomb_is_relayed_as_it_came_and_noted(gateway, upstream):
    running = await gateway(upstream.url)
    for bomb in (gzip.compress(b" " * MB) * 2000, gzip.compress(b"\n" * MB) * 60):
        upstream.answers(bomb, content_encoding="gzip")
        assert (await running.send(MESSAGES, ask())).body == bomb
    assert ["could not be read" in json.dumps(call) for call in await running.calls(2)] == [True, True]
