"""WebSockets: messages are relayed one by one, and each model call is hooked and recorded like any other."""

import asyncio
from contextlib import suppress

import aiohttp
from aiohttp import WSMsgType, web
from multidict import CIMultiDict
from yarl import URL

from gateway.proxy.client import end_to_end
from gateway.proxy.guard.screen import Screen
from gateway.proxy.hooks import Call
from gateway.proxy.pipeline import UPSTREAM_ERRORS, Pipeline
from gateway.proxy.responses import error_response
from gateway.record.exchange import Exchange, Stop
from gateway.wire import jsonio, replies, sse
from gateway.wire.gate import Gate
from gateway.wire.holding import Unjudgeable
from gateway.wire.stateful import Lanes, Socket

_HANDSHAKE = tuple(f"sec-websocket-{name}" for name in ("key", "version", "accept", "extensions", "protocol"))
_NO_CLOSE_FRAME = (None, 0, 1005, 1006)

type _Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class _NotUpgraded(Exception):
    def __init__(self, response: web.Response) -> None:
        self.response = response


async def keep_refusals(request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp would follow a redirect and discard any other answer's body; the harness must get it as it is."""
    answer = await handler(request)
    if answer.status == 101:
        return answer
    async with answer:
        headers = end_to_end(answer.headers, "content-length")
        raise _NotUpgraded(web.Response(status=answer.status, headers=headers, body=await answer.read()))


def is_upgrade(request: web.BaseRequest) -> bool:
    return request.method == "GET" and request.headers.get("upgrade", "").lower() == "websocket"


async def relay(pipeline: Pipeline, request: web.BaseRequest, handshake: Exchange) -> web.StreamResponse:
    limit = pipeline.config.max_body
    calls = handshake.target.protocol.socket if handshake.target.protocol else None
    try:
        if not web.WebSocketResponse().can_prepare(request):
            raise Stop(400, "not a valid WebSocket handshake")
        if pipeline.replay:
            raise Stop(426, "a replay is served over HTTP only")
        if handshake.target.protocol and not calls:
            raise Stop(426, "this endpoint is relayed over HTTP only")
        pipeline.route(handshake)
        upstream = await _connect(pipeline, request, handshake)
    except _NotUpgraded as refused:
        handshake.status = refused.response.status
        pipeline.recorder.submit(handshake)
        return refused.response
    except Stop as stop:
        stop.apply(handshake)
        pipeline.recorder.submit(handshake)
        return error_response(handshake, stop.status, str(stop), retry=stop.is_transient)
    handshake.status, handshake.reply_headers = 101, upstream._response.headers
    protocols = [upstream.protocol] if upstream.protocol else []
    client = web.WebSocketResponse(
        protocols=protocols, max_msg_size=limit, compress=False, autoping=False, autoclose=False
    )
    client.headers.extend(end_to_end(upstream._response.headers, "content-length", *_HANDSHAKE))
    try:
        await client.prepare(request)
        await _Bridge(pipeline, handshake, client, upstream, calls).run()
    finally:
        upstream._response.close()
        if not calls:
            pipeline.recorder.submit(handshake)
    return client


async def _connect(
    pipeline: Pipeline, request: web.BaseRequest, handshake: Exchange
) -> aiohttp.ClientWebSocketResponse:
    url = URL(handshake.url, encoded=True)
    offered = ",".join(request.headers.getall("sec-websocket-protocol", ()))
    try:
        async with asyncio.timeout(pipeline.config.timeout):
            return await pipeline.client.socket_session(keep_refusals).ws_connect(
                url,
                headers=end_to_end(request.headers, "host", "content-length", *_HANDSHAKE),
                protocols=offered.replace(",", " ").split(),
                compress=15 if "permessage-deflate" in request.headers.get("sec-websocket-extensions", "") else 0,
                autoping=False,
                max_msg_size=pipeline.config.max_body,
                proxy=pipeline.client.proxy(url),
            )
    except UPSTREAM_ERRORS as error:
        raise Stop(*pipeline.client.explain(error, url)) from None


class _Bridge:
    def __init__(
        self, pipeline: Pipeline, handshake: Exchange, client: _Socket, upstream: _Socket, calls: Socket | None
    ) -> None:
        self._pipeline, self._handshake, self._calls = pipeline, handshake, calls
        self._client, self._upstream = client, upstream
        self._lanes: Lanes[Exchange] = calls.lanes() if calls else Lanes()
        self._gates: dict[Exchange, tuple[Screen, Gate]] = {}
        self._last_call: Call | None = None
        self._upstream_left = False

    async def run(self) -> None:
        pumps = [asyncio.create_task(self._pump(source)) for source in (self._client, self._upstream)]
        try:
            done, _ = await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            source, code, reason = done.pop().result()
            self._upstream_left = source is self._upstream
        finally:
            for pump in pumps:
                pump.cancel()
            for exchange in self._lanes.unfinished():
                if self._upstream_left:
                    exchange.fail(None, "the upstream closed the WebSocket in the middle of a reply")
                self._pipeline.recorder.submit(exchange)
        # The client last: once its connection is gone, this handler is cancelled.
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(2):
                for side in (self._upstream, self._client):
                    await side.close(code=1011 if code in _NO_CLOSE_FRAME else code or 1000, message=reason.encode())

    async def _pump(self, source: _Socket) -> tuple[_Socket, int | None, str]:
        """Returns the side that ended, with its close code and reason."""
        outbound = source is self._client
        sink = self._upstream if outbound else self._client
        while True:
            message = await source.receive()
            try:
                match message.type:
                    case WSMsgType.TEXT | WSMsgType.BINARY:
                        data = message.data.encode() if message.type is WSMsgType.TEXT else message.data
                        await (self._from_client if outbound else self._from_upstream)(data, message.type)
                    case WSMsgType.PING | WSMsgType.PONG:
                        await sink.send_frame(bytes(message.data), message.type)
                    case WSMsgType.CLOSE:
                        return source, message.data or 1000, message.extra or ""
                    case _:
                        return source, source.close_code, ""
            except ConnectionError:
                return sink, None, ""

    def _new_call(self, request: bytes) -> Exchange:
        first = self._handshake
        exchange = Exchange("POST", first.target, first.headers, first.upstream, first.url, "websocket")
        exchange.request, exchange.request_bytes = request, len(request)
        return exchange

    async def _from_client(self, data: bytes, kind: WSMsgType) -> None:
        self._handshake.request_bytes += len(data)
        message = jsonio.loads_if_sparse(data) if self._calls else None
        # Only a call is large enough to be crowded, and the guard must have its say on one.
        if (calls := self._calls) and (calls.starts_call(message) or jsonio.is_crowded(data)):
            exchange = self._new_call(data)
            try:
                call = await self._pipeline.run_hooks(exchange, CIMultiDict(exchange.headers))
            except Stop as stop:
                stop.apply(exchange)
                self._pipeline.recorder.submit(exchange)
                await self._client.send_str(jsonio.compact(calls.error_event(message, stop.status, f"gateway: {stop}")))
                return
            data = exchange.request or data
            self._open(jsonio.obj(message), exchange, call)
        elif self._calls and message is None:
            self._pipeline.faults.report("unreadable", "Relayed a WebSocket message that is malformed JSON.")
        self._lanes.note(message)
        await self._upstream.send_frame(data, kind)

    def _open(self, message: jsonio.Object, exchange: Exchange, call: Call | None) -> None:
        self._lanes.opened(message, exchange)
        self._last_call = call
        if screen := self._pipeline.screen(exchange, call):
            self._gates[exchange] = screen, Gate(screen.protocol, screen.wanted)

    async def _from_upstream(self, data: bytes, kind: WSMsgType) -> None:
        self._handshake.reply_bytes += len(data)
        if not (calls := self._calls):
            await self._client.send_frame(data, kind)
            return
        event = jsonio.loads_if_sparse(data)
        if (implied := self._lanes.unasked(event)) is not None:
            self._open(implied, self._new_call(jsonio.dumps(implied)), self._last_call)
        exchange, status = self._lanes.owner(event), calls.ends_call(event)
        if exchange is None:
            for message in await self._judged(self._stray_gate(), data, last=True):
                await self._client.send_frame(message, kind)
            return
        exchange.received(data)
        exchange.status = status or 200
        gate = self._gates.get(exchange) if status is None else self._gates.pop(exchange, None)
        try:
            messages = await self._judged(gate, data, last=status is not None)
        finally:
            if status:
                exchange.ending = "complete" if exchange.ending == "aborted" else exchange.ending
                self._pipeline.recorder.submit(exchange)
        if status and gate:
            gate[0].remember(replies.from_events(gate[0].protocol, [event]))
        for message in messages:
            await self._client.send_frame(message, kind)

    def _stray_gate(self) -> tuple[Screen, Gate] | None:
        """An event that belongs to no known call is judged all the same."""
        screen = self._pipeline.screen(self._new_call(b"{}"), self._last_call)
        return (screen, Gate(screen.protocol, screen.wanted)) if screen else None

    async def _judged(self, guarded: tuple[Screen, Gate] | None, data: bytes, last: bool) -> list[bytes]:
        """The messages that may go to the client now that this one has come."""
        if guarded is None or not (calls := self._calls):
            return [data]
        screen, gate = guarded
        try:
            gate.push(sse.Event("", data, data))
            if last:
                gate.close()
            await screen.judge(gate)
        except Unjudgeable as error:
            if screen.dry_run:
                return [data]
            stop = Stop(502, f"the reply was withheld, since the policy could not be applied to it: {error}", True)
            stop.apply(screen.exchange)
            await self._client.send_str(jsonio.compact(calls.error_event(None, stop.status, f"gateway: {stop}")))
            raise ConnectionAbortedError from None  # which ends the socket
        released = gate.released()
        return [data] if screen.dry_run else released
