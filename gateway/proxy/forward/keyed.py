"""Requests to a host that a secret is bound to. They leave through the gateway's own client, which fills it in."""

from contextlib import suppress

from aiohttp import web
from yarl import URL

from gateway.proxy.client import UpstreamClient, end_to_end, let_go
from gateway.proxy.pipeline import UPSTREAM_ERRORS
from gateway.proxy.responses import Relayed


async def relay(client: UpstreamClient, origin: str, request: web.BaseRequest) -> web.StreamResponse:
    """The Host header is made anew, so that it cannot lead to another site on the same address."""
    url = URL(origin + request.rel_url.raw_path_qs, encoded=True)
    if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    try:
        upstream = await client.session.request(
            request.method,
            url,
            headers=end_to_end(request.headers, "host", "expect"),
            data=request.content if request.body_exists else None,
            allow_redirects=False,
            proxy=client.proxy(url),
        )
    except UPSTREAM_ERRORS as error:
        status, problem = client.explain(error, url)
        return web.Response(status=status, text=f"gateway: {problem}\n")
    response = Relayed(upstream.status, upstream.reason, end_to_end(upstream.headers))
    with suppress(*UPSTREAM_ERRORS):
        try:
            await response.prepare(request)
            async for chunk in upstream.content.iter_any():
                await response.write(chunk)
            return response
        finally:
            let_go(upstream)
    if request.transport:
        request.transport.close()  # with no final chunk, so the client sees the break
    return response
