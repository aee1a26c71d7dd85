"""The HTTP server behind every door, and its time limit on a request's head: its first line and its headers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from aiohttp import StreamReader, web

from gateway.base.awake import Countdown
from gateway.proxy.aiohttp_internals import keep_header_bytes

type Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

HEAD_SECONDS: float = 30
# aiohttp logs a malformed request with a traceback and the request's bytes, which may hold a credential.
_SILENT = logging.Logger("gateway.http", logging.CRITICAL)


def http_server(handler: Handler) -> web.Server:
    def handle(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        assert isinstance(request.protocol, _Connection)
        request.protocol.head_has_ended()
        return handler(request)

    keep_header_bytes()
    return _Server(handle, handler_cancellation=True)  # a client that hangs up closes the upstream call


def await_head(send_and_close: Callable[[bytes], None]) -> Countdown:
    """Answers 408, unless the result is cancelled in time."""

    def refuse() -> None:
        body = f"gateway: the request's headers did not end within {HEAD_SECONDS:g} s\n"
        head = f"HTTP/1.1 408 Request Timeout\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\n"
        send_and_close(f"{head}Connection: close\r\n\r\n{body}".encode())

    return Countdown(HEAD_SECONDS, refuse)


class _Server(web.Server):
    def __call__(self) -> web.RequestHandler:
        return _Connection(self)


class _Connection(web.RequestHandler):
    """The time for the first head runs from the connection's start, and for a later one from its first byte."""

    def __init__(self, server: web.Server) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            auto_decompress=False,
            access_log=None,  # type: ignore[arg-type]
            logger=_SILENT,
            max_line_size=65536,
            max_field_size=65536,
        )
        self._head_countdown: Countdown | None = None
        self._answered_body: StreamReader | None = None  # of the last request, until the next one begins

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._head_countdown = await_head(self._send_and_close)
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        is_idle = self._answered_body is not None and self._answered_body.is_eof()
        if is_idle and data and not data.isspace():  # some clients send a line end after a body
            self._answered_body = None
            self._head_countdown = await_head(self._send_and_close)
        super().data_received(data)

    def head_has_ended(self) -> None:
        self._answered_body = None
        if self._head_countdown:
            self._head_countdown.cancel()
            self._head_countdown = None

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        result = await super().finish_response(request, resp, start_time)
        self._answered_body = request.content
        return result

    def connection_lost(self, exc: BaseException | None) -> None:
        self.head_has_ended()
        super().connection_lost(exc)

    def _send_and_close(self, answer: bytes) -> None:
        if self.transport:
            self.transport.write(answer)
        self.force_close()
