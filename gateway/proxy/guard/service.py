"""The guard's state for one gateway: the policy, the stored edits, and what it remembers between calls."""

import asyncio
import re
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from gateway import wire
from gateway.base.finder import Finder
from gateway.base.recent import Recent
from gateway.harnesses.profile import Profile
from gateway.policy import Policy, conversation
from gateway.policy.actions import Place
from gateway.policy.verdict import Passage, Situation
from gateway.proxy.config import Config
from gateway.proxy.exchange import Exchange, Stop
from gateway.proxy.guard import budget, held, history, injector
from gateway.proxy.guard.asking import Asker
from gateway.proxy.hooks import Call, Hooks
from gateway.proxy.recorder import Recorder
from gateway.store import injections
from gateway.store.edits import Edits
from gateway.wire.view import Request


class Guard:
    def __init__(
        self,
        config: Config,
        policy: Callable[[], Policy],
        profiles: Mapping[str, Profile],
        hooks: Hooks,
        recorder: Recorder,
    ) -> None:
        self.config, self.policy, self.hooks, self.recorder = config, policy, hooks, recorder
        self.edits = Edits(config.home, config.bodies)
        self.asker = Asker(config.home, config.attended)
        self.ports: list[int] = []
        self._profiles = profiles
        self._patterns = list(dict.fromkeys(pattern for profile in profiles.values() for pattern in profile.workspace))
        self._workspaces: Recent[tuple[object, ...], str] = Recent(256)
        self._held: Recent[str, Sequence[Passage]] = Recent(64)
        self._latest: Recent[str | None, Call] = Recent(16)
        self._home = str(config.user_home or Path.home())

    def close(self) -> None:
        self.edits.close()
        self.asker.close()

    def judges(self, policy: Policy) -> bool:
        return bool(policy.rules) or policy.unknown != "allow" or self.hooks.has("tool_call")

    def refuse_blind(self, exchange: Exchange) -> None:
        """A reply that the guard cannot read could hold any tool call."""
        path = exchange.target.path
        if (
            exchange.method != "HEAD"
            and wire.is_unread_model_path(path)
            and not self.config.dry_run
            and self.judges(self.policy())
        ):
            raise Stop(403, f"a policy is in force, and tool calls from {path} cannot be judged", blocked=True)

    def restore(self, call: Call, protocol: wire.Protocol) -> None:
        """Runs with no policy too: the provider must go on seeing its own history."""
        if history.may_hold_stand_ins(call.bytes, protocol) and (request := readable(call)):
            try:
                if history.restore(request, protocol, self.edits):
                    call.changed()
                    call.commit("the guard")
            except sqlite3.Error as error:
                if history.MARKER.encode() in call.bytes:
                    raise Stop(503, f"cannot read the stored edits of this conversation: {error}") from None

    async def inject(self, call: Call, exchange: Exchange) -> None:
        """Runs with no policy too, once anything has been injected."""
        policy = self.policy()
        if policy.needs_history:
            self._latest.put(call.label, call)
        wanted = bool(policy.injections)
        try:
            wanted = wanted or injections.may_apply(self.edits.reader, call.label)
            if wanted and (request := readable(call)) and await injector.inject(self, policy, call, request, exchange):
                call.changed()
                call.commit("injection")
        except sqlite3.Error as error:
            if wanted:
                raise Stop(503, f"cannot read or store this conversation's injections: {error}") from None
            exchange.notes.append(f"stored injections could not be looked up ({error})")

    def live_canaries(self) -> list[str]:
        try:
            return injections.live_canaries(self.edits.reader, self.config.run)
        except sqlite3.Error:
            return []

    def latest_passages(self, label: str | None) -> Sequence[Passage]:
        """The conversation that an MCP call under this label most likely comes from."""
        return self.passages(self._latest.get(label))

    async def check_budget(self, exchange: Exchange) -> None:
        limits = self.policy().budget
        if not limits.model_dump(exclude_none=True) or budget.is_free(exchange):
            return
        try:
            async with asyncio.timeout(30):
                harness, spent = await self.recorder.ask(
                    lambda accountant: budget.spending(accountant, exchange, limits)
                )
        except Exception as error:
            raise Stop(503, f"the budget could not be checked ({type(error).__name__})") from None
        if problem := budget.exceeded(limits, spent, lost=self.recorder.lost):
            if self.config.dry_run:
                exchange.notes.append(f"dry run: {problem}")
                return
            raise Stop(self._profiles[harness].stop_status if harness else 403, problem, blocked=True)

    async def session_of(self, exchange: Exchange) -> str:
        return await self.recorder.ask(lambda accountant: accountant.place_early(exchange).session)

    def situation(self, call: Call | None) -> Situation:
        workspace = str(self.config.workspace or (call and self._stated_workspace(call)) or self._fallback_workspace())
        passages: list[Sequence[Passage]] = []

        def read() -> Sequence[Passage]:
            if not passages:
                passages.append(self.passages(call))
            return passages[0]

        return Situation(Place(workspace, self._home, workspace), read, None, str(self.config.home), self.ports)

    def passages(self, call: Call | None) -> Sequence[Passage]:
        request = readable(call)
        if request is None:
            return ()
        earlier = self._held.get(request.previous_id) if request.previous_id else ()
        if earlier is None and request.previous_id:
            self._held.put(request.previous_id, earlier := held.passages(self.edits.reader, request.previous_id))
        return [*(earlier or ()), *conversation.passages(request.blocks)]

    def remember(self, reply_id: str, passages: Sequence[Passage] | None, workspace: str) -> None:
        """The provider may hold this history, so that the next request will not show it."""
        if passages is not None:
            self._held.put(reply_id, passages)
        self._workspaces.put((reply_id,), workspace)

    def _stated_workspace(self, call: Call) -> str | None:
        """From the harness's own text, never from a tool result. A conversation states it the same way throughout."""
        key = tuple(call.bytes[at : at + 300] for at in self._signs.find(call.bytes) if at >= 0)
        if key and (known := self._workspaces.get(key)) is not None:
            return known
        is_held = any(sign in call.bytes for sign in wire.PROTOCOLS[call.protocol].holding.held_history)
        request = readable(call) if key or is_held else None
        if request is None:
            return None
        found = (
            conversation.stated_workspace(request.blocks, self._patterns)
            or self._workspaces.get((request.previous_id,))
            or ""
        )
        if key and not is_held:
            self._workspaces.put(key, found)
        return found

    @cached_property
    def _signs(self) -> Finder:
        """The literal start of each pattern, which can be looked for without parsing."""
        starts = (re.search(r"(?<!\\)[\w<][\w <>:'-]{4,}(?![?*])", pattern.pattern) for pattern in self._patterns)
        return Finder(list(dict.fromkeys(start[0].encode() for start in starts if start)))

    def _fallback_workspace(self) -> str:
        here = Path.cwd()
        return "/workspace" if Path(self._home).is_relative_to(here) else str(here)


def readable(call: Call | None) -> Request | None:
    try:
        return call.request if call else None
    except (ValueError, RecursionError):
        return None
