"""Reading task outcomes from a table that a user wrote, or from a Harbor job."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from gateway.analysis.outcomes import Trial
from gateway.base import tabular
from gateway.harnesses.history.harbor import HarborTrial

_COLUMNS = {
    "label": (),
    "task": ("task id", "instance id"),
    "arm": (),
    "run": ("run id", "rerun", "repeat"),
    "passed": ("pass", "resolved", "solved"),
}
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("true", "t", "yes", "y", "pass", "passed", "ok", "wahr", "vrai", "verdadero", "ja"), True),
    **dict.fromkeys(("false", "f", "no", "n", "fail", "failed", "falsch", "faux", "falso", "nein"), False),
    **dict.fromkeys(("timeout", "limit"), False),  # hitting a limit is the agent's failure
    **dict.fromkeys(("infra", "infrastructure", "skipped"), None),
}


def read(path: Path) -> list[Trial]:
    trials = []
    lines: dict[tuple[str, str, str], int] = {}
    records = tabular.read(path, _COLUMNS, ("task", "passed"))
    column = "arm" if any("arm" in record.headings for record in records) else "label"
    spellings: dict[tuple[str, str], tabular.Record] = {}
    for record in records:
        arm = record.text(column)
        for name in (column, "task"):
            first = spellings.setdefault((name, record.word(name)), record)
            if first.text(name) != record.text(name):
                raise record.error(
                    f"{name} {record.text(name)!r} is {first.text(name)!r} on line {first.line}. Spell it one way."
                )
        if not arm or not record.text("task"):
            raise record.error("the task is empty." if arm else "this row names no arm.")
        run = _run(record)
        trial = Trial(record.text("label"), record.text("task"), arm, run, _passed(record))
        if (key := (trial.task, arm, run)) in lines:
            raise record.error(
                f"task {trial.task!r}, arm {arm!r}, run {run} is also on line {lines[key]}. Number the reruns."
            )
        lines[key] = record.line
        trials.append(trial)
    return trials


def _run(record: tabular.Record) -> str:
    """A name, or a number however a spreadsheet spells it."""
    word = record.word("run")
    if re.fullmatch(r"#.*[!?]|-?inf(inity)?", word):
        raise record.error(f"run {record.text('run')!r} is neither a number nor a name.")
    if re.fullmatch(r"\d{1,15}([.,]\d*(e\+?\d\d?)?|e\+\d\d?)?", word):
        return f"{float(word.replace(',', '.')):.15g}"
    return "1" if record.is_missing("run") else word


def _passed(record: tabular.Record) -> bool | None:
    word = record.word("passed")
    if digit := re.fullmatch(r"([01])([.,]0+)?", word):
        return digit[1] == "1"
    if word not in _WORDS and not record.is_missing("passed"):
        raise record.error(
            f"passed is {record.text('passed')!r}. Write true, false, or infra for a failure of the infrastructure."
        )
    return _WORDS.get(word)


def of_harbor(results: Sequence[HarborTrial]) -> list[Trial]:
    """`results` are earliest first, and reruns are numbered in that order."""
    runs: Counter[tuple[str, str]] = Counter()
    trials = []
    for result, arm in zip(results, _harbor_arms(results), strict=True):
        runs[arm, result.task_name] += 1
        trials.append(Trial(result.label, result.task_name, arm, str(runs[arm, result.task_name]), result.passed))
    return sorted(trials, key=lambda trial: trial.arm)


def _harbor_arms(results: Sequence[HarborTrial]) -> list[str]:
    """The agent's name, and whatever else tells its trials apart. Settings may hold keys, so they get numbers."""
    models = defaultdict(set)
    settings: dict[tuple[str, str | None], list[object]] = defaultdict(list)
    for result in results:
        models[result.agent_info.name].add(result.model)
        if result.settings not in settings[result.agent_info.name, result.model]:
            settings[result.agent_info.name, result.model].append(result.settings)
    arms = []
    for result in results:
        arm = result.agent_info.name
        known = settings[arm, result.model]
        if len(models[arm]) > 1:
            arm += f"/{result.model or 'default'}"
        if len(known) > 1:
            arm += f"#{known.index(result.settings) + 1}"
        arms.append(arm)
    return arms
