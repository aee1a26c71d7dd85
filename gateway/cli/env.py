import os
import shlex
import sys

import click

from gateway.base import paths
from gateway.base.errors import UserError, printable
from gateway.cli import output
from gateway.config.options import load_config
from gateway.harnesses.profile import GENERIC, ca_variables, load_profiles, named_profile
from gateway.launch.health import address, health
from gateway.launch.manual import manual_setup
from gateway.launch.prepare import labelled_url
from gateway.proxy.forward.environment import proxy_variables


@click.command()
@click.argument("harness", default=GENERIC)
@click.option("--port", type=click.IntRange(1, 65535), help="The running gateway's port. [default: 8787]")
@click.option("--label", help="Tag the calls.")
@output.json_option
def command(harness: str, port: int | None, label: str | None, as_json: bool) -> None:
    """Print the shell lines that point HARNESS at a running gateway: eval "$(gateway env claude)"."""
    config = load_config(paths.home())
    profiles = load_profiles(config.home)
    name = named_profile(profiles, harness)
    url = address(config, port)
    running = health(url)
    base_url = labelled_url(url, label)
    setup = manual_setup(
        name, profiles[name], os.environ, base_url, running["upstreams"] if running else config.upstreams
    )
    if setup.upstreams:  # its key would go to the vendor instead
        flags = " ".join(f"--upstream {shlex.quote(f'{key}={value}')}" for key, value in setup.upstreams.items())
        raise UserError(
            f"{profiles[name].title} is set up with an upstream that the gateway does not have. "
            f"Use `gateway run`, or start the gateway with: {flags}"
        )
    notes = list(setup.notes)
    if not running:
        notes.append(f"No gateway answers at {url} yet: run `gateway start`.")
    elif running["proxy_url"]:
        setup.variables |= proxy_variables(
            url, running["proxy_url"], running["ca_bundle"], label, ca_variables=ca_variables(profiles)
        )
    if setup.by_hand:
        by_hand = profiles[name].setup.replace("{url}", base_url)
        notes.append(f"Use `gateway run -- {setup.program}`, or set this yourself: {by_hand}")
    if as_json:
        shell = {"env": setup.variables, "arguments": setup.arguments}
        output.print_json({"harness": name, "base_url": base_url, **shell, "notes": notes})
        return
    for key, value in setup.variables.items():
        click.echo(f"export {key}={shlex.quote(value)}")
    if setup.arguments:
        click.echo(f'{setup.program}() {{ command {shlex.join([setup.program, *setup.arguments])} "$@"; }}')
    for note in notes:
        click.echo(f"# {printable(note)}")
        if sys.stderr.isatty() and not sys.stdout.isatty():  # under eval, which would hide it
            click.echo(f"gateway: {printable(note)}", err=True)
