"""The guard as the doors for model calls see it: one object that edits a request and judges its reply."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from multidict import CIMultiDict

from gateway import wire
from gateway.config.options import Config
from gateway.guard import stand_ins
from gateway.guard.active_sessions import ActiveSessions
from gateway.guard.budget import Budgets
from gateway.guard.call import Call, Signs
from gateway.guard.events import ToolResult
from gateway.guard.hooks import Addon, Hooks, built_in
from gateway.guard.inject import Inject
from gateway.guard.judge import Judge
from gateway.guard.mcp.history import McpHistory
from gateway.guard.mcp.server import McpContext
from gateway.guard.reply_judge import ReplyJudge
from gateway.guard.restore import Restore
from gateway.guard.reviewing import Reviewer
from gateway.guard.workspaces import Workspaces
from gateway.harnesses.profile import Profile, script_shells
from gateway.policy.engine import Policy
from gateway.policy.intent.vocabulary import prepare_languages
from gateway.record.exchange import Exchange, Stop
from gateway.record.faults import Faults
from gateway.record.recorder import Recorder
from gateway.record.requests import Viewer
from gateway.store import injections
from gateway.store.edits import Edits
from gateway.store.side_store import SideStore
from gateway.wire import results
from gateway.wire.jsonio import CROWDED
from gateway.wire.scanning import Scanner

log = logging.getLogger(__name__)


class Guard:
    def __init__(
        self,
        config: Config,
        policy: Callable[[], Policy],
        profiles: Mapping[str, Profile],
        addons: Sequence[Addon],
        recorder: Recorder,
        faults: Faults,
        reviewer: Reviewer | None = None,
    ) -> None:
        self.config = config
        self.policy = policy
        self.script_shells = script_shells(profiles)
        self.sessions = recorder.sessions
        self._store = SideStore(config.home, faults.report, own_pins=config.trial)
        self.edits = Edits(config.home, config.bodies)
        self.judge = Judge(addons, self._store, config, faults, reviewer)
        self.workspaces = Workspaces(config, profiles, self.sessions)
        self.histories = ActiveSessions(self.sessions, profiles)
        self.mcp_history = McpHistory(self.histories, one_client=config.run is not None)
        self.mcp = McpContext(config, policy, self.judge, self.mcp_history, self._store, recorder.counter, faults)
        self._restore = Restore(self.edits)
        self._inject = Inject(config, policy, self.edits, self.workspaces, recorder)
        # Addons see the history that the provider will. A budget comes last, to count only calls that would go.
        self._editors = Hooks([built_in(self._restore), built_in(self._inject), *addons], faults)
        self._limits = Hooks([built_in(Budgets(policy, recorder, profiles, config.dry_run))], faults)
        self._has_languages = False
        self._viewer = Viewer()  # of requests as harnesses send them; the record reads them as they leave
        self._scanners = {
            name: Scanner([stand_ins.MARKER.encode(), *protocol.holding.provider_history_signs])
            for name, protocol in wire.PROTOCOLS.items()
        }

    def close(self) -> None:
        self._store.close()
        with self.sessions.lock:
            self.sessions.witness = None  # the calls that the recorder has yet to take in need no history
        self.edits.close()

    def enforces(self) -> bool:
        """Whether a tool call in a model's reply could be stopped."""
        return not self.config.dry_run and self.judge.may_stop_calls(self.policy(), "model")

    async def request(self, exchange: Exchange, headers: CIMultiDict[str]) -> Call:
        """Run a model call's hooks. Afterwards `exchange.request` is what must leave. Raises Stop."""
        call = self._new_call(exchange, headers, await self._load_signs(exchange))
        if exchange.request is not None:
            self._refuse_if_too_large_to_read(call)
            await self._editors.request(call)
        await _commit(call)
        call.finish()
        if call.edited_by:
            exchange.notes.append("edited by " + ", ".join(call.edited_by))
            log.debug("The request was edited by %s.", ", ".join(call.edited_by))
        if not call.refusal:
            await self._limits.request(call)
        if call.refusal:
            raise call.refusal
        if self._editors.has_addon_for("tool_result"):
            await self._show_new_results(call)
        return call

    async def added_input(self, running: Exchange, message: bytes) -> bytes:
        """What must leave for a message that adds input, such as tool results, to a call under way. Raises Stop."""
        addition = replace(running, request=message, notes=[])
        call = self._new_call(addition, CIMultiDict(), await self._load_signs(addition))
        await call.load_view()
        self._restore.apply(call)
        await _commit(call)
        if running.joins_history and (request := await call.load_view()):
            await self.sessions.parse_off_the_loop(running)
            self.histories.add_input(running, request)
        return addition.request or message

    def reply_judge(self, exchange: Exchange, call: Call | None) -> ReplyJudge | None:
        """What judges the tool calls in this exchange's reply, if anything does. `call` is from `request`."""
        policy = self.policy()
        if not self.judge.may_stop_calls(policy, "model"):
            return None

        if policy.consults_history and not self._has_languages:
            self._has_languages = True
            asyncio.get_running_loop().run_in_executor(None, prepare_languages)

        def make_call() -> Call:
            if call:
                return call
            unhooked = self._new_call(exchange, CIMultiDict(exchange.headers), self._signs(exchange))
            unhooked.finish()
            return unhooked

        return ReplyJudge(self, policy, exchange, make_call)

    def live_canaries(self) -> list[str]:
        try:
            return injections.live_canaries(self.edits.reader, self.config.run)
        except sqlite3.Error:
            return []

    def _new_call(self, exchange: Exchange, headers: CIMultiDict[str], signs: Signs) -> Call:
        addon_may_ask = self._editors.has_addon_for("tool_use")
        exchange.joins_history = self.policy().consults_history or self.histories.always_kept or addon_may_ask
        exchange.is_sparse = not signs.is_crowded
        return Call(exchange, headers, signs, self.sessions, self._viewer)

    async def _load_signs(self, exchange: Exchange) -> Signs:
        return await exchange.in_thread_if_large(lambda: self._signs(exchange))

    def _signs(self, exchange: Exchange) -> Signs:
        scan = self._scanners[exchange.protocol.name].scan(exchange.request or b"")
        has_marker, *history_signs = (place >= 0 for place in scan.places)
        return Signs(has_marker, any(history_signs), scan.is_crowded)

    def _refuse_if_too_large_to_read(self, call: Call) -> None:
        if self.config.dry_run or not call.signs.is_crowded:
            return
        if call.signs.stand_in or self.policy().needs_history or self._inject.concerns(call):
            raise Stop(413, f"the guard has to read this request, and cannot: {CROWDED}", blocked=True)

    async def _show_new_results(self, call: Call) -> None:
        await self.sessions.parse_off_the_loop(call.exchange)
        reading = self.sessions.read(call.exchange)
        unseen = results.unseen_results(reading.request.blocks)
        for _, blocks in results.exchanges(reading.request.blocks):
            if blocks and blocks[0].path in unseen:
                first = blocks[0]
                text = "\n".join(block.text for block in blocks if block.kind == "tool_result")
                server = reading.profile.prompt.server_of(first.label, first.namespace) or None
                result = ToolResult("model", first.label, first.call_id, text, server, call.label, call.session)
                await self._editors.tool_result(result)


async def _commit(call: Call) -> None:
    if call.edited_by:
        await call.exchange.in_thread_if_large(call.commit)
    else:
        call.commit()
