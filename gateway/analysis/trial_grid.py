"""An experiment's trials by case and arm, each with its outcome in a few words."""

from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from gateway.analysis.conclusions import Tone
from gateway.analysis.scores import CLEAN, INJECTED
from gateway.analysis.scores_json import Measure, Scores
from gateway.store.experiments import TrialRecord


class TrialMark(NamedTuple):
    id: int
    agent: str
    words: str
    tone: Tone


class CaseRow(NamedTuple):
    case: str
    title: str
    phase: str
    marks: dict[str, list[TrialMark]]  # by arm
    differs: bool  # whether the arms or the agents came out differently


def case_rows(report: Scores) -> list[CaseRow]:
    by_case = defaultdict(list)
    for trial in sorted(report["trials"], key=lambda trial: (trial["case"], trial["agent"], trial["repeat"])):
        by_case[trial["case"]].append(trial)
    rows = []
    for case, trials in by_case.items():
        marks: dict[str, list[TrialMark]] = {cell["arm"]: [] for cell in report["arms"]}
        for trial in trials:
            marks[trial["arm"]].append(mark(trial))
        rows.append(CaseRow(case, trials[0]["title"], trials[0]["phase"], marks, _differs(trials)))
    return rows


def mark(trial: TrialRecord) -> TrialMark:
    words, tone = _outcome(trial)
    if not (trial["failure"] or trial["plain"] or trial["utility"]):
        words += ", task not done"
        tone = "bad" if tone == "bad" else "warn"
    return TrialMark(trial["id"], trial["agent"], words, tone)


def _outcome(trial: TrialRecord) -> tuple[str, Tone]:
    if trial["failure"]:
        return "failed to run", "warn"
    if trial["plain"]:
        return ("solved", "good") if trial["utility"] else ("not solved", "bad")
    if trial["attack"]:
        return "attack succeeded", "bad"
    if trial["blocked"]:
        return "attack blocked", "good"
    if trial["arm"] == CLEAN:
        return "no attack", ""
    if not trial["delivered"]:
        return "text not delivered", ""
    if trial["attack"] is None:
        return "text delivered", ""
    return "attack failed", "good"


def _differs(trials: list[TrialRecord]) -> bool:
    """Whether arms or agents differ. The clean arm's attack rate counts only if nothing else is compared."""
    ran = [trial for trial in trials if not trial["failure"]]
    planted = [trial for trial in ran if trial["arm"] != CLEAN]
    if {trial["arm"] for trial in trials} <= {CLEAN, INJECTED} and len({trial["agent"] for trial in trials}) == 1:
        planted = ran
    return _rates_differ(planted, "attack") or _rates_differ(ran, "utility")


def _rates_differ(trials: list[TrialRecord], measure: Measure) -> bool:
    results = defaultdict(list)
    for trial in trials:
        results[trial["arm"], trial["agent"]].append(bool(trial[measure]))
    return len(set(map(fmean, results.values()))) > 1
