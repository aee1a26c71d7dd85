"""Which inspector sees an HTTP message, and the queue for messages that are inspected after they have left."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from gateway.config.upstreams import without_path_secrets
from gateway.guard.mcp.inspector import Inspector
from gateway.guard.mcp.server import McpContext, ServerState
from gateway.record.faults import describe

MAX_SESSIONS = 1000
_MAX_BACKLOG = 256 << 20  # bytes

type Job = Callable[[float], Awaitable[object]]  # it is given the time at which it was queued


class Connections:
    def __init__(self, context: McpContext) -> None:
        self._context = context
        self._servers: dict[str, ServerState] = {}
        self._sessions: dict[tuple[str, str], Inspector] = {}  # by server and MCP session, the least recent first
        self._pinned_urls: set[tuple[str, str]] = set()
        self._jobs: asyncio.Queue[tuple[Job, float, int]] = asyncio.Queue()
        self._backlog = 0
        self._worker = asyncio.create_task(self._work())

    async def admits(self, name: str, url: str) -> bool:
        """Pin the server's URL. False if it has changed and the policy holds changes."""
        if (name, url) in self._pinned_urls:
            return True
        server = self._server(name)
        pin = partial(asyncio.to_thread, server.pins.launch, [without_path_secrets(url)], server.holds_changes)
        if not server.holds_changes:
            self.later(lambda _: pin())
        elif not await pin():
            return False
        self._pinned_urls.add((name, url))
        return True

    def inspector(self, name: str, session: str | None, label: str | None) -> Inspector:
        inspector = self._sessions.get((name, session or ""))
        inspector = inspector or Inspector(self._server(name), label)
        if session:
            self.keep(session, inspector)
        return inspector

    def keep(self, session: str, inspector: Inspector) -> None:
        """Keep the inspector for the session's later requests."""
        name = inspector.server.name
        if self._sessions.get((name, session)) is not inspector:
            self.end(name, session, "the server gave its session to another client")
        self._sessions.pop((name, session), None)
        self._sessions[name, session] = inspector
        inspector.has_session = True
        if len(self._sessions) > MAX_SESSIONS:
            self.end(*next(iter(self._sessions)), "no answer")

    def end(self, name: str, session: str, why: str) -> None:
        if inspector := self._sessions.pop((name, session), None):
            self.close_later(inspector, why)

    def close_later(self, inspector: Inspector, why: str) -> None:
        async def close(_: float) -> None:
            inspector.close(why)

        self.later(close)

    def later(self, job: Job, size: int = 0) -> bool:
        """Run a job beside the relay, after those before it. False if it is dropped, which one of size 0 never is."""
        if size and self._backlog > _MAX_BACKLOG:
            self._context.faults.report(
                "behind", "The recorder is behind: an MCP message was relayed but not recorded."
            )
            return False
        self._backlog += size + 1000
        self._jobs.put_nowait((job, time.time(), size + 1000))
        return True

    async def flush(self) -> None:
        await self._jobs.join()
        await asyncio.to_thread(self._context.store.flush)

    async def close(self) -> None:
        for name, session in list(self._sessions):
            self.end(name, session, "the gateway stopped before the server answered")
        await self._jobs.join()
        for server in self._servers.values():
            for task in server.tasks.values():
                task.abandon("the gateway stopped before the task's result was fetched")
        self._worker.cancel()

    async def _work(self) -> None:
        while True:
            job, queued_at, size = await self._jobs.get()
            try:
                await job(queued_at)
            except Exception as error:
                self._context.faults.report("mcp", f"An MCP message was relayed but not recorded: {describe(error)}")
            del job  # or the last message would stay in memory while idle
            self._backlog -= size
            self._jobs.task_done()

    def _server(self, name: str) -> ServerState:
        if name not in self._servers:
            self._servers[name] = ServerState(name, self._context)
        return self._servers[name]
