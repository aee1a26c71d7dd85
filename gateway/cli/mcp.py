import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from gateway.base import paths
from gateway.base.errors import UserError, printable
from gateway.harnesses import SECRET_PREFIX
from gateway.proxy.mcp import stdio_frames
from gateway.proxy.mcp.stdio_wrapper import Wrapper

_BEYOND_CALLS = re.compile(r"^\[*(mcp|inject)\b", re.MULTILINE)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", required=True, help="The server's name, as the harness knows it.")
@click.option("--policy", "policies", multiple=True, metavar="FILE|builtin:NAME", help="A policy to enforce.")
@click.option("--dry-run", is_flag=True, help="Record the policy's verdicts; enforce none.")
@click.option(
    "--workspace",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The folder that the policy takes as the agent's own.",
)
@click.option("--clean-env", is_flag=True, help="Start the server without secret-looking variables.")
@click.option("--pass-env", multiple=True, metavar="NAME", help="Keep this one (a glob); implies --clean-env.")
@click.option("--no-bodies", is_flag=True, help="Keep counts only, no arguments.")
@click.option("--label", help="Tag the calls.")
@click.option("--verbose", is_flag=True, help="Log each decision, and the traceback of any internal fault.")
@click.option("--run", hidden=True, help="The `gateway run` that the calls belong to.")
@click.option("--link", hidden=True, envvar=stdio_frames.SOCKET_VARIABLE, help="The socket of that run's guard.")
@click.option("--home", hidden=True, help="GATEWAY_HOME, for harnesses that do not pass variables on.")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(words: tuple[str, ...], **options: Any) -> None:
    """Run a stdio MCP server, recording its calls and pinning its tools. No gateway needs to be running."""
    # `gateway run` keeps every server's secrets in these. The harness has filled in this one's by now.
    env = {key: value for key, value in os.environ.items() if not key.startswith(SECRET_PREFIX)}
    if options["home"]:
        os.environ["GATEWAY_HOME"] = options["home"]
    is_configured = _configures_policies()
    may_load = threading.Event()
    run_link = _connect(options["link"]) if options["link"] else None
    guard_link = run_link or _start_own_guard(may_load, options["verbose"])
    wrapper = Wrapper(guard_link, _hello(words, env, options), bool(options["policies"]) or is_configured, may_load)

    pass_env = list(options["pass_env"]) if options["clean_env"] or options["pass_env"] else None
    if run_link or is_configured or not _leave_the_handshake_alone(options["policies"]):
        welcome = wrapper.welcome()
        _fail_if_unguarded(wrapper)
        if welcome and welcome["pass_env"] is not None:
            pass_env = [*(pass_env or ()), *welcome["pass_env"]]
    if pass_env is not None:
        from gateway.base.redact import without_secret_variables

        env = without_secret_variables(env, pass_env)
    try:
        status = wrapper.run(words, env)
    except OSError as error:
        click.echo(printable(f"gateway: cannot run {words[0]!r}: {error.strerror}."), err=True)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
    _fail_if_unguarded(wrapper)
    if wrapper.failure:
        click.echo(printable(f"gateway: MCP calls were relayed but not recorded: {wrapper.failure}"), err=True)
    if wrapper.dropped_copies:
        click.echo(f"gateway: {wrapper.dropped_copies} MCP messages were relayed but not recorded.", err=True)
    _exit_as(status)


def _hello(words: Sequence[str], env: dict[str, str], options: dict[str, Any]) -> stdio_frames.Hello:
    """Its paths are absolute, since the guard may be in another process."""
    return stdio_frames.Hello(
        name=options["name"],
        command=list(words),
        env=env,
        policies=[stdio_frames.absolute_spec(spec) for spec in options["policies"]],
        dry_run=options["dry_run"],
        bodies=not options["no_bodies"],
        workspace=options["workspace"] and str(paths.absolute(options["workspace"])),
        run=options["run"],
        label=options["label"],
    )


def _connect(path: str) -> socket.socket | None:
    """None if that run has ended, or cannot be reached from here."""
    if sys.platform == "win32":
        return None
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(path)
    except OSError:
        connection.close()
        return None
    return connection


def _start_own_guard(may_load: threading.Event, verbose: bool) -> socket.socket:
    ours, theirs = socket.socketpair()

    def serve() -> None:
        with theirs:
            may_load.wait(1)  # loading competes for the interpreter, so the handshake goes first
            import asyncio

            from gateway.cli.logs import log_to_stderr
            from gateway.proxy.mcp.stdio_door import serve_alone

            log_to_stderr(verbose)
            # The wrapper exits when the link closes, so one copy stays open until the loop has shut down.
            asyncio.run(serve_alone(theirs.dup()))

    threading.Thread(target=serve, name="guard", daemon=True).start()
    return ours


def _leave_the_handshake_alone(specs: Sequence[str]) -> bool:
    """Whether these are built-in packs that judge only calls. A user's file is read first: it may be wrong."""
    if not specs:
        return True
    packs = {f"builtin:{path.stem}": path for path in paths.bundled("policies").glob("*.toml")}
    if not packs.keys() >= set(specs):
        return False
    return not any(_BEYOND_CALLS.search(path.read_text("utf-8")) for path in packs.values())


def _configures_policies() -> bool:
    """Whether gateway.toml might name a policy, without the cost of parsing it."""
    file = paths.home() / "gateway.toml"
    try:
        return b"policies" in file.read_bytes().replace(b"\0", b"")
    except OSError:
        return os.path.exists(file)  # one that cannot be read may name any


def _fail_if_unguarded(wrapper: Wrapper) -> None:
    if wrapper.waits_for_guard and wrapper.failure:
        raise UserError(wrapper.failure)


def _exit_as(status: int) -> None:
    """If a signal killed the server, die of the same."""
    if status < 0:
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
