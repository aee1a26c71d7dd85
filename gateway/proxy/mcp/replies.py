"""A server's HTTP reply on its way to the client: as it came, event by event, or whole."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from gateway.guard.mcp.inspector import Inspector
from gateway.proxy.mcp.connections import Connections
from gateway.proxy.responses import Relayed
from gateway.record.exchange import Stop
from gateway.wire import encoding, sse
from gateway.wire.jsonio import dumps, loads


class _EventReader:
    """From a body's chunks to its events. Any other body is one event, at the end. Raises ValueError."""

    def __init__(self, coding: str, is_stream: bool, limit: int) -> None:
        self._decoder = encoding.Decoder(coding, limit)
        self._parser = sse.Parser() if is_stream else None
        self._body = bytearray()
        self._limit = limit

    def feed(self, chunk: bytes, last: bool) -> list[sse.Event]:
        data = self._decoder.feed(chunk)
        if self._parser is None:
            self._body += data
            self._check_size(len(self._body))
            if not last:
                return []
            body = bytes(self._body)
            return [sse.Event("", body, body)]
        events = self._parser.feed(data)
        if last:
            events += self._parser.close()
        if events:
            self._decoder.renew_limit()
        self._check_size(self._parser.pending)
        return events

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise encoding.TooLarge(f"a message is over {self._limit:,} bytes")


class McpReply:
    def __init__(
        self,
        request: web.BaseRequest,
        upstream: aiohttp.ClientResponse,
        headers: CIMultiDict[str],
        inspector: Inspector,
        connections: Connections,
        limit: int,
    ) -> None:
        self.is_stream = upstream.content_type == "text/event-stream"
        self.response = Relayed(upstream.status, upstream.reason, headers)
        self._request = request
        self._upstream = upstream
        self._inspector = inspector
        self._connections = connections
        self._coding = ",".join(headers.getall("content-encoding", ()))
        self._new_reader = partial(_EventReader, self._coding, self.is_stream, limit)

    async def watched(self) -> None:
        """Each chunk leaves before anything looks at it."""
        reader: _EventReader | None = None
        given_up = False

        async def read(chunk: bytes, last: bool, at: float) -> None:
            nonlocal reader, given_up
            if not given_up:
                given_up = True  # unless this chunk is read without a fault
                reader = reader or self._new_reader()
                for event in await self._feed(reader, chunk, last):
                    if event.data:
                        await self._inspector.from_server(event.data, at)
                given_up = False

        await self.response.prepare(self._request)
        watching = True
        async for chunk, last in self._chunks():
            try:
                await (self.response.write_eof if last else self.response.write)(chunk)
            finally:  # a client may hang up the moment that it has its answer
                watching = watching and self._connections.later(partial(read, chunk, last), len(chunk))

    async def whole(self, refusals: bytes | None) -> None:
        """`refusals` are the gateway's answers to the rest of a batch."""
        as_it_came = []
        events = []
        try:
            reader = self._new_reader()
            async for chunk, last in self._chunks():
                as_it_came.append(chunk)
                events = await self._feed(reader, chunk, last)
        except (encoding.TooLarge, encoding.Undecodable) as error:
            raise _unreadable(error) from None
        body = await self._inspector.from_server(events[0].raw, time.time())
        if refusals and self._upstream.ok:
            body = _joined(body, refusals)
            self.response.set_status(200)
            self.response.content_type = "application/json"
        if body == events[0].raw:
            body = b"".join(as_it_came)
        else:
            self.response.headers.popall("content-encoding", None)
            self.response.content_length = len(body)
        await self.response.prepare(self._request)
        await self.response.write_eof(body)

    async def by_event(self, refusals: bytes | None, endpoint: Callable[[str], str]) -> None:
        """`endpoint` gives the gateway's address for the one to which a legacy server wants messages posted."""
        for name in ("content-encoding", "content-length"):
            self.response.headers.popall(name, None)
        try:
            reader = self._new_reader()
            await self.response.prepare(self._request)
            if refusals:
                await self.send(refusals)
            async for chunk, last in self._chunks():
                for event in await self._feed(reader, chunk, last):
                    await self._pass(event, endpoint)
        except (encoding.TooLarge, encoding.Undecodable) as error:
            raise _unreadable(error) from None
        await self.response.write_eof()

    async def send(self, message: bytes) -> None:
        """Add a message of the gateway's own to a stream that goes by event."""
        await self.response.write(sse.encode(message, "message"))

    async def _pass(self, event: sse.Event, endpoint: Callable[[str], str]) -> None:
        if not event.data:
            await self.response.write(event.raw)
        elif event.name == "endpoint":
            address = endpoint(event.data.decode(errors="replace").strip())
            await self.response.write(sse.with_data(event, address.encode()))
        elif self._inspector.server.is_guarded:
            data = await self._inspector.from_server(event.data, time.time())
            await self.response.write(event.raw if data == event.data else sse.with_data(event, data))
        else:
            try:
                await self.response.write(event.raw)
            finally:
                self._connections.later(partial(self._inspector.from_server, event.data), len(event.raw))

    async def _feed(self, reader: _EventReader, chunk: bytes, last: bool) -> list[sse.Event]:
        return await asyncio.to_thread(reader.feed, chunk, last) if self._coding else reader.feed(chunk, last)

    async def _chunks(self) -> AsyncIterator[tuple[bytes, bool]]:
        last = False
        while not last:
            try:
                chunk = await self._upstream.content.readany()
            except (aiohttp.ClientError, OSError):
                raise Stop(502, "the server closed the connection in the middle of its reply") from None
            last = self._upstream.content.at_eof()
            yield chunk, last


def _unreadable(error: ValueError) -> Stop:
    return Stop(502, f"the server's reply cannot be inspected: {error}")


def _joined(answers: bytes, refusals: bytes) -> bytes:
    with suppress(ValueError):
        document = loads(answers)
        return dumps([*(document if isinstance(document, list) else [document]), *loads(refusals)])
    return refusals
