"""mitmproxy, embedded: it reads plain HTTP and opened TLS. The door judges each request and makes every connection."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

from aiohttp import web
from mitmproxy import connection, http, options
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.proxy import commands, context, events, layers, server
from mitmproxy.proxy.layers.http import HTTPMode

from gateway import wire
from gateway.config.upstreams import without_path_secrets, without_secrets
from gateway.meter.canary import CanaryWatch
from gateway.proxy.forward.dialer import Refusal, canonical, login, origin
from gateway.proxy.forward.door import ForwardDoor, label_of, note_refusal
from gateway.proxy.forward.streams import Stream, open_inside
from gateway.proxy.http_server import await_head
from gateway.store.egress import Connection

_OPTIONS: Any = options.Options()
cast(Any, Proxyserver)().load(_OPTIONS)  # declares the options that the layers read
# A WebSocket passes as bytes, and a stream may stay quiet for as long as both ends like.
_OPTIONS.update(websocket=False, rawtcp=True, connection_strategy="lazy", tcp_timeout=10**8)


class HttpReader(server.ConnectionHandler):
    """One client connection. It speaks HTTP/1, so it has one request, and one row, at a time."""

    def __init__(self, door: ForwardDoor, client: Stream, tunnel: Connection | None, tls: bool) -> None:
        peer, own = map(client.writer.get_extra_info, ("peername", "sockname"))
        state = connection.ConnectionState.OPEN
        near = connection.Client(peername=peer, sockname=own, timestamp_start=time.time(), state=state)
        stack = context.Context(near, _OPTIONS)
        super().__init__(stack)
        self.transports[near] = _io(client)
        self._door = door
        self._near = client
        self._tunnel = tunnel
        self._tls = tls
        self._row: Connection | None = None
        self._scanner: CanaryWatch | None = None
        self._ways: dict[str, Callable[[], Awaitable[Stream]]] = {}
        self._inner_doors: list[web.Server] = []
        self._labels: dict[str | None, int] = {}
        self._head_countdown = await_head(self._send_and_close)
        self._unfinished = {"request", "response"}  # of the exchange under way; empty while the connection is idle
        if tunnel:
            stack.server.address = (tunnel.host, tunnel.port)
        if tls:
            layers.modes.HttpProxy(stack)  # the TLS layer looks at the one beneath it
            opened = layers.ClientTLSLayer(stack)
            opened.child_layer = layers.HttpLayer(stack, HTTPMode.transparent)
            self.layer = opened
        else:
            self.layer = layers.HttpLayer(stack, HTTPMode.transparent if tunnel else HTTPMode.regular)

    async def run(self) -> None:
        serving = asyncio.create_task(self.handle_client())
        try:
            await asyncio.shield(serving)
        finally:
            self._head_countdown.cancel()
            # Cancelling handle_client itself would leave its helpers running; ending the streams lets it tidy up.
            for io in list(self.transports.values()):
                if io.handler:
                    io.handler.cancel()
            await asyncio.wait([serving], timeout=1)
            for door in self._inner_doors:
                await door.shutdown(0.1)
            self._door.ledger.close(self._row)

    def log(self, message: str, level: int = logging.INFO, exc_info: object = None) -> None:
        if level >= logging.ERROR:
            self._door.faults.report("relay", f"A connection failed inside the forward proxy: {message}")

    async def server_event(self, event: events.Event) -> None:
        is_from_client = isinstance(event, events.DataReceived) and event.connection is self.client
        if is_from_client and not self._unfinished and not cast(events.DataReceived, event).data.isspace():
            self._unfinished = {"request", "response"}
            self._head_countdown = await_head(self._send_and_close)
        await super().server_event(event)

    def _send_and_close(self, answer: bytes) -> None:
        if isinstance(self.layer, layers.ClientTLSLayer):
            sent = self.layer.send_data(answer) if self.client.tls_established else ()
            answer = b"".join(command.data for command in sent if isinstance(command, commands.SendData))
        self._near.send_and_close(answer)

    async def handle_hook(self, hook: commands.StartHook) -> None:
        (data,) = hook.args()
        if hook.name == "request" or (hook.name == "response" and data.response.status_code != 101):
            self._unfinished.discard(hook.name)
        match hook.name:
            case "tls_start_client" if self._door.authority and self._tunnel:
                data.ssl_conn = self._door.authority.accept(self._tunnel.host)
            case "tls_failed_client" if self._tunnel:
                self._tunnel.error = "the client ended the TLS handshake; it may not trust the gateway's authority"
            case "http_connect":
                data.response = _response(Refusal(400, "CONNECT needs a connection of its own"))
            case "requestheaders":
                self._head_countdown.cancel()
                self._unfinished = {"request", "response"}
                await self._request(data)
            case "responseheaders" if not data.metadata.get("refused"):
                data.response.stream = data.response.status_code != 101
                if self._row:
                    self._row.status = data.response.status_code
            case "response" if data.response.status_code != 101:
                self._door.ledger.close(self._row)
            case "error" if self._row and not self._row.status:
                self._row.error = self._row.error or "the connection ended before a reply"
            case "tcp_message":
                data.messages.clear()  # or mitmproxy would keep them all

    async def _request(self, flow: http.HTTPFlow) -> None:
        self._door.ledger.close(self._row)
        self._row = None
        request = flow.request
        self._scanner = None
        try:
            name, way = await self._choose_way(request)
        except Exception as error:  # an unjudged request must not pass
            refusal = error if isinstance(error, Refusal) else Refusal(502, f"internal fault ({type(error).__name__})")
            if self._row:
                note_refusal(self._row, refusal)
            flow.response = _response(refusal)
            flow.metadata["refused"] = True
            return
        # mitmproxy pools connections by this address, which no header shows, and asks open_connection for new ones.
        self._ways[name] = way
        request.data.scheme = b"http"
        request.data.host = name
        # What goes to the pipeline or the MCP door is traced in their records, and may yet be denied there.
        request.stream = self._scan if self._scanner and not name.startswith(("model.", "mcp.")) else True

    def _scan(self, data: bytes) -> bytes:
        if self._scanner and self._row:
            self._scanner.feed(data)
            self._row.canaries = " ".join(f"{mark}:{how}" for mark, how in self._scanner.found.items()) or None
        return data

    async def _choose_way(self, request: http.Request) -> tuple[str, Callable[[], Awaitable[Stream]]]:
        door = self._door
        tunnel = self._tunnel
        if tunnel:
            host = tunnel.host
            port = tunnel.port
            scheme = "https" if self._tls else "http"
            label = tunnel.label
        else:
            host = canonical(request.host)
            port = request.port
            scheme = request.scheme
            label = label_of(request.headers.get("proxy-authorization", ""))
        for name in ("proxy-authorization", "proxy-connection"):
            request.headers.pop(name, None)
        if door.dialer.is_base_url(host, port):
            return "base", partial(open_inside, door.base_door)
        if not tunnel and (inside := await door.open_commands_server(host, port)):
            request.headers.setdefault("connection", "close")
            return f"inside.{len(self._ways)}", partial(_already_open, inside)
        door.ledger.close(tunnel, keep=False)
        row = self._row = door.ledger.open(host, port, scheme, label)
        url = origin(scheme, host, port) + request.path
        is_mcp = door.is_mcp_server(url)
        redact = without_path_secrets if is_mcp else without_secrets
        row.method = request.method[:20]
        row.url = redact(url)[:2000]
        if canaries := door.canaries():
            self._scanner = CanaryWatch(canaries)
            self._scan(request.data.path + bytes(request.headers))
        route = await door.dialer.judge(row, scheme)
        # An inner door keeps the label that it was made with, so another label needs another connection.
        inner = f"{self._labels.setdefault(label, len(self._labels))}.{scheme}.{host}"
        if is_mcp:
            return f"mcp.{inner}", partial(self._open_inner, partial(door.mcp_door, route, scheme, label))
        if door.intercepts(host, port) and (_is_model_call(request) or door.guards_all_of(scheme, host, port)):
            return f"model.{inner}", partial(self._open_inner, partial(door.model_door, route, scheme, label))
        if door.has_key_for(url) and "upgrade" not in request.headers:
            return f"keyed.{port}.{inner}", partial(self._open_inner, partial(door.keyed_door, route, scheme))
        relayed = scheme == "http" and not route.addresses and "upgrade" not in request.headers
        if route.proxy and relayed:  # many proxies refuse to tunnel to any port but 443
            request.path = url
            if credentials := login(route.proxy):
                request.headers["Proxy-Authorization"] = credentials
        dial = partial(door.dialer.dial, route, tls=scheme == "https", tunnel=not relayed)
        return f"{'relayed' if relayed else scheme}.{host}.{port}", dial

    async def _open_inner(self, make: Callable[[], web.Server]) -> Stream:
        self._inner_doors.append(make())
        return await open_inside(self._inner_doors[-1])

    async def open_connection(self, command: commands.OpenConnection) -> None:
        far = command.connection
        try:
            way = self._ways.get(far.address[0] if far.address else "")
            if way is None:
                raise Refusal(502, "only HTTP/1 can be read here")
            stream = await way()
        except Refusal as refusal:
            if self._row:
                note_refusal(self._row, refusal)
            far.error = f"gateway: {refusal}"
            await self.server_event(events.OpenConnectionCompleted(command, far.error))
            return
        stream.account = lambda: self._row
        far.timestamp_start = time.time()
        far.state = connection.ConnectionState.OPEN
        self.transports[far] = _io(stream, asyncio.current_task())
        try:
            await self.server_event(events.OpenConnectionCompleted(command, None))
            await self.handle_connection(far)
        finally:
            stream.close()


async def _already_open(stream: Stream) -> Stream:
    return stream


def _io(stream: Stream, task: asyncio.Task[Any] | None = None) -> server.ConnectionIO:
    return server.ConnectionIO(task, cast(asyncio.StreamReader, stream), cast(asyncio.StreamWriter, stream))


def _response(refusal: Refusal) -> http.Response:
    return http.Response.make(refusal.status, refusal.body, {"Content-Type": "text/plain; charset=utf-8"})


def _is_model_call(request: http.Request) -> bool:
    path = request.path.partition("?")[0]
    if wire.stored_reply(path) or wire.unlisted(request.method, path, b"") == "unreadable":
        return True  # the guard must see it
    detected = wire.detect(path)
    upgrade = request.headers.get("upgrade", "").lower() == "websocket"
    if detected is None:
        return False
    protocol, _ = detected
    return protocol.socket is not None if upgrade else request.method == "POST"
