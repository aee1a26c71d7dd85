"""Judging a destination, and reaching it: directly or through the user's own proxy."""

import asyncio
import base64
import os
import re
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field

import aiohappyeyeballs
import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from gateway.base import awake
from gateway.base.units import authority
from gateway.policy.egress import Decision, EgressPolicy, as_address, normal_host
from gateway.proxy.client import UpstreamClient
from gateway.proxy.forward.streams import Stream
from gateway.store.egress import Connection

_CONNECT_SECONDS = 30
_NAME = re.compile(r"(?=.{1,253}$)[a-z\d_-]{1,63}(\.[a-z\d_-]{1,63})*")


class Refusal(Exception):
    """The door answers with this status and message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def body(self) -> bytes:
        return f"gateway: {self}\n".encode(errors="replace")


def canonical(host: str) -> str:
    """One spelling for each host: it is what gets judged, dialled and recorded."""
    name = normal_host(host)
    if address := as_address(name):
        return str(address)
    if not _NAME.fullmatch(name):
        raise Refusal(400, f"{host[:100]!r} is not a host name")
    return name


def origin(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://{authority(host, port)}".removesuffix(":443" if scheme == "https" else ":80")


def login(proxy: URL) -> str | None:
    pair = f"{proxy.user or ''}:{proxy.password or ''}"
    return None if pair == ":" else "Basic " + base64.b64encode(pair.encode()).decode()


@dataclass(slots=True)
class Route:
    host: str
    port: int
    proxy: URL | None = None
    addresses: list[str] = field(default_factory=list)  # all allowed; empty when the user's proxy looks the name up


class JudgedResolver(aiohttp.ThreadedResolver):
    """Gives the pipeline the addresses that were judged: a second lookup could answer differently."""

    def __init__(self) -> None:
        super().__init__()
        self.judged: dict[tuple[str, int], list[str]] = {}

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        if addresses := self.judged.get((host, port)):
            return [
                ResolveResult(hostname=host, host=address, port=port, family=_family(address), proto=0, flags=0)
                for address in addresses
            ]
        return await super().resolve(host, port, family)  # the user's proxy


class Dialer:
    def __init__(
        self, policy: Callable[[], EgressPolicy], client: UpstreamClient, tls: ssl.SSLContext, own: tuple[str, int]
    ) -> None:
        self._policy = policy
        self._client = client
        self._tls = tls
        self._own = own

    def is_base_url(self, host: str, port: int) -> bool:
        return port == self._own[1] and host in (self._own[0], "localhost")

    async def judge(self, row: Connection, scheme: str) -> Route:
        """Sets the row's verdict. Raises Refusal."""
        policy = self._policy()
        route = Route(row.host, row.port)
        named = policy.by_name(row.host, row.port)
        # Until its addresses are known, a name stands as it would with no address rules.
        _decide(row, named or policy.by_address(row.host, row.host, row.port), final=named is not None)
        try:
            route.proxy = self._client.proxy(URL(f"{scheme}://{authority(row.host, row.port)}"))
        except (aiohttp.ClientError, ValueError):
            raise Refusal(502, "the proxy in the gateway's environment is not a valid HTTP proxy") from None
        if route.proxy and named:
            return route
        resolved = await _resolve(row.host, row.port)
        decisions = {address: policy.by_address(row.host, address, row.port) for address in resolved}
        route.addresses = [address for address, decision in decisions.items() if decision.allowed]
        denials = [decision for decision in decisions.values() if not decision.allowed]
        # A name's other addresses often lead to the same machine, so one in a denied range denies the name.
        outright = [denial for denial in denials if denial.rule != policy.default_rule or not route.addresses]
        if outright:
            _decide(row, outright[0])
        if any(self.is_base_url(address, row.port) for address in route.addresses):
            _decide(row, Decision(False, "another name for the gateway itself"))
        _decide(row, decisions[route.addresses[0]])
        return route

    async def dial(self, route: Route, tls: bool = False, tunnel: bool = True) -> Stream:
        """Without `tunnel`, a route through the user's proxy ends at that proxy. Raises Refusal."""
        target = authority(route.host, route.port)
        where = f"the proxy {route.proxy.host}:{route.proxy.port} on the way to {target}" if route.proxy else target
        stream = None
        try:
            async with awake.Timeout(_CONNECT_SECONDS):
                stream = await self._connect(route)
                if route.proxy and tunnel:
                    await _ask_for_tunnel(stream, route, route.proxy)
                if tls:
                    where = target
                    await stream.writer.start_tls(self._tls, server_hostname=route.host)
                return stream
        except BaseException as error:
            if stream:
                stream.close()
            if isinstance(error, OSError | EOFError | asyncio.LimitOverrunError):
                raise _explain(error, where) from None
            raise

    async def _connect(self, route: Route) -> Stream:
        if proxy := route.proxy:
            tls = self._tls if proxy.scheme == "https" else None
            return Stream(*await asyncio.open_connection(proxy.host, proxy.port, ssl=tls))
        choices = [(_family(ip), socket.SOCK_STREAM, 0, "", (ip, route.port)) for ip in route.addresses]
        sock = await aiohappyeyeballs.start_connection(choices, happy_eyeballs_delay=0.25)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return Stream(*await asyncio.open_connection(sock=sock))


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _decide(row: Connection, decision: Decision, final: bool = True) -> None:
    row.verdict = "allow" if decision.allowed else "deny"
    row.rule = decision.rule
    if final and not decision.allowed:
        raise Refusal(403, f"{authority(row.host, row.port)} is denied by the rule: {decision.rule}")


async def _resolve(host: str, port: int) -> list[str]:
    if as_address(host):
        return [host]
    try:
        answers = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise Refusal(502, f"cannot resolve {host}: {error.strerror}") from None
    return list(dict.fromkeys(canonical(str(address[0])) for *_, address in answers))


async def _ask_for_tunnel(stream: Stream, route: Route, proxy: URL) -> None:
    target = authority(route.addresses[0] if route.addresses else route.host, route.port)
    header = f"Proxy-Authorization: {login(proxy)}\r\n" if login(proxy) else ""
    stream.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{header}\r\n".encode())
    status = re.match(rb"HTTP/\S+ (\d{3})", await stream.reader.readuntil(b"\r\n\r\n"))
    if not status or not status[1].startswith(b"2"):
        answer = status[1].decode() if status else "something other than HTTP"
        raise Refusal(502, f"the proxy {proxy.host}:{proxy.port} answered {answer} when asked for {target}")


def _explain(error: Exception, where: str) -> Refusal:
    match error:
        case TimeoutError():
            return Refusal(504, f"timed out connecting to {where}")
        case ssl.SSLCertVerificationError():
            advice = "give its authority with --ca-file"
            return Refusal(502, f"the TLS certificate of {where} is not trusted ({error.verify_message}); {advice}")
        case ssl.SSLError():
            return Refusal(502, f"the TLS handshake with {where} failed: {error.reason}")
        case socket.gaierror():
            return Refusal(502, f"cannot resolve {where}: {error.strerror}")
        case OSError(errno=int(code)):
            return Refusal(502, f"cannot connect to {where}: {os.strerror(code).lower()}")
    return Refusal(502, f"cannot connect to {where}")
