import asyncio
import os
import secrets
import shutil
import sys
from contextlib import aclosing, closing
from pathlib import Path
from typing import Any

import click

from gateway.base.errors import UserError, printable
from gateway.cli import wording
from gateway.cli.serving import Printer, configure, run_loop, serving_options, settle
from gateway.cli.summary import run_summary, sandbox_summary
from gateway.config.options import Config
from gateway.launch.child import run_child
from gateway.launch.launcher import open_launcher
from gateway.launch.prepare import Launch
from gateway.launch.sandbox.job import run_job
from gateway.launch.seal import SealError
from gateway.store.database import open_store
from gateway.store.mcp_links import tie_run
from gateway.web.site import Site

# The vocabulary is parsed while the harness starts, and not at all for a command that ends at once.
_WARM_UP_AFTER_SECONDS = 0.2


class _CannotRun(click.ClickException):
    def __init__(self, program: str, cause: str | None, missing: bool) -> None:
        super().__init__(printable(f"Cannot run {program!r}: {cause}."))
        self.exit_code = 127 if missing else 126  # type: ignore[misc]


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--label", help="Tag this run's calls, to find or compare them later.")
@click.option("--sealed", is_flag=True, help="Give the command no network but the gateway (Linux).")
@click.option("--sandbox", is_flag=True, help="Confine the command to its workspace, with secrets hidden (Linux).")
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
    config.host = options["host"] or "127.0.0.1"
    config.port = options["port"] or 0
    config.proxy_port = options["proxy_port"] or 0
    config.sealed = sealed
    config.sandbox = options["sandbox"]
    config.run = secrets.token_hex(6)
    if not config.workspace and not Path.home().is_relative_to(Path.cwd()):
        config.workspace = Path.cwd()
    _check_program(words[0])
    printer = Printer()
    try:
        status, launch = run_loop(_run(config, words, harness, label, not options["no_mcp"], printer))
        _say_notes(launch, printer)
        with closing(open_store(config.home)) as db:
            tie_run(db, config.run)
            summary = run_summary(db, config.run, launch.hints)
            if config.sandbox:
                summary += sandbox_summary(db, config.run, status)
            for line in summary:
                printer.say(printable(line), 2)
    except SealError as error:
        flag = "--sandbox" if config.sandbox else "--sealed"
        raise UserError(f"{flag} is not possible here, so nothing was run: {error}.") from None
    finally:
        printer.finish()
    sys.exit(status)


def _check_program(program: str) -> None:
    if shutil.which(program):
        return
    if os.sep in program and os.path.exists(program):
        raise _CannotRun(program, "it is not executable", missing=False)
    raise _CannotRun(program, "there is no such command", missing=True)


def _say_notes(launch: Launch, printer: Printer) -> None:
    while launch.notes:
        printer.say(printable(f"gateway: {launch.notes.pop(0)}"), 2)


async def _run(
    config: Config, words: tuple[str, ...], harness: str | None, label: str | None, route_mcp: bool, printer: Printer
) -> tuple[int, Launch]:
    async with aclosing(Site(config.home)) as site, open_launcher(config, words, harness, label) as launcher:
        gateway = launcher.gateway
        if os.isatty(2) and not config.has_own_network:  # in a file, the token would be there for the harness to read
            gateway.pages = site.handle
            printer.say(f"gateway: dashboard: {site.address(gateway.url)}", 2)
        with launcher.prepare(words, os.environ, Path.cwd(), route_mcp) as launch:
            _say_notes(launch, printer)
            if notice := wording.injection_notice(gateway.policy):
                printer.say(f"gateway: {notice}", 2)
            if config.sealed and not config.sandbox:
                printer.say("gateway: sealed: the network is closed, but files and Unix sockets are not.", 2)
            settle()
            recorder = gateway.recorder
            asyncio.get_running_loop().call_later(_WARM_UP_AFTER_SECONDS, recorder.defer, recorder.counter.warm_up)
            try:
                with printer.keeping_back():
                    if launch.channel:
                        return await run_job(launch), launch
                    return await run_child(launch.argv, launch.env, launch.descriptors), launch
            except OSError as error:
                raise _CannotRun(words[0], error.strerror, isinstance(error, FileNotFoundError)) from None
