"""The command line. Each command is a module with a `command`, imported only when it runs."""

import gc
import importlib
import io
import os
import sys
from typing import Any

import click
from click.shell_completion import CompletionItem

from gateway.base.errors import UserError, printable

# The summaries are here so that --help imports nothing heavy.
COMMANDS = {
    "start": "Relay and record model calls.",
    "run": "Run a harness through a gateway of its own.",
    "env": "Print the set-up for a gateway that is already running.",
    "doctor": "Find what would bypass the gateway.",
    "ui": "Open the dashboard.",
    "service": "Keep the gateway running, from login on.",
    "demo": "Show the gateway at work, with no key or network.",
    "sessions": "List recorded sessions.",
    "calls": "List recorded calls.",
    "show": "Show one call, or its rebuilt request.",
    "timeline": "Show model calls, tool calls, MCP calls and egress in order.",
    "report": "Show where the money went, and what would save it.",
    "limits": "Show how much of a subscription's windows is used, and by what.",
    "statusline": "Print one line for a status bar: cost, context, cache, window.",
    "compare": "Compare sessions, labels or harnesses, and explain the cost ratio.",
    "prices": "Show which prices apply and which are missing, or update them.",
    "diff": "Show what changed between two requests.",
    "egress": "List the hosts and URLs that agents contacted.",
    "export": "Write calls as JSONL, CSV, HAR or OTLP.",
    "import": "Merge another store or an export into this one.",
    "policy": "Check, test, replay and list policies.",
    "approve": "Answer a tool call that a policy is holding.",
    "grants": "List and withdraw approvals that were kept.",
    "mcp": "Run a stdio MCP server, recorded and guarded.",
    "pins": "Review and accept changes in MCP servers.",
    "audit": "Check harness and MCP settings for risks.",
    "experiment": "Run injection experiments, and score them.",
    "prune": "Delete recorded sessions.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command = _load_command(cmd_name)
        command.name = cmd_name
        command.short_help = COMMANDS[cmd_name]
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """click's own would import every matching command at each press of Tab."""
        commands = [CompletionItem(name, help=text) for name, text in COMMANDS.items() if name.startswith(incomplete)]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        if os.environ.get("NO_COLOR"):  # rich reads it, and click does not
            ctx.color = False
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")  # recorded text need not fit the terminal's encoding
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
        except UserError as error:
            raise click.ClickException(printable(str(error), one_line=False)) from None
        except BrokenPipeError:  # as in `gateway calls | head`
            _end_output()
            ctx.exit(141)
        except OSError as error:
            if not error.strerror:
                raise
            _end_output()
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{place}{error.strerror}.")) from None
        except UnicodeEncodeError as error:
            if word := _undecodable_argument(error):
                raise click.ClickException(f"The argument {word!r} is not valid UTF-8.") from None
            raise
        except Exception as error:
            import sqlite3

            if isinstance(error, sqlite3.DatabaseError):
                raise click.ClickException(f"The store cannot be used: {error}.") from None
            raise
        return result


def _load_command(name: str) -> click.Command:
    """What is imported lives until the exit, so the collector need not walk it, now or later."""
    gc.disable()
    try:
        command: click.Command = importlib.import_module(f"{__name__}.{name}").command
    finally:
        gc.freeze()
        gc.enable()
    return command


def _undecodable_argument(error: UnicodeEncodeError) -> str | None:
    """The argument that caused the error, if any. Python keeps a byte that is not UTF-8 as a lone surrogate."""
    character = error.object[error.start]
    if not "\udc80" <= character <= "\udcff":
        return None
    return next((word for word in sys.argv[1:] if character in word), None)


def _end_output() -> None:
    """What cannot be written is dropped, or Python would complain of it again on exit."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="harness-proxy", prog_name="gateway")
def main() -> None:
    """A local proxy between coding agents and their models. State lives in GATEWAY_HOME."""
