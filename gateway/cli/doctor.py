import os
import sys

import click

from gateway.base import paths
from gateway.cli import output
from gateway.config.options import load_config
from gateway.harnesses.profile import load_profiles, named_profile
from gateway.launch.doctor import examine
from gateway.launch.health import address

_STYLES = {"ok": "green", "note": "yellow", "problem": "bold red"}


@click.command()
@click.argument("harness", required=False)
@click.option("--port", type=click.IntRange(1, 65535), help="The running gateway's port. [default: 8787]")
@output.json_option
def command(harness: str | None, port: int | None, as_json: bool) -> None:
    """Find the settings and variables that would bypass the gateway. Exits with 1 if there is a problem."""
    config = load_config(paths.home())
    only = named_profile(load_profiles(config.home), harness) if harness else None
    findings = examine(config, address(config, port), os.environ, only)
    if as_json:
        output.print_json([finding._asdict() for finding in findings])
    else:
        rows = ([output.plain(level, _STYLES[level]), subject, message] for level, subject, message in findings)
        output.console().print(output.table(["=", "=what", "finding"], rows))
    sys.exit(int(any(finding.level == "problem" for finding in findings)))
