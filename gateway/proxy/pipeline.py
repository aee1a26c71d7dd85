"""The one path that every HTTP request takes: read, guard, upstream, relay, record."""

import asyncio
import logging
from collections.abc import AsyncIterator
from dataclasses import replace

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from gateway import wire
from gateway.base import awake
from gateway.base.redact import MASK, logged_secrets
from gateway.config import upstreams
from gateway.config.options import MEGABYTE, Config
from gateway.guard.reply_judge import ReplyJudge
from gateway.guard.service import Guard
from gateway.proxy.aiohttp_internals import body_of
from gateway.proxy.aws.signer import AwsSigner
from gateway.proxy.client import UpstreamClient, end_to_end, let_go, payload_of
from gateway.proxy.gated import GatedReply
from gateway.proxy.replay import Replay
from gateway.proxy.responses import Relayed, error_response
from gateway.proxy.scrubbing import Scrubber, could_quote_request, scrub_response
from gateway.record.exchange import Exchange, Stop
from gateway.record.faults import Faults
from gateway.record.recorder import Recorder
from gateway.wire import encoding
from gateway.wire.view import Endpoint

log = logging.getLogger(__name__)

UPSTREAM_ERRORS = (aiohttp.ClientError, OSError, ValueError)
SILENT_SENDER_SECONDS = 30
_JOINED_INLINE = 8 * MEGABYTE


class Pipeline:
    def __init__(
        self, config: Config, client: UpstreamClient, guard: Guard, recorder: Recorder, faults: Faults
    ) -> None:
        self.config = config
        self.client = client
        self.guard = guard
        self.recorder = recorder
        self.faults = faults
        self.signer = AwsSigner(config)
        self.replay: Replay | None = None
        self.in_flight: set[Exchange] = set()  # at any door; a restart waits for these
        recorder.is_relaying = lambda: bool(self.in_flight)

    async def relay(self, request: web.BaseRequest, exchange: Exchange) -> web.StreamResponse:
        self.in_flight.add(exchange)
        try:
            self.route(exchange)
            body = arrived = await self.read(request, exchange)
            headers = end_to_end(request.headers, "host", "content-length", "expect")
            exchange.request = await self._decode(body, headers.get("content-encoding", ""), exchange)
            may_hold_calls = exchange.is_model_call or self.recognise(exchange)
            call = None
            if exchange.is_model_call:
                call = await self.guard.request(exchange, headers)
                headers = call.headers
            if call and call.edited_by and exchange.request:
                body = exchange.request
                headers.popall("content-encoding", None)
            if not self.replay:
                await self.signer.sign(request, arrived, exchange, headers, body)
            reply_judge = self.guard.reply_judge(exchange, call) if may_hold_calls else None
            return await self._forward(request, exchange, headers, body, reply_judge)
        except Stop as stop:
            stop.apply(exchange)
            return error_response(exchange, stop.status, str(stop), retry=stop.is_transient)
        finally:
            self.in_flight.discard(exchange)
            self.recorder.submit(exchange)

    def route(self, exchange: Exchange) -> None:
        if self.replay:
            self.replay.route(exchange)
        if exchange.upstream is None:
            configured = self.config.upstreams
            try:
                exchange.upstream = upstreams.choose(configured, exchange.target, exchange.headers)
            except upstreams.NoRoute as error:
                raise Stop(404, str(error)) from None
            if self.config.sealed and "" in configured and exchange.upstream not in configured.values():
                problem = "this run is sealed, so only the upstreams that it was given can be reached"
                raise Stop(403, problem, blocked=True)
        exchange.url = upstreams.url_for(exchange.upstream, exchange.target)
        if log.isEnabledFor(logging.DEBUG):
            logged_secrets.update(exchange.credentials())
            log.debug("%s %s", exchange.method, upstreams.without_secrets(exchange.url))

    def recognise(self, exchange: Exchange) -> bool:
        """For a path that names no model call: whether the reply needs the gate. Raises Stop to refuse the request."""
        return _recognise_stored_reply(exchange) or _recognise_by_shape(exchange) or self._admit_unlisted(exchange)

    def _admit_unlisted(self, exchange: Exchange) -> bool:
        """Under a policy, an API with unreadable tool calls is refused, and an unknown one is gated."""
        path = exchange.target.path
        exposure = wire.unlisted(exchange.method, path, exchange.request or b"")
        exchange.request = None  # nothing more is read of it
        if exposure == "unreadable" and self.guard.enforces():
            raise Stop(403, f"a policy is in force, and tool calls from {path} cannot be judged", blocked=True)
        return exposure == "unknown" and self.guard.enforces()

    def _too_large(self) -> Stop:
        return Stop(
            413, f"the request body is over the limit of {self.config.max_body_mb} MB, decompressed size included"
        )

    async def read(self, request: web.BaseRequest, exchange: Exchange) -> bytes:
        if (request.content_length or 0) > self.config.max_body:
            raise self._too_large()
        if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if request.content.is_eof() and request.content.total_bytes <= self.config.max_body:  # no need of timers
            body = request.content.read_nowait()
            exchange.request_bytes += len(body)
            return body
        chunks: list[bytes] = []
        whole = awake.Timeout(self.config.timeout)
        try:
            async with whole, awake.Timeout(SILENT_SENDER_SECONDS, progress=lambda: len(chunks)):
                while chunk := await request.content.readany():
                    chunks.append(chunk)
                    exchange.request_bytes += len(chunk)
                    if exchange.request_bytes > self.config.max_body:
                        raise self._too_large()
        except TimeoutError:
            if whole.expired():
                raise Stop(408, f"the request body did not arrive within {self.config.timeout:g} s") from None
            raise Stop(408, f"no more of the request body came for {SILENT_SENDER_SECONDS:g} s") from None
        except (web.RequestPayloadError, aiohttp.http.HttpProcessingError, OSError):
            raise Stop(400, "the request body was cut short or badly framed") from None
        if exchange.request_bytes > _JOINED_INLINE:
            return await asyncio.to_thread(b"".join, chunks)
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
        self,
        request: web.BaseRequest,
        exchange: Exchange,
        headers: CIMultiDict[str],
        body: bytes,
        reply_judge: ReplyJudge | None,
    ) -> web.StreamResponse:
        url = URL(await self.replay.stage(exchange) if self.replay else exchange.url, encoded=True)
        if reply_judge and exchange.is_model_call:
            reply_judge.prepare()
        try:
            upstream = await self.client.session.request(
                request.method,
                url,
                headers=headers,
                data=payload_of(body) if body or "content-length" in request.headers else None,
                allow_redirects=False,  # following one would hand the credential to another host
                proxy=None if self.replay else self.client.proxy(url),
            )
            if exchange.signing_secrets and could_quote_request(upstream):
                scrub_response(upstream, Scrubber(dict.fromkeys(exchange.signing_secrets, MASK)), only_errors=True)
        except UPSTREAM_ERRORS as error:
            raise Stop(*self.client.explain(error, url)) from None
        exchange.status = upstream.status
        exchange.reply_headers = upstream.headers
        response = Relayed(upstream.status, upstream.reason, end_to_end(upstream.headers))
        chunks = self._chunks(upstream, exchange, url)
        try:
            if reply_judge and upstream.status < 400:  # no client looks for tool calls in an error
                await GatedReply(reply_judge, request, response).relay(chunks)
            else:
                await response.prepare(request)
                async for chunk in chunks:
                    await (response.write_eof if exchange.ending == "complete" else response.write)(chunk)
        except ConnectionError:
            pass  # the client hung up
        finally:
            let_go(upstream)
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


def _recognise_stored_reply(exchange: Exchange) -> bool:
    """If the request fetches an earlier reply by its id, note that in the exchange."""
    stored = wire.stored_reply(exchange.target.path)
    if stored:
        exchange.target = replace(exchange.target, protocol=stored.protocol, endpoint=Endpoint())
        exchange.fetched_id = stored.id
        exchange.request = None
    return bool(stored)


def _recognise_by_shape(exchange: Exchange) -> bool:
    """If the body is a model call in a known protocol, note that in the exchange."""
    detected = exchange.method == "POST" and wire.detect_by_shape(exchange.request or b"", exchange.target.path)
    if detected:
        protocol, endpoint = detected
        exchange.target = replace(exchange.target, protocol=protocol, endpoint=endpoint)
    return bool(detected)
