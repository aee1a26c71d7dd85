"""Holding a call while a person decides."""

import asyncio
import logging
import os
import sqlite3
from contextlib import suppress
from dataclasses import replace
from functools import partial

from gateway.base.recent import Recent
from gateway.guard.events import ToolUse
from gateway.meter.measure import item_text
from gateway.policy.verdict import Ruling, Settlement, Verdict
from gateway.store import approvals
from gateway.store.mcp import arguments_hash
from gateway.store.side_store import SideStore

log = logging.getLogger(__name__)

DEFAULT_SECONDS = 80  # nanobot gives up on a quiet stream after 90
_POLL_SECONDS = 0.1


class Asker:
    def __init__(self, store: SideStore, attended: bool) -> None:
        self._store = store
        self._attended = attended
        self._allowed_for_session: Recent[tuple[str, str | None], bool] = Recent(1000)  # by session and rule

    async def settle(self, use: ToolUse, verdict: Verdict) -> Ruling:
        """What an `ask` becomes."""
        decision = await self._decide(use, verdict)
        if decision == "approved":
            await self._carry_over(use, verdict)
            return Ruling(replace(verdict, level="allow"), decision)
        if decision == "refused":
            reason = f"{verdict.reason} The user refused it.".strip()
            return Ruling(replace(verdict, level="deny", reason=reason), decision)
        reason = f"{verdict.reason} Nobody approved it.".strip()
        return Ruling(
            replace(verdict, level="deny" if verdict.locked else use.policy.unattended, reason=reason), decision
        )

    async def _decide(self, use: ToolUse, verdict: Verdict) -> Settlement:
        if use.door == "mcp" and await self._was_approved_at_the_model(use, verdict):
            return "approved"
        if not verdict.locked and self._allowed_for_session.get((_session(use), verdict.rule)):
            return "approved"
        if not (use.policy.ask_timeout or self._attended or await self._store.in_thread(approvals.is_watched)):
            return "unattended"
        answer = await self._ask(use, verdict)
        if answer is None:
            return "timeout"
        if answer == "session":
            self._allowed_for_session.put((_session(use), verdict.rule), True)
        return "refused" if answer == "deny" else "approved"

    async def _ask(self, use: ToolUse, verdict: Verdict) -> str | None:
        """None if the time runs out."""
        question = approvals.Question(
            session=_session(use),
            label=use.label,
            tool=use.tool.name if use.door == "model" else f"{use.server}: {use.name}",
            arguments=item_text(use.tool).removeprefix(use.tool.name),
            rule=verdict.rule,
            reason=verdict.reason,
            evidence=verdict.evidence,
            pid=os.getpid(),
        )
        seconds = use.policy.ask_timeout or DEFAULT_SECONDS
        id_ = await self._store.in_thread(lambda db: approvals.ask(db, question, seconds, use.credentials()))
        message = "Holding a call of %s (rule %s) for %g s: gateway approve %s"
        log.warning(message, question["tool"], verdict.rule, seconds, id_)
        try:
            async with asyncio.timeout(seconds):
                while not (answer := await self._store.in_thread(lambda db: approvals.answer_of(db, id_))):
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            return None
        finally:
            with suppress(sqlite3.Error):  # it expires by itself
                await asyncio.shield(self._store.in_thread(lambda db: approvals.withdraw(db, id_)))
        return answer

    async def _carry_over(self, use: ToolUse, verdict: Verdict) -> None:
        """An approved call may go on to an MCP door, in this process or another. Nobody should be asked twice."""
        if use.door == "model":
            for inner in use.policy.uses(use.tool, use.situation):
                if inner.server:
                    hash_ = arguments_hash(inner.arguments)
                    await self._store.in_thread(partial(approvals.grant, arguments_hash=hash_, rule=verdict.rule))

    async def _was_approved_at_the_model(self, use: ToolUse, verdict: Verdict) -> bool:
        hash_ = arguments_hash(use.tool.arguments)
        return await self._store.in_thread(lambda db: approvals.take_grant(db, hash_, verdict.rule))


def _session(use: ToolUse) -> str:
    return use.session or f"mcp {use.server}"
