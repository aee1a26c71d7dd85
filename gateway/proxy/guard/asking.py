"""Holding a call while a person decides."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from sqlite3 import Error

from sqlite_utils import Database

from gateway.base.recent import Recent
from gateway.policy import Policy
from gateway.proxy.config import Config
from gateway.store import approvals
from gateway.store.database import Row, open_store

log = logging.getLogger(__name__)

DEFAULT_SECONDS = 80  # nanobot gives up on a quiet stream after 90
_POLL_SECONDS = 0.1


class Asker:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._db: Database | None = None
        self._lock = threading.Lock()
        self._standing: Recent[tuple[str, str], bool] = Recent(1000)

    def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()

    async def is_attended(self, policy: Policy) -> bool:
        if policy.ask_timeout is not None or self._config.attended or self._standing:
            return True
        return await self._with_store(approvals.is_watched)

    async def ask(self, policy: Policy, question: Row, credentials: list[str]) -> str:
        """`approved`, `refused` or `timeout`."""
        scope = question["session"], question["rule"]
        if self._standing.get(scope):
            return "approved"
        seconds = policy.ask_timeout or DEFAULT_SECONDS
        id_ = await self._with_store(
            lambda db: approvals.ask(db, question | {"pid": os.getpid()}, seconds, credentials)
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
                self._db = self._db or open_store(self._config.home)
                return use(self._db)

        return await asyncio.to_thread(run)
