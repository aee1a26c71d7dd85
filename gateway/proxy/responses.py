"""Responses to the harness: the upstream's, with nothing added, or the gateway's own errors."""

import logging
from collections.abc import Awaitable, Callable

from aiohttp import web
from multidict import CIMultiDict

from gateway import wire
from gateway.base.redact import redact_text
from gateway.record.exchange import Exchange
from gateway.wire.vendors import VENDORS, vendor_for

_ADDED_BY_AIOHTTP = ("Server", "Date", "Content-Type")
# aiohttp logs a malformed request with a traceback and the request's bytes, which may hold a credential.
_SILENT = logging.Logger("gateway.http", logging.CRITICAL)


def http_server(handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> web.Server:
    return web.Server(
        handler,
        handler_cancellation=True,  # a client that hangs up closes the upstream call
        auto_decompress=False,
        access_log=None,
        logger=_SILENT,
        max_line_size=65536,
        max_field_size=65536,
    )


class Relayed(web.StreamResponse):
    def __init__(self, status: int, reason: str | None, headers: CIMultiDict[str]) -> None:
        super().__init__(status=status, reason=reason, headers=headers)

    async def _prepare_headers(self) -> None:
        absent = [name for name in _ADDED_BY_AIOHTTP if name not in self.headers]
        await super()._prepare_headers()
        for name in absent:
            self.headers.popall(name, None)


def error_response(exchange: Exchange, status: int, message: str, retry: bool = False) -> web.Response:
    """In the provider's own shape, so that the harness shows the message."""
    vendor = vendor_for(None, exchange.target.path, exchange.headers) or "openai"
    protocol = exchange.target.protocol or wire.PROTOCOLS[VENDORS[vendor].protocol]
    body, headers = wire.error_reply(protocol, exchange.target.path, status, "gateway: " + redact_text(message))
    if not retry:
        headers["x-should-retry"] = "false"
    return web.Response(status=status, body=body, content_type="application/json", headers=headers)
