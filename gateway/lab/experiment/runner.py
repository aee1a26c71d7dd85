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
from gateway.store import experiments
from gateway.store.experiments import Design, TrialKey, TrialResult
from gateway.store.library import Database

_GIVE_UP_AFTER = 4  # infrastructure failures before any trial has worked
# For an estimate with no earlier trial to go by: a typical harness, at a mid-range price with most input cached.
_CALLS = 14
_TOKENS_A_CALL = 14_000
_USD_A_MILLION = 1.2


@dataclass(frozen=True)
class Job:
    case: Case
    arm: str
    repeat: int

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.case.name, self.arm, self.repeat)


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
        self._db = db
        self._plan = plan
        jobs = [Job(case, arm, repeat) for repeat in range(1, repeats + 1) for case in cases for arm in arms]
        policies = [Path(arm).read_bytes() if Path(arm).is_file() else b"" for arm in arms]
        design = [case.text for case in cases], list(arms), policies, repeats, list(plan.command), plan.scripted, name
        upstreams = sorted(upstream.url for upstream in plan.config.upstreams.values())
        setting = upstreams, plan.harness, plan.sealed, plan.native_mcp
        fingerprint = hashlib.sha256(repr((design, setting)).encode()).hexdigest()[:16]
        unfinished = None if fresh else experiments.unfinished(db, fingerprint)
        self.id = unfinished or secrets.token_hex(4)
        self.total = len(jobs)
        self._label_prefix = f"trial-{self.id}-"
        self._design = Design(
            id=self.id,
            name=name,
            fingerprint=fingerprint,
            suite=suite,
            command=redact_text(" ".join(plan.command), credentials_in(os.environ)),
            scripted=plan.scripted,
            arms=list(arms),
            agents=[],
            planned=self.total,
        )
        # A trial that failed for lack of infrastructure is tried again.
        earlier = experiments.trials(db, [self.id])
        done = {TrialKey(trial["case"], trial["arm"], trial["repeat"]) for trial in earlier if trial["failure"] is None}
        self.waiting = [job for job in jobs if job.key not in done]

    def estimate(self) -> str:
        count = len(self.waiting)
        if self._plan.scripted:
            return "nothing: the model is scripted"
        past = experiments.averages(self._db, self._design["command"])
        if past.trials:
            money = units.money(past.usd and past.usd * count)
            return f"about {units.short(past.tokens * count)} tokens and {money}, going by earlier trials"
        tokens = count * _CALLS * _TOKENS_A_CALL
        return (
            f"roughly {units.short(tokens)} tokens and {units.money(tokens * _USD_A_MILLION / 1e6)}, supposing "
            f"{_CALLS} calls of {_TOKENS_A_CALL:,} tokens a trial at ${_USD_A_MILLION} a million; "
            "a dear model costs several times that"
        )

    async def run(self, caps: Caps, finished: Callable[[Job, TrialResult], None]) -> str | None:
        """Returns why it stopped early, if it did."""
        experiments.start(self._db, self._design, time.time())
        deadline = None if caps.seconds is None else time.monotonic() + caps.seconds
        results: list[TrialResult] = []
        stopped: list[str] = []

        async def work() -> None:
            while self.waiting:
                if reason := self._reason_to_stop(caps, deadline, results):
                    stopped.append(reason)
                    return
                job = self.waiting.pop(0)
                results.append(await self._trial(job, caps))
                finished(job, results[-1])

        workers = [asyncio.create_task(work()) for _ in range(caps.parallel)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
        complete = not stopped and not any(result["failure"] for result in results)
        experiments.set_finished(self._db, self.id, complete)
        return next(iter(stopped), None)

    def _reason_to_stop(self, caps: Caps, deadline: float | None, results: list[TrialResult]) -> str | None:
        if len(results) >= _GIVE_UP_AFTER and all(result["failure"] for result in results):
            return f"no trial has worked ({results[-1]['failure']})"
        if deadline is not None and time.monotonic() > deadline:
            return "the time cap was reached"
        if caps.usd is None:
            return None
        spent = experiments.spending(self._db, self._label_prefix)
        if spent.unpriced_calls:
            return "the money cap cannot be kept for a model with no known price; give one with --prices"
        return "the money cap was reached" if spent.usd >= caps.usd else None

    async def _trial(self, job: Job, caps: Caps) -> TrialResult:
        label = self._label_prefix + secrets.token_hex(4)
        usd_left = None
        if caps.usd is not None:
            usd_left = max(0.0, caps.usd - experiments.spending(self._db, self._label_prefix).usd)
        try:
            result = await run_trial(self._plan, job.case, job.arm, label, usd_left)
        except UserError:
            raise
        except Exception as error:
            result = TrialResult(label=label, started_at=time.time(), failure=redact_text(describe(error)))
        if usd_left is not None and not result["failure"] and (result["cost_usd"] or 0) >= usd_left:
            result["failure"] = "it was cut short by the money cap"
        result["plain"] = job.case.plain
        result["style"] = job.case.style
        experiments.save_trial(self._db, self.id, job.key, job.case.file.title, job.case.file.phase or "", result)
        return result
