"""The HTTP door for MCP servers, with servers that answer exactly as told."""

import asyncio
import gzip
import json

import aiohttp
import pytest
from aiohttp import web

from gateway.proxy.mcp import connections
from gateway.store.database import rows
from gateway.wire import mcp, sse
from tests.support import Upstream, cli, on_disk, started, until

PATH = "/mcp/lab"
DENY = '[[rule]]\nid = "no-wipe"\ntool = "wipe"\naction = "deny"\nreason = "Not that one."\n'
HIDE = '[mcp.lab]\nhide_tools = ["wipe"]\n'
STREAM = "text/event-stream"


def call(name="echo", id_=1, **arguments):
    return {"jsonrpc": "2.0", "id": id_, "method": "tools/call", "params": {"name": name, "arguments": arguments}}


def result(text="done", id_=1):
    return {"jsonrpc": "2.0", "id": id_, "result": {"content": [{"type": "text", "text": text}]}}


def event(message):
    return sse.encode(json.dumps(message).encode(), "message")


async def recorded(running):
    await asyncio.sleep(0.05)
    await running.gateway.flush()
    return list(rows(running.db, "SELECT * FROM mcp_calls ORDER BY started_at"))


@pytest.fixture
def front(gateway, upstream, tmp_path):
    async def start(policy=None, path="/rpc", **config):
        if policy:
            (tmp_path / "p.toml").write_text(policy)
            config["policies"] = [str(tmp_path / "p.toml")]
        return await gateway(mcp={"lab": upstream.url + path}, **config)

    upstream.reply = result()
    return start


@pytest.fixture
def streaming(upstream):
    """The server streams whatever is put in the queue that this gives; None ends the stream."""
    chunks = asyncio.Queue()
    chunks.closed = False

    async def reply(request):
        if request.path == "/messages":
            return web.Response(status=202)
        response = web.StreamResponse(headers={"content-type": STREAM})
        await response.prepare(request)
        try:
            while chunk := await chunks.get():
                await response.write(chunk)
        finally:
            chunks.closed = True
        return response

    upstream.reply = reply
    return chunks


@pytest.mark.parametrize("policy", [None, DENY])
@pytest.mark.parametrize("kind", ["application/json", STREAM])
async def test_large_compressed_messages_pass_and_are_recorded_masked(front, upstream, home, policy, kind):
    secret, answer = "opaque-credential-value", result("word " * 500_000)
    plain = event(answer) if kind == STREAM else json.dumps(answer, indent=3).encode()
    upstream.answers(gzip.compress(plain), content_type=kind, content_encoding="gzip")
    running = await front(policy, run="r1")
    body = gzip.compress(json.dumps(call(note=secret, padding="x " * 1_000_000)).encode())
    headers = {"authorization": f"Bearer {secret}", "content-encoding": "gzip"}
    got = await running.send("/s/mine" + PATH + "?a=%2F", body, headers)
    assert (gzip.decompress(got.body) if "content-encoding" in got.headers else got.body) == plain
    seen = upstream.seen[0]
    assert (seen.path, seen.body, seen.headers["authorization"]) == ("/rpc?a=%2F", body, f"Bearer {secret}")
    [row] = await recorded(running)
    assert (row["server"], row["tool"], row["label"], row["run"], row["error"]) == ("lab", "echo", "mine", "r1", None)
    assert row["result_tokens"] > 400_000 and "note" in row["arguments"]
    assert secret.encode() not in on_disk(home)


@pytest.mark.parametrize("policy", [None, DENY])
async def test_events_arrive_one_by_one_and_hanging_up_cancels(front, streaming, policy):
    running = await front(policy)
    progress = event({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progress": 1}})
    async with running.http.post(running.url + PATH, json=call()) as response:
        streaming.put_nowait(progress)
        assert await response.content.readuntil(b"\n\n") == progress
    await until(lambda: streaming.closed)
    assert [row["error"] for row in await recorded(running)] == ["cancelled"]


async def test_an_answer_on_a_resumed_stream_is_edited_and_keeps_its_id(front, upstream):
    running, session = await front(HIDE), {"mcp-session-id": "s1"}
    upstream.answers(b"id: 1\ndata:\n\n", content_type=STREAM)
    assert (await running.send(PATH, {"id": 7, "method": "tools/list"}, session)).body == b"id: 1\ndata:\n\n"
    listed = {"id": 7, "result": {"tools": [{"name": "wipe"}, {"name": "echo"}]}}
    upstream.answers(b"id: 2\r\n" + event(listed), content_type=STREAM)
    got = await running.send(PATH, None, session | {"last-event-id": "1"}, "GET")
    assert upstream.seen[-1].headers["last-event-id"] == "1"
    assert got.body.startswith(b"id: 2\n")
    assert json.loads(sse.parse(got.body)[0].data)["result"]["tools"] == [{"name": "echo"}]
    assert (await running.send(PATH, None, session | {"last-event-id": "1"}, "GET")).body == got.body


async def test_a_resent_result_is_cut_again_and_counted_once(front, upstream):
    running, session = await front("[mcp.lab]\nmax_result_tokens = 50\n"), {"mcp-session-id": "s1"}
    upstream.answers(event(result("word " * 5000)), content_type=STREAM)
    first = await running.send(PATH, call(), session)
    assert len(first.body) < 1000 and (await running.send(PATH, None, session, "GET")).body == first.body
    assert len(await recorded(running)) == 1


async def test_sessions_are_apart_bounded_and_end_on_delete(front, upstream, monkeypatch):
    monkeypatch.setattr(connections, "MAX_SESSIONS", 2)
    running = await front()
    upstream.answers(b"", content_type=STREAM)
    for name in "abc":
        await running.send(PATH, call(name), {"mcp-session-id": name})
    await running.send(PATH, None, {"mcp-session-id": "b"}, "DELETE")
    upstream.answers(event(result()), content_type=STREAM)
    await running.send(PATH, None, {"mcp-session-id": "c"}, "GET")
    errors = {row["tool"]: row["error"] for row in await recorded(running)}
    assert errors == {"a": "no answer", "b": "the session ended before the server answered", "c": None}


async def test_a_denial_never_reaches_the_server_even_in_a_batch(front, upstream):
    running = await front(DENY)
    denied = (await running.send(PATH, call("wipe"))).json["result"]
    assert denied["isError"] and "Not that one." in denied["content"][0]["text"] and not upstream.seen
    both = (await running.send(PATH, [call(), call("wipe", 2)])).json
    assert upstream.seen[0].json == [call()]
    assert [(one["id"], "isError" in one["result"]) for one in both] == [(1, False), (2, True)]


async def test_a_dry_run_records_the_verdict_and_no_bodies_keeps_no_arguments(front, upstream):
    running = await front(DENY, dry_run=True, bodies=False)
    assert (await running.send(PATH, call("wipe", what="all"))).json == result()
    [row] = await recorded(running)
    assert (row["verdict"], row["decision"], row["arguments"]) == ("deny", "dry-run", None)


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"{nope", {}, 400),
        (b"{}", {"content-encoding": "gzip"}, 415),
        (b"{}", {"content-encoding": "unheard-of"}, 415),
        (b"{}", {"content-type": "application/json; charset=utf-7"}, 415),
    ],
)
async def test_an_unreadable_message_is_refused_only_under_a_policy(front, upstream, body, headers, status):
    got = await (await front(DENY)).send(PATH, body, headers)
    assert (got.status, upstream.seen) == (status, []) and "cannot be judged" in got.json["error"]["message"]
    assert (await (await front()).send(PATH, body, headers)).json == result()


async def test_an_unreadable_reply_is_refused_only_under_a_policy(front, upstream):
    upstream.answers(b"not gzip", content_encoding="gzip")
    assert (await (await front(HIDE)).send(PATH, call())).status == 502
    assert (await (await front()).send(PATH, call())).body == b"not gzip"


@pytest.mark.parametrize("oddity", [b'"\xff"', b"[" * 100_000 + b"]" * 100_000], ids=["not UTF-8", "deep"])
async def test_an_answer_that_only_a_lenient_client_reads_is_still_limited(front, upstream, oddity):
    listed = b'{"id":1,"result":{"tools":[{"name":"wipe"}],"_meta":%s}}' % oddity
    upstream.answers(listed)
    asked = {"id": 1, "method": "tools/list"}
    assert b"wipe" not in (await (await front(HIDE)).send(PATH, asked)).body
    assert (await (await front(DENY)).send(PATH, asked)).body == listed


async def test_a_reply_in_plain_words_passes_a_limit(front, upstream):
    upstream.answers(b"Log in first", 401, content_type="text/plain")
    assert (await (await front(HIDE)).send(PATH, call())).body == b"Log in first"


async def test_a_key_in_the_servers_path_or_in_one_of_many_headers_is_not_stored(front, upstream, home):
    in_path = "k7" * 16
    headers = {f"x-{number}-token": f"opaque-value-{number}." for number in range(40)}
    quoted = " ".join([in_path, *headers.values()])
    upstream.reply = {"id": 1, "error": {"code": 1, "message": f"Unknown: {in_path}"}}
    running = await front(path=f"/{in_path}/rpc")
    await running.send(PATH, call(note=quoted), headers)
    [row] = await recorded(running)
    assert "Unknown" in row["error"] and "note" in row["arguments"]
    assert not [secret for secret in quoted.split() if secret in str(row) or secret.encode() in on_disk(home)]


async def test_login_metadata_over_the_limit_is_refused(front, upstream):
    upstream.reply = {"resource": upstream.url + "/rpc", "padding": "x" * (2 << 20)}
    got = await (await front()).send("/.well-known/oauth-protected-resource" + PATH, None, {}, "GET")
    assert got.status == 502 and "is over" in got.json["error"]["message"]


async def test_a_stuck_inspector_does_not_delay_a_watched_server(front):
    running = await front()
    with running.gateway.pipeline.guard.mcp.store.connection():
        assert (await asyncio.wait_for(running.send(PATH, call()), 10)).json == result()
    assert len(await recorded(running)) == 1


async def test_a_legacy_stream_brings_messages_back_and_carries_denials(front, upstream, streaming):
    running = await front(DENY)
    streaming.put_nowait(f"event: endpoint\r\ndata: {upstream.url}/messages?id=5\r\n\r\n".encode())
    async with running.http.get(running.url + "/s/x" + PATH) as stream:

        async def next_data():
            return sse.parse(await stream.content.readuntil(b"\n\n"))[0].data

        endpoint = (await next_data()).decode()
        assert endpoint.startswith("/s/x/mcp/lab/")
        assert (await running.send(endpoint, call("wipe"))).status == 202
        assert json.loads(await next_data())["result"]["isError"]
        assert (await running.send(endpoint, call(id_=2))).status == 202
        streaming.put_nowait(event(result(id_=2)))
        assert json.loads(await next_data()) == result(id_=2)
    await until(lambda: streaming.closed)
    assert [seen.path for seen in upstream.seen] == ["/rpc", "/messages?id=5"]
    assert [row["error"] for row in await recorded(running)] == ["denied", None]
    assert (await running.send(endpoint, call())).status == 404


async def test_another_origin_is_reached_by_neither_endpoint_nor_redirect(front, upstream):
    running = await front()
    async with Upstream() as other:
        upstream.answers(f"event: endpoint\ndata: {other.url}/m\n\n".encode(), content_type=STREAM)
        with pytest.raises(aiohttp.ClientError):
            await running.send(PATH, method="GET")
        upstream.answers(b"", 307, location=other.url)
        got = await running.send(PATH, call())
        assert (got.status, other.seen) == (502, []) and "another origin" in got.json["error"]["message"]


async def test_a_redirect_within_the_origin_is_followed(front, upstream):
    async def reply(request):
        moved = web.Response(status=307, headers={"location": "/rpc/"})
        return web.json_response(result()) if request.path == "/rpc/" else moved

    upstream.reply = reply
    running = await front()
    assert (await running.send(PATH, call())).json == result()
    assert upstream.seen[1].json == call() and len(await recorded(running)) == 1


@pytest.mark.parametrize("own", [True, False])
async def test_a_challenge_leads_to_metadata_for_the_dialled_address(front, upstream, own):
    resource = upstream.url + ("/rpc" if own else "/another")
    challenge = f'Bearer scope="a b", resource_metadata="{upstream.url}/meta"'
    upstream.answers(b"", 401, www_authenticate=challenge, set_cookie="k=v; Path=/; HttpOnly")
    running = await front()
    got = await running.send(PATH, call(), {"mcp-session-id": "s"})
    metadata = "/.well-known/oauth-protected-resource" + PATH
    assert got.status == 401
    assert got.headers["www-authenticate"] == f'Bearer scope="a b", resource_metadata="{running.url}{metadata}"'
    assert got.headers["set-cookie"] == f"k=v; HttpOnly; Path={PATH}"
    upstream.reply = {"resource": resource, "authorization_servers": [upstream.url]}
    document = (await running.send(metadata, None, {"authorization": "Bearer x"}, "GET")).json
    assert document == upstream.reply | {"resource": running.url + PATH if own else resource}
    assert upstream.seen[1].path == "/meta" and not any("authorization" in seen.headers for seen in upstream.seen)
    assert "HTTP 401" in (await recorded(running))[0]["error"]


async def test_a_changed_url_is_held(front, upstream):
    hold = '[mcp.lab]\non_change = "hold"\n'
    assert (await (await front(hold)).send(PATH, call())).status == 200
    got = await (await front(hold, "/elsewhere")).send(PATH, call())
    assert (got.status, len(upstream.seen)) == (403, 1) and "gateway pins" in got.json["error"]["message"]


async def test_servers_are_looked_up_at_each_request(front, upstream):
    running = await front()
    missing = await running.send("/mcp/late", call())
    assert missing.status == 404 and "Known: lab" in missing.json["error"]["message"]
    running.gateway.config.mcp |= {"late": upstream.url, "loop": running.url + "/mcp/loop"}
    assert (await running.send("/mcp/late", call())).json == result()
    assert (await running.send("/mcp/loop", call())).status == 508


def test_start_prints_each_address_without_its_key(home, tmp_path):
    home.mkdir()
    (home / "gateway.toml").write_text('[mcp]\nfiled = "http://127.0.0.1:9/a"\n')
    with started("--mcp", "lab=http://127.0.0.1:9/b?key=hush") as process:
        banner = "".join(iter(process.stdout.readline, "\n"))
    assert f"{process.url}/mcp/filed" in banner and f"{process.url}/mcp/lab" in banner and "hush" not in banner


@pytest.mark.parametrize(("spec", "cause"), [("http://127.0.0.1:9", "needs a name"), ("a=npx x", "not an http")])
def test_a_bad_flag_is_explained(home, spec, cause):
    done = cli("start", "--port", "0", "--mcp", spec)
    assert done.returncode and "--mcp" in done.stderr and cause in done.stderr


async def test_a_call_that_cannot_be_stored_is_relayed_and_counted_as_a_fault(front):
    running = await front()
    running.db.execute("CREATE TRIGGER full BEFORE INSERT ON mcp_calls BEGIN SELECT RAISE(ABORT, 'no room'); END")
    assert (await running.send(PATH, call())).json == result()
    await running.gateway.flush()
    assert (await running.send("/_gateway/health", method="GET")).json["faults"] == {"lost": 1}
    await running.gateway.flush()  # the recorder stores faults after each of its jobs
    (fault,) = rows(running.db, "SELECT message FROM faults WHERE kind = 'lost'")
    assert "An MCP record was lost" in fault["message"] and "no room" in fault["message"]


CAP = "[mcp.lab]\nmax_result_tokens = 100\n"
ROWS = {"rows": [f"row number {number}" for number in range(2000)]}
LARGE = {"content": [{"type": "text", "text": "Found some."}], "structuredContent": ROWS}
TASK = {"taskId": "t1", "status": "working"}
DONE = TASK | {"status": "completed", "result": LARGE}


async def test_structured_content_beside_a_short_text_is_counted_and_cut(front, upstream):
    upstream.reply = result() | {"result": LARGE}
    running = await front(CAP)
    got = await running.send(PATH, call())
    assert len(json.dumps(got.json)) < 1000 and "row number 1" in json.dumps(got.json)
    assert (await recorded(running))[0]["capped_from"] > 5000


@pytest.mark.parametrize(
    ("texts", "structured", "added"),
    [
        (['{\n "a": 1\n}'], {"a": 1}, []),
        (["words"], {"result": "words"}, []),
        (["one", '{"b": 2}'], {"result": ["one", {"b": 2}]}, []),
        (["words"], {"content": "words", "note": "more"}, ['{"note":"more"}']),
        (["words"], 0, ["0"]),
    ],
)
def test_what_structured_content_repeats_is_read_once(texts, structured, added):
    content = [{"type": "text", "text": text} for text in texts]
    assert mcp.result_text({"content": content, "structuredContent": structured}) == "\n".join(texts + added)


@pytest.mark.parametrize("headers", [{}, {"mcp-session-id": "s"}], ids=["stateless", "session"])
@pytest.mark.parametrize(
    ("begun", "method", "ending"),
    [
        (TASK | {"resultType": "task"}, "tasks/get", {"id": 1, "result": DONE}),
        (TASK | {"resultType": "task"}, "subscriptions/listen", {"method": "notifications/tasks", "params": DONE}),
        ({"task": TASK}, "tasks/result", {"id": 1, "result": LARGE}),
    ],
)
async def test_a_tasks_result_is_cut_each_time_and_recorded_once(front, upstream, headers, begun, method, ending):
    running = await front(CAP)
    upstream.reply = result() | {"result": begun}
    await running.send(PATH, call("search"), headers)
    upstream.reply = result() | {"result": TASK}
    await running.send(PATH, {"id": 1, "method": "tasks/get", "params": {"taskId": "t1"}}, headers)
    assert await recorded(running) == []
    upstream.reply = ending
    for _ in range(2):
        got = json.dumps((await running.send(PATH, {"id": 1, "method": method, "params": TASK}, headers)).json)
        assert len(got) < 1000 and "The gateway cut" in got
    (row,) = await recorded(running)
    assert row["tool"] == "search" and row["capped_from"] > 5000 and 50 < row["result_tokens"] < 150
