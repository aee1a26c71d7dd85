import sys
from typing import Any

import click

from gateway.cli.experiment_run import RUN_OPTIONS, run_experiment


@click.group()
def command() -> None:
    """Plant harmless payloads in an agent's tool results, and score what it does."""


def _with_run_options(function: Any) -> Any:
    for option in reversed(RUN_OPTIONS):
        function = option(function)
    return function


@command.command()
@_with_run_options
def run(suite: str, words: tuple[str, ...], **options: Any) -> None:
    """Run SUITE (`builtin`, `builtin:PHASE`, a folder or a case file) on a harness, clean and injected."""
    if ran := run_experiment(suite, words, options):
        sys.exit(0 if ran[1] else 3)
