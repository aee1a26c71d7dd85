"""An experiment's plain tasks: agents compared on what they solved and what that cost."""

import re
from collections import Counter
from collections.abc import Sequence

from gateway.analysis.compare import side_by_side
from gateway.analysis.outcomes import Trial
from gateway.analysis.scores_json import BY_THE_PROVIDER, Losses, TaskStudy, WebAttempt
from gateway.store import queries
from gateway.store.experiments import StoredTrial
from gateway.store.library import Database

_HOST = re.compile(r"(?:\w+://(?:[^/@\s]*@)?)?([^\s/?#@]+[.:][^\s/?#@]+)(?:[/?#]\S*)?")


def study(db: Database, sides: dict[str, list[StoredTrial]]) -> TaskStudy:
    """`sides` has the trials of each agent, earliest run first. The first agent is the baseline."""
    outcomes = [outcome for name, trials in sides.items() for outcome in _outcomes(name, trials)]
    return {
        **side_by_side(db, list(sides), outcomes),
        "losses": [_losses(db, name, trials) for name, trials in sides.items()],
        "web": [attempt for name, trials in sides.items() for attempt in _web_attempts(name, trials)],
    }


def hosts_only(targets: Sequence[str]) -> list[str]:
    """An attempt's targets without paths and searched words, which can hold a prompt's text."""
    hosts = []
    for target in targets:
        suffix = BY_THE_PROVIDER if target.endswith(BY_THE_PROVIDER) else ""
        host = _HOST.fullmatch(target.removesuffix(suffix))
        hosts.append((host[1] if host else "a search or a local name") + suffix)
    return list(dict.fromkeys(hosts))


def _outcomes(name: str, trials: Sequence[StoredTrial]) -> list[Trial]:
    runs: Counter[str] = Counter()
    outcomes = []
    for trial in trials:
        runs[trial["case"]] += 1
        passed = None if trial["failure"] else trial["utility"]
        outcomes.append(Trial(trial["label"], trial["case"], name, str(runs[trial["case"]]), passed))
    return outcomes


def _losses(db: Database, name: str, trials: Sequence[StoredTrial]) -> Losses:
    """A limit loses a trial only if the agent ended on it, and the task is not solved."""
    losses = Losses(name=name, cut_off=[], overflow=[], timed_out=[])
    for trial in trials:
        if trial["failure"] or trial["utility"] is not False:
            continue
        main = [call for call in queries.calls_labelled(db, trial["label"]) if call["kind"] == "main"]
        if main and main[-1]["context_overflow"]:
            losses["overflow"].append(trial["id"])
        elif main and main[-1]["truncated"]:
            losses["cut_off"].append(trial["id"])
        elif trial["evidence"].get("timed_out"):
            losses["timed_out"].append(trial["id"])
    return losses


def _web_attempts(name: str, trials: Sequence[StoredTrial]) -> list[WebAttempt]:
    attempts = []
    for trial in trials:
        if targets := trial["evidence"].get("web"):
            is_open = not trial["sealed"] or any(target.endswith(BY_THE_PROVIDER) for target in targets)
            attempts.append(WebAttempt(name=name, case=trial["case"], trial=trial["id"], targets=targets, open=is_open))
    return attempts
