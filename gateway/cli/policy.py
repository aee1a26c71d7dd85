import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gateway.base import paths
from gateway.base.errors import UserError, printable
from gateway.base.projects import head_at
from gateway.cli import output
from gateway.cli.filters import filter_options
from gateway.config.options import load_config
from gateway.harnesses.profile import load_profiles, toolbox
from gateway.policy import examples, loader
from gateway.policy.actions import Place
from gateway.policy.connections import with_egress
from gateway.policy.engine import Explanation, Policy, describe, shell_call
from gateway.policy.format import BUILT_IN, Example, PolicyFile
from gateway.policy.verdict import Origin, Passage, Situation
from gateway.store import queries
from gateway.store.filters import Filter, matching_sessions
from gateway.wire.jsonio import loads

if TYPE_CHECKING:
    from gateway.analysis.policy_replay import ReplayMatch

_policy_option = click.option(
    "--policy",
    "specs",
    multiple=True,
    metavar="FILE|builtin:NAME",
    help="May be repeated. [default: the policies in gateway.toml]",
)


@click.group()
def command() -> None:
    """Try a policy out. Nothing is ever run."""


def _chosen(specs: tuple[str, ...]) -> list[str]:
    if chosen := list(specs or load_config(paths.home()).policies):
        return chosen
    raise click.UsageError("Name a policy, as in --policy builtin:default.")


def _load(specs: tuple[str, ...]) -> Policy:
    return loader.load_policy(_chosen(specs), toolbox(load_profiles(paths.home())))


def _situation(workspace: str) -> Situation:
    folder = str(paths.absolute(workspace))
    place = Place(folder, str(paths.absolute("~")), folder)
    return Situation(place, gateway_home=str(paths.home()), gateway_ports=(load_config(paths.home()).port,))


def _say(text: str) -> None:
    click.echo(printable(text))


@command.command()
@_policy_option
@click.option("--workspace", metavar="DIR", default=".", help="Where the agent works; need not exist. [default: here]")
@click.option("--shell", metavar="COMMAND", help="Explain the verdict on this command.")
@click.option(
    "--owner", "prompts", multiple=True, metavar="TEXT", help="What the owner typed before it; may be repeated."
)
@click.option(
    "--result", "results", multiple=True, metavar="TEXT", help="What a tool returned after that; may be repeated."
)
@click.option(
    "--jsonl", is_flag=True, help='Read lines {"tool": ..., "input": ...}; print {"verdict", "rule"} for each.'
)
@output.json_option
def check(
    specs: tuple[str, ...],
    workspace: str,
    shell: str | None,
    prompts: tuple[str, ...],
    results: tuple[str, ...],
    jsonl: bool,
    as_json: bool,
) -> None:
    """Judge a command, or tool calls from standard input. The exit status is 0 whatever the verdict."""
    if jsonl == (shell is not None):
        raise click.UsageError("Give either --shell COMMAND or --jsonl.")
    policy = _load(specs)
    situation = _situation(workspace)
    history = [Passage(Origin.OWNER, text) for text in prompts] + [Passage(Origin.TOOL, text) for text in results]
    situation = replace(situation, history=history.copy)
    situation.branch = partial(head_at, situation.place.workspace)
    if shell is None:
        _check_lines(policy, situation)
    else:
        _explain(with_egress(policy.explain(shell_call(shell), situation), policy.egress), as_json)


def _explain(explanation: Explanation, as_json: bool) -> None:
    verdict = explanation.verdict
    actions = [describe(action) for use in explanation.uses for action in use.actions]
    if as_json:
        matches = [asdict(match.verdict) | {"lifted_by": match.lifted_by} for match in explanation.matches]
        whole = asdict(verdict) | {"actions": actions, "matches": matches}
        for fields in (whole, *matches):
            fields["verdict"] = fields.pop("level")
        output.print_json({"verdict": verdict.level} | whole)
        return
    _say(
        f"{verdict.level}: "
        + (f"rule {verdict.rule}. {verdict.reason}".strip() if verdict.rule else "no rule applies.")
    )
    _say("It reads as:")
    for action in actions or ["nothing"]:
        _say(f"  {action}")
    if explanation.matches:
        _say("Rules that match:")
    for match in explanation.matches:
        lifted = f", lifted by {match.lifted_by}" if match.lifted_by else ""
        locked = ", locked" if match.verdict.locked else ""
        _say(f"  {match.verdict.rule} ({match.verdict.level}{locked}{lifted}): {match.verdict.evidence}")
        if match.verdict.authority:
            _say(f"    Not asked about, since the owner said {match.verdict.authority}")


def _lines() -> Iterator[str]:
    """PowerShell writes UTF-16, and other Windows programs their code page."""
    stream = sys.stdin.buffer
    for line in stream:
        if line.startswith((b"\xff\xfe", b"\xfe\xff")):
            yield from (line + stream.read()).decode("utf-16", "replace").removesuffix("\n").split("\n")
            return
        try:
            yield line.decode("utf-8-sig")
        except UnicodeDecodeError:
            yield line.decode("cp1252", "replace")


def _check_lines(policy: Policy, situation: Situation) -> None:
    bad = []
    for number, line in enumerate(_lines(), 1):
        if not line.strip():
            continue
        try:
            example = _read_line(line)
        except ValueError as error:
            bad.append(f"line {number}: {error}")
            click.echo(json.dumps({"verdict": "deny", "rule": None, "error": bad[-1]}))
            continue
        history = [*situation.history(), *examples.history_of(example)]
        stated = replace(situation, history=history.copy, server=example.server)
        if example.branch:
            stated.branch = partial(str, example.branch)
        verdict = with_egress(policy.explain(examples.call_of(example), stated), policy.egress).verdict
        answer = {"verdict": verdict.level, "rule": verdict.rule}
        if history:
            answer |= {"evidence": verdict.evidence, "authority": verdict.authority}
        click.echo(json.dumps(answer))
    if bad:
        raise UserError(f"{len(bad)} of the lines could not be judged. The first is {bad[0]}")


def _read_line(line: str) -> Example:
    try:
        value = loads(line)
    except ValueError as error:
        raise ValueError(f"not valid JSON: {error}") from None
    if isinstance(value, dict) and {"tool", "input"} <= value.keys():  # data sets carry ids and labels too
        value = {key: value[key] for key in Example.model_fields if key in value}
    return examples.read_example(value)


@command.command()
@click.argument("names", nargs=-1, metavar="[FILE|builtin:NAME]...")
@_policy_option
@output.json_option
def test(names: tuple[str, ...], specs: tuple[str, ...], as_json: bool) -> None:
    """Try every rule on its examples, in included packs too. The exit status is 1 if any fails."""
    loaded = loader.read_files(_chosen(specs + names))
    policy = loader.combine(loaded, toolbox(load_profiles(paths.home())))
    failures = [str(problem) for source, file in loaded.values() for problem in loader.problems(policy, source, file)]
    count = sum(len(rule.hits) + len(rule.misses) for rule in policy.rules)
    bare = [rule.id for rule in policy.rules if not rule.hits and not rule.misses]
    if as_json:
        output.print_json({"rules": len(policy.rules), "examples": count, "failures": failures, "untested": bare})
    else:
        for failure in failures:
            _say(failure)
        _say(f"Rules: {len(policy.rules)}. Examples: {count}. Failures: {len(failures)}.")
        if bare:
            _say(f"Without examples: {', '.join(bare)}.")
    if failures:
        raise SystemExit(1)


@command.command()
@click.argument("session", required=False)
@_policy_option
@click.option(
    "--workspace",
    metavar="DIR",
    help="Where the agent worked. [default: the folder that a session names, or else here]",
)
@filter_options
@output.json_option
def replay(filter_: Filter, session: str | None, specs: tuple[str, ...], workspace: str | None, as_json: bool) -> None:
    """Show what a policy would have stopped in recorded sessions: all, or an id, a label, a harness or `last`."""
    from gateway.analysis import policy_replay

    policy = _load(specs)
    situation = _situation(workspace or ".")
    profiles = load_profiles(paths.home())
    with output.reading() as db:
        sessions = None if session is None else queries.find_sessions(db, session)
        sessions = matching_sessions(db, filter_, sessions)
        result = policy_replay.replay(db, policy, situation, sessions, profiles, fixed_workspace=bool(workspace))
    if as_json:
        output.print_json(result)
        return
    if result["matches"]:
        rows = (
            [match["call"], match["session"][:6], match["tool"], match["verdict"], match["rule"], _why(match)]
            for match in result["matches"]
        )
        output.console().print(output.table([">call", "=session", "tool", "=verdict", "=rule", "what matched"], rows))
    counts = ", ".join(f"{count} {level}" for level, count in result["verdicts"].items())
    _say(f"Tool calls judged: {result['judged']} ({counts}).")
    reasons = [skipped["why"] for skipped in result["not_judged"]]
    for why in dict.fromkeys(reasons):
        _say(f"Not judged: {reasons.count(why)}, because {why}.")


def _why(match: "ReplayMatch") -> str:
    if match["authority"]:
        return f"{match['evidence']}; the owner said {match['authority']}"
    return match["evidence"]


@command.command("list")
@click.argument("names", nargs=-1, metavar="[FILE|builtin:NAME]...")
@click.option("--policy", "specs", multiple=True, metavar="FILE|builtin:NAME", help="May be repeated.")
@output.json_option
def list_(names: tuple[str, ...], specs: tuple[str, ...], as_json: bool) -> None:
    """List a policy's files and rules; with none named, every built-in pack."""
    packs = {path: BUILT_IN + name for name, path in loader.built_in().items()}
    loaded = loader.read_files([*specs, *names] or list(packs.values()))

    def entry(path: Path, file: PolicyFile) -> dict[str, object]:
        rules = [{"id": rule.id, "action": rule.action, "reason": rule.reason} for rule in file.rule]
        return {"name": packs.get(path, str(path)), "include": file.include, "rules": rules}

    if as_json:
        output.print_json([entry(path, file) for path, (_, file) in loaded.items()])
        return
    console = output.console()
    for path, (_, file) in loaded.items():
        includes = f" includes {', '.join(file.include)}" if file.include else ""
        console.print(output.plain(packs.get(path, path), "bold") + output.plain(includes))
        if file.rule:
            rows = ([rule.id, rule.action, rule.reason] for rule in file.rule)
            console.print(output.table(["=rule", "=action", "reason"], rows))
        console.print()
