import os
import secrets
import shutil
import sys
from contextlib import ExitStack, aclosing, closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from gateway.base.errors import UserError, printable
from gateway.base.paths import expanded
from gateway.cli import wording
from gateway.cli.serving import Printer, configure, named_profile, run_loop, serving_options, settle
from gateway.cli.summary import run_summary
from gateway.config.options import Config
from gateway.config.upstreams import parse_upstream
from gateway.launch.child import run_child
from gateway.launch.prepare import Launch, prepare, profile_for
from gateway.launch.seal import Seal, SealError
from gateway.launch.servers import Routing
from gateway.policy.loader import BUILT_IN
from gateway.proxy.server import Gateway
from gateway.store.approvals import INSIDE_A_RUN
from gateway.store.database import open_store
from gateway.store.mcp_links import tie_run
from gateway.web.site import Site


class _CannotRun(click.ClickException):
    def __init__(self, program: str, cause: str | None, missing: bool) -> None:
        super().__init__(printable(f"Cannot run {program!r}: {cause}."))
        self.exit_code = 127 if missing else 126  # type: ignore[misc]


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--label", help="Tag this run's calls, to find or compare them later.")
@click.option("--sealed", is_flag=True, help="Give the command no network but the gateway (Linux).")
@click.option("--harness", metavar="NAME", help="The profile to launch with, if the command's name does not show it.")
@click.option("--no-mcp", is_flag=True, help="Leave the harness's MCP servers as they are.")
@serving_options
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(label: str | None, sealed: bool, harness: str | None, words: tuple[str, ...], **options: Any) -> None:
    """Start a gateway on a free port, run COMMAND through it, and print a summary to stderr.

    The command keeps the terminal, its signals and its exit status. Your own configuration is never edited.
    """
    config = configure(options)
    # gateway.toml's addresses belong to `gateway start`, which may be running.
    config.host, config.port = options["host"] or "127.0.0.1", options["port"] or 0
    config.proxy_port, config.sealed, config.run = options["proxy_port"] or 0, sealed, secrets.token_hex(6)
    config.workspace = config.workspace or (None if Path.home().is_relative_to(Path.cwd()) else Path.cwd())
    if not shutil.which(words[0]):
        missing = os.sep not in words[0] or not os.path.exists(words[0])
        raise _CannotRun(words[0], "there is no such command" if missing else "it is not executable", missing)
    printer = Printer()
    try:
        with ExitStack() as stack:
            seal = stack.enter_context(_seal(config)) if sealed else None
            status, launch = run_loop(_run(config, words, harness, label, not options["no_mcp"], seal, printer))
        _say_notes(launch, printer)
        with closing(open_store(config.home)) as db:
            tie_run(db, config.run)
            for line in run_summary(db, config.run, launch.hints):
                printer.say(printable(line), 2)
    finally:
        printer.finish()
    sys.exit(status)


def _say_notes(launch: Launch, printer: Printer) -> None:
    while launch.notes:
        printer.say(printable(f"gateway: {launch.notes.pop(0)}"), 2)


def _seal(config: Config) -> Seal:
    try:
        return Seal([config.port, config.proxy_port or 0])
    except SealError as error:
        raise UserError(f"--sealed is not possible here, so nothing was run: {error}.") from None


def _routing(gateway: Gateway, config: Config, label: str | None) -> Routing:
    options = ["--home", str(config.home.absolute())]
    for flag, value in (("--run", config.run), ("--label", label), ("--workspace", config.workspace)):
        options += [flag, str(value)] if value else []
    for policy in config.policies:
        options += ["--policy", policy if policy.startswith(BUILT_IN) else str(expanded(policy).absolute())]
    options += [flag for flag, on in (("--dry-run", config.dry_run), ("--no-bodies", not config.bodies)) if on]
    egress = gateway.policy.egress.sealed() if config.sealed else gateway.policy.egress
    return Routing(options, lambda host, port: bool((found := egress.by_name(host, port)) and found.allowed))


async def _run(
    config: Config,
    words: tuple[str, ...],
    harness: str | None,
    label: str | None,
    mcp: bool,
    seal: Seal | None,
    printer: Printer,
) -> tuple[int, Launch]:
    listener, proxy_listener = seal.listeners if seal else (None, None)
    gateway = Gateway(config, listener=listener, proxy_listener=proxy_listener)
    name = named_profile(gateway.profiles, harness) if harness else profile_for(gateway.profiles, words)
    site = Site(config.home)
    async with aclosing(site), gateway:
        if os.isatty(2) and not seal:  # in a file, the token would be there for the harness to read
            gateway.pages = site.handle
            printer.say(f"gateway: dashboard: {site.address(gateway.url)}", 2)
        base_url = gateway.url + (f"/s/{quote(label, safe='')}" if label else "")
        profile, routing = gateway.profiles[name], _routing(gateway, config, label) if mcp else None
        with prepare(profile, words, os.environ, base_url, Path.cwd(), set(config.upstreams), routing) as launch:
            config.mcp |= launch.servers
            for upstream, url in launch.upstreams.items():
                try:
                    config.upstreams[upstream] = parse_upstream(upstream, url)
                except ValueError as error:
                    raise UserError(f"The base URL that {words[0]} is set up with cannot be used: {error}.") from None
            _say_notes(launch, printer)
            if notice := wording.injection_notice(gateway.policy):
                printer.say(f"gateway: {notice}", 2)
            if seal:
                printer.say("gateway: sealed: the network is closed, but files and Unix sockets are not.", 2)
            settle()
            environment = launch.env | gateway.child_environment(launch.env) | {INSIDE_A_RUN: "1"}
            try:
                with printer.held():
                    if seal:
                        return await run_child(seal.wrap(launch.argv), environment, seal.descriptors), launch
                    return await run_child(launch.argv, environment), launch
            except OSError as error:
                raise _CannotRun(launch.argv[0], error.strerror, isinstance(error, FileNotFoundError)) from None
