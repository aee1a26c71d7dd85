"""Responses to the harness: the upstream's, with nothing added, or the gateway's own errors."""

from aiohttp import HttpVersion11, web
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict

from gateway import wire
from gateway.base.redact import redact_text
from gateway.proxy.aiohttp_internals import BareResponse
from gateway.record.exchange import Exchange
from gateway.wire.vendors import VENDORS, vendor_for


class Relayed(BareResponse):
    def __init__(self, status: int, reason: str | None, headers: CIMultiDict[str]) -> None:
        super().__init__(status=status, reason=reason, headers=headers)

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        if request.version < HttpVersion11 and self.content_length is None:
            self.force_close()  # HTTP/1.0 has no chunks, so only the connection's end can end the body
        return await super().prepare(request)


def error_response(exchange: Exchange, status: int, message: str, retry: bool = False) -> web.Response:
    """In the provider's own shape, so that the harness shows the message."""
    vendor = vendor_for(None, exchange.target.path, exchange.headers) or "openai"
    protocol = exchange.target.protocol or wire.PROTOCOLS[VENDORS[vendor].protocol]
    body, headers = wire.error_reply(protocol, exchange.target.path, status, "gateway: " + redact_text(message))
    if not retry:
        headers["x-should-retry"] = "false"
    return web.Response(status=status, body=body, content_type="application/json", headers=headers)
