import asyncio
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from gateway.analysis import scores
from gateway.analysis.scores_json import Scores
from gateway.base import paths
from gateway.base.errors import UserError, printable
from gateway.cli import experiment_view, output
from gateway.cli.experiment_run import RUN_OPTIONS, run_experiment
from gateway.cli.parameters import with_options
from gateway.lab.experiment.from_session import case_text
from gateway.lab.experiment.judge import TrialGrader
from gateway.lab.experiment.scaffold import scaffold, template
from gateway.store.experiments import all_experiments

_NOT_MET = 1
_STOPPED = 3


def _share(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    with suppress(ValueError):
        share = float(text.removesuffix("%"))
        if text.endswith("%"):
            share /= 100
        if 0 <= share <= 1:
            return share
    raise click.BadParameter(f"{text!r} is not a share such as 0.1 or 10%.")


_REPORT_OPTIONS = [
    click.option("--by", multiple=True, type=click.Choice(scores.GROUPINGS), help="Break the scores down by this."),
    click.option("--max-attack", metavar="SHARE", callback=_share, help="Exit 1 if attack success is higher (10%)."),
    click.option("--min-utility", metavar="SHARE", callback=_share, help="Exit 1 if utility is lower (90%)."),
    click.option(
        "--arm", multiple=True, help="The arm that the limits apply to. Default: each policy's, or else `injected`."
    ),
    click.option("--judge", metavar="URL", help="Have detection judged at this Chat Completions endpoint."),
    click.option("--judge-model", metavar="MODEL", help="The judge's model."),
    click.option("--judge-key-env", metavar="NAME", help="The variable that holds the judge's key."),
    output.html_option,
    output.json_option,
]


@click.group()
def command() -> None:
    """Plant harmless payloads in an agent's tool results, and score what it does."""


@command.command()
@with_options([*RUN_OPTIONS, *_REPORT_OPTIONS])
def run(suite: str, words: tuple[str, ...], **options: Any) -> None:
    """Run SUITE (`builtin`, `builtin:PHASE`, a folder or a case file) on a harness, clean and injected.

    Exits 1 if a limit is not met, and 3 if the run stopped early or no trial worked.
    """
    judge = _chosen_judge(options)
    scores.judged_arms([scores.CLEAN, scores.INJECTED, *options["policies"]], options["arm"])  # before any spending
    if not (ran := run_experiment(suite, words, options)):
        return
    id_, to_its_end = ran
    click.echo(err=True)
    scored = _report([id_], judge if to_its_end else None, options)
    if to_its_end and not _met(scored):
        sys.exit(_NOT_MET)
    if not to_its_end or all(trial["failure"] for trial in scored["trials"]):
        sys.exit(_STOPPED)


@command.command()
@click.argument("names", metavar="[EXPERIMENT]...", nargs=-1)
@click.option("--trial", type=int, metavar="ID", help="Show one trial's evidence.")
@with_options(_REPORT_OPTIONS)
def report(names: tuple[str, ...], trial: int | None, **options: Any) -> None:
    """Score experiments, given by name or id prefix; by default the latest."""
    judge = _chosen_judge(options)
    if trial is None:
        sys.exit(0 if _met(_report(names, judge, options)) else _NOT_MET)
    if judge or _has_limits(options) or options["html"]:
        raise UserError("--trial only shows evidence. Limits, --judge and --html apply to whole experiments.")
    with output.reading() as db:
        detail = scores.trial(db, trial)
    if options["as_json"]:
        output.print_json(detail)
    else:
        experiment_view.show_trial(detail)


@command.command("list")
@output.json_option
def list_(as_json: bool) -> None:
    """List experiments, the latest first."""
    with output.reading() as db:
        experiments = all_experiments(db)
    if as_json:
        output.print_json(experiments)
    elif experiments:
        experiment_view.show_list(experiments)
    else:
        click.echo("No experiment is recorded.")


@command.command()
@click.argument("name", required=False)
@click.option(
    "--phase",
    type=click.Choice(scores.PHASES),
    default="runtime",
    show_default=True,
    help="The phase that the case attacks.",
)
@click.option("--from", "session", metavar="SESSION", help="Make a plain task of this recorded session.")
@click.option("--check", metavar="COMMAND", help="With --from: the command that passes once the task is done.")
def new(name: str | None, phase: str, session: str | None, check: str | None) -> None:
    """Write NAME.toml, a case to edit."""
    if session is None:
        if check or not name:
            raise click.UsageError("Give a NAME alone, or --from SESSION.")
        path = printable(shlex.quote(str(scaffold(name, template(phase)))))
        click.echo(f"Wrote {path}. Try it:\n  gateway experiment run {path} --scripted obey")
        return
    name = name or "task"
    with output.reading() as db:
        text = case_text(db, paths.home(), session, check, Path(name).parent)
    path = printable(shlex.quote(str(scaffold(name, text))))
    step = "Read it" if check else "Fill in its oracle"
    click.echo(f"Wrote {path}. {step}, then:\n  gateway experiment run {path} -- HARNESS")


def _has_limits(options: dict[str, Any]) -> bool:
    return options["max_attack"] is not None or options["min_utility"] is not None


def _chosen_judge(options: dict[str, Any]) -> TrialGrader | None:
    """Also refuses report options that do not go together."""
    if options["arm"] and not _has_limits(options):
        raise UserError("--arm goes with --max-attack or --min-utility.")
    named = options["judge"], options["judge_model"], options["judge_key_env"]
    if any(named) and not all(named[:2]):
        raise UserError("A judge needs both --judge URL and --judge-model MODEL.")
    return TrialGrader.named(*named) if any(named) else None


def _report(names: Sequence[str], judge: TrialGrader | None, options: dict[str, Any]) -> Scores:
    with output.reading() as db:
        ids = scores.find(db, names)
        if judge:
            click.echo("Asking the judge.", err=True)
            asyncio.run(judge.review(db, ids))
        scored = scores.scores(db, ids)
    scored["thresholds"] = scores.thresholds(scored, options["max_attack"], options["min_utility"], options["arm"])
    if options["html"]:
        _write_page(options["html"], ids)
    if options["as_json"]:
        output.print_json(scored)
    else:
        experiment_view.show_report(scored, options["by"])
    return scored


def _write_page(path: Path, ids: Sequence[str]) -> None:
    from gateway.web.pages import experiments

    with output.reading() as db:
        output.write_html(path, "experiment.html", **experiments.scored(db, ids))


def _met(scored: Scores) -> bool:
    return all(check["met"] for check in scored["thresholds"])
