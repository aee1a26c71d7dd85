"""WebSockets: messages are relayed one by one, and each model call is hooked and recorded like any other."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import NamedTuple

import aiohttp
from aiohttp import WSMsgType, web
from multidict import CIMultiDict
from yarl import URL

from gateway.base import awake
from gateway.guard.call import Call
from gateway.guard.reply_judge import ReplyJudge
from gateway.proxy.client import end_to_end
from gateway.proxy.pipeline import UPSTREAM_ERRORS, Pipeline
from gateway.proxy.responses import error_response
from gateway.proxy.scrubbing import Scrubber
from gateway.record.exchange import Exchange, Stop
from gateway.wire import jsonio, sse
from gateway.wire.gate import Gate
from gateway.wire.holding import Unjudgeable
from gateway.wire.reparse import Reparser
from gateway.wire.stateful import Lanes, Socket

_HANDSHAKE = tuple(f"sec-websocket-{name}" for name in ("key", "version", "accept", "extensions", "protocol"))
_NO_CLOSE_FRAME = (None, 0, 1005, 1006)
_PARSED_INLINE = 4 << 20  # bytes
# aiohttp does not show the answer that opened a WebSocket, but a middleware sees it, in the task that connects.
_upgrade: ContextVar[aiohttp.ClientResponse] = ContextVar("upgrade")

type _Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class _Gated(NamedTuple):
    reply_judge: ReplyJudge
    gate: Gate


class _ClientMessage(NamedTuple):
    value: jsonio.Json  # None if it is malformed or crowded
    is_crowded: bool = False


class _NotUpgraded(Exception):
    def __init__(self, response: web.Response) -> None:
        self.response = response


async def keep_refusals(request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp would follow a redirect and discard any other answer's body; the harness must get it as it is."""
    answer = await handler(request)
    if answer.status == 101:
        _upgrade.set(answer)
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
        if not calls and pipeline.recognise(handshake) and pipeline.guard.enforces():
            raise Stop(403, "a policy is in force, and tool calls on this WebSocket cannot be judged", blocked=True)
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
    upgrade = _upgrade.get()
    handshake.status = 101
    handshake.reply_headers = upgrade.headers
    protocols = [upstream.protocol] if upstream.protocol else []
    client = web.WebSocketResponse(
        protocols=protocols, max_msg_size=limit, compress=False, autoping=False, autoclose=False
    )
    client.headers.extend(end_to_end(upgrade.headers, "content-length", *_HANDSHAKE))
    try:
        await client.prepare(request)
        await _Bridge(pipeline, handshake, client, upstream, calls).run()
    finally:
        upgrade.close()
        if not calls:
            pipeline.recorder.submit(handshake)
    return client


async def _connect(
    pipeline: Pipeline, request: web.BaseRequest, handshake: Exchange
) -> aiohttp.ClientWebSocketResponse:
    url = URL(handshake.url, encoded=True)
    offered = ",".join(request.headers.getall("sec-websocket-protocol", ()))
    try:
        async with awake.Timeout(pipeline.config.timeout):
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


async def _read_client_message(data: bytes) -> _ClientMessage:
    """A large one is parsed in a thread and in pieces, so that it holds up no other stream."""
    if len(data) > _PARSED_INLINE:
        return await asyncio.to_thread(_parse, data, Reparser().loads)
    return _parse(data, jsonio.loads)


def _parse(data: bytes, loads: Callable[[bytes], jsonio.Json]) -> _ClientMessage:
    if jsonio.is_crowded(data):
        return _ClientMessage(None, is_crowded=True)
    try:
        return _ClientMessage(loads(data))
    except ValueError:
        return _ClientMessage(None)


class _Bridge:
    def __init__(
        self, pipeline: Pipeline, handshake: Exchange, client: _Socket, upstream: _Socket, calls: Socket | None
    ) -> None:
        self._pipeline = pipeline
        self._handshake = handshake
        self._calls = calls
        self._client = client
        self._upstream = upstream
        self._lanes: Lanes[Exchange] = calls.lanes() if calls else Lanes()
        self._gates: dict[Exchange, _Gated] = {}
        self._latest: Exchange | None = None
        self._upstream_left = False
        keys = pipeline.client.keys
        self._scrubber = keys.scrubber() if keys else Scrubber({})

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
                self._finish(exchange)
            await asyncio.wait(pumps)  # one may have a question to withdraw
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
                        if outbound:
                            await self._from_client(data, message.type)
                        else:
                            await self._from_upstream(self._scrubber.whole(data), message.type)
                    case WSMsgType.PING | WSMsgType.PONG:
                        await sink.send_frame(self._scrubber.whole(bytes(message.data)), message.type)
                    case WSMsgType.CLOSE:
                        return source, message.data or 1000, self._scrubber.text(message.extra or "")
                    case _:
                        return source, source.close_code, ""
            except ConnectionError:
                return sink, None, ""

    def _new_exchange(self, request: bytes | None) -> Exchange:
        first = self._handshake
        exchange = Exchange("POST", first.target, first.headers, first.upstream, first.url, "websocket")
        exchange.request = request
        exchange.request_bytes = len(request or b"")
        return exchange

    async def _from_client(self, data: bytes, kind: WSMsgType) -> None:
        self._handshake.request_bytes += len(data)
        calls = self._calls
        if calls is None:
            await self._upstream.send_frame(data, kind)
            return
        message, is_crowded = await _read_client_message(data)
        try:
            # Only a call is large enough to be crowded, and the guard must have its say on one.
            if calls.starts_call(message) or is_crowded:
                data = await self._start_call(jsonio.obj(message), data)
            elif calls.adds_input(message):
                data = await self._pipeline.guard.added_input(self._latest or self._new_exchange(None), data)
            elif message is None:
                self._pipeline.faults.report("unreadable", "Relayed a WebSocket message that is malformed JSON.")
        except Stop as stop:
            await self._send_error(calls, message, stop)
            return
        self._lanes.note(message)
        await self._upstream.send_frame(data, kind)

    async def _start_call(self, message: jsonio.Object, data: bytes) -> bytes:
        """Returns what must leave in place of `data`. Raises Stop."""
        exchange = self._new_exchange(data)
        try:
            call = await self._pipeline.guard.request(exchange, CIMultiDict(exchange.headers))
        except BaseException as error:
            if isinstance(error, Stop):
                error.apply(exchange)
            self._pipeline.recorder.submit(exchange)
            raise
        self._lanes.opened(message, exchange)
        self._open(exchange, call)
        return exchange.request or data

    def _open(self, exchange: Exchange, call: Call | None) -> None:
        self._latest = exchange
        self._pipeline.in_flight.add(exchange)
        if reply_judge := self._pipeline.guard.reply_judge(exchange, call):
            self._gates[exchange] = _Gated(reply_judge, Gate(exchange.protocol, reply_judge.must_hold))
            reply_judge.prepare()

    def _finish(self, exchange: Exchange) -> None:
        if gated := self._gates.pop(exchange, None):
            gated.reply_judge.conclude(gated.gate)
        self._pipeline.in_flight.discard(exchange)
        self._pipeline.recorder.submit(exchange)

    async def _from_upstream(self, data: bytes, kind: WSMsgType) -> None:
        self._handshake.reply_bytes += len(data)
        messages = await self._screened(self._calls, data) if self._calls else [data]
        for message in messages:
            await self._client.send_frame(message, kind)

    async def _screened(self, calls: Socket, data: bytes) -> list[bytes]:
        """The messages that may go to the client now that this one has come."""
        event = jsonio.loads_if_sparse(data)
        implied_request = self._lanes.unasked(event)
        if implied_request is not None:
            unasked = self._new_exchange(jsonio.dumps(implied_request))
            self._lanes.opened(implied_request, unasked)
            self._open(unasked, None)
        exchange = self._lanes.owner(event)
        if exchange is None:
            return await self._screened_stray(calls, data)
        final_status = calls.ends_call(event)
        exchange.received(data)
        exchange.status = final_status or 200
        try:
            return await self._through_gate(calls, self._gates.get(exchange), data, is_last=bool(final_status))
        finally:
            if final_status:
                if exchange.ending == "aborted":  # as it is until a reply ends
                    exchange.ending = "complete"
                self._finish(exchange)

    async def _screened_stray(self, calls: Socket, data: bytes) -> list[bytes]:
        """An event that belongs to no known call is judged all the same, and recorded if it holds a tool call."""
        exchange = self._new_exchange(None)
        reply_judge = self._pipeline.guard.reply_judge(exchange, None)
        if reply_judge is None:
            return [data]
        gate = Gate(exchange.protocol, reply_judge.must_hold)
        try:
            messages = await self._through_gate(calls, _Gated(reply_judge, gate), data, is_last=True)
            exchange.ending = "complete"
            return messages
        finally:
            reply_judge.conclude(gate)
            if exchange.tool_calls:
                self._pipeline.recorder.submit(exchange)

    async def _through_gate(self, calls: Socket, gated: _Gated | None, data: bytes, is_last: bool) -> list[bytes]:
        if gated is None:
            return [data]
        reply_judge, gate = gated
        try:
            gate.push(sse.Event("", data, data))
            if is_last:
                gate.close()
            await reply_judge.decide(gate)
        except Unjudgeable as error:
            if reply_judge.dry_run:
                return [data]
            stop = reply_judge.withheld(error)
            stop.apply(reply_judge.exchange)
            await self._send_error(calls, None, stop)
            raise ConnectionAbortedError from None  # which ends the socket
        cleared = gate.pop_cleared_events()
        return [data] if reply_judge.dry_run else cleared

    async def _send_error(self, calls: Socket, request: jsonio.Json, stop: Stop) -> None:
        await self._client.send_str(jsonio.compact(calls.error_event(request, stop.status, f"gateway: {stop}")))
