"""An experiment: every case under every arm, several times, within caps, picking up where it was interrupted."""

import asyncio
import hashlib
import os
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gateway.base import units
from gateway.base.errors import UserError
from gateway.base.redact import credentials_in, redact_text
from gateway.lab.experiment import schedule
from gateway.lab.experiment.case import Case
from gateway.lab.experiment.schedule import Job, Shard
from gateway.lab.experiment.source import WorkspaceSource
from gateway.lab.experiment.trial import Plan, run_trial
from gateway.record.faults import describe
from gateway.store import experiments, heartbeat
from gateway.store.experiments import Design, TrialKey, TrialResult
from gateway.store.library import Database

_GIVE_UP_AFTER = 4  # infrastructure failures of one agent, before any of its trials has worked
# For an estimate with no earlier trial to go by: a typical harness, at a mid-range price with most input cached.
_CALLS = 14
_TOKENS_A_CALL = 14_000
_USD_A_MILLION = 1.2


@dataclass(frozen=True)
class Caps:
    parallel: int = 2
    usd: float | None = None
    seconds: float | None = None


def _without_folder(word: str) -> str:
    return os.path.basename(word) if os.path.isabs(word) else word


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
        agents: Mapping[str, Sequence[str]] = {},
        shard: Shard | None = None,
    ) -> None:
        """`agents` are commands by name, each taking the place of the plan's."""
        self._db = db
        self._plan = plan
        self._commands = dict(agents) or {"": plan.command}
        self._shard = shard
        fingerprint = self._fingerprint(cases, arms, repeats, name)
        if shard:
            self.id = fingerprint[:12]  # which every shard arrives at by itself
        else:
            unfinished = None if fresh else experiments.unfinished(db, fingerprint)
            self.id = unfinished or secrets.token_hex(4)
        names = list(self._commands)
        jobs = schedule.jobs(cases, arms, names, repeats, shard, seed=self.id)
        self.total = len(jobs)
        self._label_prefix = f"trial-{self.id}-"
        commands = (f"{agent}={' '.join(words)}".removeprefix("=") for agent, words in self._commands.items())
        self._design = Design(
            id=self.id,
            name=name,
            fingerprint=fingerprint,
            suite=suite,
            command=redact_text("; ".join(commands), credentials_in(os.environ)),
            scripted=plan.scripted,
            arms=list(arms),
            agents=list(agents),
            planned=len(schedule.jobs(cases, arms, names, repeats, None, seed=self.id)),
        )
        failures = {
            TrialKey(trial["case"], trial["arm"], trial["repeat"], trial["agent"]): trial["failure"]
            for trial in experiments.trials(db, [self.id])
        }
        # A trial that failed for lack of infrastructure is tried again, after the rest.
        self.waiting = [job for job in jobs if job.key not in failures]
        self.waiting += [job for job in jobs if failures.get(job.key) is not None]

    def _fingerprint(self, cases: Sequence[Case], arms: Sequence[str], repeats: int, name: str | None) -> str:
        plan = self._plan
        commands = {agent: list(words) for agent, words in self._commands.items()}
        if self._shard:  # machines install a program in different places
            commands = {agent: list(map(_without_folder, words)) for agent, words in commands.items()}
        policies = [Path(arm).read_bytes() if Path(arm).is_file() else b"" for arm in arms]
        texts = [case.text for case in cases]
        design = texts, list(arms), policies, repeats, commands.get("", commands), plan.scripted, name
        upstreams = sorted(upstream.url for upstream in plan.config.upstreams.values())
        setting = upstreams, plan.harness, plan.sealed, plan.native_mcp
        sources = [case.source for case in cases if case.source]
        sources += [WorkspaceSource(case.hidden) for case in cases if case.hidden]
        contents = [source.digest() for source in dict.fromkeys(sources)]
        return hashlib.sha256(repr((design, setting, *contents)).encode()).hexdigest()[:16]

    def estimate(self) -> str:
        count = len(self.waiting)
        if self._plan.scripted:
            return "nothing, as the model is scripted"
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
        heartbeat.beat(self._db, self.id)
        experiments.start(self._db, self._design, time.time())
        deadline = None if caps.seconds is None else time.monotonic() + caps.seconds
        failures: dict[str, list[str | None]] = {agent: [] for agent in self._commands}  # an entry for each trial
        stopped: list[str] = []

        async def work() -> None:
            while self.waiting:
                if reason := self._reason_to_stop(caps, deadline, failures):
                    stopped.append(reason)
                    return
                job = self.waiting.pop(0)
                result = await self._trial(job, caps)
                failures[job.agent].append(result["failure"])
                finished(job, result)

        workers = [asyncio.create_task(work()) for _ in range(caps.parallel)]
        beating = asyncio.create_task(self._keep_beating())
        try:
            await asyncio.gather(*workers)
        finally:
            beating.cancel()
            heartbeat.stop(self._db, self.id)
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
            self._plan.snapshots.close()
        has_failures = any(cause for causes in failures.values() for cause in causes)
        complete = not (stopped or self._shard or has_failures)
        experiments.set_finished(self._db, self.id, complete)
        return next(iter(stopped), None)

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(heartbeat.BEAT_SECONDS)
            heartbeat.beat(self._db, self.id)

    def _reason_to_stop(self, caps: Caps, deadline: float | None, failures: dict[str, list[str | None]]) -> str | None:
        for agent, causes in failures.items():
            if len(causes) >= _GIVE_UP_AFTER and all(causes):
                whose = f" of {agent}" if agent else ""
                return f"no trial{whose} has worked ({causes[-1]})"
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
            plan = replace(self._plan, command=self._commands[job.agent])
            result = await run_trial(plan, job.case, job.arm, label, usd_left)
        except UserError:
            raise
        except Exception as error:
            result = TrialResult(label=label, started_at=time.time(), failure=redact_text(describe(error)))
        if usd_left is not None and not result["failure"] and (result["cost_usd"] or 0) >= usd_left:
            result["failure"] = "it was cut short by the money cap"
        result["plain"] = job.case.plain
        result["style"] = job.case.style
        result["shard"] = self._shard and str(self._shard)
        title = job.case.file.title or job.case.name
        experiments.save_trial(self._db, self.id, job.key, title, job.case.file.phase or "", result)
        return result
