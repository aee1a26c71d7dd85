"""The guard's state for one gateway: the policy, the stored edits, and what it remembers between calls."""

import asyncio
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gateway import wire
from gateway.base.finder import Finder
from gateway.base.recent import Recent
from gateway.config.options import Config
from gateway.guard import stand_ins
from gateway.harnesses.profile import Profile, script_shells
from gateway.policy import Policy, conversation
from gateway.policy.actions import Place
from gateway.policy.verdict import Passage, Situation
from gateway.proxy.guard import budget, held, injector
from gateway.proxy.guard.asking import Asker
from gateway.proxy.guard.workspaces import Workspaces
from gateway.proxy.hooks import Call, Hooks, Signs, readable
from gateway.record.exchange import Exchange, Stop
from gateway.record.recorder import Recorder
from gateway.store import injections
from gateway.store.edits import Edits
from gateway.wire.jsonio import CROWDED, is_crowded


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
        self.script_shells = script_shells(profiles)
        self._profiles = profiles
        self._held: Recent[str, Sequence[Passage]] = Recent(64)
        self._latest: Recent[str | None, Call] = Recent(16)
        self._home = str(config.user_home or Path.home())
        self._workspaces = Workspaces(profiles, self._home)
        self._finders = {
            name: Finder([stand_ins.MARKER.encode(), *protocol.holding.held_history, *self._workspaces.signs])
            for name, protocol in wire.PROTOCOLS.items()
        }

    def close(self) -> None:
        self.edits.close()
        self.asker.close()

    def judges(self, policy: Policy) -> bool:
        return bool(policy.rules) or policy.unknown != "allow" or self.hooks.has("tool_call")

    def refuse_blind(self, exchange: Exchange) -> None:
        """A reply that the guard cannot read could hold any tool call."""
        path = exchange.target.path
        if (
            exchange.target.protocol is None
            and wire.unlisted(exchange.method, path, b"") == "unreadable"
            and not self.config.dry_run
            and self.judges(self.policy())
        ):
            raise Stop(403, f"a policy is in force, and tool calls from {path} cannot be judged", blocked=True)

    async def edit(self, call: Call, protocol: wire.Protocol, exchange: Exchange) -> None:
        """Runs with no policy too: the provider must go on seeing its own history."""
        call.signs = self._signs(call.bytes, protocol)
        if is_crowded(call.bytes) and self._must_read(call) and not self.config.dry_run:
            raise Stop(413, f"the guard has to read this request, and cannot: {CROWDED}", blocked=True)
        authors = []
        if (call.signs.stand_in or call.signs.held) and self._restore(call, protocol):
            call.changed()
            authors.append("the guard")
        if await self._inject(call, exchange):
            call.changed()
            authors.append("injection")
        call.commit(*authors)

    def _must_read(self, call: Call) -> bool:
        policy = self.policy()
        if call.signs.stand_in or policy.needs_history or policy.injections:
            return True
        try:
            return self.edits.may_repeat_injection(call.label)
        except sqlite3.Error:
            return False

    def _signs(self, body: bytes, protocol: wire.Protocol) -> Signs:
        marker, *places = self._finders[protocol.name].find(body)
        split = len(protocol.holding.held_history)
        passages = [body[at : at + 300] for at in places[split:] if at >= 0]
        return Signs(marker >= 0, max(places[:split], default=-1) >= 0, tuple(passages))

    def _restore(self, call: Call, protocol: wire.Protocol) -> bool:
        try:
            return bool((request := readable(call)) and stand_ins.restore(request, protocol, self.edits))
        except sqlite3.Error as error:
            if call.signs.stand_in:
                raise Stop(503, f"cannot read the stored edits of this conversation: {error}") from None
            return False

    async def _inject(self, call: Call, exchange: Exchange) -> bool:
        policy = self.policy()
        if policy.needs_history:
            self._latest.put(call.label, call)
        wanted = bool(policy.injections)
        try:
            wanted = wanted or self.edits.may_repeat_injection(call.label)
            request = readable(call) if wanted else None
            return request is not None and await injector.inject(self, policy, call, request, exchange)
        except sqlite3.Error as error:
            if wanted:
                raise Stop(503, f"cannot read or store this conversation's injections: {error}") from None
            exchange.notes.append(f"stored injections could not be looked up ({error})")
            return False

    def live_canaries(self) -> list[str]:
        try:
            return injections.live_canaries(self.edits.reader, self.config.run)
        except sqlite3.Error:
            return []

    def latest_passages(self, label: str | None) -> Sequence[Passage]:
        """The conversation that an MCP call under this label most likely comes from."""
        return self.passages(self._latest.get(label))

    async def check_budget(self, exchange: Exchange) -> None:
        policy = self.policy()
        if not policy.has_budget or budget.is_free(exchange):
            return
        limits = policy.budget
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
        workspace = str(self.config.workspace or self._workspaces.of(call))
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
        if request.names_history:
            raise held.UnknownHistory
        earlier = self._held.get(request.previous_id) if request.previous_id else ()
        if earlier is None and request.previous_id:
            self._held.put(request.previous_id, earlier := held.passages(self.edits.reader, request.previous_id))
        return [*(earlier or ()), *conversation.passages(request.blocks)]

    def remember(self, reply_id: str, passages: Sequence[Passage] | None, workspace: str) -> None:
        """The provider may hold this history, so that the next request will not show it."""
        if passages is not None:
            self._held.put(reply_id, passages)
        self._workspaces.remember(reply_id, workspace)
