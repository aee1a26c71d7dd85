"""The judge at work on one model reply: a ruling for each call that the gate holds, and a stand-in for each denial."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from gateway.guard import stand_ins
from gateway.guard.call import Call
from gateway.guard.events import ToolUse
from gateway.guard.history import Snapshot
from gateway.guard.workspaces import situation_in
from gateway.policy.engine import Policy
from gateway.policy.verdict import Ruling, Situation, Verdict, undelivered
from gateway.record.exchange import Exchange, JudgedCall, Stop
from gateway.store.edits import Denial
from gateway.wire.gate import Gate
from gateway.wire.holding import PendingCall, Unjudgeable
from gateway.wire.view import ToolCall

if TYPE_CHECKING:
    from gateway.guard.service import Guard

# A reply that comes sooner waits only for the digests that its verdict needs. The rest are brought up to date after it.
_QUICK_REPLY_SECONDS = 0.01


def _read_ahead(snapshot: Snapshot) -> None:
    with suppress(Exception):  # it fails again for a verdict that needs it
        snapshot.passages.read_ahead()


class ReplyJudge:
    """A door makes a gate with `must_hold`, awaits `decide` whenever it holds something, and ends with `conclude`."""

    def __init__(self, guard: "Guard", policy: Policy, exchange: Exchange, make_call: Callable[[], Call]) -> None:
        self.exchange = exchange
        self.dry_run = guard.config.dry_run
        self._guard = guard
        self._policy = policy
        self._make_call = make_call
        self._rulings: dict[PendingCall, Ruling] = {}
        self._snapshot: Snapshot | None = None
        self._preparing: asyncio.Task[None] | None = None

    @property
    def has_denied(self) -> bool:
        return any(ruling.is_denied for ruling in self._rulings.values())

    def prepare(self) -> None:
        """Start on what a verdict would otherwise wait for, to be done while the upstream is at work."""
        self._preparing = asyncio.create_task(self._prepare())

    def must_hold(self, tool: ToolCall) -> bool:
        return self._guard.judge.could_stop(self._policy, tool)

    async def decide(self, gate: Gate) -> None:
        """Raises Unjudgeable if a denial cannot be carried out."""
        if self._preparing:
            await self._preparing
        await self._guard.sessions.parse_off_the_loop(self.exchange)
        self._snapshot = None  # input may have been added to the call since, or the reply before it may have ended
        for pending in gate.pop_calls_to_judge():
            await self._decide_one(pending)
            pending.judged = True

    def withheld(self, error: Exception) -> Stop:
        return Stop(502, f"the reply was withheld, since the policy could not be applied to it: {error}", blocked=True)

    def conclude(self, gate: Gate) -> None:
        """Hand each call, with what became of it, to the record."""
        calls = [JudgedCall(pending.tool, self._final_ruling(pending)) for pending in gate.calls()]
        if calls or not self.dry_run:
            self.exchange.tool_calls = calls

    async def _prepare(self) -> None:
        await self._guard.sessions.parse_off_the_loop()
        with suppress(Exception):  # it fails again when it is needed, and the call is then denied
            await self.exchange.in_thread_if_large(self._read_request)
            if self._snapshot:
                asyncio.get_running_loop().call_later(_QUICK_REPLY_SECONDS, _read_ahead, self._snapshot)

    def _read_request(self) -> None:
        _ = self._situation
        if self.exchange.joins_history:
            self._history()

    def _final_ruling(self, pending: PendingCall) -> Ruling | None:
        ruling = self._rulings.get(pending)
        if not pending.is_held:
            ruling = Ruling(Verdict())
        if self.dry_run:
            return ruling
        if ruling is None:
            return undelivered()
        if pending.has_left or pending.stand_in:
            return ruling
        return undelivered(ruling.verdict.rule)

    async def _decide_one(self, pending: PendingCall) -> None:
        def on_hold(verdict: Verdict) -> None:
            self._rulings[pending] = Ruling(verdict)  # in case the client leaves meanwhile

        passed = [earlier.tool for earlier, ruling in self._rulings.items() if not ruling.is_denied]
        use = ToolUse(
            pending.tool,
            self._call.label,
            self._policy,
            replace(self._situation, history=lambda: self._history().read(), just_passed=passed),
            find_session=lambda: self._call.session,
            credentials=self.exchange.credentials,
            call=self._call,
        )
        ruling = await self._guard.judge.decide(use, self.dry_run, on_hold)
        self._rulings[pending] = ruling
        if ruling.is_denied:
            await self._replace(pending, ruling.verdict)
        elif self._may_come_to_an_mcp_door(use.tool):
            self._guard.mcp_history.expect(use, self._history())

    def _may_come_to_an_mcp_door(self, tool: ToolCall) -> bool:
        """Reading the history takes time, which is wasted where no server is behind this gateway."""
        has_a_door = bool(self._guard.config.mcp) or self._guard.histories.always_kept or self._policy.needs_history
        return has_a_door and self.exchange.joins_history and self._policy.toolbox.may_reach_a_server(tool)

    async def _replace(self, pending: PendingCall, verdict: Verdict) -> None:
        """The original is stored before its stand-in leaves, or the provider could never be given it back."""
        token = stand_ins.new_token()
        denial = Denial(pending.tool.id, pending.item, stand_ins.refusal(verdict))
        try:
            save = self._guard.edits.save_denial
            await asyncio.to_thread(save, token, denial, self._call.session, self.exchange.credentials())
        except Exception as error:
            raise Unjudgeable(f"a denied call could not be stored ({error})") from None
        request = self._call.view_if_readable()
        scripts = self._guard.script_shells
        pending.stand_in = stand_ins.stand_in(pending, verdict, token, request, self.exchange.protocol, scripts)

    @cached_property
    def _call(self) -> Call:
        return self._make_call()

    @cached_property
    def _situation(self) -> Situation:
        """Without the history, whose reader would keep this judge, and a large request, in a cycle."""
        return situation_in(self._guard.workspaces.of(self._call), self._guard.config)

    def _history(self) -> Snapshot:
        if self._snapshot is None:
            self._snapshot = self._guard.histories.at(self.exchange)
        return self._snapshot
