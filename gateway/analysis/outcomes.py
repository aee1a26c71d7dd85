"""Task outcomes: each arm's rates, and whether two arms differ by more than a rerun does."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import TypedDict

from gateway.analysis import statistics
from gateway.base import units

MARGIN = 0.05  # arms are equivalent when the interval for their gap lies within this
ALPHA = 0.05
USUAL_FLIP_RATE = 0.13  # between reruns of coding tasks, by Liu and Han (arXiv 2610.04433)


@dataclass(frozen=True, slots=True)
class Trial:
    label: str
    task: str
    arm: str
    run: str
    passed: bool | None  # None: the infrastructure failed, so the trial says nothing about the agent


class ArmOutcomes(TypedDict):
    tasks: int
    trials: int
    infrastructure_failures: int
    passed: int
    pass_rate: float | None
    cost_per_task: float | None
    cost_per_solved: float | None
    rerun_flip_rate: float | None


class PairedOutcomes(TypedDict):
    """Two arms on the tasks that they share. With no such task, the rates and tests are null."""

    tasks: int
    both: int
    base_only: int
    other_only: int
    neither: int
    gap: float | None
    flip_rate: float | None
    rerun_flip_rate: float | None
    mcnemar_p: float | None
    interval: list[float] | None
    equivalent: bool
    detectable_gap: float | None
    verdict: str


def foresight(cases: int) -> str:
    """What a study of this size could show, to be said before it is paid for."""
    gap = statistics.detectable_gap(cases, USUAL_FLIP_RATE)
    size = units.plural(cases, "case")
    if gap is None:
        return f"{size} can show no gap between two rates, however large; costs can still be compared."
    return (
        f"{size} can detect a gap of about {gap * 100:.0f} points or more (80% power, if {USUAL_FLIP_RATE:.0%} flip "
        f"between reruns). Repeats show the noise; only more cases show a smaller gap."
    )


def _by_task(trials: Iterable[Trial]) -> dict[str, list[bool]]:
    """Usable results, earliest run first."""
    results = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: (len(trial.run), trial.run)):
        if trial.passed is not None:
            results[trial.task].append(trial.passed)
    return results


def _flip_rate(tasks: Iterable[Iterable[tuple[bool, bool]]]) -> float | None:
    """Each task weighs the same, however often it was run."""
    flips = [[first != second for first, second in pairs] for pairs in tasks]
    rates = [sum(task) / len(task) for task in flips if task]
    return sum(rates) / len(rates) if rates else None


def summary(trials: Sequence[Trial], cost: float | None) -> ArmOutcomes:
    """One arm. `cost` is all that it spent, on failures too."""
    tasks = _by_task(trials)
    usable = sum(map(len, tasks.values()))
    passed = sum(map(sum, tasks.values()))
    return {
        "tasks": len(tasks),
        "trials": usable,
        "infrastructure_failures": len(trials) - usable,
        "passed": passed,
        "pass_rate": units.share(passed, usable),
        "cost_per_task": units.share(cost, usable),
        "cost_per_solved": units.share(cost, passed),
        "rerun_flip_rate": _flip_rate(combinations(runs, 2) for runs in tasks.values()),
    }


def contrast(base: Sequence[Trial], other: Sequence[Trial]) -> PairedOutcomes:
    """Gaps are `other` less `base`. Reruns of a task are not independent, so the tests take one pair a task."""
    old = _by_task(base)
    new = _by_task(other)
    shared = [task for task in old if task in new]
    table = statistics.Paired.of((new[task][0], old[task][0]) for task in shared)
    flips = _flip_rate(product(old[task], new[task]) for task in shared)
    noise = _flip_rate(combinations(arm[task], 2) for arm in (old, new) for task in shared)
    low, high = statistics.newcombe(table)
    result: PairedOutcomes = {
        "tasks": len(shared),
        "both": table.both,
        "base_only": table.second_only,
        "other_only": table.first_only,
        "neither": table.neither,
        "gap": units.share(table.first_only - table.second_only, len(shared)),
        "flip_rate": flips,
        "rerun_flip_rate": noise,
        "mcnemar_p": statistics.mcnemar(table.first_only, table.second_only) if shared else None,
        "interval": [low, high] if shared else None,
        "equivalent": low >= -MARGIN and high <= MARGIN,
        "detectable_gap": None if flips is None else statistics.detectable_gap(len(shared), max(flips, noise or 0)),
        "verdict": "",
    }
    result["verdict"] = _verdict(result)
    return result


def _verdict(result: PairedOutcomes) -> str:
    if result["mcnemar_p"] is None:
        return "No task has a usable result in both arms, so they cannot be compared."
    differs = result["mcnemar_p"] <= ALPHA
    gap = result["detectable_gap"]
    said = ["The difference in pass rate is " + ("more than chance would give." if differs else "within noise.")]
    if result["equivalent"]:
        said.append(f"The arms are equivalent to within {MARGIN * 100:.0f} points.")
    elif not differs:
        limit = "no gap" if gap is None else f"only a gap of about {gap * 100:.0f} points or more"
        said.append(f"That does not show the arms equal: {units.plural(result['tasks'], 'task')} can detect {limit}.")
    if result["rerun_flip_rate"] is None:
        said.append("No rerun exists, so how often a task flips by itself is unknown.")
    elif result["flip_rate"] and result["flip_rate"] <= result["rerun_flip_rate"]:
        said.append("Changing the arm flips no more tasks than a rerun does.")
    return " ".join(said)
