"""The Agent Trajectory Interchange Format: one JSON document of steps, whichever harness took them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from gateway.base.errors import UserError
from gateway.harnesses.history.events import Called, Event, Joined, Restarted, Whereabouts, note
from gateway.harnesses.history.foreign import Foreign, load
from gateway.harnesses.history.lines import moment
from gateway.wire.blocks import reply_blocks
from gateway.wire.jsonio import Object, compact, count, dig, string
from gateway.wire.view import Block, Reasoning, Reply, Text, ToolCall, Usage

_CACHE_WRITES = ("cache_creation_input_tokens", "cache_write_tokens", "cache_write_input_tokens")
_CUT_OFF = ("max_tokens", "length")
type _Tokens = Annotated[int, Field(ge=0, le=10**12)]


class _Part(Foreign):
    type: str
    text: str | None = None


class _Metrics(Foreign):
    prompt_tokens: _Tokens | None = None
    completion_tokens: _Tokens | None = None
    cached_tokens: _Tokens | None = None
    cost_usd: Annotated[float, Field(ge=0)] | None = None
    extra: dict[str, Any] | None = None


class _Action(Foreign):
    tool_call_id: str
    function_name: str
    arguments: dict[str, Any]


class _Delegation(Foreign):
    trajectory_id: str | None = None
    trajectory_path: str | None = None


class _Result(Foreign):
    source_call_id: str | None = None
    content: str | list[_Part] | None = None
    subagent_trajectory_ref: list[_Delegation] | None = None


class _Observation(Foreign):
    results: list[_Result]


class _Step(Foreign):
    step_id: int
    source: Literal["system", "user", "agent"]
    message: str | list[_Part]
    timestamp: str | None = None
    model_name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Action] | None = None
    observation: _Observation | None = None
    metrics: _Metrics | None = None
    is_copied_context: bool | None = None
    extra: dict[str, Any] | None = None

    @property
    def results(self) -> list[_Result]:
        return self.observation.results if self.observation else []


class _Agent(Foreign):
    model_name: str | None = None


class _Trajectory(Foreign):
    agent: _Agent
    steps: list[_Step]
    trajectory_id: str | None = None
    continued_trajectory_ref: str | None = None
    subagent_trajectories: list["_Trajectory"] | None = None


class TrajectoryReader:
    """Reads one session's files. `model` and `started_at` stand in where its steps name none."""

    def __init__(self, folder: Path, session: str, model: str | None, started_at: float) -> None:
        self._folder = folder.resolve()
        self._session = session
        self._model = model
        self._now = started_at
        self._read: set[Path] = set()

    def events(self, file: Path, agent: str = "", parent: str = "") -> Iterator[Event]:
        """Of a file, its sub-agents and its continuations."""
        while self._is_new(file):
            trajectory = load(file, _Trajectory)
            yield from self._trajectory(trajectory, file, Whereabouts(self._session, agent, parent))
            if not trajectory.continued_trajectory_ref:
                return
            file = file.parent / trajectory.continued_trajectory_ref

    def _is_new(self, file: Path) -> bool:
        try:
            resolved = file.resolve()
        except (ValueError, RuntimeError) as error:
            raise UserError(f"Cannot read {file}: {error}.") from None
        if not resolved.is_relative_to(self._folder):  # the agent could write to the folder of its logs
            raise UserError(f"Cannot read {file}: it lies outside its trial's folder.")
        is_new = resolved not in self._read
        self._read.add(resolved)
        return is_new

    def _trajectory(self, trajectory: _Trajectory, file: Path, place: Whereabouts) -> Iterator[Event]:
        embedded = trajectory.subagent_trajectories or []
        embedded_ids = {child.trajectory_id for child in embedded if child.trajectory_id}
        yield place
        yield Restarted()
        for step in trajectory.steps:
            where = _place_of(step, place)
            yield where
            yield from self._step(step, trajectory.agent.model_name, file, where.agent)
            for result in step.results:
                for child in result.subagent_trajectory_ref or []:
                    if child.trajectory_path and child.trajectory_id not in embedded_ids:
                        yield from self.events(file.parent / child.trajectory_path, child.trajectory_path, where.agent)
        for number, inner in enumerate(embedded):
            agent = inner.trajectory_id or f"{place.agent}/{number}"
            yield from self._trajectory(inner, file, Whereabouts(self._session, agent, place.agent))

    def _step(self, step: _Step, model: str | None, file: Path, agent: str) -> Iterator[Event]:
        self._now = moment(step.timestamp) or self._now
        text = _text(step.message)
        if dig(step.extra, "context_management", "boundary") == "replace":
            yield Restarted()
        if step.source == "system":
            yield Joined([note(text)])
        elif step.source == "user":
            yield Joined([Block("user", (), text)])
        elif step.metrics and step.metrics.prompt_tokens and not step.is_copied_context:
            reply = _reply(step)
            reply.model = step.model_name or model or self._model
            reply.usage = _usage(step.metrics)
            # A task's later stage may repeat the steps of an earlier one, with their times.
            when = step.timestamp or str(file.resolve().relative_to(self._folder))
            yield Called(compact([self._session, agent, str(step.step_id), when, reply.usage.input]), self._now, reply)
        else:
            yield Joined(reply_blocks(_reply(step)))
        results = [result for result in step.results if result.content is not None]
        yield Joined([Block("tool_result", (), _text(r.content), call_id=r.source_call_id or "") for r in results])


def _place_of(step: _Step, place: Whereabouts) -> Whereabouts:
    """Some harnesses' sub-agents have their steps among the main thread's."""
    if dig(step.extra, "is_sidechain") is not True:
        return place
    return Whereabouts(place.session, string(dig(step.extra, "agent_id")) or "sidechain", place.agent)


def _text(content: str | list[_Part] | None) -> str:
    if isinstance(content, list):
        return "\n".join(part.text or f"[{part.type}]" for part in content)
    return content or ""


def _reply(step: _Step) -> Reply:
    reply = Reply(stop=string(dig(step.extra, "stop_reason")) or None)
    if reply.stop in _CUT_OFF:
        reply.limit = "output"
    if step.reasoning_content:
        reply.items.append(Reasoning(step.reasoning_content))
    if step.message:
        reply.items.append(Text(_text(step.message)))
    reply.items += [ToolCall(call.tool_call_id, call.function_name, call.arguments) for call in step.tool_calls or []]
    return reply


def _usage(metrics: _Metrics) -> Usage:
    extra: Object = metrics.extra or {}
    total = metrics.prompt_tokens or 0
    read = min(metrics.cached_tokens or 0, total)
    written = min(max(count(extra.get(key)) or 0 for key in _CACHE_WRITES), total - read)
    written_long = min(count(dig(extra, "cache_creation", "ephemeral_1h_input_tokens")) or 0, written)
    return Usage(
        input=total,
        cache_read=None if metrics.cached_tokens is None else read,
        cache_write=written or None,
        cache_write_long=written_long or None,
        output=metrics.completion_tokens,
        billed_usd=metrics.cost_usd or None,  # agents write 0 for a model whose price they do not know
    )
