"""An experiment: every case under every arm, several times, within caps, picking up where it was interrupted."""

import asyncio
import hashlib
import os
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.base import units
from gateway.base.errors import UserError
from gateway.base.redact import credentials_in, redact_text
from gateway.lab.experiment.case import Case
from gateway.lab.experiment.trial import Plan, run_trial
from gateway.record.faults import describe
from gateway.store.database import Row, insert, rows, scalar
from gateway.store.library import Database
from gateway.wire.jsonio import compact

_GIVE_UP_AFTER = 4  # infrastructure failures before any trial has worked
# For an estimate with no earlier trial to go by: a typical harness, at a mid-range price with most input cached.
_CALLS, _TOKENS_A_CALL, _USD_A_MILLION = 14, 14_000, 1.2


@dataclass(frozen=True)
class Job:
    case: Case
    arm: str
    repeat: int


@dataclass(frozen=True)
class Caps:
    parallel: int = 2
    usd: float | None = None
    seconds: float | None = None


class Experiment:
    def __init__(
        self,
        db: Database,
        plan: Plan,
        suite: str,
        cases: Sequence[Case],
        arms: Sequence[str],
        repeats: int,
        name: str | None,
        fresh: bool,
    ) -> None:
        self._db, self._plan = db, plan
        jobs = [Job(case, arm, repeat) for repeat in range(1, repeats + 1) for case in cases for arm in arms]
        policies = [Path(arm).read_bytes() if Path(arm).is_file() else b"" for arm in arms]
        design = [case.text for case in cases], list(arms), policies, repeats, list(plan.command), plan.scripted, name
        upstreams = sorted(one.url for one in plan.config.upstreams.values())
        setting = upstreams, plan.harness, plan.sealed, plan.native_mcp
        fingerprint = hashlib.sha256(repr((design, setting)).encode()).hexdigest()[:16]
        sql = "SELECT id FROM experiments WHERE fingerprint = ? AND NOT finished ORDER BY started_at DESC LIMIT 1"
        unfinished = None if fresh else scalar(db, sql, fingerprint)
        self.id: str = unfinished or secrets.token_hex(4)
        self.total = len(jobs)
        self._row = {"id": self.id, "name": name, "fingerprint": fingerprint, "suite": suite, "scripted": plan.scripted}
        self._row |= {"command": redact_text(" ".join(plan.command), credentials_in(os.environ))}
        self._facts = {"arms": compact(list(arms)), "planned": self.total, "started_at": time.time(), "finished": False}
        # A trial that failed for lack of infrastructure is tried again.
        sql = "SELECT case_name, arm, repeat FROM trials WHERE experiment = ? AND failure IS NULL"
        done = {tuple(row.values()) for row in rows(db, sql, self.id)}
        self.waiting = [job for job in jobs if (job.case.name, job.arm, job.repeat) not in done]

    def estimate(self) -> str:
        count = len(self.waiting)
        if self._plan.scripted:
            return "nothing: the model is scripted"
        sql = """SELECT avg(cost_usd) AS usd, avg(tokens) AS tokens, count(*) AS trials FROM trials JOIN experiments e
                 ON e.id = experiment WHERE command = ? AND scripted IS NULL AND failure IS NULL"""
        (past,) = rows(self._db, sql, self._row["command"])
        if past["trials"]:
            money = units.money(past["usd"] and past["usd"] * count)
            return f"about {units.short(past['tokens'] * count)} tokens and {money}, going by earlier trials"
        tokens = count * _CALLS * _TOKENS_A_CALL
        return (
            f"roughly {units.short(tokens)} tokens and {units.money(tokens * _USD_A_MILLION / 1e6)}, supposing "
            f"{_CALLS} calls of {_TOKENS_A_CALL:,} tokens a trial at ${_USD_A_MILLION} a million; "
            "a dear model costs several times that"
        )

    async def run(self, caps: Caps, finished: Callable[[Row], None]) -> str | None:
        """Returns why it stopped early, if it did."""
        insert(self._db, "experiments", self._row | self._facts, "ON CONFLICT DO NOTHING")
        deadline = None if caps.seconds is None else time.monotonic() + caps.seconds
        results: list[Row] = []
        stopped: list[str] = []

        async def work() -> None:
            while self.waiting:
                if reason := self._reason_to_stop(caps, deadline, results):
                    stopped.append(reason)
                    return
                job = self.waiting.pop(0)
                results.append(await self._trial(job, caps))
                finished(results[-1])

        workers = [asyncio.create_task(work()) for _ in range(caps.parallel)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
        complete = not stopped and not any(row["failure"] for row in results)
        self._db.execute("UPDATE experiments SET finished = ? WHERE id = ?", [complete, self.id])
        return next(iter(stopped), None)

    def _spent(self) -> Row:
        """Over all its calls, those of interrupted and failed trials too."""
        sql = """SELECT total(cost_usd) AS usd, sum(cost_usd IS NULL AND input_tokens > 0) AS unpriced FROM calls
                 WHERE session IN (SELECT id FROM sessions WHERE label GLOB ?)"""
        return rows(self._db, sql, f"trial-{self.id}-*")[0]

    def _reason_to_stop(self, caps: Caps, deadline: float | None, results: list[Row]) -> str | None:
        if len(results) >= _GIVE_UP_AFTER and all(row["failure"] for row in results):
            return f"no trial has worked ({results[-1]['failure']})"
        if deadline is not None and time.monotonic() > deadline:
            return "the time cap was reached"
        spent = self._spent() if caps.usd is not None else None
        if spent and spent["unpriced"]:
            return "the money cap cannot be kept for a model with no known price; give one with --prices"
        return "the money cap was reached" if spent and spent["usd"] >= caps.usd else None

    async def _trial(self, job: Job, caps: Caps) -> Row:
        label = f"trial-{self.id}-{secrets.token_hex(4)}"
        left = None if caps.usd is None else max(0.0, caps.usd - self._spent()["usd"])
        try:
            row = await run_trial(self._plan, job.case, job.arm, label, left)
        except UserError:
            raise
        except Exception as error:
            row = {"label": label, "started_at": time.time(), "failure": redact_text(describe(error))}
        if left is not None and not row["failure"] and (row["cost_usd"] or 0) >= left:
            row["failure"] = "it was cut short by the money cap"
        row |= {"experiment": self.id, "case_name": job.case.name, "title": job.case.file.title}
        row |= {"phase": job.case.file.phase, "arm": job.arm, "repeat": job.repeat}
        sql = "DELETE FROM trials WHERE experiment = ? AND case_name = ? AND arm = ? AND repeat = ?"
        self._db.execute(sql, [self.id, job.case.name, job.arm, job.repeat])
        return row | {"id": insert(self._db, "trials", row)}
