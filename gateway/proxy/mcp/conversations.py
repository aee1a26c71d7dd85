"""Which inspector sees an HTTP message, and on which thread."""

import asyncio
import copy
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gateway.config.upstreams import without_path_secrets
from gateway.meter.tokens import Counter
from gateway.proxy.guard.service import Guard
from gateway.proxy.mcp.inspector import Inspector, Step
from gateway.proxy.mcp.service import Server
from gateway.record.faults import Faults, describe
from gateway.store.mcp import SideStore
from gateway.wire import mcp
from gateway.wire.jsonio import dumps, loads

MAX_SESSIONS = 1000
_MAX_BACKLOG = 256 << 20
_KEPT_CREDENTIALS = 32
_UNANSWERED = -32000


@dataclass(eq=False)
class Conversation:
    inspector: Inspector
    credentials: list[str] = field(default_factory=list)
    kept: bool = False  # it outlives the request

    def mask(self, values: Iterable[str]) -> None:
        """Tokens are renewed in mid-session, and a late result may repeat an earlier one."""
        self.credentials[:] = list(dict.fromkeys([*values, *self.credentials]))[:_KEPT_CREDENTIALS]

    def unanswered(self, body: bytes, why: str) -> None:
        """Record the calls in `body` as failed, if they still wait."""
        try:
            document = loads(body)
        except ValueError:
            return
        for message in document if isinstance(document, list) else [document]:
            if (asked := mcp.request(message)) and asked.id is not None:
                self.inspector.from_server(dumps(mcp.protocol_error(asked.id, _UNANSWERED, why)))


class Conversations:
    def __init__(self, guard: Guard, counter: Counter, faults: Faults) -> None:
        self._guard, self._config, self._policy = guard, guard.config, guard.policy
        self._counter, self._faults = counter, faults
        self._servers: dict[str, Server] = {}
        self._sessions: dict[tuple[str, str], Conversation] = {}  # the least recently used first
        self._pinned: set[tuple[str, str]] = set()
        self._watcher = ThreadPoolExecutor(1, "mcp watcher")
        self._put = self._taken = 0  # bytes; each has one writer

    @cached_property
    def _store(self) -> SideStore:
        return SideStore(self._config.home)

    def guards(self, name: str) -> bool:
        return not self._config.dry_run and self._policy().guards_mcp(name)

    async def admits(self, name: str, url: str) -> bool:
        """Pin the server's URL. False if it has changed and the policy holds changes."""
        if (name, url) in self._pinned:
            return True
        pins, shown = self._server(name).pins, [without_path_secrets(url)]
        if not (self.guards(name) and self._policy().mcp_server(name).holds_changes):
            self.watch(lambda _: pins.launch(shown, False))
        elif not await asyncio.to_thread(pins.launch, shown, True):
            return False
        self._pinned.add((name, url))
        return True

    def get(self, name: str, session: str | None, label: str | None) -> Conversation:
        conversation = self._sessions.get((name, session or ""))
        if conversation is None:
            server = copy.copy(self._server(name))  # the pins are shared; the label and the credentials are not
            conversation = Conversation(Inspector(server))
            server.label, server.credentials = label, conversation.credentials
        if session:
            self.keep(name, session, conversation)
        return conversation

    def keep(self, name: str, session: str, conversation: Conversation) -> None:
        if self._sessions.get((name, session)) is not conversation:
            self.end(name, session, "the server gave its session to another client")
        self._sessions.pop((name, session), None)
        self._sessions[name, session] = conversation
        conversation.kept = True
        if len(self._sessions) > MAX_SESSIONS:
            self.end(*next(iter(self._sessions)), "no answer")

    def end(self, name: str, session: str, why: str) -> None:
        if conversation := self._sessions.pop((name, session), None):
            self.watch(lambda _: conversation.inspector.close(why))

    def watch(self, job: Callable[[float], object], size: int = 0) -> bool:
        """Run a job beside the relay, after those before it; it is given the present time. False if it is dropped."""
        if size and self._put - self._taken > _MAX_BACKLOG:
            self._faults.report("behind", "The recorder is behind: an MCP message was relayed but not recorded.")
            return False
        size += 1000
        self._put += size
        self._watcher.submit(self._watched, job, size, time.time())
        return True

    async def judge(self, conversation: Conversation, body: bytes) -> Step:
        step = await asyncio.to_thread(conversation.inspector.from_client, body, time.time())
        if step.wait is None:
            return step
        # A person may take minutes: that must neither use up the loop's few threads nor hold up an exit.
        settled: Future[Step] = Future()
        settled.set_running_or_notify_cancel()
        threading.Thread(target=_settle, args=[step.wait, settled], name="mcp question", daemon=True).start()
        return await asyncio.wrap_future(settled)

    def flush(self) -> None:
        self._watcher.submit(lambda: None).result()
        if self._servers:
            self._store.flush()

    def close(self) -> None:
        for name, session in list(self._sessions):
            self.end(name, session, "the gateway stopped before the server answered")
        self._watcher.shutdown()
        if self._servers:
            self._store.close()

    def _watched(self, job: Callable[[float], object], size: int, at: float) -> None:
        try:
            job(at)
        except Exception as error:
            self._faults.report("mcp", f"An MCP message was relayed but not recorded: {describe(error)}")
        self._taken += size

    def _server(self, name: str) -> Server:
        if name not in self._servers:
            config = self._config
            server = Server(name, config.home, self._store, self._policy, self._counter, config.workspace or Path.cwd())
            server.run, server.bodies = config.run, config.bodies
            server.dry_run, server.attended = config.dry_run, config.attended
            server.conversation = self._guard.latest_passages
            self._servers[name] = server
        return self._servers[name]


def _settle(wait: Callable[[], Step], settled: Future[Step]) -> None:
    try:
        settled.set_result(wait())
    except Exception as error:
        settled.set_exception(error)
