"""The door for wrapped stdio servers: the guard's end of the socket to a wrapper."""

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
from gateway.config.options import Config, load_config
from gateway.guard.judge import Judge
from gateway.guard.mcp.history import McpHistory
from gateway.guard.mcp.inspector import Inspector
from gateway.guard.mcp.server import McpContext, ServerState
from gateway.harnesses.profile import Profile, load_profiles, toolbox
from gateway.meter.tokens import Counter
from gateway.policy.engine import Policy
from gateway.policy.reloading import Reloading
from gateway.proxy.mcp.stdio_frames import HEADER, MAX_FRAME, FrameKind, Hello, Welcome, absolute_spec
from gateway.record.faults import Faults, describe
from gateway.store.side_store import SideStore

log = logging.getLogger(__name__)

_GRACE_SECONDS = 1  # for wrappers whose harness has just ended


@asynccontextmanager
async def stdio_door(context: McpContext, profiles: Mapping[str, Profile]) -> AsyncIterator[Path | None]:
    """Serve wrappers at a socket that only the user can reach. Yields None if no socket can be made."""
    links: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(_Link(reader, writer).serve(context, profiles))
        links.add(task)
        task.add_done_callback(links.discard)

    with tempfile.TemporaryDirectory(prefix="gateway-") as folder:
        path = Path(folder) / "mcp"
        try:
            server = await asyncio.start_unix_server(accept, path)
        except (OSError, AttributeError) as error:  # Windows has no start_unix_server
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
        self._deliveries: set[asyncio.Task[None]] = set()  # of client messages, held or under way

    async def serve(self, context: McpContext, profiles: Mapping[str, Profile]) -> None:
        async with self._refusing_on_error():
            await self._serve(context, profiles)

    async def serve_alone(self) -> None:
        async with self._refusing_on_error():
            config = load_config(paths.home())
            config.policies = []  # each wrapper names its own
            faults = Faults()
            with closing(SideStore(config.home, faults.report)) as store:
                judge = Judge([], store, config, faults)
                # The estimator: the vocabulary would cost each wrapped server 80 MB.
                context = McpContext(config, cache(Policy), judge, McpHistory(), store, Counter(), faults)
                await self._serve(context, None)

    @asynccontextmanager
    async def _refusing_on_error(self) -> AsyncIterator[None]:
        try:
            yield
        except (asyncio.IncompleteReadError, ConnectionError):
            pass  # the wrapper was killed
        except Exception as error:
            log.debug("A wrapped server lost its guard:", exc_info=True)
            reason = str(error) if isinstance(error, UserError) else describe(error)
            self._send(FrameKind.REFUSED, reason.encode())
        finally:
            self._writer.close()
            with suppress(ConnectionError):
                await self._writer.wait_closed()

    async def _serve(self, context: McpContext, profiles: Mapping[str, Profile] | None) -> None:
        _, _, data = await self._receive()
        hello: Hello = json.loads(data)
        server = ServerState(hello["name"], await asyncio.to_thread(_context_for, hello, context, profiles))
        inspector = Inspector(server, hello["label"], has_session=True)
        credentials = credentials_in(hello["env"])
        inspector.mask(credentials)
        await _pin_command(server, [redact_text(word, credentials) for word in hello["command"]])
        policy = server.context.policy()
        if policy.consults_history or context.judge.hooks.has_addon_for("tool_use"):
            context.history.keep_model_history()
        if policy.injections:
            names = ", ".join(injection.rule.id for injection in policy.injections)
            log.warning("Injection is ON for %s: %s.", server.name, names)
        self._send(FrameKind.WELCOME, json.dumps(_welcome(server)).encode())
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
                case FrameKind.FROM_CLIENT:
                    await self._from_client(inspector, data, at)
                case FrameKind.FROM_SERVER:
                    self._send_line(FrameKind.TO_CLIENT, await inspector.from_server(data, at), data)
                case FrameKind.COPY_FROM_CLIENT:
                    await inspector.from_client(data, at)
                case FrameKind.COPY_FROM_SERVER:
                    await inspector.from_server(data, at)
                case FrameKind.CLIENT_ENDED:
                    deliveries = asyncio.gather(*self._deliveries, return_exceptions=True)
                    deliveries.add_done_callback(lambda _: self._send(FrameKind.END_SERVER_INPUT))
                case _:
                    return
            await self._writer.drain()

    async def _from_client(self, inspector: Inspector, data: bytes, at: float) -> None:
        """Messages keep their order, except that none waits behind a call that a person is being asked about."""
        may_go_on = asyncio.Event()

        async def deliver() -> None:
            delivery = await inspector.from_client(data, at, on_hold=may_go_on.set)
            self._send_line(FrameKind.TO_SERVER, delivery.to_server, data)
            self._send_line(FrameKind.TO_CLIENT, delivery.to_client, data)

        task = asyncio.create_task(deliver())
        self._deliveries.add(task)
        task.add_done_callback(self._deliveries.discard)
        task.add_done_callback(lambda _: may_go_on.set())
        await may_go_on.wait()
        if task.done():
            task.result()

    async def _receive(self) -> tuple[int, float, bytes]:
        kind, at, size = HEADER.unpack(await self._reader.readexactly(HEADER.size))
        if size > MAX_FRAME:
            raise UserError(f"A message of {size:,} bytes is over the limit of {MAX_FRAME >> 20} MB.")
        return kind, at, await self._reader.readexactly(size)

    def _send_line(self, kind: FrameKind, message: bytes | None, original: bytes) -> None:
        if message is not None:
            self._send(kind, message if message is original else message + b"\n")

    def _send(self, kind: FrameKind, data: bytes = b"") -> None:
        if not self._writer.is_closing():
            self._writer.write(HEADER.pack(kind, 0, len(data)) + data)


def _context_for(hello: Hello, context: McpContext, profiles: Mapping[str, Profile] | None) -> McpContext:
    """The gateway's context, changed by the wrapper's own flags."""
    if context.config.sandbox:
        return _unchanged(context, hello)
    config = _with_flags(context.config, hello)
    shares_policies = hello["policies"] in ([], [absolute_spec(spec) for spec in config.policies])
    config.dry_run = hello["dry_run"] or (shares_policies and config.dry_run)
    if shares_policies and config.policies:
        return replace(context, config=config)
    config.policies = list(dict.fromkeys([*load_config(config.home).policies, *hello["policies"]]))
    if not config.policies:
        return replace(context, config=config)
    policy = Reloading(config.policies, toolbox(profiles or load_profiles(config.home)), log.warning)
    return replace(context, config=config, policy=policy.current)


def _unchanged(context: McpContext, hello: Hello) -> McpContext:
    """Anything in a sandbox can pose as a wrapper, so its flags count for nothing, and no file it names is read."""
    if not set(hello["policies"]) <= set(map(absolute_spec, context.config.policies)):
        raise UserError("In a sandbox a server cannot have a policy of its own. Give it to `gateway run --policy`.")
    return context


def _with_flags(config: Config, hello: Hello) -> Config:
    workspace = Path(hello["workspace"]) if hello["workspace"] else config.workspace
    return replace(
        config, run=config.run or hello["run"], bodies=config.bodies and hello["bodies"], workspace=workspace
    )


def _welcome(server: ServerState) -> Welcome:
    # A policy file that guards nothing yet may be edited while the server runs.
    waits_for_guard = bool(server.context.config.policies) or server.is_guarded
    pass_env = server.rules.pass_env if server.rules.cleans_env else None
    return Welcome(waits_for_guard=waits_for_guard, pass_env=pass_env)


async def _pin_command(server: ServerState, command: list[str]) -> None:
    is_pinned = await asyncio.to_thread(server.pins.launch, command, server.holds_changes)
    if server.holds_changes and not is_pinned:
        problem = f"The command of the server {server.name} has changed, so it was not started."
        raise UserError(f"{problem} Review it with `gateway pins`.")
