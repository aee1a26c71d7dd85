"""Relaying an HTTP reply through the gate, which holds its tool calls until the guard has judged them."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from aiohttp import web

from gateway.guard.reply_judge import ReplyJudge
from gateway.record.exchange import MAX_REPLY, Stop
from gateway.wire import encoding
from gateway.wire.gate import MAX_HELD, BodyGate
from gateway.wire.holding import Unjudgeable

KEEP_ALIVE_SECONDS = 10
_ABOUT_THE_CODED_BODY = ("content-encoding", "content-length", "content-md5", "digest", "etag")


class GatedReply:
    """A stream is passed on decoded, as it is judged. Anything else is held whole, and if allowed leaves as it came."""

    def __init__(self, reply_judge: ReplyJudge, request: web.BaseRequest, response: web.StreamResponse) -> None:
        """`response` has the upstream's status and headers, and has not been started."""
        self._screen = reply_judge
        self._exchange = reply_judge.exchange
        self._request = request
        self._response = response
        self._coding = response.headers.get("content-encoding", "")
        self._gate = BodyGate(self._exchange.target.protocol, reply_judge.must_hold, self._exchange.target.path)
        self._as_it_came: list[bytes] = []
        self._last_sent = time.monotonic()
        self._ticker: asyncio.Task[None] | None = None

    async def relay(self, chunks: AsyncIterator[bytes]) -> None:
        """Raises Stop if nothing of the reply can be sent."""
        try:
            if self._screen.dry_run:
                await self._watch(chunks)
            else:
                self._refuse_redirect()
                await self._enforce(chunks)
        except (Unjudgeable, encoding.Undecodable, encoding.TooLarge) as error:
            await self._withhold(self._screen.withheld(error))
        finally:
            if self._ticker:
                self._ticker.cancel()
            self._screen.conclude(self._gate)

    def _refuse_redirect(self) -> None:
        """The client would follow it past the guard."""
        if self._response.status >= 300 and "location" in self._response.headers:
            problem = (
                "the upstream redirects, and a reply from there could not be judged; give that URL as the upstream"
            )
            raise Stop(502, problem, blocked=True)

    async def _enforce(self, chunks: AsyncIterator[bytes]) -> None:
        decoder = encoding.Decoder(self._coding, MAX_HELD)
        if self._response.content_type == self._gate.stream_type:
            await self._start_decoded()
        async for chunk in chunks:
            decoder.renew_limit()  # the gate limits what is held across chunks
            self._gate.feed(decoder.feed(chunk))
            await self._pass_on(chunk)
        if self._exchange.ending != "error":
            await self._finish()
        elif not self._response.prepared:  # otherwise what is held is half a call, and is dropped
            raise Stop(502, self._exchange.error or "the upstream broke off")

    async def _pass_on(self, chunk: bytes) -> None:
        is_last = self._exchange.ending == "complete"
        if self._gate.is_stream and not is_last:
            await self._start_decoded()
        if not self._response.prepared:
            self._as_it_came.append(chunk)
            if self._exchange.reply_bytes > MAX_REPLY:  # compressed, it may decode to nothing for ever
                raise encoding.TooLarge(f"over {MAX_REPLY >> 20} MB came before any of it could be judged")
            return
        await self._send(self._gate.pop_cleared_bytes())  # text goes before the judge is asked
        if self._gate.is_holding and not is_last:
            await self._judge()
            await self._send(self._gate.pop_cleared_bytes())

    async def _finish(self) -> None:
        self._gate.close()
        await self._judge()
        rest = self._gate.pop_cleared_bytes()
        if self._screen.has_denied or self._response.prepared:
            await self._start_decoded()
            await self._response.write_eof(rest)
        else:
            await self._response.prepare(self._request)
            await self._response.write_eof(b"".join(self._as_it_came))

    async def _judge(self) -> None:
        if self._gate.is_holding and not self._ticker:
            self._ticker = asyncio.create_task(self._keep_alive())
        await self._screen.decide(self._gate)

    async def _withhold(self, stop: Stop) -> None:
        if not self._response.prepared:
            raise stop from None
        stop.apply(self._exchange)
        self._exchange.status = self._response.status  # which the client has had
        await self._response.write_eof(
            self._gate.pop_cleared_bytes() + self._gate.failure(stop.status, f"gateway: {stop}")
        )

    async def _watch(self, chunks: AsyncIterator[bytes]) -> None:
        """A dry run: nothing is held or changed, and the verdicts are only recorded."""
        await self._response.prepare(self._request)
        async for chunk in chunks:
            await self._response.write(chunk)
        try:
            self._gate.feed(encoding.decode(b"".join(self._exchange.chunks), self._coding, MAX_REPLY))
            self._gate.close()
        except ValueError as error:
            self._exchange.notes.append(f"dry run: the reply would have been withheld ({error})")
        await self._screen.decide(self._gate)
        if self._exchange.ending == "complete":
            await self._response.write_eof()

    async def _start_decoded(self) -> None:
        if not self._response.prepared:
            self._as_it_came.clear()
            for name in _ABOUT_THE_CODED_BODY:
                self._response.headers.popall(name, None)
            await self._response.prepare(self._request)

    async def _send(self, data: bytes) -> None:
        if data:
            self._last_sent = time.monotonic()
            await self._response.write(data)

    async def _keep_alive(self) -> None:
        """Harnesses take a silent stream for a dead one."""
        with suppress(ConnectionError, RuntimeError):
            while True:
                await asyncio.sleep(KEEP_ALIVE_SECONDS / 5)
                is_quiet = time.monotonic() - self._last_sent >= KEEP_ALIVE_SECONDS
                if is_quiet and self._gate.is_holding and self._response.prepared:
                    await self._send(self._gate.keep_alive())
