"""Run a long session, follow each finding by its own setting, run it again, and print predicted beside measured.

scripts/loopback-only .venv/bin/python -m benchmarks.advice [HARNESS]... [--kind KIND]... [--keep FOLDER]
"""

import json
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

from benchmarks.advice import session, work
from gateway.analysis.replay import HANDOVER
from scripts import isolation

TOLERANCE = 0.15
_TOKENS_PER_WORD = 1.25  # of `work.prose`


class Comparison(NamedTuple):
    change: str
    paid: float
    predicted: float
    measured: float

    @property
    def error(self) -> float:
        return (self.predicted - self.measured) / (abs(self.measured) or sys.float_info.min)


def report(folder: Path, *flags: str) -> Any:
    env = isolation.GATEWAY_ENVIRONMENT | {"GATEWAY_HOME": str(folder / "gateway"), "PYTHONPATH": str(isolation.ROOT)}
    command = [isolation.GATEWAY, "report", "--since", "2000-01-01", "--json", *flags]
    return json.loads(subprocess.check_output(command, env=env))


def record(subject: session.Subject, folder: Path, settings: session.Settings, note: str = "", kept: float = 1) -> Any:
    """The report of a session. One that an earlier use of --keep finished is not run again."""
    if not (folder / "finished").exists():
        folder.mkdir(parents=True)
        session.run(subject, folder, settings, note, kept)
        (folder / "finished").touch()
    return report(folder)


def follow(subject: session.Subject, finding: Any, before: Any, folder: Path) -> Any:
    """The report of the session with the advice taken, or None if it is nothing that a user sets or does."""
    if setting := finding["setting"]:
        text = setting["text"].replace("PROVIDER", "anthropic")
        return record(subject, folder, tomllib.loads(text) if setting["file"].endswith(".toml") else json.loads(text))
    if finding["kind"] == "fresh_start":
        return record(subject, folder, {}, note=work.prose(round(HANDOVER / _TOKENS_PER_WORD), 400))
    if finding["kind"] == "instructions":
        tokens = int(shlex.split(finding["what_if"])[-1].rpartition("=")[2])
        return record(subject, folder, {}, kept=tokens / before["instruction_files"][0]["tokens"])
    return None


def compare(subject: session.Subject, folder: Path, kinds: tuple[str, ...]) -> Iterator[Comparison]:
    before = record(subject, folder / "as-it-was", {})
    paid = before["total"]["cost"]
    findings = {finding["kind"]: finding for finding in reversed(before["findings"]) if finding["saving"]}
    for kind, finding in sorted(findings.items()):
        if (not kinds or kind in kinds) and (after := follow(subject, finding, before, folder / kind)):
            yield Comparison(f"`{kind}`", paid, finding["saving"], paid - after["total"]["cost"])
    if subject.name == "claude-code" and (not kinds or "cache_lifetime" in kinds):
        hour = record(subject, folder / "hour", {"promptCacheTtl": "1h"})["total"]["cost"]
        longer = report(folder / "as-it-was", "--cache-lifetime", "60")["what_if"]["saving"]
        shorter = report(folder / "hour", "--cache-lifetime", "5")["what_if"]["saving"]
        yield Comparison("`--cache-lifetime 60`", paid, longer, paid - hour)
        yield Comparison("`--cache-lifetime 5`, from an hour", hour, shorter, hour - paid)


@click.command()
@click.argument("harnesses", nargs=-1, type=click.Choice([subject.name for subject in session.SUBJECTS]))
@click.option("--kind", "kinds", multiple=True, help="Only this kind of finding.")
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the sessions here, and use those that are here.")
def main(harnesses: tuple[str, ...], kinds: tuple[str, ...], keep: Path | None) -> None:
    isolation.require_loopback_only()
    print("| Harness | Change | Bill | Predicted saving | Measured | Error |\n|---|---|--:|--:|--:|--:|")
    missed = False
    with tempfile.TemporaryDirectory() as temporary:
        for subject in session.SUBJECTS:
            if harnesses and subject.name not in harnesses:
                continue
            for row in compare(subject, (keep or Path(temporary)).resolve() / subject.name, kinds):
                amounts = " | ".join(f"{amount:.4f}" for amount in (row.paid, row.predicted, row.measured))
                print(f"| {subject.name} | {row.change} | {amounts} | {row.error:+.1%} |", flush=True)
                missed |= abs(row.error) > TOLERANCE
    sys.exit(missed)


main()
