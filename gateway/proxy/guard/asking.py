"""Holding a call while a person decides."""

import asyncio
import logging
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from sqlite3 import Error
from typing import cast

from gateway.base.recent import Recent
from gateway.policy import Policy
from gateway.policy.verdict import Verdict
from gateway.store import approvals
from gateway.store.database import Row, open_store
from gateway.store.library import Database

log = logging.getLogger(__name__)

DEFAULT_SECONDS = 80  # nanobot gives up on a quiet stream after 90
_POLL_SECONDS = 0.1


class Asker:
    def __init__(self, home: Path, attended: bool) -> None:
        self._home, self._attended = home, attended
        self._db: Database | None = None
        self._lock = threading.Lock()
        self._standing: Recent[tuple[str, str], bool] = Recent(1000)

    def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()

    async def settle(
        self, policy: Policy, verdict: Verdict, question: Callable[[], Awaitable[Row]], credentials: list[str]
    ) -> tuple[Verdict, str]:
        """What an `ask` becomes, and how: approved, refused, timeout or unattended."""
        decision = "unattended"
        if policy.ask_timeout or self._attended or self._standing or await self._with_store(approvals.is_watched):
            why = {"rule": verdict.rule, "reason": verdict.reason, "evidence": verdict.evidence}
            decision = await self._ask(policy, await question() | why, credentials)
        if decision == "approved":
            return replace(verdict, level="allow"), decision
        if decision == "refused":
            return replace(verdict, level="deny", reason=f"{verdict.reason} The user refused it.".strip()), decision
        return replace(
            verdict, level=policy.unattended, reason=f"{verdict.reason} Nobody approved it.".strip()
        ), decision

    async def carry_over(self, arguments_hash: str, rule: str | None) -> None:
        await self._with_store(lambda db: approvals.grant(db, arguments_hash, rule))

    async def _ask(self, policy: Policy, question: Row, credentials: list[str]) -> str:
        scope = question["session"], question["rule"]
        if self._standing.get(scope):
            return "approved"
        seconds = policy.ask_timeout or DEFAULT_SECONDS
        id_ = await self._with_store(
            lambda db: approvals.ask(
                db, cast(approvals.Question, question | {"pid": os.getpid()}), seconds, credentials
            )
        )
        log.warning(
            "Holding a call of %s (rule %s) for %g s: gateway approve %s", question["tool"], scope[1], seconds, id_
        )
        try:
            async with asyncio.timeout(seconds):
                while not (answer := await self._with_store(lambda db: approvals.answer_of(db, id_))):
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            return "timeout"
        finally:
            with suppress(Error):  # it expires by itself
                await asyncio.shield(self._with_store(lambda db: approvals.withdraw(db, id_)))
        if answer == "session":
            self._standing.put(scope, True)
        return "refused" if answer == "deny" else "approved"

    async def _with_store[Result](self, use: Callable[[Database], Result]) -> Result:
        def run() -> Result:
            with self._lock:
                self._db = self._db or open_store(self._home)
                return use(self._db)

        return await asyncio.to_thread(run)
