"""The door for MCP servers over HTTP, Streamable or legacy SSE: `[/s/LABEL]/mcp/NAME`, or a server's own URL."""

import asyncio
import copy
import logging
import posixpath
import re
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Self
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from gateway.base import awake
from gateway.base.errors import suggestion
from gateway.base.redact import redact_text
from gateway.config.upstreams import path_secrets, without_path_secrets
from gateway.guard.mcp.inspector import Inspector
from gateway.policy.egress import EgressPolicy, is_local, normal_host
from gateway.proxy.client import end_to_end, let_go
from gateway.proxy.mcp import marks
from gateway.proxy.mcp.connections import Connections
from gateway.proxy.mcp.login import RESOURCE_METADATA, SERVER_METADATA, Login, same_origin
from gateway.proxy.mcp.oauth import Fetched, LoginRelay
from gateway.proxy.mcp.replies import McpReply
from gateway.proxy.pipeline import UPSTREAM_ERRORS, Pipeline
from gateway.record.exchange import Exchange, Stop
from gateway.wire import encoding, mcp
from gateway.wire.jsonio import dumps, loads

log = logging.getLogger(__name__)

_ROUTE = re.compile(
    rf"(?P<metadata>{re.escape(RESOURCE_METADATA)}|{re.escape(SERVER_METADATA)})?"
    r"(?P<base>(?:/s/(?P<label>[^/]+))?/mcp/(?P<name>[^/]+))(?P<rest>/.*)?"
)
_DISCOVERY = ("/.well-known/oauth-", "/.well-known/openid-")
_LOGIN = "login/"
_SESSION = "mcp-session-id"
_MAX_REDIRECTS = 5
_MAX_ENDPOINTS = 8  # of one legacy stream; a client uses the latest
_MAX_METADATA = 1 << 20
_LOGIN_SECONDS = 30


@dataclass
class _Legacy:
    """An open legacy stream, on which the answers to posted messages travel."""

    name: str
    url: URL
    inspector: Inspector
    reply: McpReply


@dataclass(frozen=True)
class Address:
    """What a request's URL says."""

    name: str
    token: str = ""  # of a legacy stream


@dataclass
class _Visit:
    request: web.BaseRequest
    name: str
    server: URL  # as configured
    dialled: URL | None  # the server's address at the gateway; None if the client used the server's own URL
    url: URL  # of this request
    inspector: Inspector
    legacy: _Legacy | None
    plain: bytes | None = None  # the body, once it has been judged
    opened: list[str] = field(default_factory=list)  # the legacy streams that end with this request


class McpDoor:
    def __init__(
        self, pipeline: Pipeline, connections: Connections, port: int, egress: Callable[[], EgressPolicy]
    ) -> None:
        self._pipeline = pipeline
        self._config = pipeline.config
        self._connections = connections
        self._port = port
        self._egress = egress
        self._login = Login()
        self._logins = LoginRelay(self._login, self._call, self._is_barred)
        self._legacy: dict[str, _Legacy] = {}

    def through(self, pipeline: Pipeline) -> Self:
        """The same sessions and streams, reached over another pipeline's connections."""
        door = copy.copy(self)
        door._pipeline = pipeline
        return door

    def address_of(self, url: URL) -> Address | None:
        """The configured server whose own URL this is. The query only tells apart servers that share a path."""
        path = _plain_path(url)
        query = set(url.query.items())
        parent, _, token = path.rpartition("/")
        closeness: dict[str, tuple[bool, bool, int]] = {}  # by server
        for name in self._config.mcp:
            server = self._server(name)
            if _origin(server) != _origin(url):
                continue
            server_path = _plain_path(server)
            server_query = set(server.query.items())
            if server_path.lower() == path.lower():  # many routers ignore case
                closeness[name] = server_path == path, server_query <= query, len(server_query & query)
            elif server_path == parent and token in self._legacy and self._legacy[token].name == name:
                return Address(name, token)
        return Address(max(closeness, key=closeness.__getitem__)) if closeness else None

    def serves(self, request: web.BaseRequest) -> bool:
        path = request.rel_url.raw_path
        return bool(self._config.mcp) and (path.startswith(_DISCOVERY) or _ROUTE.fullmatch(path) is not None)

    async def handle(self, request: web.BaseRequest, exchange: Exchange) -> web.StreamResponse:
        return await self._answered(request, self._route(request, exchange))

    async def handle_own(self, request: web.BaseRequest, exchange: Exchange, url: URL) -> web.StreamResponse:
        """A request for `url`, a server's own, which the forward door has read."""
        return await self._answered(request, self._route_own(request, exchange, url))

    async def _answered(self, request: web.BaseRequest, work: Awaitable[web.StreamResponse]) -> web.StreamResponse:
        try:
            return await work
        except Stop as stop:
            if stop.status >= 500:
                log.warning("MCP %s: %s", without_path_secrets(request.rel_url.raw_path)[:100], stop)
            if request.writer.output_size and request.transport:
                request.transport.close()  # with no final chunk, so the client sees the break
            error = mcp.protocol_error(None, mcp.GATEWAY_ERROR, "gateway: " + redact_text(str(stop)))
            return _json(dumps(error), stop.status)

    async def _route(self, request: web.BaseRequest, exchange: Exchange) -> web.StreamResponse:
        route = _ROUTE.fullmatch(request.rel_url.raw_path)
        if not route:
            raise Stop(404, "this path names no MCP server")
        name = unquote(route["name"])
        token = (route["rest"] or "").strip("/")
        if name not in self._config.mcp:
            known = sorted(self._config.mcp)
            raise Stop(404, f"no MCP server is named {name!r}.{suggestion(name, known)} Known: {', '.join(known)}.")
        server = self._server(name)
        if server.port == self._port and server.host in ("localhost", request.get_extra_info("sockname", [""])[0]):
            raise Stop(508, f"the MCP server {name} is this gateway itself")
        await self._admit(name)
        dialled = request.url.origin().with_path(route["base"], encoded=True)
        if route["metadata"] == SERVER_METADATA:
            if not token.startswith(_LOGIN):
                raise Stop(404, "this path names no authorisation server")
            return _json(dumps(await self._logins.server_metadata(server, dialled, token.removeprefix(_LOGIN))))
        if route["metadata"]:
            document = await self._logins.resource_metadata(server, dialled)
            if document is None:
                raise Stop(404, f"the server {name} publishes no login metadata")
            return _json(dumps(document))
        if token.startswith(_LOGIN):
            body = await self._pipeline.read(request, exchange)
            return await self._logins.step(request, body, server, dialled, token.removeprefix(_LOGIN))
        query = "&".join(filter(None, [server.raw_query_string, request.rel_url.raw_query_string]))
        url = URL(str(server.with_query(None)) + (f"?{query}" if query else ""), encoded=True)
        label = unquote(route["label"])[:200] if route["label"] else None
        return await self._visit(request, exchange, Address(name, token), url, dialled, label)

    async def _route_own(self, request: web.BaseRequest, exchange: Exchange, url: URL) -> web.StreamResponse:
        address = self.address_of(url)
        if address is None:
            raise Stop(404, "no open stream takes messages at this path")
        await self._admit(address.name)
        return await self._visit(request, exchange, address, url, None, exchange.target.label)

    def _server(self, name: str) -> URL:
        address = self._config.mcp[name]
        return URL(address, encoded=address.isascii()).with_fragment(None)

    async def _admit(self, name: str) -> None:
        if not await self._connections.admits(name, self._config.mcp[name]):
            raise Stop(403, f"the URL of the server {name} has changed. Review it with `gateway pins`.")

    async def _visit(
        self,
        request: web.BaseRequest,
        exchange: Exchange,
        address: Address,
        url: URL,
        dialled: URL | None,
        label: str | None,
    ) -> web.StreamResponse:
        name = address.name
        legacy = self._legacy.get(address.token)
        if address.token and (legacy is None or legacy.name != name):
            raise Stop(404, f"no open stream of the server {name} takes messages at this path")
        body = await self._pipeline.read(request, exchange)
        if legacy:
            url = legacy.url
            inspector = legacy.inspector
        else:
            inspector = self._connections.inspector(name, request.headers.get(_SESSION), label)
        exchange.url = str(url)
        inspector.mask([*exchange.credentials(), *path_secrets(exchange.url)])
        visit = _Visit(request, name, self._server(name), dialled, url, inspector, legacy)
        why = "the connection ended before the server answered"
        try:
            return await self._relay(visit, body)
        except Stop as stop:
            why = str(stop)
            self._unanswered(visit, why)
            raise
        except asyncio.CancelledError:
            why = "cancelled"
            raise
        finally:
            for token in visit.opened:
                del self._legacy[token]
            if visit.opened or not inspector.has_session:
                self._connections.close_later(inspector, why)

    async def _relay(self, visit: _Visit, body: bytes) -> web.StreamResponse:
        request = visit.request
        headers = end_to_end(request.headers, "host", "content-length", "expect")
        if tokens := marks.unmark_header(headers, visit.server):
            visit.inspector.mask(tokens)
        if visit.dialled and headers.get("origin", "").lower() == str(visit.dialled.origin()):
            headers["origin"] = str(visit.server.origin())
        if not (body and visit.inspector.server.is_guarded):
            return await self._forward(visit, headers, body, None)

        visit.plain = await asyncio.to_thread(self._decode, request, body)
        to_server, refusals = await visit.inspector.from_client(visit.plain, time.time())
        if refusals and to_server is None and mcp.is_unreadable(loads(refusals)):
            return _json(refusals, 400)
        if refusals and visit.legacy:
            with suppress(ConnectionError):
                await visit.legacy.reply.send(refusals)
            refusals = None
        if to_server is None:
            return _json(refusals) if refusals else web.Response(status=202)
        if to_server != visit.plain:
            body = to_server
            headers.popall("content-encoding", None)
        return await self._forward(visit, headers, body, refusals)

    async def _forward(
        self, visit: _Visit, headers: CIMultiDict[str], body: bytes, refusals: bytes | None
    ) -> web.StreamResponse:
        """`refusals` are the gateway's answers to the rest of a batch."""
        request = visit.request
        is_inspected = visit.plain is not None or not body

        def inspect_once_sent() -> None:
            nonlocal is_inspected
            if not is_inspected:
                is_inspected = True
                self._connections.later(partial(self._inspect_copy, visit, body), len(body))

        try:
            upstream = await self._send(request.method, visit.url, headers, body, inspect_once_sent)
        finally:
            inspect_once_sent()
        try:
            return await self._answer(visit, upstream, refusals)
        finally:
            let_go(upstream)
            if not upstream.ok:
                self._unanswered(visit, f"the server answered HTTP {upstream.status}")
            session = request.headers.get(_SESSION)
            if session and (upstream.status == 404 or (request.method == "DELETE" and upstream.ok)):
                self._connections.end(visit.name, session, "the session ended before the server answered")

    async def _answer(
        self, visit: _Visit, upstream: aiohttp.ClientResponse, refusals: bytes | None
    ) -> web.StreamResponse:
        request = visit.request
        headers = end_to_end(upstream.headers)
        if visit.dialled:
            self._login.readdress(headers, visit.server, visit.dialled)
        if _SESSION in headers and not visit.legacy:
            self._connections.keep(headers[_SESSION], visit.inspector)
        reply = McpReply(request, upstream, headers, visit.inspector, self._connections, self._config.max_body)
        is_guarded = visit.inspector.server.is_guarded or bool(refusals)
        may_be_legacy = request.method == "GET" and _SESSION not in request.headers
        # A policy file that guards nothing yet may be edited while the stream is open.
        may_be_guarded = request.method == "GET" and bool(self._config.policies)
        with suppress(ConnectionError):  # the client hung up
            if reply.is_stream and (is_guarded or may_be_legacy or may_be_guarded):
                await reply.by_event(refusals, partial(self._endpoint, visit, reply, upstream.url))
            elif is_guarded:
                await reply.whole(refusals)
            else:
                await reply.watched()
        return reply.response

    def _endpoint(self, visit: _Visit, reply: McpReply, base: URL, address: str) -> str:
        url = same_origin(base, address)
        if url is None:
            raise Stop(502, f"the server {visit.name} wants messages posted to another origin")
        if len(visit.opened) == _MAX_ENDPOINTS:
            del self._legacy[visit.opened.pop(0)]
        token = secrets.token_urlsafe(16)
        visit.opened.append(token)
        self._legacy[token] = _Legacy(visit.name, url, visit.inspector, reply)
        visit.inspector.has_session = True
        return f"{(visit.dialled or visit.server).raw_path.rstrip('/')}/{token}"

    def _decode(self, request: web.BaseRequest, body: bytes) -> bytes:
        if (request.charset or "utf-8").lower() not in ("utf-8", "utf8", "us-ascii"):
            raise Stop(415, "the message is not UTF-8, so it cannot be judged")
        try:
            coding = ",".join(request.headers.getall("content-encoding", ()))
            return encoding.decode(body, coding, self._config.max_body)
        except (encoding.TooLarge, encoding.Undecodable) as error:
            status = 413 if isinstance(error, encoding.TooLarge) else 415
            raise Stop(status, f"the message cannot be judged: {error}") from None

    async def _inspect_copy(self, visit: _Visit, body: bytes, at: float) -> None:
        visit.plain = await asyncio.to_thread(self._decode, visit.request, body)
        await visit.inspector.from_client(visit.plain, at)

    def _unanswered(self, visit: _Visit, why: str) -> None:
        self._connections.later(lambda _: visit.inspector.unanswered(visit.plain or b"", why))

    async def _send(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes, sent: Callable[[], None] = lambda: None
    ) -> aiohttp.ClientResponse:
        """Follows redirects itself: a client that did would leave the gateway behind."""

        async def content() -> AsyncIterator[bytes]:
            yield body
            sent()

        if body:
            headers["Content-Length"] = str(len(body))
        for _ in range(_MAX_REDIRECTS):
            try:
                upstream = await self._pipeline.client.patient_session.request(
                    method,
                    url,
                    headers=headers,
                    data=content() if body else None,
                    allow_redirects=False,
                    proxy=self._pipeline.client.proxy(url),
                )
            except UPSTREAM_ERRORS as error:
                raise Stop(*self._pipeline.client.explain(error, url)) from None
            if upstream.status // 100 != 3 or "location" not in upstream.headers:
                return upstream
            upstream.close()
            target = same_origin(url, upstream.headers["location"])
            if target is None:
                raise Stop(502, f"{url.host} redirects to another origin. If you trust it, give that URL instead.")
            url = target
        raise Stop(502, f"{url.host} redirected {_MAX_REDIRECTS} times")

    async def _call(self, method: str, url: URL, headers: CIMultiDict[str], body: bytes) -> Fetched:
        """One step of a login."""
        raw = b""
        try:
            async with awake.Timeout(_LOGIN_SECONDS), await self._send(method, url, headers, body) as upstream:
                async for chunk in upstream.content.iter_any():
                    raw += chunk
                    if len(raw) > _MAX_METADATA:
                        raise encoding.TooLarge(f"it is over {_MAX_METADATA:,} bytes")
            plain = encoding.decode(raw, upstream.headers.get("content-encoding", ""), _MAX_METADATA)
        except TimeoutError:
            raise Stop(504, f"{url.host} did not answer a step of the login in {_LOGIN_SECONDS} s") from None
        except (encoding.TooLarge, encoding.Undecodable) as error:
            raise Stop(502, f"the reply of {url.host} cannot be read: {error}") from None
        except UPSTREAM_ERRORS as error:
            raise Stop(*self._pipeline.client.explain(error, url)) from None
        return Fetched(upstream.status, CIMultiDict(upstream.headers), plain)

    def _is_barred(self, host: str, port: int) -> bool:
        if is_local(host) and port in self._config.own_ports:
            return True
        return not self._egress().by_address(host, host, port).allowed  # judged by its name alone


def _plain_path(url: URL) -> str:
    """The path, normalised as a server may do, so that no other spelling gets past the guard."""
    return posixpath.normpath("/" + url.path.lstrip("/")).rstrip("/")


def _origin(url: URL) -> tuple[str, str, int | None]:
    return url.scheme, normal_host(url.host or ""), url.port


def _json(body: bytes, status: int = 200) -> web.Response:
    return web.Response(status=status, body=body, content_type="application/json")
