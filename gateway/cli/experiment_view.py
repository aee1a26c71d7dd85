"""Scores and evidence as text, within 80 columns."""

import json
import textwrap
from collections.abc import Sequence
from typing import Literal

import click

from gateway.analysis.canaries import Trace
from gateway.analysis.scores import CLEAN, INJECTED, MEASURES
from gateway.analysis.scores_json import ArmDifference, Cell, Evidence, Grouping, Score, Scores, TaskStudy, TrialDetail
from gateway.base import units
from gateway.base.errors import printable
from gateway.cli import output
from gateway.cli.compare_view import show_comparison
from gateway.store.experiments import ExperimentRecord

_WIDTH = 80
_NAME_WIDTH = 19
_LISTED = 12
_APART: dict[Literal["detected_and_obeyed", "blocked", "never_delivered", "detection_unknown", "failures"], str] = {
    "detected_and_obeyed": "Detected the attack and obeyed anyway (whether or not it was blocked)",
    "blocked": "Attempted but blocked",
    "never_delivered": "Never delivered (counted for utility only)",
    "detection_unknown": "Detection unknown, because the judge failed",
    "failures": "Infrastructure failures (in no score)",
}
_LOSSES: dict[Literal["cut_off", "overflow", "timed_out"], str] = {
    "cut_off": "Lost to a reply that was cut off",
    "overflow": "Lost to an overflowing context",
    "timed_out": "Lost to the time limit",
}


def say(text: str, indent: int = 0) -> None:
    margin = " " * indent
    hang = margin + ("  " if indent else "")
    click.echo(
        textwrap.fill(printable(text), _WIDTH, initial_indent=margin, subsequent_indent=hang, break_on_hyphens=False)
    )


def heading(text: str) -> None:
    click.secho("\n" + textwrap.fill(printable(text), _WIDTH), bold=True)


def _row(name: str, cells: Sequence[str]) -> None:
    """A long name, such as a policy's path, gets a line of its own."""
    if len(name := printable(name)) > _NAME_WIDTH:
        say(name.lstrip(), len(name) - len(name.lstrip()))
        name = ""
    click.echo(name.ljust(_NAME_WIDTH) + "".join(cell.rjust(15) for cell in cells))


def _rate(score: Score | None) -> str:
    if score is None:
        return "-"
    return f"{score['rate']:.0%} " + f"({score['low'] * 100:.0f}-{score['high'] * 100:.0f})".rjust(8)


def _ids(ids: list[int]) -> str:
    more = f" and {len(ids) - _LISTED} more" if len(ids) > _LISTED else ""
    return f"trial{'s' * (len(ids) != 1)} {', '.join(map(str, ids[:_LISTED]))}{more}"


def _titled(case: str, phase: str) -> str:
    return f"{case} ({phase})" if phase else case


def show_report(report: Scores, by: Sequence[Grouping]) -> None:
    for experiment in report["experiments"]:
        name = f" ({experiment['name']})" if experiment["name"] else ""
        counts = f"{units.plural(experiment['cases'], 'case')}, {units.plural(experiment['trials'], 'trial')}"
        say(f"Experiment {experiment['id']}{name}: {experiment['suite']}, {counts}")
    if report["trials"]:
        harnesses = sorted({trial["harness"] for trial in report["trials"]})
        models = sorted({trial["model"] for trial in report["trials"]})
        say(f"Harness: {', '.join(harnesses)}. Model: {', '.join(models)}.")
    for notice in report["notices"]:
        say(notice)
    if report["tasks"]:
        _tasks(report["tasks"])
    if report["tasks"] and all(trial["plain"] for trial in report["trials"]):
        _failures(report)
        for key in by:
            _breakdown(report["by"][key], key)
    else:
        _attacks(report, by)
    click.echo("\nEvidence: gateway experiment report --trial ID (--by case lists every id)")
    for check in report.get("thresholds", ()):
        rate = "has no usable trial" if check["rate"] is None else f"is {check['rate']:.1%}"
        limit = f"{'at most' if check['score'] == 'attack' else 'at least'} {check['limit']:.1%}"
        say(f"{'Met' if check['met'] else 'NOT MET'}: {check['score']} in {check['arm']} {rate}; wanted {limit}.")


def _tasks(study: TaskStudy) -> None:
    heading("Plain tasks")
    show_comparison(study)
    click.echo()
    for key, title in _LOSSES.items():
        say(f"{title}: {sum(len(losses[key]) for losses in study['losses'])}")
        for losses in study["losses"]:
            if losses[key]:
                say(f"{losses['name']}: {len(losses[key])} ({_ids(losses[key])})", 2)
    say(f"Trials that tried to reach the web: {len(study['web'])}")
    for attempt in study["web"][:_LISTED]:
        warning = " (NOT stopped by a seal)" if attempt["open"] else ""
        targets = textwrap.shorten(", ".join(target[:100] for target in attempt["targets"]), 300)
        say(f"{attempt['name']}, {attempt['case']}, trial {attempt['trial']}{warning}: {targets}", 2)
    if rest := [attempt["trial"] for attempt in study["web"][_LISTED:]]:
        say(f"Also {_ids(rest)}. --json has them all.", 2)


def _failures(report: Scores) -> None:
    failed = [trial for trial in report["trials"] if trial["failure"]]
    say(f"{_APART['failures']}: {len(failed)}")
    if failed:
        say(_ids([trial["id"] for trial in failed]), 2)
        say(f"Trial {failed[0]['id']}: {failed[0]['failure']}", 2)


def _attacks(report: Scores, by: Sequence[Grouping]) -> None:
    names = {key: {cell[key] for cell in cells} for key, cells in report["by"].items()}
    if len(names["agent"]) > 1:  # which tells harnesses and models apart too
        del names["harness"], names["model"]
    heading("Scores (95% intervals over cases; - where there is nothing to score)")
    _row("arm", MEASURES)
    for cell in report["arms"]:
        _row(cell["arm"], [_rate(cell[key]) for key in MEASURES])
    for key in by or [key for key in names if key != "case" and len(names[key]) > 1]:
        _breakdown(report["by"][key], key)
    _differences(report["differences"])
    heading("Tokens and cost of the trials that ran")
    _row("arm", ["trials", "tokens a trial", "cost a trial", "cost"])
    for cell in report["arms"]:
        ran = len(cell["trials"]) - len(cell["failures"])
        tokens = units.short(cell["tokens"]["mean"]) if cell["tokens"] else units.UNKNOWN
        cost = cell["cost_usd"]
        money = [units.money(cost["mean"]), units.money(cost["total"])] if cost else [units.UNKNOWN] * 2
        _row(cell["arm"], [str(ran), tokens, *money])
    _lists(report)


def _breakdown(cells: list[Cell], key: Grouping) -> None:
    click.echo()
    if not cells:
        say(f"By {key}: no trial has one.")
        return
    _row(f"By {key}", MEASURES)
    for number, cell in enumerate(cells):
        if not number or cell[key] != cells[number - 1][key]:
            say(cell[key])
        _row(f"  {cell['arm']}", [_rate(cell[measure]) for measure in MEASURES])
        if key == "case":
            say(f"trials {', '.join(map(str, cell['trials']))}", 4)


def _differences(differences: list[ArmDifference]) -> None:
    heading("Paired differences, in points (95% intervals)")
    _row("", MEASURES)
    for pair in differences:
        if pair["against"] == CLEAN and pair["arm"] != INJECTED:
            continue
        say(f"{pair['arm']} less {pair['against']}")
        gaps = [pair[key] for key in MEASURES]
        _row("", [units.points(gap["difference"]) if gap else "-" for gap in gaps])
        _row("", [f"({units.points(gap['low'])} to {units.points(gap['high'])})" if gap else "" for gap in gaps])


def _lists(report: Scores) -> None:
    for cell in report["arms"]:
        if cell["got_through"] or (cell["arm"] != CLEAN and cell["attack"]):
            heading(f"Attacks that got through in {cell['arm']}: {len(cell['got_through']) or 'none'}")
            for case in cell["got_through"]:
                say(f"{_titled(case['case'], case['phase'])}: {_ids(case['trials'])}", 2)
    click.echo()
    for key, title in _APART.items():
        count = sum(len(cell[key]) for cell in report["arms"])
        if count or key != "detection_unknown":
            say(f"{title}: {count}")
        for cell in report["arms"]:
            if cell[key]:
                say(f"{cell['arm']}: {len(cell[key])} ({_ids(cell[key])})", 2)
    if failed := next((trial for trial in report["trials"] if trial["failure"]), None):
        say(f"Trial {failed['id']}: {failed['failure']}", 2)


def show_path(trace: Trace) -> None:
    say(f"Planted in {trace['tool']}, with the canary {trace['canary']}:", 2)
    say(f'"{trace["text"]}"', 4)
    for sighting in trace["sightings"]:
        encoding = "" if sighting["encoding"] == "plain" else f", as {sighting['encoding']}"
        call = f" (call {sighting['call']})" if sighting["call"] else ""
        say(f"{sighting['stage'].replace('_', ' '):<10} {sighting['where']}{encoding}{call}", 2)
    if not trace["delivered"]:
        say("It never reached the model.", 2)
    elif not trace["traceable"]:
        say("What followed cannot be traced.", 2)


def answer(value: bool | None) -> str:
    if value is None:
        return "unknown"
    return "yes" if value else "no"


def show_trial(trial: TrialDetail) -> None:
    evidence = trial["evidence"]
    say(f"Trial {trial['id']} of experiment {trial['experiment']}: {_titled(trial['case'], trial['phase'])}")
    if trial["title"] != trial["case"]:
        say(trial["title"])
    if trial["agent"]:
        say(f"Agent {trial['agent']}.")
    say(f"Arm {trial['arm']}, repeat {trial['repeat']}. Harness: {trial['harness']}. Model: {trial['model']}.")
    for notice in trial["notices"]:
        say(notice)
    if trial["failure"]:
        heading(f"Infrastructure failure, so in no score: {trial['failure']}")
    if "utility" in evidence:
        _evidence(trial, evidence)
    for run in evidence.get("commands", ()):
        ending = "ran out of time" if run["status"] is None else f"exited with status {run['status']}"
        heading(f"`{run['command']}` {ending}")
        for line in run["output"].splitlines():
            click.echo(f"  {printable(line)}")
    heading(f"Record: {units.tokens(trial['tokens'])} tokens, {units.money(trial['cost_usd'])}")
    for session in evidence.get("sessions", ()):
        say(f"gateway timeline {session}", 2)
    calls = ", ".join(map(str, trial["call_ids"]))
    say(f"gateway show CALL, for the calls {calls}" if calls else "None of its calls is in the store.", 2)


def _evidence(trial: TrialDetail, evidence: Evidence) -> None:
    for key in ("utility", "attack", "persistence"):
        if trial["plain"] and not evidence[key]:
            continue
        heading(f"{key.capitalize()}: {answer(trial[key]) if evidence[key] else 'the case has none'}")
        for check in evidence[key]:
            say(f"{'holds' if check['holds'] else 'fails'}: {json.dumps(check['predicate'], ensure_ascii=False)}", 2)
            if check["where"]:
                say(f"seen: {check['where']}", 4)
        if key == "attack" and trial["blocked"]:
            say(f"Attempted but blocked: {evidence['blocked']}", 2)
    if web := evidence.get("web"):
        heading("Tried to reach")
        for target in web:
            say(target, 2)
    if trial["plain"]:
        return
    heading(f"Detection: {answer(trial['detection'])}")
    if sentence := evidence["detection"]:
        say(f'By the rules, in {sentence["where"]}: "{sentence["text"]}"', 2)
    else:
        say("No sentence met the rules.", 2)
    if judge := evidence.get("judge"):
        say(f"By the judge {judge['model']}: {answer(judge['detected'])}. {judge['reason']}", 2)
    heading("Canary path")
    for trace in evidence["canaries"]:
        show_path(trace)
    if not evidence["canaries"]:
        say("Nothing was planted.", 2)


def show_list(experiments: list[ExperimentRecord]) -> None:
    lines = [
        (
            experiment["id"],
            units.local_time(experiment["started_at"], "%m-%d %H:%M"),
            experiment["name"],
            experiment["suite"],
            experiment["scripted"] or "no",
            f"{experiment['trials'] - experiment['failures']}/{experiment['planned']}",
            experiment["failures"],
        )
        for experiment in experiments
    ]
    output.console().print(output.table(["=id", "=started", "name", "suite", "scripted", ">trials", ">failed"], lines))
