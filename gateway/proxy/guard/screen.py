"""Judging the tool calls of one reply."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from multidict import CIMultiDict

from gateway.base.redact import redact_text
from gateway.guard import stand_ins
from gateway.meter.measure import item_text
from gateway.policy import Policy
from gateway.policy.conversation import call_passage
from gateway.policy.verdict import LEVELS, Situation, Verdict
from gateway.proxy.guard.held import UnknownHistory
from gateway.proxy.guard.service import Guard
from gateway.proxy.hooks import Call, readable
from gateway.record.exchange import Exchange
from gateway.record.faults import Faults, describe
from gateway.store.database import Row
from gateway.store.edits import Blocked
from gateway.store.mcp import arguments_hash
from gateway.wire.gate import Gate
from gateway.wire.holding import PendingCall, Unjudgeable
from gateway.wire.jsonio import dumps
from gateway.wire.protocol import Protocol
from gateway.wire.view import Endpoint, Reply, ToolCall

_JUDGED_INLINE = 20_000  # larger arguments are judged in a thread, so that other streams keep flowing


class Screen:
    def __init__(
        self, guard: Guard, policy: Policy, protocol: Protocol, exchange: Exchange, call: Call | None, faults: Faults
    ) -> None:
        self.protocol, self.exchange = protocol, exchange
        self.dry_run = guard.config.dry_run
        self.denied = False
        self._guard, self._policy, self._call, self._faults = guard, policy, call, faults

    def prepare(self) -> None:
        """Do, while the upstream is at work, what a verdict would otherwise wait for."""
        with suppress(Exception):  # it fails again when it is needed, and the call is then denied
            _ = self._situation

    def wanted(self, tool: ToolCall) -> bool:
        """Whether to hold a call, knowing only its name."""
        if self._guard.hooks.has("tool_call") or self._policy.could_match(tool):
            return True
        self.exchange.passed_tools.add(tool.name)
        return False

    async def judge(self, gate: Gate) -> None:
        for held in gate.unjudged():
            await self._decide(held)
            held.judged = True

    @property
    def keeps_history(self) -> bool:
        """Whether a later request may name this reply in place of the conversation."""
        return bool(self.protocol.socket or (self._call and self._call.signs.held))

    def remember(self, reply: Reply) -> None:
        if reply.id:
            passages = None
            if self._policy.needs_history:
                with suppress(UnknownHistory):
                    passages = [*self._situation.history(), *map(call_passage, reply.tool_calls)]
            self._guard.remember(reply.id, passages, self._situation.place.workspace)

    @cached_property
    def _situation(self) -> Situation:
        return self._guard.situation(self._call)

    @cached_property
    def _hooked_call(self) -> Call:
        """A fetched reply, or one to a request that could not be decoded, is shown to addons with an empty request."""
        exchange = self.exchange
        upstream = exchange.upstream.name if exchange.upstream else ""
        return self._call or Call(
            self.protocol, Endpoint(), b"{}", CIMultiDict(exchange.headers), exchange.target.label, upstream
        )

    async def _decide(self, held: PendingCall) -> None:
        tool = held.call
        try:
            verdict, decision = await self._verdict(tool)
        except Exception as error:
            self._faults.report("guard", f"A tool call could not be judged, and was denied: {describe(error)}")
            verdict, decision = Verdict("deny", "guard-fault", "The gateway could not judge this call."), None
        row: Row = {"verdict": verdict.level, "rule": verdict.rule, "decision": "dry-run" if self.dry_run else decision}
        if verdict.level == "deny" and not self.dry_run:
            verdict = replace(verdict, reason=redact_text(verdict.reason, self.exchange.credentials()))
            token = stand_ins.new_token()
            blocked = Blocked(tool.id, held.item, stand_ins.refusal(verdict))
            self.exchange.verdicts.append((tool, row))
            try:
                await asyncio.to_thread(self._guard.edits.save_block, token, blocked, self.exchange.credentials())
            except Exception as error:
                raise Unjudgeable(f"a denied call could not be stored ({error})") from None
            request, scripts = readable(self._call), self._guard.script_shells
            held.stand_in = stand_ins.stand_in(held, verdict, token, request, self.protocol, scripts)
            self.denied = True
        else:
            self.exchange.verdicts.append((tool, row))

    async def _verdict(self, tool: ToolCall) -> tuple[Verdict, str | None]:
        """The verdict, and how a question was settled if there was one."""
        policy, asker = self._policy, self._guard.asker
        if len(dumps(tool.arguments)) > _JUDGED_INLINE:
            verdict = await asyncio.to_thread(policy.judge, tool, self._situation)
        else:
            verdict = policy.judge(tool, self._situation)
        hooks = self._guard.hooks
        consulted = verdict.level != "deny" and hooks.has("tool_call")
        if consulted and (objection := await hooks.tool_call(self._hooked_call, tool)):
            verdict = max(verdict, objection, key=lambda one: LEVELS.index(one.level))
        if verdict.level != "ask" or self.dry_run:
            return verdict, None

        async def question() -> Row:
            about = {"session": await self._guard.session_of(self.exchange), "label": self.exchange.target.label}
            return about | {"tool": tool.name, "arguments": item_text(tool).removeprefix(tool.name)}

        verdict, decision = await asker.settle(policy, verdict, question, self.exchange.credentials())
        if decision == "approved":
            for use in policy.uses(tool, self._situation):
                if use.server:
                    await asker.carry_over(arguments_hash(use.arguments), verdict.rule)
        return verdict, decision
