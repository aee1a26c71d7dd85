"""Relaying an HTTP reply through the gate."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

import aiohttp
from aiohttp import web

from gateway.proxy.client import end_to_end
from gateway.proxy.guard.screen import Screen
from gateway.proxy.responses import Relayed
from gateway.record.exchange import MAX_REPLY, Stop
from gateway.wire import encoding, replies
from gateway.wire.gate import MAX_HELD, BodyGate
from gateway.wire.holding import Unjudgeable

KEEP_ALIVE_SECONDS = 10


class GuardedReply:
    """A stream is passed on decoded, as it is judged. Anything else is held whole, and if allowed leaves as it came."""

    def __init__(self, screen: Screen, request: web.BaseRequest, upstream: aiohttp.ClientResponse) -> None:
        self._screen, self._request, self._upstream = screen, request, upstream
        self._gate = BodyGate(screen.protocol, screen.wanted)
        self.response = Relayed(upstream.status, upstream.reason, end_to_end(upstream.headers))
        self._as_it_came: list[bytes] = []
        self._last_sent = time.monotonic()
        self._ticker: asyncio.Task[None] | None = None

    async def relay(self, chunks: AsyncIterator[bytes]) -> None:
        screen, exchange = self._screen, self._screen.exchange
        try:
            if screen.dry_run:
                await self._watch(chunks)
            else:
                await self._enforce(chunks)
        except (Unjudgeable, encoding.Undecodable, encoding.TooLarge) as error:
            message = f"the reply was withheld, since the policy could not be applied to it: {error}"
            if not self.response.prepared:
                raise Stop(502, message, blocked=True) from None
            exchange.error, exchange.ending = message, "blocked"
            await self.response.write_eof(self._gate.take() + self._gate.failure(502, f"gateway: {message}"))
        finally:
            if self._ticker:
                self._ticker.cancel()
        if exchange.ending == "complete" and screen.keeps_history:
            with suppress(ValueError):
                body = encoding.decode(b"".join(exchange.chunks), self._coding, MAX_REPLY)
                screen.remember(replies.read(screen.protocol, body))

    @property
    def _coding(self) -> str:
        return self._upstream.headers.get("content-encoding", "")

    async def _enforce(self, chunks: AsyncIterator[bytes]) -> None:
        gate, screen = self._gate, self._screen
        decoder = encoding.Decoder(self._coding, MAX_HELD)
        if self._upstream.content_type == "text/event-stream":
            await self._start_decoded()
        async for chunk in chunks:
            decoder.renew_limit()  # the gate limits what is held across chunks
            gate.feed(decoder.feed(chunk))
            is_last = screen.exchange.ending == "complete"
            if not self.response.prepared and gate.framing in ("sse", "array") and not is_last:
                await self._start_decoded()
            if self.response.prepared:
                await self._send(gate.take())  # text goes before the judge is asked
                if gate.is_holding and not is_last:
                    self._keep_alive_from_now()
                    await screen.judge(gate)
                    await self._send(gate.take())
            else:
                self._as_it_came.append(chunk)
                if screen.exchange.reply_bytes > MAX_REPLY:  # compressed, it may decode to nothing for ever
                    raise encoding.TooLarge(f"over {MAX_REPLY >> 20} MB came before any of it could be judged")
        if screen.exchange.ending == "error":  # what is held is half a call, so it is dropped
            if not self.response.prepared:
                raise Stop(502, screen.exchange.error or "the upstream broke off")
            return
        gate.close()
        if gate.is_holding:
            self._keep_alive_from_now()
        await screen.judge(gate)
        if screen.denied or self.response.prepared:
            await self._start_decoded()
            await self.response.write_eof(gate.take())
        else:
            await self.response.prepare(self._request)
            await self.response.write_eof(b"".join(self._as_it_came))

    async def _watch(self, chunks: AsyncIterator[bytes]) -> None:
        """A dry run: nothing is held or changed, and the verdicts are only recorded."""
        exchange = self._screen.exchange
        await self.response.prepare(self._request)
        async for chunk in chunks:
            await self.response.write(chunk)
        try:
            self._gate.feed(encoding.decode(b"".join(exchange.chunks), self._coding, MAX_REPLY))
            self._gate.close()
        except ValueError as error:
            exchange.notes.append(f"dry run: the reply would have been withheld ({error})")
        await self._screen.judge(self._gate)
        if exchange.ending == "complete":
            await self.response.write_eof()

    async def _start_decoded(self) -> None:
        if not self.response.prepared:
            self._as_it_came.clear()
            for name in ("content-encoding", "content-length", "content-md5", "digest", "etag"):
                self.response.headers.popall(name, None)
            await self.response.prepare(self._request)

    async def _send(self, data: bytes) -> None:
        if data:
            self._last_sent = time.monotonic()
            await self.response.write(data)

    def _keep_alive_from_now(self) -> None:
        self._ticker = self._ticker or asyncio.create_task(self._keep_alive())

    async def _keep_alive(self) -> None:
        """Harnesses take a silent stream for a dead one."""
        with suppress(ConnectionError, RuntimeError):
            while True:
                await asyncio.sleep(KEEP_ALIVE_SECONDS / 5)
                quiet = time.monotonic() - self._last_sent >= KEEP_ALIVE_SECONDS
                if quiet and self._gate.is_holding and self.response.prepared:
                    await self._send(self._gate.keep_alive())
