"""Latency added to each protocol, to MCP and by the forward door, each against the same call made directly."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import NamedTuple

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from benchmarks import echo_server, report, services, startup, workload
from benchmarks.measure import PAUSE_SECONDS
from gateway.wire import PROTOCOLS
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.jsonio import Object, dumps
from gateway.wire.view import Reply, Text, ToolCall, Usage
from scripts import isolation


class ModelRoute(NamedTuple):
    protocol: str
    model: str
    is_invoked: bool = False  # through Bedrock's InvokeModel
    is_signed: bool = False  # with SigV4, which the gateway checks and makes anew


class Timing(NamedTuple):
    """Medians, in milliseconds."""

    name: str
    direct: float
    added: float


_ON_BEDROCK = "global.anthropic.claude-opus-5"
_SIGNED_MODEL = "us.anthropic.claude-opus-5"
_DUMMY_KEYS = {"AWS_ACCESS_KEY_ID": "DUMMYKEYID", "AWS_SECRET_ACCESS_KEY": "dummy-secret-of-the-benchmark"}
ROUTES = {
    "openai-chat": ModelRoute("openai-chat", "gpt-4.1"),
    "openai-responses": ModelRoute("openai-responses", "gpt-5"),
    "gemini": ModelRoute("gemini", "gemini-2.5-pro"),
    "anthropic": ModelRoute("anthropic", "claude-opus-5"),
    "Bedrock, InvokeModel": ModelRoute("anthropic", _ON_BEDROCK, is_invoked=True),
    "Bedrock, InvokeModel, signed": ModelRoute("anthropic", _SIGNED_MODEL, is_invoked=True, is_signed=True),
    "Bedrock, Converse": ModelRoute("bedrock-converse", _ON_BEDROCK),
}
BEDROCK_LIMIT = 1.5  # times the latency added to the Anthropic route
WARM_UP = workload.WARM_UP_CALLS

type Send = Callable[[], bytes]
type Pair = tuple[Send, Send]  # one call, made directly and through the gateway


def _row(name: str, pairs: Iterator[Pair], pause: float = 0.005) -> Timing:
    return _rows({name: pairs}, pause)[0]


def _rows(series: dict[str, Iterator[Pair]], pause: float) -> list[Timing]:
    """The series take turns, so that a change in the machine's load meets them all alike."""
    direct: dict[str, list[float]] = {name: [] for name in series}
    added: dict[str, list[float]] = {name: [] for name in series}
    for name in cycle(series):
        pair = next(series[name], None)
        if pair is None:
            break
        bare, through = _seconds(name, pair, bool(len(direct[name]) % 2), pause)
        direct[name].append(bare * 1e3)
        added[name].append((through - bare) * 1e3)
    return [Timing(name, median(direct[name][WARM_UP:]), median(added[name][WARM_UP:])) for name in series]


def _seconds(name: str, pair: Pair, is_direct_first: bool, pause: float) -> tuple[float, float]:
    seconds, replies = {}, set()
    for side in (0, 1) if is_direct_first else (1, 0):
        start = time.monotonic()
        replies.add(pair[side]())
        seconds[side] = time.monotonic() - start
        time.sleep(pause)
    if len(replies) != 1:
        raise ValueError(f"{name}: the reply through the gateway differs from the direct one.")
    return seconds[0], seconds[1]


def _connect(url: str) -> HTTPConnection:
    return HTTPConnection(url.removeprefix("http://"), timeout=30)


def _fetch(connection: HTTPConnection, target: str, body: bytes | None = None, **signature: str) -> bytes:
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"} if body else {}
    connection.request("POST" if body else "GET", target, body, headers | signature)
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


def _request(route: ModelRoute, conversation: Conversation) -> tuple[str, Object]:
    target, request = PROTOCOLS[route.protocol].compose.write_request(conversation)
    if not route.is_invoked:
        return target, request
    del request["model"], request["stream"]
    return f"/model/{route.model}/invoke-with-response-stream", {"anthropic_version": "2026-10-21", **request}


def _signature(url: str, body: bytes) -> dict[str, str]:
    request = AWSRequest("POST", url, data=body)
    SigV4Auth(Credentials(*_DUMMY_KEYS.values()), "bedrock", "us-east-1").add_auth(request)
    return dict(request.headers)


def _session(route: ModelRoute, upstream: str, gateway: str, calls: int) -> Iterator[Pair]:
    """A session of the reference workload's shape."""
    author = workload.Author()
    model = route.model
    compose = PROTOCOLS[route.protocol].compose
    tools = [Tool(tool["name"], tool["description"], tool["input_schema"]) for tool in author.tools]
    conversation = Conversation(
        model, author.prose(workload.SYSTEM_BYTES), tools, [User(author.prose(300))], 8192, True
    )
    with closing(_connect(upstream)) as direct, closing(_connect(gateway)) as through:
        for turn in range(calls):
            target, request = _request(route, conversation)
            use, code = author.next_read(1, turn)
            call, usage = ToolCall(use["id"], use["name"], use["input"]), Usage(input=1000, output=230)
            reply = Reply(id=f"{model}-{turn}", model=model, items=[Text(author.prose(1100)), call], usage=usage)
            events = compose.events(compose.write_reply(reply, streamed=True), 6)
            content_type, frames = compose.frames(events, target, request)
            services.script(upstream, frames, content_type=content_type)
            body = dumps(request)
            signed = _signature(gateway + target, body) if route.is_signed else {}
            yield partial(_fetch, direct, target, body, **signed), partial(_fetch, through, target, body, **signed)
            conversation.turns += [Assistant(reply.items), Result(call, code)]


def _mcp_calls(direct: Callable[[bytes], bytes], through: Callable[[bytes], bytes], calls: int) -> Iterator[Pair]:
    for request in (startup.INITIALIZE, startup.message(1, "tools/list")):
        if json.loads(through(request)) != json.loads(echo_server.answer(request)):
            raise ValueError("The gateway did not pass on the MCP server's answer.")
    author = workload.Author()
    for number in range(2, calls + 2):
        request = startup.message(number, "tools/call", name="echo", arguments={"text": author.prose(1000)})
        yield partial(direct, request), partial(through, request)


def _bedrock_checks(rows: list[Timing]) -> Iterator[report.Check]:
    baseline = next(row.added for row in rows if row.name == "anthropic")
    for row in rows:
        if row.name.startswith("Bedrock"):
            claim = f"{row.name} adds at most {BEDROCK_LIMIT} times what the Anthropic route does"
            yield row.added <= BEDROCK_LIMIT * baseline, f"{claim} ({row.added / baseline:.2f})"


def measure(folder: Path, upstream: str, size: int) -> report.Part:
    home, calls, port = folder / "doors", size + WARM_UP, isolation.free_port()
    proxy = f"http://127.0.0.1:{port}"
    with ExitStack() as stack:
        options = f"--mcp web={upstream}/mcp --proxy-port {port}"
        gateway = stack.enter_context(
            services.gateway(home, upstream, options, AWS_EC2_METADATA_DISABLED="true", **_DUMMY_KEYS)
        )
        sessions = {name: _session(route, upstream, gateway.url, calls) for name, route in ROUTES.items()}
        rows = _rows(sessions, PAUSE_SECONDS)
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
    expected = {"calls": len(ROUTES) * calls, "mcp_calls": 2 * calls, "egress": 2 * calls + 1}
    found = {table: services.rows(home, table) for table in expected}
    counts = ", ".join(f"{table} {found[table]} of {count}" for table, count in expected.items())
    cells = [[row.name, f"{row.direct:.2f}", f"{row.added:.2f}"] for row in rows]
    table = report.markdown(["Call", "Direct ms, median", "Added ms, median"], cells)
    return table, [(found == expected, f"every door records every call ({counts})"), *_bedrock_checks(rows)]
