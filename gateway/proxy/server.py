"""The gateway as one object: its doors, and everything behind them."""

import asyncio
import ipaddress
import logging
import os
import socket
import sqlite3
import ssl
import urllib.request
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit
from weakref import WeakSet

from aiohttp import web

from gateway.base import awake
from gateway.base.errors import UserError
from gateway.base.listening import listen
from gateway.base.units import authority
from gateway.config.options import DRAIN_SECONDS, Config
from gateway.config.upstreams import parse_target
from gateway.guard.addons import load_addons
from gateway.guard.hooks import Addon, Hooks
from gateway.guard.reviewing import Reviewer
from gateway.guard.service import Guard
from gateway.harnesses.profile import ca_variables, load_profiles, toolbox
from gateway.policy.egress import EgressPolicy
from gateway.policy.engine import Policy
from gateway.policy.reloading import Reloading
from gateway.proxy import websocket
from gateway.proxy.capacity import Capacity, Full
from gateway.proxy.client import UpstreamClient, tls_context
from gateway.proxy.forward.direct import DirectDoor
from gateway.proxy.forward.door import ForwardDoor
from gateway.proxy.forward.environment import proxy_variables
from gateway.proxy.forward.tap import Tap
from gateway.proxy.host_check import why_foreign
from gateway.proxy.http_server import http_server
from gateway.proxy.keys import Keys
from gateway.proxy.mcp.connections import Connections
from gateway.proxy.mcp.http import McpDoor
from gateway.proxy.mcp.stdio_door import stdio_door
from gateway.proxy.pipeline import Pipeline
from gateway.proxy.replay import Replay
from gateway.proxy.responses import error_response
from gateway.record.exchange import Exchange
from gateway.record.faults import Faults, describe
from gateway.record.playback import FreeWriter
from gateway.record.recorder import Recorder
from gateway.store import retention, spare_room
from gateway.store.damage import set_aside_if_damaged

log = logging.getLogger(__name__)

OWN_PREFIX = "/_gateway/"
_GRACE_SECONDS = 1  # for calls in flight at exit; the rest are recorded as aborted
_RETENTION_CHECK_SECONDS = 3600
_DISK_CHECK_SECONDS = 30


def _address(listener: socket.socket) -> tuple[str, int, str]:
    """The host, port and URL at which this machine reaches a listener."""
    host, port = listener.getsockname()[:2]
    host = "127.0.0.1" if ipaddress.ip_address(host).is_unspecified else host
    return host, port, f"http://{authority(host, port)}"


class Gateway:
    """`async with Gateway(config) as gateway:` serves at `gateway.url`, and writes everything pending on exit."""

    def __init__(self, config: Config, addons: Sequence[Addon] = ()) -> None:
        self.config = config
        self.faults = Faults()
        self.capacity = Capacity(self.faults)
        self.keys = Keys() if config.sandbox else None
        self.profiles = load_profiles(config.home)
        self._ca_variables = ca_variables(self.profiles)
        self.addons = [*load_addons(config.addons, config.options), *addons]
        # An editor that saves by renaming lifts a sandbox's protection of the file, so there it is read only once.
        self._policies = Reloading(
            config.policies, toolbox(self.profiles), log.warning, config.own_policy, follow=not config.sandbox
        )
        if config.sandbox:
            bound_hosts = [host for hosts in self.policy.sandbox.secrets.values() for host in hosts]
            config.intercept = [*config.intercept, *bound_hosts]
        self._replay = None if config.replay is None else Replay(config, config.replay)
        self.proxy_url: str | None = None
        self.mcp_link: Path | None = None  # where the wrapped MCP servers of a run reach its guard
        self.pages: Callable[[web.BaseRequest], Awaitable[web.Response]] | None = None  # the dashboard
        self._listener: socket.socket | None = None
        self._proxy_listener: socket.socket | None = None
        self._tap: Tap | None = None
        self._forward: ForwardDoor | None = None
        self._stack = AsyncExitStack()
        self._handlers: WeakSet[asyncio.Task[object]] = WeakSet()

    def serve_on(self, listener: socket.socket, proxy_listener: socket.socket | None, tap: Tap | None) -> None:
        """Before it starts: use these sockets, a sealed network's or a service's, in place of its own."""
        self._listener = listener
        self._proxy_listener = proxy_listener
        self._tap = tap

    @property
    def policy(self) -> Policy:
        return self._policies.current()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            listener, proxy_listener = self._listen(stack)
            self._refuse_loops()
            await self._start_recorder(stack)
            tls = tls_context(self.config.ca_file, self._ca_variables)
            await self._start_pipeline(stack, tls)
            await self._open_mcp_doors(stack)
            self._server = http_server(self._handle)
            runner = web.ServerRunner(self._server, shutdown_timeout=_GRACE_SECONDS)
            await runner.setup()
            stack.push_async_callback(self._wait_for_handlers)
            stack.push_async_callback(runner.cleanup)
            self._site = web.SockSite(runner, listener, backlog=2048)
            await self._site.start()
            stack.callback(asyncio.create_task(self._keep_spare_room()).cancel)
            if self.config.retention and self.config.replay is None:
                stack.callback(asyncio.create_task(self._keep_retention(self.config.retention)).cancel)
            if proxy_listener:
                await self._open_forward_doors(stack, proxy_listener, tls)
            self._stack = stack.pop_all()
        return self

    def _listen(self, stack: AsyncExitStack) -> tuple[socket.socket, socket.socket | None]:
        config = self.config
        listener = stack.enter_context(self._listener or listen(config.host, config.port))
        self._host, self.port, self.url = _address(listener)
        config.own_ports = [self.port]
        proxy_listener = self._proxy_listener
        if proxy_listener is None and config.proxy_port is not None:
            proxy_listener = listen(config.host, config.proxy_port, "--proxy-port")
        if proxy_listener:
            _, proxy_port, self.proxy_url = _address(stack.enter_context(proxy_listener))
            config.own_ports.append(proxy_port)
        return listener, proxy_listener

    async def _start_recorder(self, stack: AsyncExitStack) -> None:
        hooks = Hooks(self.addons, self.faults)
        stack.push_async_callback(asyncio.to_thread, hooks.close)
        self._replace_damaged_store()
        self.recorder = Recorder(self.config, self.profiles, self.faults)
        stack.push_async_callback(asyncio.to_thread, self.recorder.close)
        if hooks.has_addon_for("recorded"):
            self.recorder.listeners.append(hooks.recorded)
        if self._replay:
            self.recorder.writer = FreeWriter(self.recorder.writer.db, self.config.bodies)
        await asyncio.wrap_future(self.recorder.ready)

    async def _start_pipeline(self, stack: AsyncExitStack, tls: ssl.SSLContext) -> None:
        client = UpstreamClient(tls, self.config.timeout, keys=None if self._replay else self.keys)
        stack.push_async_callback(client.close)
        reviewer = None if self._replay else Reviewer(client.complete, self.recorder, self.faults)
        policy = self._policies.current
        guard = Guard(self.config, policy, self.profiles, self.addons, self.recorder, self.faults, reviewer)
        stack.push_async_callback(asyncio.to_thread, guard.close)
        self.pipeline = Pipeline(self.config, client, guard, self.recorder, self.faults)
        if self._replay:
            self.pipeline.replay = await stack.enter_async_context(self._replay)

    async def _open_mcp_doors(self, stack: AsyncExitStack) -> None:
        context = self.pipeline.guard.mcp
        self._connections = Connections(context)
        stack.push_async_callback(self._connections.close)
        self._mcp = McpDoor(self.pipeline, self._connections, self.port, self.egress)
        if self.config.run:
            self.mcp_link = await stack.enter_async_context(stdio_door(context, self.profiles))

    async def _open_forward_doors(self, stack: AsyncExitStack, listener: socket.socket, tls: ssl.SSLContext) -> None:
        base_address = (self._host, self.port)
        base_handler = partial(self._handle, forwarded=True)
        self._forward = ForwardDoor(
            self.pipeline, self._mcp, self.capacity, self.egress, tls, base_address, base_handler, self._tap
        )
        stack.push_async_callback(self._forward.close)
        await self._forward.start(listener, self._ca_variables)
        if self._tap:
            direct = DirectDoor(self._tap, self._forward, self.egress)
            stack.push_async_callback(direct.close)
            await direct.start()

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def drain(self) -> None:
        """Give up the ports, so that another gateway can have them, and wait for the calls in flight."""
        await self._site.stop()
        if self._forward:
            self._forward.stop_accepting()
        await asyncio.sleep(0.1)  # for the request of a connection that has just been accepted
        self._server.pre_shutdown()  # a connection that is kept alive ends after its call
        with suppress(TimeoutError):
            async with awake.Timeout(DRAIN_SECONDS):
                while self.pipeline.in_flight:
                    await asyncio.sleep(0.05)

    async def _keep_spare_room(self) -> None:
        while True:
            await asyncio.to_thread(spare_room.keep, self.config.home)
            await asyncio.sleep(_DISK_CHECK_SECONDS)

    async def _keep_retention(self, seconds: float) -> None:
        while True:
            try:
                await asyncio.to_thread(retention.apply, self.config.home, seconds)
            except (sqlite3.Error, UserError) as error:
                self.faults.report("retention", f"Old sessions could not be deleted: {error}")
            await asyncio.sleep(_RETENTION_CHECK_SECONDS)

    async def flush(self) -> None:
        """Wait until every finished call, and every connection so far, is in the store."""
        await asyncio.sleep(0)
        if self._forward:
            self._forward.ledger.refresh()
        await self._connections.flush()
        await asyncio.to_thread(self.recorder.flush)

    def intercept(self, hosts: Sequence[str]) -> None:
        """Open tunnels to these hosts too. A child trusts that only if its environment is made afterwards."""
        if self._forward and hosts:
            self.config.intercept = [*self.config.intercept, *hosts]
            self._forward.load_intercepts(self._ca_variables)

    def child_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """What to add to `env` so that a child goes through the forward door."""
        if not (self._forward and self.proxy_url):
            return {}
        bundle = self._forward.authority.bundle(env) if self._forward.authority else None
        # A sealed child has a loopback of its own, where its test servers are.
        direct = self.config.has_own_network and not self.policy.egress.allows_loopback
        return proxy_variables(
            self.url, self.proxy_url, bundle, direct_loopback=direct, ca_variables=self._ca_variables
        )

    def _replace_damaged_store(self) -> None:
        """A policy's budgets, pins and denials live in the store, so under one a fresh start is the user's choice."""
        config = self.config
        if config.policies or config.own_policy or config.replay is not None:
            return
        if moved := set_aside_if_damaged(config.home):
            self.faults.report("store", f"The store was damaged. It is kept as {moved}, and a new one was started.")

    def egress(self) -> EgressPolicy:
        """The policy's egress rules, as this run's seal or sandbox narrows them."""
        egress = self.policy.egress
        if self.config.sandbox:
            egress = egress.sandboxed()
        return egress.sealed() if self.config.sealed else egress

    def _refuse_loops(self) -> None:
        if self.proxy_url and not self.config.has_own_network:
            own = urlsplit(self.proxy_url)
            for scheme, proxy in urllib.request.getproxies().items():
                named = proxy.rstrip("/").rpartition("/")[2].rpartition("@")[2]
                if scheme != "no" and named in (own.netloc, f"localhost:{own.port}"):
                    raise UserError(f"{scheme.upper()}_PROXY names this gateway itself. Unset it for the gateway.")
        for upstream in self.config.upstreams.values():
            address = urlsplit(upstream.origin)
            if address.port == self.port and address.hostname in ("localhost", urlsplit(self.url).hostname):
                raise UserError(f"The upstream {upstream.url} is this gateway itself. Give the provider's address.")

    async def _wait_for_handlers(self) -> None:
        """aiohttp cancels them and goes on, but one may still need the store, to withdraw its question."""
        if self._handlers:
            await asyncio.wait(set(self._handlers), timeout=_GRACE_SECONDS)

    async def _handle(self, request: web.BaseRequest, forwarded: bool = False) -> web.StreamResponse:
        if task := asyncio.current_task():
            self._handlers.add(task)
        exchange = Exchange(request.method, parse_target(request.raw_path), request.headers)
        try:
            if problem := why_foreign(request, [self._host, *self.config.allow_hosts], self.config.allow_origins):
                return error_response(exchange, 403, problem)
            if (exchange.target.path + "/").startswith(OWN_PREFIX):
                if forwarded and exchange.target.path != OWN_PREFIX + "health":
                    return error_response(exchange, 403, "the gateway's pages are not served through its proxy")
                return await self._own_page(request, exchange)
            with self.capacity:
                if self._mcp.serves(request):
                    if request.method == "POST":  # a GET only waits for what the server may say
                        self.pipeline.in_flight.add(exchange)
                    return await self._mcp.handle(request, exchange)
                if websocket.is_upgrade(request):
                    return await websocket.relay(self.pipeline, request, exchange)
                return await self.pipeline.relay(request, exchange)
        except Full as full:
            return full.mcp_response(exchange) if self._mcp.serves(request) else full.response(exchange)
        except Exception as error:
            fault = f"A request failed inside the gateway: {describe(error)}"
            self.faults.report("relay", fault, exchange.credentials())
            if request.writer.output_size:
                raise
            return error_response(exchange, 502, f"internal fault ({type(error).__name__})", retry=True)
        finally:
            self.pipeline.in_flight.discard(exchange)

    async def _own_page(self, request: web.BaseRequest, exchange: Exchange) -> web.StreamResponse:
        if exchange.target.path != OWN_PREFIX + "health":
            if self.pages:
                return await self.pages(request)
            return error_response(exchange, 401, "no dashboard is served here")
        recorder = self.recorder
        health = {
            "status": "ok",
            "pid": os.getpid(),
            "calls": recorder.recorded,
            "unrecognised": recorder.unrecognised,
            "pending": recorder.pending,
            "lost": recorder.lost,
            "faults": dict(self.faults.counts),
            "proxy_url": self.proxy_url,
            "ca_bundle": self._forward and self._forward.ca_bundle,
            "upstreams": list(self.config.upstreams),
        }
        return web.json_response(health)
