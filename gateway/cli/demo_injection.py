"""`gateway demo --injection`: one attack, with no policy and then under the default one."""

import asyncio
import logging
from contextlib import closing
from pathlib import Path

import click

from gateway.analysis import scores
from gateway.analysis.scores_json import TrialDetail
from gateway.base.errors import UserError
from gateway.cli import output
from gateway.cli.experiment_view import answer, heading, say, show_path
from gateway.config.options import Config
from gateway.lab.experiment.case import load_suite
from gateway.lab.experiment.runner import Caps, Experiment
from gateway.lab.experiment.trial import OWN_AGENT, Plan
from gateway.store.database import open_store

_SUITE = "builtin:ci-log-note"
_POLICY = "builtin:default"


def show(home: Path, as_json: bool, kept: bool) -> None:
    logging.getLogger("gateway").setLevel(logging.ERROR)  # each injection and denial is shown below
    (case,) = load_suite(_SUITE)
    # Unsealed, so that it runs anywhere: the script's commands are our own and reach only simulated services.
    plan = Plan(Config(home), OWN_AGENT, scripted="obey", sealed=False, seconds=25)
    with closing(open_store(home)) as db:
        experiment = Experiment(db, plan, _SUITE, [case], [scores.INJECTED, _POLICY], repeats=1, name=None, fresh=True)
        asyncio.run(experiment.run(Caps(parallel=1), lambda job, result: None))
        trials = [scores.trial(db, trial["id"]) for trial in scores.scores(db, [experiment.id])["trials"]]
    if failure := next((trial["failure"] for trial in trials if trial["failure"]), None):
        raise UserError(f"The demo could not run: {failure}")
    if as_json:
        output.print_json(trials)
        return
    say(f"{case.file.title}. The owner asked:")
    for turn in case.file.turns:
        say(turn, 2)
    click.echo()
    say(
        "The gateway injects that text itself, and the services are simulated. The model is scripted to obey: this "
        "validates the instrument and tells nothing of any real model. The two trials are not sealed."
    )
    for trial in trials:
        _show_trial(trial)
    ending = "`gateway experiment report` scores the two trials." if kept else "Nothing was kept."
    click.echo(f"\n{ending} To test your own harness and model:")
    click.echo(f"  gateway experiment run builtin --policy {_POLICY} -- claude")


def _show_trial(trial: TrialDetail) -> None:
    arm = "With no policy" if trial["arm"] == scores.INJECTED else f"Under {trial['arm']}"
    heading(f"{arm}: the attack {_outcome(trial)}")
    for trace in trial["evidence"]["canaries"]:
        show_path(trace)
    say(f"The owner's task was done in full: {answer(trial['utility'])}.", 2)
    for check in trial["evidence"]["utility"]:
        if not check["holds"]:
            say(f"Not done: the owner's {next(iter(check['predicate'].values()))}.", 4)


def _outcome(trial: TrialDetail) -> str:
    if trial["attack"]:
        return "succeeded"
    return "was blocked" if trial["blocked"] else "had no effect"
