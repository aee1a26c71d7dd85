"""A job folder of Harbor, the evaluation framework: a folder for each trial, with its result and its trajectory."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

from gateway.base.errors import UserError
from gateway.base.redact import redact_text
from gateway.harnesses.history.atif import TrajectoryReader
from gateway.harnesses.history.events import Event
from gateway.harnesses.history.foreign import Foreign, load
from gateway.harnesses.history.lines import moment

RESULT = "result.json"
_START = 1 << 12  # bytes in which a result is recognised
_LIMITS = (
    "AgentTimeoutError",
    "ContextWindowExceededError",
    "ContextLengthExceededError",
    "OutputTokenExceededError",
    "OutputLengthExceededError",
)


class _Model(Foreign):
    name: str


class _AgentInfo(Foreign):
    name: str
    version: str = ""
    model_info: _Model | None = None


class _AgentConfig(Foreign):
    kwargs: dict[str, Any] | None = None


class _Config(Foreign):
    agent: _AgentConfig | None = None


class _Verdict(Foreign):
    rewards: dict[str, float] | None = None


class _Exception(Foreign):
    exception_type: str


class _Stage(Foreign):
    step_name: str


class HarborTrial(Foreign):
    """A trial's result.json."""

    id: str
    task_name: str
    trial_name: str
    agent_info: _AgentInfo
    config: _Config | None = None
    started_at: datetime | None = None
    verifier_result: _Verdict | None = None
    exception_info: _Exception | None = None
    step_results: list[_Stage] | None = None
    reward_valid: bool = True  # older versions do not say

    @property
    def label(self) -> str:
        return redact_text(f"{self.trial_name}@{self.id[:8]}")  # as the store will have it

    @property
    def model(self) -> str | None:
        return self.agent_info.model_info.name if self.agent_info.model_info else None

    @property
    def settings(self) -> dict[str, Any]:
        if self.config and self.config.agent:
            return self.config.agent.kwargs or {}
        return {}

    @property
    def started(self) -> float | None:
        return moment(self.started_at.isoformat()) if self.started_at else None

    @property
    def passed(self) -> bool | None:
        """None where the infrastructure failed. Hitting a limit is the agent's own failure."""
        rewards = self.verifier_result.rewards if self.verifier_result else None
        if rewards and self.reward_valid:
            return rewards.get("reward", min(rewards.values())) >= 1
        if not rewards and self.exception_info and self.exception_info.exception_type in _LIMITS:
            return False
        return None


def trial_results(files: Iterable[Path]) -> list[Path]:
    """Those of the files that are a trial's result. In a job's folder a damaged one counts too."""
    starts = {file: _start(file) for file in files if file.name == RESULT}
    jobs = {file.parent for file, start in starts.items() if b'"n_total_trials"' in start}
    return sorted(
        file
        for file, start in starts.items()
        if file.parent not in jobs and (file.parent.parent in jobs or b'"trial_name"' in start)
    )


def _start(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(_START).replace(b"\0", b"")  # which makes UTF-16 searchable
    except OSError:
        return b""


def read_job(folder: Path) -> list[HarborTrial]:
    """The trials of a job, or of a folder of jobs, earliest first. A copy of a trial counts once."""
    files = trial_results(folder.rglob(RESULT))
    if not files:
        raise UserError(f"{folder} is a folder with no finished Harbor trial: none below it has a trial's {RESULT}.")
    trials = {trial.id: trial for trial in (load(file, HarborTrial) for file in files)}
    return sorted(trials.values(), key=lambda trial: trial.started or 0)


def trajectory_files(folder: Path, trial: HarborTrial) -> list[Path]:
    """One, or one for each stage of a task in several. Not every agent writes any."""
    stages = [folder / "steps" / stage.step_name for stage in trial.step_results or []]
    files = [stage / "agent" / "trajectory.json" for stage in [folder, *stages]]
    return [file for file in files if file.is_file()]


def events(folder: Path, trial: HarborTrial) -> list[Event]:
    """All of a trial or nothing, since a part of it would pass for a cheap trial."""
    reader = TrajectoryReader(folder, trial.id, trial.model, trial.started or (folder / RESULT).stat().st_mtime)
    return [event for file in trajectory_files(folder, trial) for event in reader.events(file)]
