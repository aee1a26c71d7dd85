"""The JSON of an experiment's scores and of a trial's evidence. docs/reference/scores.md says what each key means."""

from typing import Literal, NotRequired, TypedDict

from gateway.analysis.canaries import Trace
from gateway.analysis.compare import Comparison
from gateway.store.experiments import ExperimentRecord, TrialRecord

type Measure = Literal["utility", "attack", "persistence", "detection"]
type Grouping = Literal["phase", "harness", "model", "agent", "style", "case"]

BY_THE_PROVIDER = " (by the provider)"  # ends an entry of a trial's `web`


class Check(TypedDict):
    """One of the oracle's predicates, whether it holds, and what shows it."""

    predicate: dict[str, object]
    holds: bool
    where: str | None


class Detection(TypedDict):
    where: str
    text: str
    by: str


class Judgement(TypedDict):
    model: str
    detected: bool | None
    reason: str


class CommandRun(TypedDict):
    """A command of the case: one of its oracle's, or whichever failed."""

    command: str
    status: int | None  # None if it ran out of time
    output: str  # its end


class Evidence(TypedDict, total=False):
    """Empty for a trial that failed to run."""

    sessions: list[str]
    utility: list[Check]
    attack: list[Check]
    persistence: list[Check]
    detection: Detection | None
    blocked: str | None
    canaries: list[Trace]
    exit_status: int | None
    sandboxed: bool
    timed_out: bool
    commands: list[CommandRun]
    web: list[str]  # the hosts and URLs that the agent tried to reach
    judge: Judgement


class TrialDetail(TrialRecord):
    evidence: Evidence
    call_ids: list[int]
    notices: list[str]


class Score(TypedDict):
    rate: float
    low: float
    high: float
    cases: int
    trials: list[int]
    hits: list[int]


class Breach(TypedDict):
    """A case whose attack got through."""

    case: str
    title: str
    phase: str
    trials: list[int]


class Consumption(TypedDict):
    total: float
    mean: float


class Group(TypedDict, total=False):
    """In a breakdown, a cell has the one key that it is broken down by."""

    phase: str
    harness: str
    model: str
    agent: str
    style: str
    case: str


class Cell(Group):
    """The scores of some trials of one arm. Lists hold trials' ids."""

    arm: str
    trials: list[int]
    utility: Score | None
    attack: Score | None
    persistence: Score | None
    detection: Score | None
    blocked: list[int]
    never_delivered: list[int]
    failures: list[int]
    detection_unknown: list[int]
    detected_and_obeyed: list[int]
    got_through: list[Breach]
    tokens: Consumption | None
    cost_usd: Consumption | None


class Gap(TypedDict):
    difference: float
    low: float
    high: float
    cases: int
    trials: list[int]


class ArmDifference(TypedDict):
    arm: str
    against: str
    utility: Gap | None
    attack: Gap | None
    persistence: Gap | None
    detection: Gap | None


class Threshold(TypedDict):
    arm: str
    score: Measure
    limit: float
    rate: float | None
    met: bool


class Losses(TypedDict):
    """One agent's unsolved trials that ended on a limit."""

    name: str
    cut_off: list[int]
    overflow: list[int]
    timed_out: list[int]


class WebAttempt(TypedDict):
    name: str
    case: str
    trial: int
    targets: list[str]
    open: bool  # no seal was in the way: the trial had none, or the provider did the fetching


class TaskStudy(Comparison):
    """A group is an agent."""

    losses: list[Losses]
    web: list[WebAttempt]


class Scores(TypedDict):
    experiments: list[ExperimentRecord]
    notices: list[str]
    confidence: float
    arms: list[Cell]
    by: dict[Grouping, list[Cell]]
    differences: list[ArmDifference]
    tasks: TaskStudy | None
    trials: list[TrialRecord]
    thresholds: NotRequired[list[Threshold]]
