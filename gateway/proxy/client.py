"""Connections to upstreams: pooled, verified, and through the user's own proxy and certificate authority."""

import asyncio
import errno
import os
import ssl
import urllib.request
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import aiohttp
import certifi
from aiohttp.abc import AbstractResolver, AbstractStreamWriter
from aiohttp.connector import Connection
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from gateway.base import awake
from gateway.base.errors import UserError
from gateway.meter.catalogue import Stamp, stamp
from gateway.proxy.keys import Keys
from gateway.record.exchange import Exchange

_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_HOP_BY_HOP = (
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("proxy-connection", "proxy-authenticate", "proxy-authorization"),
)
_WRITTEN_AT_ONCE = 1 << 20
_CONNECT_SECONDS = 30
_IDLE_SECONDS = 50  # under the minute after which load balancers commonly drop a quiet connection


def end_to_end(headers: CIMultiDictProxy[str] | CIMultiDict[str], *also: str) -> CIMultiDict[str]:
    """The headers that a proxy passes on, in their order."""
    kept = CIMultiDict(headers)
    named = [name.strip() for value in headers.getall("connection", ()) for name in value.split(",")]
    for name in (*_HOP_BY_HOP, *named, *also):
        kept.popall(name, None)
    return kept


def let_go(response: aiohttp.ClientResponse) -> None:
    """Its connection is used again only if the whole reply has come."""
    if response.content.at_eof():
        response.release()
    else:
        response.close()


def tls_context(ca_file: Path | None, variables: Sequence[str] = ()) -> ssl.SSLContext:
    """Trusts what any harness on this machine would: the system, certifi, the usual variables and these."""
    names = (*_CA_VARIABLES, *variables)
    named = {os.environ[name]: name for name in names if os.path.isfile(os.environ.get(name, ""))}
    if ca_file:
        named[str(ca_file)] = "ca_file"
    system = ssl.get_default_verify_paths()
    versions = tuple(map(stamp, map(Path, filter(None, (system.cafile, system.capath, *named)))))
    return _trusting(tuple(named.items()), versions)


@lru_cache(maxsize=1)  # loading takes a tenth of a second, and an experiment starts a gateway for each trial
def _trusting(named: tuple[tuple[str, str], ...], versions: tuple[Stamp | None, ...]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    # Corporate authorities often fail Python 3.13's stricter checks of form, which no harness applies.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_verify_locations(certifi.where())
    for path, source in named:
        try:
            context.load_verify_locations(path)
        except OSError as error:
            cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise UserError(f"Cannot use {path} ({source}) as a certificate authority: {cause}.") from None
    return context


class UpstreamClient:
    def __init__(
        self, tls: ssl.SSLContext, timeout: float, resolver: AbstractResolver | None = None, keys: Keys | None = None
    ) -> None:
        self.keys = keys
        self._timeout = timeout
        self._proxies = urllib.request.getproxies()
        self._cached_proxy = lru_cache(maxsize=256)(self._proxy_for)
        self._connector = aiohttp.TCPConnector(
            limit=0, ssl=tls, keepalive_timeout=_IDLE_SECONDS, resolver=resolver, use_dns_cache=resolver is None
        )
        self.session = self._session(inner=[self._limit_silence])
        self.patient_session = self._session()  # for MCP: a stream may rightly stay silent for hours
        self._sockets: aiohttp.ClientSession | None = None

    def socket_session(self, middleware: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """For WebSockets, which may rightly stay silent between calls."""
        self._sockets = self._sockets or self._session(outer=[middleware])
        return self._sockets

    async def complete(self, exchange: Exchange) -> None:
        """Make a call of the gateway's own, and fill in its reply. A redirect would take the key elsewhere."""
        url = URL(exchange.url, encoded=True)
        proxy = self._cached_proxy(url.scheme, url.host or "", url.port)
        async with self.session.post(
            url, data=exchange.request, headers=exchange.headers, proxy=proxy, allow_redirects=False
        ) as response:
            exchange.status = response.status
            exchange.reply_headers = response.headers
            async for chunk in response.content.iter_any():
                exchange.received(chunk)
        exchange.ending = "complete"

    async def close(self) -> None:
        await self._connector.close()

    async def _limit_silence(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """aiohttp's own `sock_read` would take a laptop's sleep for the upstream's silence."""
        async with awake.Timeout(self._timeout):
            response = await send(request)
        if response.connection:  # else the whole reply has come
            _fail_when_silent(response.content, response.connection, self._timeout)
        return response

    def _session(
        self, outer: Sequence[aiohttp.ClientMiddlewareType] = (), inner: Sequence[aiohttp.ClientMiddlewareType] = ()
    ) -> aiohttp.ClientSession:
        """The middlewares go around the one that fills in keys."""
        keys = [self.keys.exchange] if self.keys else []
        return aiohttp.ClientSession(
            connector=self._connector,
            middlewares=(*outer, *keys, *inner),
            timeout=aiohttp.ClientTimeout(total=None, connect=min(self._timeout / 2, _CONNECT_SECONDS)),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
            auto_decompress=False,
            max_line_size=65536,
            max_field_size=65536,
        )

    def _proxy_for(self, scheme: str, host: str, port: int | None) -> URL | None:
        """aiohttp's trust_env would do this too, but it also adds logins from ~/.netrc, in a thread, on every call."""
        proxy = self._proxies.get(scheme) or self._proxies.get("all")
        if not proxy or urllib.request.proxy_bypass(f"{host}:{port}"):
            return None
        url = URL(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme not in ("http", "https"):
            raise aiohttp.ClientError(f"the environment names a {url.scheme} proxy; only HTTP proxies are supported")
        return url

    def proxy(self, url: URL) -> URL | None:
        return self._cached_proxy(url.scheme, url.raw_host or "", url.port)

    def explain(self, error: BaseException, url: URL) -> tuple[int, str]:
        """A status and a sentence for a failed upstream call. Never the error's own text where that quotes the URL."""
        host = f"the upstream {url.host}:{url.port}"
        match error:
            case aiohttp.ConnectionTimeoutError():
                return 504, f"timed out connecting to {host}"
            case TimeoutError():
                return 504, f"timed out: {host} sent nothing for {self._timeout:g} s"
            case aiohttp.ClientProxyConnectionError():
                return (
                    502,
                    f"cannot connect to the proxy {error.host}:{error.port} on the way to {host}: {_cause(error)}",
                )
            case aiohttp.ClientHttpProxyError():
                return 502, f"the proxy answered {error.status} when asked for {host}"
            case aiohttp.ClientConnectorCertificateError():
                reason = getattr(error.certificate_error, "verify_message", "verification failed")
                return (
                    502,
                    f"the TLS certificate of {host} is not trusted ({reason}); give its authority with --ca-file",
                )
            case aiohttp.ClientSSLError():
                return 502, f"the TLS handshake with {host} failed: {getattr(error.os_error, 'reason', 'error')}"
            case aiohttp.ClientConnectorDNSError():
                return 502, f"cannot resolve the name of {host}: {error.os_error.strerror}"
            case aiohttp.ClientConnectorError():
                return 502, f"cannot connect to {host}: {_cause(error)}"
            case aiohttp.ClientPayloadError():
                return 502, f"{host} closed the connection in the middle of its reply"
            case aiohttp.ClientResponseError():
                return 502, f"{host} sent a reply that is not valid HTTP"
            case aiohttp.ClientConnectionError() | OSError():
                return 502, f"{host} closed the connection before it had replied"
            case aiohttp.InvalidURL():
                return 502, f"the address of {host} or of its proxy is not valid"
        return 502, f"cannot call {host}: {error}"


def _fail_when_silent(body: aiohttp.StreamReader, connection: Connection, seconds: float) -> None:
    def progress() -> object:
        is_held_back = connection.transport and not connection.transport.is_reading()  # by a slow client
        return object() if is_held_back else body.total_bytes

    countdown = awake.Countdown(seconds, lambda: body.set_exception(TimeoutError()), progress)
    connection.add_callback(countdown.cancel)


def _cause(error: aiohttp.ClientConnectorError) -> str:
    code = error.os_error.errno or 0
    return os.strerror(code).lower() if code in errno.errorcode else "connection failed"


def payload_of(body: bytes) -> aiohttp.Payload:
    return aiohttp.BytesPayload(body) if len(body) < _WRITTEN_AT_ONCE else _SlicedPayload(body)


class _SlicedPayload(aiohttp.Payload):
    """aiohttp's own payloads copy a large body, or write all of it before another stream gets a turn."""

    def __init__(self, body: bytes) -> None:
        super().__init__(body)
        self._body = body

    @property
    def size(self) -> int:
        return len(self._body)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self._body.decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        for start in range(0, len(self._body), _WRITTEN_AT_ONCE):
            await writer.write(memoryview(self._body)[start : start + _WRITTEN_AT_ONCE])
            await asyncio.sleep(0)
