"""The door for wrapped stdio servers: the guard's end of a link."""

import asyncio
import json
import logging
import socket
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from gateway.base import paths
from gateway.base.errors import UserError
from gateway.base.redact import credentials_in, redact_text
from gateway.config.options import load_config
from gateway.guard.judge import Judge
from gateway.guard.mcp.history import McpHistory
from gateway.guard.mcp.inspector import Inspector
from gateway.guard.mcp.server import McpGuard, Server
from gateway.harnesses.profile import Profile, load_profiles, toolbox
from gateway.meter.tokens import Counter
from gateway.policy import Policy
from gateway.policy.reloading import Reloading
from gateway.proxy.mcp.link import HEADER, Hello, Kind, Welcome, absolute_spec
from gateway.record.faults import Faults, describe
from gateway.store.mcp import SideStore

log = logging.getLogger(__name__)

_GRACE_SECONDS = 1  # for wrappers whose harness has just ended


@asynccontextmanager
async def link_door(guard: McpGuard, profiles: Mapping[str, Profile]) -> AsyncIterator[Path | None]:
    """Serve wrappers at a socket that only the user can reach. Where there can be none, each runs alone."""
    links: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(_Link(reader, writer).serve(guard, profiles))
        links.add(task)
        task.add_done_callback(links.discard)

    with tempfile.TemporaryDirectory(prefix="gateway-") as folder:
        path = Path(folder) / "mcp"
        try:
            server = await asyncio.start_unix_server(accept, path)
        except (OSError, AttributeError) as error:  # the second, on Windows
            log.debug("Wrapped MCP servers will run alone: %s", describe(error))
            yield None
            return
        try:
            yield path
        finally:
            server.close()
            if links:
                await asyncio.wait(links, timeout=_GRACE_SECONDS)
            for task in links:
                task.cancel()
            await asyncio.gather(*links, return_exceptions=True)


async def serve_alone(link: socket.socket) -> None:
    """Be the guard of one wrapper, in its own process."""
    await _Link(*await asyncio.open_connection(sock=link)).serve_alone()


class _Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._deliveries: set[asyncio.Task[None]] = set()  # of client messages; all but the newest are being held

    async def serve(self, guard: McpGuard, profiles: Mapping[str, Profile]) -> None:
        async with self._refusing_on_error():
            await self._serve(guard, profiles)

    async def serve_alone(self) -> None:
        async with self._refusing_on_error():
            config = load_config(paths.home())
            config.policies = []  # each wrapper names its own
            faults = Faults()
            with closing(SideStore(config.home)) as store:
                judge = Judge([], store, attended=False, faults=faults)
                # The estimator: the vocabulary would cost each wrapped server 80 MB.
                guard = McpGuard(config, cache(Policy), judge, McpHistory(), store, Counter(), faults)
                await self._serve(guard, None)

    @asynccontextmanager
    async def _refusing_on_error(self) -> AsyncIterator[None]:
        try:
            yield
        except (asyncio.IncompleteReadError, ConnectionError):
            pass  # the wrapper was killed
        except Exception as error:
            log.debug("A wrapped server lost its guard:", exc_info=True)
            self._send(Kind.REFUSED, (str(error) if isinstance(error, UserError) else describe(error)).encode())
        finally:
            self._writer.close()
            with suppress(ConnectionError):
                await self._writer.wait_closed()

    async def _serve(self, guard: McpGuard, profiles: Mapping[str, Profile] | None) -> None:
        hello: Hello = json.loads((await self._receive())[2])
        server = Server(hello["name"], await asyncio.to_thread(_guard_for, hello, guard, profiles))
        inspector = Inspector(server, hello["label"], has_session=True)
        credentials = credentials_in(hello["env"])
        inspector.mask(credentials)
        await _pin_command(server, [redact_text(word, credentials) for word in hello["command"]])
        policy = server.guard.policy()
        if policy.needs_history:
            guard.history.keep_model_history()
        if policy.injections:
            names = ", ".join(injection.rule.id for injection in policy.injections)
            log.warning("Injection is ON for %s: %s.", server.name, names)
        # A policy file that guards nothing yet may be edited while the server runs.
        guards = bool(server.guard.config.policies) or server.is_guarded
        welcome = Welcome(guards=guards, pass_env=server.rules.pass_env if server.rules.cleans_env else None)
        self._send(Kind.WELCOME, json.dumps(welcome).encode())
        try:
            await self._relay(inspector)
        finally:
            for task in self._deliveries:
                task.cancel()
            await asyncio.gather(*self._deliveries, return_exceptions=True)
            inspector.close("the server ended before it answered")

    async def _relay(self, inspector: Inspector) -> None:
        while True:
            kind, at, data = await self._receive()
            match kind:
                case Kind.FROM_CLIENT:
                    await self._from_client(inspector, data, at)
                case Kind.FROM_SERVER:
                    self._send_line(Kind.TO_CLIENT, await inspector.from_server(data, at), data)
                case Kind.COPY_FROM_CLIENT:
                    await inspector.from_client(data, at)
                case Kind.COPY_FROM_SERVER:
                    await inspector.from_server(data, at)
                case Kind.CLIENT_ENDED:
                    deliveries = asyncio.gather(*self._deliveries, return_exceptions=True)
                    deliveries.add_done_callback(lambda _: self._send(Kind.END_SERVER_INPUT))
                case _:
                    return
            await self._writer.drain()

    async def _from_client(self, inspector: Inspector, data: bytes, at: float) -> None:
        """Messages keep their order, except that none waits behind a call that a person is being asked about."""
        may_go_on = asyncio.Event()

        async def deliver() -> None:
            delivery = await inspector.from_client(data, at, on_hold=may_go_on.set)
            self._send_line(Kind.TO_SERVER, delivery.to_server, data)
            self._send_line(Kind.TO_CLIENT, delivery.to_client, data)

        task = asyncio.create_task(deliver())
        self._deliveries.add(task)
        task.add_done_callback(self._deliveries.discard)
        task.add_done_callback(lambda _: may_go_on.set())
        await may_go_on.wait()
        if task.done():
            task.result()

    async def _receive(self) -> tuple[int, float, bytes]:
        kind, at, size = HEADER.unpack(await self._reader.readexactly(HEADER.size))
        return kind, at, await self._reader.readexactly(size)

    def _send_line(self, kind: Kind, message: bytes | None, original: bytes) -> None:
        if message is not None:
            self._send(kind, message if message is original else message + b"\n")

    def _send(self, kind: Kind, data: bytes = b"") -> None:
        if not self._writer.is_closing():
            self._writer.write(HEADER.pack(kind, 0, len(data)) + data)


def _guard_for(hello: Hello, guard: McpGuard, profiles: Mapping[str, Profile] | None) -> McpGuard:
    """The gateway's guard, with whatever the wrapper's own flags say otherwise."""
    config = replace(guard.config, run=guard.config.run or hello["run"], bodies=guard.config.bodies and hello["bodies"])
    if hello["workspace"]:
        config.workspace = Path(hello["workspace"])
    if hello["policies"] in ([], [absolute_spec(spec) for spec in config.policies]):
        config.dry_run = config.dry_run or hello["dry_run"]
        if config.policies:
            return replace(guard, config=config)
    else:
        config.dry_run = hello["dry_run"]
    config.policies = list(dict.fromkeys([*load_config(config.home).policies, *hello["policies"]]))
    if not config.policies:
        return replace(guard, config=config)
    policy = Reloading(config.policies, toolbox(profiles or load_profiles(config.home)), log.warning)
    return replace(guard, config=config, policy=policy.current)


async def _pin_command(server: Server, command: list[str]) -> None:
    is_pinned = await asyncio.to_thread(server.pins.launch, command, server.holds_changes)
    if server.holds_changes and not is_pinned:
        problem = f"The command of the server {server.name} has changed, so it was not started."
        raise UserError(f"{problem} Review it with `gateway pins`.")
