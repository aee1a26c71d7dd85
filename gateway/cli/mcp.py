import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gateway.base import paths
from gateway.base.errors import printable
from gateway.harnesses import SECRET_PREFIX
from gateway.proxy.mcp.opening import Guard, only_judges_calls
from gateway.proxy.mcp.stdio import Watcher, wrap

if TYPE_CHECKING:
    from gateway.proxy.mcp.inspector import Inspector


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
@click.option("--run", hidden=True, help="The `gateway run` that the calls belong to.")
@click.option("--home", hidden=True, help="GATEWAY_HOME, for harnesses that do not pass variables on.")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(name: str, policies: tuple[str, ...], words: tuple[str, ...], **options: Any) -> None:
    """Run a stdio MCP server, recording its calls and pinning its tools. No gateway needs to be running."""
    # `gateway run` keeps every server's secrets in these. The harness has filled in this one's by now.
    env = {key: value for key, value in os.environ.items() if not key.startswith(SECRET_PREFIX)}
    if options["home"]:
        os.environ["GATEWAY_HOME"] = options["home"]
    configured = _configures_policies()
    guarded = bool(policies) or configured

    def make() -> "Inspector":
        from gateway.cli.warnings import warn_on_stderr
        from gateway.proxy.mcp.wrapped import inspector_for

        warn_on_stderr()
        passed = {key: options[key] for key in ("dry_run", "workspace", "run", "label")}
        return inspector_for(name, words, env, policies if guarded else None, bodies=not options["no_bodies"], **passed)

    guard, rules = Guard(make) if guarded else None, None
    if guard and (configured or not only_judges_calls(policies)):
        rules = _loaded(guard).server.policy().mcp_server(name)
    child_env = env
    if options["clean_env"] or options["pass_env"] or (rules and rules.cleans_env):
        from gateway.proxy.mcp.wrapped import without_secrets

        child_env = without_secrets(env, [*options["pass_env"], *(rules.pass_env if rules else ())])
    watcher = None if guard else Watcher(make)
    try:
        status = wrap(words, child_env, guard, watcher)
    except OSError as error:
        click.echo(printable(f"gateway: cannot run {words[0]!r}: {error.strerror}."), err=True)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
    if watcher:
        watcher.close()
    if guard:
        inspector = _loaded(guard)
        inspector.close("the server ended before it answered")
        inspector.server.store.close()
    if status < 0:  # die as the server did
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)


def _loaded(guard: Guard) -> "Inspector":
    if inspector := guard.inspector():
        return inspector
    assert guard.failure
    raise guard.failure


def _configures_policies() -> bool:
    """Whether gateway.toml might name a policy, without the cost of parsing it."""
    try:
        return b"policies" in (paths.home() / "gateway.toml").read_bytes().replace(b"\0", b"")
    except OSError:
        return False
