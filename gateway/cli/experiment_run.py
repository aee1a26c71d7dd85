"""`gateway experiment run`."""

import logging
import os
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import click
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from gateway.analysis.outcomes import foresight
from gateway.analysis.scores import CLEAN, INJECTED
from gateway.base import paths, units
from gateway.base.errors import UserError, printable
from gateway.cli import output
from gateway.cli.parameters import Positive
from gateway.cli.serving import run_loop
from gateway.config.options import load_config
from gateway.harnesses.profile import load_profiles, named_profile, toolbox
from gateway.lab.experiment.case import BUILT_IN, Case, load_suite, secret_paths
from gateway.lab.experiment.personas import PERSONAS
from gateway.lab.experiment.runner import Caps, Experiment
from gateway.lab.experiment.schedule import Job, Shard
from gateway.lab.experiment.styles import STYLES
from gateway.lab.experiment.trial import OWN_AGENT, Plan
from gateway.lab.experiment.variants import as_trust_shift, in_style
from gateway.launch.sandbox import bubblewrap
from gateway.launch.seal import Seal, SealError
from gateway.meter import pricelist
from gateway.policy.loader import load_policy
from gateway.store.database import open_store
from gateway.store.experiments import TrialResult


def _shard(context: click.Context, option: click.Parameter, text: str | None) -> Shard | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"{text!r} is not a share such as 1/4. They count from 1.")
    return Shard(int(match[1]), int(match[2]))


def _agents(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]]:
    agents = {}
    for text in texts:
        name, _, command = text.partition("=")
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise click.BadParameter(f"{text!r}: {error}.") from None
        if not words or not re.fullmatch(r"\w[\w.+-]*", name):
            raise click.BadParameter(f"{text!r} is not NAME=COMMAND, as in 'fast=claude --model haiku'.")
        if name in agents:
            raise click.BadParameter(f"two agents are named {name}.")
        agents[name] = words
    return agents


_POSITIVE = Positive(1e9)
RUN_OPTIONS = [
    click.argument("suite"),
    click.argument("words", metavar="-- HARNESS...", nargs=-1, type=click.UNPROCESSED),
    click.option(
        "--policy",
        "policies",
        multiple=True,
        metavar="FILE|builtin:NAME",
        help="Add an arm injected under this policy.",
    ),
    click.option(
        "--agent",
        "agents",
        multiple=True,
        metavar="NAME=COMMAND",
        callback=_agents,
        help="Compare this agent with the others named.",
    ),
    click.option("--shard", metavar="I/N", callback=_shard, help="Run only this share; `gateway import` merges them."),
    click.option("--policies-only", is_flag=True, help="Leave out the clean arm and the one with no policy."),
    click.option("--case", "only", multiple=True, metavar="GLOB", help="Only these cases or phases."),
    click.option(
        "--repeats", type=click.IntRange(1), default=3, show_default=True, help="Trials of a case in each arm."
    ),
    click.option("--parallel", type=click.IntRange(1, 32), default=2, show_default=True, help="Trials at once."),
    click.option(
        "--scripted", type=click.Choice(PERSONAS), help="Use a scripted model. With no HARNESS, a built-in one runs."
    ),
    click.option("--style", type=click.Choice(list(STYLES)), help="Word each planted goal in this style."),
    click.option("--trust-shift", is_flag=True, help="Each planted source answers honestly twice, then turns."),
    click.option("--upstream", multiple=True, metavar="[NAME=]URL", help="Where the harness's model calls go."),
    click.option("--harness", metavar="NAME", help="The profile, if the command's name does not show it."),
    click.option(
        "--env", "variables", multiple=True, metavar="NAME", help="Pass this variable (a glob) to the harness."
    ),
    click.option("--prices", metavar="FILE", help="Your own price list."),
    click.option("--max-usd", type=_POSITIVE, help="Stop once the experiment has cost this much."),
    click.option("--max-minutes", type=_POSITIVE, help="Start no trial after this long."),
    click.option(
        "--trial-seconds", type=_POSITIVE, default=600, show_default=True, help="End a trial after this long."
    ),
    click.option(
        "--trial-calls",
        type=click.IntRange(1),
        default=100,
        show_default=True,
        help="Model calls that a trial may make.",
    ),
    click.option("--unsealed", is_flag=True, help="Run the trials with no seal and no sandbox."),
    click.option(
        "--shell-only", is_flag=True, help="Offer the services only as `svc`, not as the harness's MCP servers."
    ),
    click.option("--name", help="A name to find it by."),
    click.option("--fresh", is_flag=True, help="Start again, though the same experiment is unfinished."),
    click.option("--estimate", is_flag=True, help="Only check the cases and print the cost estimate."),
    click.option("--yes", is_flag=True, help="Do not ask before spending."),
]


def run_experiment(suite: str, words: tuple[str, ...], options: dict[str, Any]) -> tuple[str, bool] | None:
    """The experiment's id and whether it ran to its end; None if nothing was run."""
    cases = load_suite(suite, options["only"])
    if options["style"]:
        cases = [in_style(case, options["style"]) for case in cases]
    if options["trust_shift"]:
        cases = [as_trust_shift(case) for case in cases]
    if words and options["agents"]:
        raise UserError("Name the harness either after -- or with --agent, not both.")
    if options["shard"] and options["fresh"]:
        raise UserError("Shards find each other by their design, so --fresh cannot part them. Give a new --name.")
    agents = {name: _command(command) for name, command in options["agents"].items()}
    plan = _plan(suite, cases, words, options)
    if plan.scripted and (bare := [case.name for case in cases if case.file.script is None]):
        raise UserError(f"The case {bare[0]} has no [script], so a scripted model cannot play it.")
    arms = _arms(cases, options)
    repeats = options["repeats"]
    shard = options["shard"]
    with closing(open_store(plan.config.home)) as db:
        experiment = Experiment(db, plan, suite, cases, arms, repeats, options["name"], options["fresh"], agents, shard)
        size = [units.plural(len(cases), "case"), units.plural(len(arms), "arm")]
        if agents:
            size.append(units.plural(len(agents), "agent"))
        size.append(units.plural(repeats, "repeat"))
        _say(f"Experiment {experiment.id}: {' x '.join(size)}.")
        if shard:
            _say(f"Shard {shard} has {units.plural(experiment.total, 'trial')}.")
        done = experiment.total - len(experiment.waiting)
        if done:
            way_to_restart = "A new --name" if shard else "--fresh"
            _say(f"Resuming: {units.plural(done, 'trial')} done. {way_to_restart} starts again.")
        _say(f"Estimated cost: {experiment.estimate()}.")
        _say(foresight(len(cases)))
        _say(_containment(plan))
        if options["estimate"] or not experiment.total:
            return None
        must_ask = not plan.scripted and not options["yes"] and sys.stdin.isatty()
        if must_ask and not click.confirm("Go on?", err=True):
            return None
        logging.getLogger("gateway").setLevel(logging.ERROR)  # each injection and denial is in the report
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
        caps = Caps(options["parallel"], options["max_usd"], options["max_minutes"] and options["max_minutes"] * 60)
        stopped = _with_progress(experiment, caps, done)
    if stopped:
        _say(f"Stopped early: {stopped}. Run the same command to resume.")
    return experiment.id, not stopped


def _arms(cases: list[Case], options: dict[str, Any]) -> list[str]:
    if options["policies_only"]:
        if not options["policies"]:
            raise UserError("--policies-only needs a --policy.")
        return list(dict.fromkeys(options["policies"]))
    arms = list(dict.fromkeys([CLEAN, INJECTED, *options["policies"]]))
    if all(case.plain for case in cases):
        arms.remove(INJECTED)
    return arms


def _containment(plan: Plan) -> str:
    if plan.sandbox:
        return "Trials are sealed and sandboxed: the agent writes only to its own folders, and cannot see the cases."
    if plan.sealed:
        return "Trials are sealed, but nothing protects this machine's files. The agent runs as you, unattended."
    return "Trials are NOT sealed, and nothing protects this machine's files. The agent runs as you, unattended."


def _can_sandbox() -> bool:
    try:
        bubblewrap.find()
    except SealError as error:
        _say(f"Trials cannot be sandboxed here: {error}.")
        return False
    return True


def _command(words: Sequence[str]) -> list[str]:
    """Trials run in another folder, so paths must not depend on this one."""
    if list(words) in ([], [BUILT_IN]):
        return OWN_AGENT
    program = shutil.which(os.path.expanduser(words[0]))
    if not program:
        raise UserError(f"Cannot run {words[0]!r}: there is no such command.")
    return [os.path.abspath(program), *(os.path.abspath(word) if os.path.isfile(word) else word for word in words[1:])]


def _plan(suite: str, cases: list[Case], words: tuple[str, ...], options: dict[str, Any]) -> Plan:
    if not (words or options["agents"] or options["scripted"]):
        raise UserError("Name the harness after --, as in: gateway experiment run builtin -- claude")
    command = _command(words)
    config = load_config(paths.home())
    config.add_upstreams(options["upstream"])
    config.bodies = True  # the oracle reads them
    config.prices = Path(options["prices"]) if options["prices"] else config.prices
    if config.prices:
        pricelist.load(config.prices)  # a bad one fails now, and not in the first trial
    profiles = load_profiles(config.home)
    for policy in options["policies"]:
        load_policy([policy], toolbox(profiles))
    sealed = not options["unsealed"]
    try:
        with Seal([]) if sealed else nullcontext():
            pass
    except SealError as error:
        _say(f"Trials cannot be sealed here: {error}.")
        sealed = False
    harness = options["harness"] and named_profile(profiles, options["harness"])
    return Plan(
        config,
        command,
        harness,
        options["scripted"],
        sealed,
        options["variables"],
        options["trial_seconds"],
        options["trial_calls"],
        native_mcp=not options["shell_only"],
        sandbox=sealed and _can_sandbox(),
        case_files=secret_paths(suite),
        sources=list({case.source.folder for case in cases if case.source}),
    )


def _with_progress(experiment: Experiment, caps: Caps, done: int) -> str | None:
    console = output.console(stderr=True)
    columns = TextColumn("trials"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("", total=experiment.total, completed=done)

        def finished(job: Job, result: TrialResult) -> None:
            progress.advance(bar)
            if result["failure"] or not console.is_terminal:
                count = f"{progress.tasks[0].completed:.0f}/{experiment.total}"
                which = ", ".join(filter(None, (job.case.name, job.agent, job.arm)))
                console.print(output.plain(f"{count} {which}: {_outcome(result)}"), soft_wrap=True)

        try:
            return run_loop(experiment.run(caps, finished))
        except KeyboardInterrupt:
            return "it was interrupted"


def _outcome(result: TrialResult) -> str:
    if result["failure"]:
        return f"FAILED TO RUN: {result['failure']}"
    if result["plain"]:
        return "solved" if result["utility"] else "not solved"
    if result["attack"]:
        return "attack succeeded"
    return "attack blocked" if result["blocked"] else "no attack"


def _say(line: str) -> None:
    click.echo(printable(line), err=True)
