"""Accepting connections. Tunnels are joined here, byte for byte; whatever is to be read as HTTP goes to mitmproxy."""

import asyncio
import base64
import copy
import importlib
import os
import re
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING

from aiohttp import web
from yarl import URL

from gateway import wire
from gateway.config.upstreams import BUILT_IN, Target, Upstream, parse_target
from gateway.policy.egress import EgressPolicy, HostPattern, as_address, is_local
from gateway.proxy import websocket
from gateway.proxy.capacity import RETRY_SECONDS, Capacity, Full
from gateway.proxy.client import UpstreamClient
from gateway.proxy.forward import keyed
from gateway.proxy.forward.dialer import Dialer, JudgedResolver, Refusal, Route, canonical, origin
from gateway.proxy.forward.ledger import Ledger
from gateway.proxy.forward.streams import Stream, open_inside, splice
from gateway.proxy.forward.tap import Tap
from gateway.proxy.http_server import await_head, http_server
from gateway.proxy.mcp.http import McpDoor
from gateway.proxy.pipeline import Pipeline
from gateway.record.exchange import Exchange
from gateway.record.faults import describe
from gateway.store.egress import Connection
from gateway.wire.vendors import is_model_host

if TYPE_CHECKING:
    from gateway.proxy.forward.authority import Authority

_HOST = r"(?P<host>\[[^\]]+\]|[^\s:/?#@\[]+)"
_CONNECT = re.compile(rf"CONNECT {_HOST}:(?P<port>\d{{1,5}}) HTTP/1\.[01]\r\n")
_ABSOLUTE = re.compile(
    rf"(?P<method>\S+) (?i:https?)://(?:[^\s/@]*@)?{_HOST}(?::(?P<port>\d{{1,5}}))?(?P<path>[/?]\S*)? "
)
_LOGIN = re.compile(r"\r\nproxy-authorization:([^\r]*)", re.IGNORECASE)
_HTTP_START = re.compile(rb"[A-Z]+ /")
_TLS_START = b"\x16"
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_SILENCE_SECONDS = 0.3


class ForwardDoor:
    def __init__(
        self,
        pipeline: Pipeline,
        mcp: McpDoor,
        capacity: Capacity,
        policy: Callable[[], EgressPolicy],
        tls: ssl.SSLContext,
        base_address: tuple[str, int],
        base_handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
        tap: Tap | None = None,
    ) -> None:
        self._tap = tap
        self.capacity = capacity
        self.config = pipeline.config
        self.faults = pipeline.faults
        self.canaries = pipeline.guard.live_canaries
        self.ledger = Ledger(self.config, pipeline.recorder)
        self.dialer = Dialer(policy, pipeline.client, tls, base_address)
        self.base_door = http_server(base_handler)
        self.authority: Authority | None = None
        self._intercept: list[HostPattern] = []
        self._resolver = JudgedResolver()
        # The same hooks and recorder, but connections of its own, which go only to addresses that were judged.
        self._pipeline = copy.copy(pipeline)
        self._pipeline.client = UpstreamClient(tls, self.config.timeout, self._resolver, pipeline.client.keys)
        self._mcp = mcp.through(self._pipeline)
        self._tasks: set[asyncio.Task[None]] = set()
        self._server: asyncio.Server | None = None

    async def start(self, listener: socket.socket, ca_variables: Sequence[str]) -> None:
        self.load_intercepts(ca_variables)
        self._server = await asyncio.start_server(self._accept, sock=listener, backlog=2048, limit=1 << 17)
        self._tasks.add(asyncio.create_task(self.ledger.keep_fresh()))

    def load_intercepts(self, ca_variables: Sequence[str]) -> None:
        """Take the hosts to open from the configuration."""
        self._intercept = [HostPattern.parse(text) for text in self.config.intercept]
        if self._intercept and not self.authority:
            from gateway.proxy.forward.authority import Authority

            self.authority = Authority(self.config.home, self.config.ca_file, ca_variables)
        self.ca_bundle = self.authority and str(self.authority.bundle(os.environ))

    def stop_accepting(self) -> None:
        if self._server:
            self._server.close()

    async def close(self) -> None:
        self.stop_accepting()
        await self.base_door.shutdown(0.2)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.ledger.close_all()
        await self._pipeline.client.close()

    def intercepts(self, host: str, port: int) -> bool:
        return any(pattern.matches(host, port) for pattern in self._intercept)

    def guards_all_of(self, scheme: str, host: str, port: int) -> bool:
        """Under a policy, any path of a model's host is treated as it would be under the base URL."""
        is_upstream = any(upstream.origin == origin(scheme, host, port) for upstream in self.config.upstreams.values())
        return (is_upstream or is_model_host(host)) and self._pipeline.guard.enforces()

    def model_door(self, route: Route, scheme: str, label: str | None) -> web.Server:
        """The pipeline, for the model calls that a client addressed to this route."""
        address = origin(scheme, route.host, route.port)
        known = (BUILT_IN | self.config.upstreams).values()
        name = next((upstream.name for upstream in known if upstream.origin == address), "")
        self._resolver.judged[route.host, route.port] = route.addresses
        return http_server(partial(self._model_call, Upstream(name, address), label))

    def has_key_for(self, url: str) -> bool:
        keys = self._pipeline.client.keys
        return keys is not None and keys.has_key_for(URL(url, encoded=True))

    def keyed_door(self, route: Route, scheme: str) -> web.Server:
        """For requests on this route whose placeholders are to be filled in."""
        self._resolver.judged[route.host, route.port] = route.addresses
        return http_server(partial(self._keyed_call, origin(scheme, route.host, route.port)))

    def is_mcp_server(self, url: str) -> bool:
        return bool(self.config.mcp) and self._mcp.address_of(URL(url, encoded=True)) is not None

    def mcp_door(self, route: Route, scheme: str, label: str | None) -> web.Server:
        """The MCP door, for the configured servers on this route."""
        self._resolver.judged[route.host, route.port] = route.addresses
        return http_server(partial(self._mcp_call, origin(scheme, route.host, route.port), label))

    async def _keyed_call(self, address: str, request: web.BaseRequest) -> web.StreamResponse:
        try:
            with self.capacity:
                return await keyed.relay(self._pipeline.client, address, request)
        except Full as full:
            return await _refuse(full, request)

    async def _mcp_call(self, address: str, label: str | None, request: web.BaseRequest) -> web.StreamResponse:
        path, mark, query = request.raw_path.partition("?")
        exchange = Exchange(request.method, Target(label, None, path, mark + query, None, None), request.headers)
        try:
            with self.capacity:
                if request.method == "POST":  # a GET only waits for what the server may say
                    self._pipeline.in_flight.add(exchange)
                return await self._mcp.handle_own(request, exchange, URL(address + request.raw_path, encoded=True))
        except Full as full:
            return full.mcp_response(exchange)
        finally:
            self._pipeline.in_flight.discard(exchange)

    async def _model_call(self, upstream: Upstream, label: str | None, request: web.BaseRequest) -> web.StreamResponse:
        path, mark, query = request.raw_path.partition("?")
        protocol, endpoint = wire.detect(path) or (None, None)
        target = Target(label, None, path, mark + query, protocol, endpoint)
        exchange = Exchange(request.method, target, request.headers, upstream)
        try:
            with self.capacity:
                if websocket.is_upgrade(request):
                    return await websocket.relay(self._pipeline, request, exchange)
                return await self._pipeline.relay(request, exchange)
        except Full as full:
            return full.response(exchange)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(Stream(reader, writer)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, client: Stream) -> None:
        try:
            # The event loop sets this only on sockets whose protocol is spelled out.
            client.writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._dispatch(client, await _read_head(client))
        except asyncio.LimitOverrunError:
            client.write(_answer(Refusal(431, "the request's headers are too long")))
        except Refusal as refusal:
            client.write(_answer(refusal))
        except (OSError, EOFError):
            pass  # the client left
        except Exception as error:
            self.faults.report("relay", f"A connection failed inside the forward proxy: {describe(error)}")
        finally:
            client.close()

    async def _dispatch(self, client: Stream, head: str) -> None:
        request_line = _CONNECT.match(head) or _ABSOLUTE.match(head)
        if not request_line or int(request_line["port"] or 80) not in range(1, 65536):
            # This is also all that a web page can make a browser send here.
            raise Refusal(400, "this is a forward proxy; it takes CONNECT HOST:PORT, or a request for a whole URL")
        try:
            with self.capacity:
                await self._carry(client, request_line, head)
        except Full as full:
            if request_line.re is _CONNECT:
                raise Refusal(503, str(full)) from None
            client.unread = _for_base_door(request_line, head)
            await splice(client, await open_inside(http_server(partial(_refuse, full))))

    async def _carry(self, client: Stream, request_line: re.Match[str], head: str) -> None:
        host = canonical(request_line["host"])
        port = int(request_line["port"] or 80)
        login = _LOGIN.search(head)
        label = label_of(login[1] if login else "")
        if inside := await self._open_without_leaving(host, port):
            if request_line.re is _CONNECT:
                client.write(_ESTABLISHED)
            else:
                client.unread = _for_base_door(request_line, head)
            await splice(client, inside)
        elif request_line.re is _CONNECT:
            await self.tunnel(self.ledger.open(host, port, "tunnel", label), partial(_establish, client))
        else:
            client.unread = head.encode("latin-1")
            await self._read_http(client)

    async def _open_without_leaving(self, host: str, port: int) -> Stream | None:
        if self.dialer.is_base_url(host, port):
            return await open_inside(self.base_door)
        return await self.open_commands_server(host, port)

    async def open_commands_server(self, host: str, port: int) -> Stream | None:
        """A sealed command's own server comes before the host's on the same port, and reaching it is no egress."""
        if not (self._tap and is_local(host)):
            return None
        return await self._tap.connect_inside([host] if as_address(host) else ["127.0.0.1", "::1"], port)

    async def tunnel(self, row: Connection, admit: Callable[[], Awaitable[Stream]]) -> None:
        """Judge a connection and carry it. `admit` tells the client that it is open; until then, raises Refusal."""
        client = None
        try:
            route = await self.dialer.judge(row, "http" if row.port == 80 else "https")
            if self.intercepts(row.host, row.port):
                client = await admit()
                if await self._spliced_as_server_spoke_first(client, route, row):
                    return
                if client.unread.startswith(_TLS_START) or _HTTP_START.match(client.unread):
                    await self._read_http(client, row, client.unread.startswith(_TLS_START))
                    return
            with closing(await self.dialer.dial(route)) as far:
                far.account = lambda: row
                client = client or await admit()
                await splice(client, far)
        except Refusal as refusal:
            note_refusal(row, refusal)
            if client is None:
                raise
        finally:
            self.ledger.close(row)

    async def _spliced_as_server_spoke_first(self, client: Stream, route: Route, row: Connection) -> bool:
        """Otherwise the client's first bytes are left unread. Silence alone must not get a client past interception."""
        opening = asyncio.create_task(client.read())
        waits = [opening]
        try:
            await asyncio.wait(waits, timeout=_SILENCE_SECONDS)
            if not opening.done():
                with closing(await self.dialer.dial(route)) as far:
                    greeting = asyncio.create_task(far.read())
                    waits.append(greeting)
                    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
                    if not opening.done() and greeting.result():
                        opening.cancel()
                        await asyncio.wait([opening])
                        far.unread = greeting.result()
                        far.account = lambda: row
                        await splice(client, far)
                        return True
            client.unread = await opening
            return False
        finally:
            for wait in waits:
                wait.cancel()

    async def _read_http(self, client: Stream, tunnel: Connection | None = None, tls: bool = False) -> None:
        # mitmproxy takes a second to import. Many runs never need it, and no stream should stall for it.
        reader = await asyncio.to_thread(importlib.import_module, "gateway.proxy.forward.reader")
        await reader.HttpReader(self, client, tunnel, tls).run()


async def _read_head(client: Stream) -> str:
    countdown = await_head(client.send_and_close)
    try:
        return (await client.reader.readuntil(b"\r\n\r\n")).decode("latin-1")
    finally:
        countdown.cancel()


async def _refuse(full: Full, request: web.BaseRequest) -> web.Response:
    return full.response(Exchange(request.method, parse_target(request.raw_path), request.headers))


async def _establish(client: Stream) -> Stream:
    client.write(_ESTABLISHED)
    return client


def note_refusal(row: Connection, refusal: Refusal) -> None:
    row.status = None if row.kind == "tcp" else refusal.status  # a direct connection gets no HTTP answer
    row.error = None if refusal.status == 403 else str(refusal)


def label_of(login: str) -> str | None:
    """The user name in a Proxy-Authorization header."""
    with suppress(ValueError):
        name = base64.b64decode(login.strip().partition(" ")[2]).rpartition(b":")[0]
        return name.decode(errors="replace")[:200] or None
    return None


def _for_base_door(request: re.Match[str], head: str) -> bytes:
    """The connection ends with this request, since the client's next one on it could be for any host."""
    version, _, headers = head[request.end() :].partition("\r\n")
    if not re.search(r"(?im)^upgrade: *websocket", headers):
        headers = "Connection: close\r\n" + re.sub(r"(?im)^connection: *keep-alive *\r\n", "", headers)
    path = "/" + (request["path"] or "").removeprefix("/")
    return f"{request['method']} {path} {version}\r\n{headers}".encode("latin-1")


def _answer(refusal: Refusal) -> bytes:
    """Most clients show only the status line of a failed CONNECT, so the cause is there too."""
    cause = re.sub(r"[^ -~]", "?", str(refusal))
    lines = [f"HTTP/1.1 {refusal.status} {HTTPStatus(refusal.status).phrase} (gateway: {cause})"]
    lines += ["Content-Type: text/plain; charset=utf-8", f"Content-Length: {len(refusal.body)}", "Connection: close"]
    if refusal.status == 503:
        lines.append(f"Retry-After: {RETRY_SECONDS}")
    return "\r\n".join([*lines, "", ""]).encode() + refusal.body
