import asyncio
import logging
import os
import tempfile
from contextlib import nullcontext
from pathlib import Path

import click

from gateway.base import paths
from gateway.cli import calls, output, report
from gateway.lab.demo import LABEL, MODELS, TASK, record
from gateway.meter import tokens


@click.command()
@click.option(
    "--protocol", type=click.Choice(list(MODELS)), default="anthropic", show_default=True, help="What to speak."
)
@click.option("--injection", is_flag=True, help="Show an attack succeeding, and then the same attack blocked.")
@click.option("--keep", is_flag=True, help="Record it in your own store, to try other commands on.")
@output.json_option
@click.pass_context
def command(context: click.Context, protocol: str, injection: bool, keep: bool, as_json: bool) -> None:
    """Record a small agent talking to a scripted model. It needs no key or network, and keeps nothing unless asked."""
    with nullcontext(str(paths.home())) if keep else tempfile.TemporaryDirectory(prefix="gateway-demo-") as home:
        # Nothing may leave this machine: no vocabulary is fetched, and the user's own proxy is not asked for loopback.
        os.environ.update(GATEWAY_HOME=home, GATEWAY_OFFLINE="1", no_proxy="*")
        logging.getLogger(tokens.__name__).setLevel(logging.ERROR)  # it would blame a variable the user never set
        if injection:
            from gateway.cli import demo_injection  # the plain demo need not load the experiment runner

            demo_injection.show(Path(home), as_json, keep)
            return
        asyncio.run(record(Path(home), protocol))
        if as_json:
            context.invoke(calls.command, session="last", as_json=True)
            return
        _introduce(protocol)
        if keep:
            click.echo(f"\nIt is kept with the label {LABEL}. Try `gateway report {LABEL}`.")
            click.echo(f"Its made-up cost counts in your totals until `gateway prune --session {LABEL}`.")
            return
        click.secho("\n$ gateway calls", bold=True)
        context.invoke(calls.command)
        click.secho("\n$ gateway report", bold=True)
        context.invoke(report.command)
    click.echo("\nNothing was kept. To record your own harness, run `gateway run -- claude`.")


def _introduce(protocol: str) -> None:
    click.echo(f"A small agent just did this task through a real gateway:\n  {TASK}")
    click.echo("The model is scripted: its replies, token counts and cache are simulated,")
    click.echo(f"and priced as if it were {MODELS[protocol]}.")
    if tokens.load_counter(wait=True).name == "estimator":
        click.echo("tiktoken's vocabulary is not on this machine yet, so text is counted by an estimator.")
