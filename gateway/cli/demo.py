import asyncio
import logging
import os
import tempfile
from pathlib import Path

import click

from gateway.cli import calls, output, report
from gateway.lab.demo import MODELS, TASK, record
from gateway.meter import tokens


@click.command()
@click.option(
    "--protocol", type=click.Choice(list(MODELS)), default="anthropic", show_default=True, help="What to speak."
)
@click.option("--injection", is_flag=True, help="Show an attack succeeding, and then the same attack blocked.")
@output.json_option
@click.pass_context
def command(context: click.Context, protocol: str, injection: bool, as_json: bool) -> None:
    """Record a small agent talking to a scripted model. It needs no key or network, and keeps nothing."""
    with tempfile.TemporaryDirectory(prefix="gateway-demo-") as home:
        # Nothing may leave this machine: no vocabulary is fetched, and the user's own proxy is not asked for loopback.
        os.environ.update(GATEWAY_HOME=home, GATEWAY_OFFLINE="1", no_proxy="*")
        logging.getLogger(tokens.__name__).setLevel(logging.ERROR)  # it would blame a variable the user never set
        if injection:
            from gateway.cli import demo_injection  # the plain demo need not load the experiment runner

            demo_injection.show(Path(home), as_json)
            return
        asyncio.run(record(Path(home), protocol))
        if as_json:
            context.invoke(calls.command, as_json=True)
            return
        click.echo(f"A small agent just did this task through a real gateway:\n  {TASK}")
        click.echo("The model is scripted: its replies, token counts and cache are simulated,")
        click.echo(f"and priced as if it were {MODELS[protocol]}.")
        if tokens.load_counter(wait=True).name == "estimator":
            click.echo("tiktoken's vocabulary is not on this machine yet, so text is counted by an estimator.")
        click.secho("\n$ gateway calls", bold=True)
        context.invoke(calls.command)
        click.secho("\n$ gateway report", bold=True)
        context.invoke(report.command)
    click.echo("\nNothing was kept. To record your own harness, run `gateway run -- claude`.")
