"""Write tests/record/harbor-job with Harbor's own models, so that the tests read what Harbor writes.

Run it in an environment of its own, which needs no more than:

    pip install --no-deps harbor==0.26.0 && pip install pydantic shortuuid toml pyyaml

Every figure is made up. Two agents try three tasks, and one task twice. Each call reads the agent's preamble, the
task, and 500 tokens for every call before it.
"""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple
from uuid import NAMESPACE_URL, uuid5

from harbor.models.job.result import JobResult, JobStats
from harbor.models.task.id import LocalTaskId
from harbor.models.trajectories import (
    Agent,
    Metrics,
    Observation,
    ObservationResult,
    Step,
    SubagentTrajectoryRef,
    ToolCall,
    Trajectory,
)
from harbor.models.trial.config import AgentConfig, TaskConfig, TrialConfig
from harbor.models.trial.paths import TrialPaths
from harbor.models.trial.result import AgentInfo, ExceptionInfo, ModelInfo, StepResult, TrialResult
from harbor.models.verifier.result import VerifierResult

JOB = Path(__file__).parent.parent / "tests" / "record" / "harbor-job"
MODEL = "claude-sonnet-4-5"
START = datetime(2026, 3, 2, 9, tzinfo=UTC)
PREAMBLES = {"claude-code": 16_000, "terminus-2": 1_000}


class Planned(NamedTuple):
    agent: str
    task: str
    reward: float | None
    calls: int
    exception: str | None = None
    shape: str = "plain"


TRIALS = [
    Planned("claude-code", "dates", 1, 2),
    Planned("claude-code", "dates", 0, 2, "AgentTimeoutError"),
    Planned("claude-code", "parser", 1, 2, shape="staged"),
    Planned("claude-code", "cache", 1, 2, shape="delegating"),
    Planned("terminus-2", "dates", 1, 2),
    Planned("terminus-2", "dates", None, 0, "EnvironmentStartTimeoutError"),
    Planned("terminus-2", "parser", 0.5, 2, shape="continued"),
    Planned("terminus-2", "cache", 0, 1, "ApiRateLimitError"),
]


def call(plan: Planned, number: int, at: datetime) -> Step:
    prompt = PREAMBLES[plan.agent] + 500 * number
    cached = prompt - 500 if number else 0
    metrics = Metrics(prompt_tokens=prompt, completion_tokens=100, cached_tokens=cached)
    if plan.agent == "claude-code":
        metrics.extra = {"cache_creation_input_tokens": prompt - cached}
    else:
        metrics.cost_usd = 0.01
    return Step(
        step_id=number + 2,
        timestamp=(at + timedelta(seconds=number)).isoformat(),
        source="agent",
        message="Running the tests.",
        tool_calls=[ToolCall(tool_call_id=f"c{number}", function_name="Bash", arguments={"command": "pytest -q"})],
        observation=Observation(results=[ObservationResult(source_call_id=f"c{number}", content="1 failed")]),
        metrics=metrics,
    )


def trajectory(plan: Planned, calls: int, at: datetime) -> Trajectory:
    steps = [Step(step_id=1, source="user", message=f"Mend the {plan.task} module.")]
    steps += [call(plan, number, at) for number in range(calls)]
    return Trajectory(agent=Agent(name=plan.agent, version="1.0", model_name=MODEL), steps=steps)


def trajectories(plan: Planned, at: datetime) -> dict[str, Trajectory]:
    """By path in the trial's folder."""
    main = trajectory(plan, plan.calls, at)
    later = at + timedelta(minutes=1)
    if plan.shape == "staged":
        return {"steps/one/agent/trajectory.json": main, "steps/two/agent/trajectory.json": trajectory(plan, 1, later)}
    files = {"agent/trajectory.json": main}
    if plan.shape == "delegating":
        helper = trajectory(plan, 1, later)
        helper.trajectory_id = "explorer"
        main.subagent_trajectories = [helper]
        main.steps[1].observation.results[0].subagent_trajectory_ref = [SubagentTrajectoryRef(trajectory_id="explorer")]
    if plan.shape == "continued":
        summary = SubagentTrajectoryRef(trajectory_path="trajectory.summary.json")
        main.steps[2].observation.results[0].subagent_trajectory_ref = [summary]
        main.continued_trajectory_ref = "trajectory.cont-1.json"
        rest = trajectory(plan, 2, later + timedelta(minutes=1))
        rest.steps[1].is_copied_context = True
        files["agent/trajectory.summary.json"] = trajectory(plan, 1, later)
        files["agent/trajectory.cont-1.json"] = rest
    return files


def result(plan: Planned, name: str, at: datetime) -> TrialResult:
    task = Path("tasks") / plan.task
    trial = TrialResult(
        id=uuid5(NAMESPACE_URL, name),
        task_name=plan.task,
        trial_name=name,
        trial_uri=f"file:///jobs/study/{name}",
        task_id=LocalTaskId(path=task),
        task_checksum="0",
        config=TrialConfig(task=TaskConfig(path=task), trial_name=name, agent=AgentConfig(name=plan.agent)),
        agent_info=AgentInfo(name=plan.agent, version="1.0", model_info=ModelInfo(name=MODEL, provider="anthropic")),
        started_at=at,
    )
    if plan.reward is not None:
        trial.verifier_result = VerifierResult(rewards={"reward": plan.reward})
    if plan.exception:
        trial.exception_info = ExceptionInfo(
            exception_type=plan.exception, exception_message="", exception_traceback="", occurred_at=at
        )
    if plan.shape == "staged":
        trial.step_results = [StepResult(step_name="one"), StepResult(step_name="two")]
    return trial


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n", encoding="utf-8")


def main() -> None:
    shutil.rmtree(JOB, ignore_errors=True)
    for number, plan in enumerate(TRIALS):
        name = f"{plan.task}__{number}"
        at = START + timedelta(hours=number)
        write(TrialPaths(JOB / name).result_path, result(plan, name, at).model_dump_json())
        if plan.calls:
            for path, document in trajectories(plan, at).items():
                write(JOB / name / path, document.model_dump_json(exclude_none=True))
    job = JobResult(id=uuid5(NAMESPACE_URL, "job"), started_at=START, n_total_trials=len(TRIALS), stats=JobStats())
    write(JOB / "result.json", job.model_dump_json())


if __name__ == "__main__":
    main()
