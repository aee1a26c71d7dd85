"""Latency added to the other protocols, to MCP and by the forward door, each against the same call made directly."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from benchmarks import echo_server, report, services, startup, workload
from benchmarks.measure import PAUSE_SECONDS
from gateway.wire import PROTOCOLS
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.jsonio import dumps
from gateway.wire.view import Reply, Text, ToolCall, Usage
from scripts import isolation

MODELS = {"openai-chat": "gpt-4.1", "openai-responses": "gpt-5", "gemini": "gemini-2.5-pro"}
WARM_UP = workload.WARM_UP_CALLS

type Send = Callable[[], bytes]
type Pair = tuple[Send, Send]  # one call, made directly and through the gateway


def _row(name: str, pairs: Iterator[Pair], pause: float = 0.005) -> list[str]:
    direct, added = [], []
    for number, pair in enumerate(pairs):
        seconds, replies = {}, set()
        for side in (0, 1) if number % 2 else (1, 0):
            start = time.monotonic()
            replies.add(pair[side]())
            seconds[side] = time.monotonic() - start
            time.sleep(pause)
        if len(replies) != 1:
            raise ValueError(f"{name}: the reply through the gateway differs from the direct one.")
        if number >= WARM_UP:
            direct.append(seconds[0])
            added.append(seconds[1] - seconds[0])
    return [name, f"{median(direct) * 1e3:.2f}", f"{median(added) * 1e3:.2f}"]


def _connect(url: str) -> HTTPConnection:
    return HTTPConnection(url.removeprefix("http://"), timeout=30)


def _fetch(connection: HTTPConnection, target: str, body: bytes | None = None) -> bytes:
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"} if body else {}
    connection.request("POST" if body else "GET", target, body, headers)
    response = connection.getresponse()
    reply = response.read()
    if response.status != 200:
        raise ValueError(f"{target} answered {response.status}: {reply[:300]!r}")
    return reply


def _fresh(upstream: str, proxy: str | None = None) -> bytes:
    with closing(_connect(proxy or upstream)) as connection:
        if proxy:
            connection.set_tunnel(upstream.removeprefix("http://"))
        return _fetch(connection, "/page")


def _session(protocol: str, upstream: str, gateway: str, calls: int) -> Iterator[Pair]:
    """A session of the reference workload's shape, in another protocol."""
    author, model = workload.Author(), MODELS[protocol]
    tools = [Tool(tool["name"], tool["description"], tool["input_schema"]) for tool in author.tools]
    conversation = Conversation(
        model, author.prose(workload.SYSTEM_BYTES), tools, [User(author.prose(300))], 8192, True
    )
    with closing(_connect(upstream)) as direct, closing(_connect(gateway)) as through:
        for turn in range(calls):
            target, request = PROTOCOLS[protocol].compose.write_request(conversation)
            use, code = author.next_read(1, turn)
            call, usage = ToolCall(use["id"], use["name"], use["input"]), Usage(input=1000, output=230)
            reply = Reply(id=f"{protocol}-{turn}", model=model, items=[Text(author.prose(1100)), call], usage=usage)
            events = PROTOCOLS[protocol].compose.events(
                PROTOCOLS[protocol].compose.write_reply(reply, streamed=True), 6
            )
            services.script(upstream, PROTOCOLS[protocol].compose.frames(events, target, request)[1])
            body = dumps(request)
            yield partial(_fetch, direct, target, body), partial(_fetch, through, target, body)
            conversation.turns += [Assistant(reply.items), Result(call, code)]


def _mcp_calls(direct: Callable[[bytes], bytes], through: Callable[[bytes], bytes], calls: int) -> Iterator[Pair]:
    for request in (startup.INITIALIZE, startup.message(1, "tools/list")):
        if json.loads(through(request)) != json.loads(echo_server.answer(request)):
            raise ValueError("The gateway did not pass on the MCP server's answer.")
    author = workload.Author()
    for number in range(2, calls + 2):
        request = startup.message(number, "tools/call", name="echo", arguments={"text": author.prose(1000)})
        yield partial(direct, request), partial(through, request)


def measure(folder: Path, upstream: str, size: int) -> report.Part:
    home, calls, port = folder / "doors", size + WARM_UP, isolation.free_port()
    proxy = f"http://127.0.0.1:{port}"
    with ExitStack() as stack:
        options = f"--mcp web={upstream}/mcp --proxy-port {port}"
        gateway = stack.enter_context(services.gateway(home, upstream, options))
        rows = [_row(name, _session(name, upstream, gateway.url, calls), PAUSE_SECONDS) for name in MODELS]
        with startup.stdio(startup.SERVER, home) as bare, startup.stdio(startup.GUARDED, home) as wrapped:
            rows.append(_row("MCP call, stdio", _mcp_calls(bare, wrapped, calls)))
        direct, front, tunnel, plain = (
            stack.enter_context(closing(_connect(url))) for url in (upstream, gateway.url, proxy, proxy)
        )
        over_http = _mcp_calls(partial(_fetch, direct, "/mcp"), partial(_fetch, front, "/mcp/web"), calls)
        rows.append(_row("MCP call, HTTP", over_http))
        tunnel.set_tunnel(upstream.removeprefix("http://"))
        page = partial(_fetch, direct, "/page")
        forward: dict[str, Pair] = {
            "a new tunnel and a request": (partial(_fresh, upstream), partial(_fresh, upstream, proxy)),
            "a request in an open tunnel": (page, partial(_fetch, tunnel, "/page")),
            "plain HTTP": (page, partial(_fetch, plain, upstream + "/page")),
        }
        rows += [_row(f"forward door, {name}", iter([pair] * calls)) for name, pair in forward.items()]
    expected = {"calls": len(MODELS) * calls, "mcp_calls": 2 * calls, "egress": 2 * calls + 1}
    found = {table: services.rows(home, table) for table in expected}
    counts = ", ".join(f"{table} {found[table]} of {count}" for table, count in expected.items())
    table = report.markdown(["Call", "Direct ms, median", "Added ms, median"], rows)
    return table, [(found == expected, f"every door records every call ({counts})")]
