"""The one path that every HTTP request takes: read, hooks, upstream, relay, record."""

import asyncio
import io
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from gateway import wire
from gateway.config import upstreams
from gateway.config.options import MEGABYTE, Config
from gateway.proxy.client import Client, body_of, end_to_end
from gateway.proxy.guard.http import GuardedReply
from gateway.proxy.guard.screen import Screen
from gateway.proxy.guard.service import Guard
from gateway.proxy.hooks import Call, Hooks
from gateway.proxy.replay import Replay
from gateway.proxy.responses import Relayed, error_response
from gateway.record.exchange import Exchange, Stop
from gateway.record.faults import Faults
from gateway.record.recorder import Recorder
from gateway.wire import encoding

UPSTREAM_ERRORS = (aiohttp.ClientError, OSError, ValueError)
SILENT_SENDER_SECONDS = 30


class Pipeline:
    def __init__(
        self, config: Config, client: Client, hooks: Hooks, recorder: Recorder, faults: Faults, guard: Guard
    ) -> None:
        self.config, self.client, self.hooks, self.recorder, self.faults = config, client, hooks, recorder, faults
        self.guard = guard
        self.replay: Replay | None = None

    async def relay(self, request: web.BaseRequest, exchange: Exchange) -> web.StreamResponse:
        try:
            self.route(exchange)
            body = await self.read(request, exchange)
            headers = end_to_end(request.headers, "host", "content-length", "expect")
            exchange.request = await self._decode(body, headers.get("content-encoding", ""), exchange)
            call = await self.run_hooks(exchange, headers) if exchange.is_model_call else None
            if call:
                headers = call.headers
                if call.edited_by:
                    body = call.bytes
                    headers.popall("content-encoding", None)
            return await self._forward(request, exchange, headers, body, call)
        except Stop as stop:
            stop.apply(exchange)
            return error_response(exchange, stop.status, str(stop), retry=stop.is_transient)
        finally:
            if not exchange.is_model_call:
                exchange.request = None
            self.recorder.submit(exchange)

    def route(self, exchange: Exchange) -> None:
        self.guard.refuse_blind(exchange)
        if self.replay:
            self.replay.route(exchange)
        if exchange.upstream is None:
            try:
                exchange.upstream = upstreams.choose(self.config.upstreams, exchange.target, exchange.headers)
            except upstreams.NoRoute as error:
                raise Stop(404, str(error)) from None
            configured = self.config.upstreams
            if self.config.sealed and "" in configured and exchange.upstream not in configured.values():
                raise Stop(
                    403, "this run is sealed, so only the upstreams that it was given can be reached", blocked=True
                )
        exchange.url = upstreams.url_for(exchange.upstream, exchange.target)

    async def run_hooks(self, exchange: Exchange, headers: CIMultiDict[str]) -> Call | None:
        target = exchange.target
        if exchange.request is None:
            await self.guard.check_budget(exchange)
            return None
        assert target.protocol and target.endpoint and exchange.upstream
        call = Call(target.protocol, target.endpoint, exchange.request, headers, target.label, exchange.upstream.name)
        await self.guard.edit(call, target.protocol, exchange)
        await self.hooks.request(call)
        if call.edited_by:
            exchange.request = call.bytes
            exchange.notes.append("edited by " + ", ".join(call.edited_by))
        if call.refusal:
            raise Stop(call.refusal.status, call.refusal.message, blocked=True)
        await self.guard.check_budget(exchange)
        return call

    def screen(self, exchange: Exchange, call: Call | None) -> Screen | None:
        """What judges the tool calls in this exchange's reply, if anything does."""
        target = exchange.target
        protocol = target.protocol
        if not exchange.is_model_call:
            stored = wire.stored_reply(target.path)
            protocol = stored.protocol if stored else None
        if protocol is None or not self.guard.judges(policy := self.guard.policy()):
            return None
        return Screen(self.guard, policy, protocol, exchange, call, self.faults)

    def _too_large(self) -> Stop:
        return Stop(
            413, f"the request body is over the limit of {self.config.max_body_mb} MB, decompressed size included"
        )

    async def read(self, request: web.BaseRequest, exchange: Exchange) -> bytes:
        if (request.content_length or 0) > self.config.max_body:
            raise self._too_large()
        if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        chunks = []
        now = asyncio.get_running_loop().time
        deadline = now() + self.config.timeout
        try:
            async with asyncio.timeout_at(min(deadline, now() + SILENT_SENDER_SECONDS)) as limit:
                while chunk := await request.content.readany():
                    chunks.append(chunk)
                    exchange.request_bytes += len(chunk)
                    if exchange.request_bytes > self.config.max_body:
                        raise self._too_large()
                    if request.content.at_eof():
                        break
                    limit.reschedule(min(deadline, now() + SILENT_SENDER_SECONDS))
        except TimeoutError:
            if limit.when() == deadline:
                raise Stop(408, f"the request body did not arrive within {self.config.timeout:g} s") from None
            raise Stop(408, f"no more of the request body came for {SILENT_SENDER_SECONDS:g} s") from None
        except (web.RequestPayloadError, aiohttp.http.HttpProcessingError, OSError):
            raise Stop(400, "the request body was cut short or badly framed") from None
        return b"".join(chunks)

    async def _decode(self, body: bytes, coding: str, exchange: Exchange) -> bytes | None:
        try:
            try:
                return encoding.decode(body, coding, min(4 * MEGABYTE, self.config.max_body))
            except encoding.TooLarge:  # large enough to hold up other calls
                await asyncio.to_thread(encoding.check_size, body, coding, self.config.max_body)
                return await asyncio.to_thread(encoding.decode, body, coding, self.config.max_body)
        except encoding.TooLarge:
            raise self._too_large() from None
        except encoding.Undecodable as error:
            exchange.notes.append(f"the request could not be decoded ({error})")
            self.faults.report("unreadable", f"Relayed a request that could not be decoded: {error}.")
            return None

    async def _forward(
        self, request: web.BaseRequest, exchange: Exchange, headers: CIMultiDict[str], body: bytes, call: Call | None
    ) -> web.StreamResponse:
        url = URL(await self.replay.stage(exchange) if self.replay else exchange.url, encoded=True)
        if screen := self.screen(exchange, call):
            asyncio.get_running_loop().call_soon(screen.prepare)  # once the request has left
        try:
            upstream = await self.client.session.request(
                request.method,
                url,
                headers=headers,
                data=_payload(body) if body or "content-length" in request.headers else None,
                allow_redirects=False,  # following one would hand the credential to another host
                proxy=None if self.replay else self.client.proxy(url),
            )
        except UPSTREAM_ERRORS as error:
            raise Stop(*self.client.explain(error, url)) from None
        exchange.status, exchange.reply_headers = upstream.status, upstream.headers
        if screen and upstream.status >= 300:
            if upstream.status < 400 and "location" in upstream.headers and not screen.dry_run:
                upstream.close()
                problem = (
                    "the upstream redirects, and a reply from there could not be judged; give that URL as the upstream"
                )
                raise Stop(502, problem, blocked=True)
            screen = None
        guarded = GuardedReply(screen, request, upstream) if screen else None
        response = (
            guarded.response if guarded else Relayed(upstream.status, upstream.reason, end_to_end(upstream.headers))
        )
        try:
            if guarded:
                await guarded.relay(self._chunks(upstream, exchange, url))
            else:
                await response.prepare(request)
                async for chunk in self._chunks(upstream, exchange, url):
                    await (response.write_eof if exchange.ending == "complete" else response.write)(chunk)
        except ConnectionError:
            pass  # the client hung up
        finally:
            if upstream.content.at_eof():
                upstream.release()
            else:
                upstream.close()
        if exchange.ending == "error" and request.transport:
            request.transport.close()  # with no final chunk, so the client sees the break as it would have directly
        return response

    async def _chunks(self, upstream: aiohttp.ClientResponse, exchange: Exchange, url: URL) -> AsyncIterator[bytes]:
        """The reply's body. `exchange.ending` is set before the last chunk, or in place of one that fails to come."""
        content = body_of(upstream)
        while exchange.ending != "complete":
            try:
                chunk = await content.readany()
            except UPSTREAM_ERRORS as error:
                exchange.fail(None, self.client.explain(error, url)[1])
                return
            if chunk:
                exchange.received(chunk)
            if content.at_eof():
                exchange.ending = "complete"
            yield chunk


def _payload(body: bytes) -> aiohttp.Payload:
    """As a plain `bytes`, a body over 1 MB draws a ResourceWarning."""
    return aiohttp.BytesPayload(body) if len(body) < MEGABYTE else aiohttp.BytesIOPayload(io.BytesIO(body))
