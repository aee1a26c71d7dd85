import time
from datetime import datetime

import click
from rich.console import Console

from gateway.base import units
from gateway.cli import output
from gateway.cli.filters import NO_MATCH, filter_options
from gateway.store.filters import Filter
from gateway.store.limits import LimitWindow, WindowSession, windows

_SHOWN = 5
_WHEN = "%a %b %d %H:%M"
_NONE = "No window has been recorded. Providers state them on calls made with a Claude or ChatGPT subscription."
_CAVEAT = "Shares are of the recorded calls. Use that bypassed the gateway fills a window too, and is not listed."


@click.command()
@click.option("--all", "everything", is_flag=True, help=f"List every session, not only the {_SHOWN} largest.")
@filter_options
@output.json_option
def command(everything: bool, filter_: Filter, as_json: bool) -> None:
    """Show how much of each subscription window is used, when it resets, and which sessions used it."""
    now = time.time()
    with output.reading() as db:
        recorded = windows(db, now, filter_)
    if as_json:
        output.print_json(recorded)
        return
    if not recorded:
        click.echo(NO_MATCH if filter_ else _NONE)
        return
    console = output.console()
    names_user = len({window["user"] for window in recorded}) > 1
    for window in recorded:
        owner = f"{window['user'] or '(none)'}, " if names_user else ""
        console.print(output.plain(f"{owner}{window['provider']} {window['name']}: {_state(window, now)}", "bold"))
        if not window["expired"]:
            _print_sessions(console, window, everything)
        console.print()
    console.print(_CAVEAT)


def _state(window: LimitWindow, now: float) -> str:
    used = f"{units.percent(window['used'])} used on {units.local_time(window['read_at'], _WHEN)}"
    if window["expired"]:
        return f"reset since its last reading ({used})"
    if window["resets_at"] is None:
        return f"{used}; its reset time was not stated"
    wait = datetime.fromisoformat(window["resets_at"]).timestamp() - now
    return f"{used}; resets in {units.span(wait)}, {units.local_time(window['resets_at'], _WHEN)}"


def _print_sessions(console: Console, window: LimitWindow, everything: bool) -> None:
    shown = window["sessions"] if everything else window["sessions"][:_SHOWN]
    columns = ["=session", "project", ">calls", ">input", ">cost", f">share of {window['shared_by']}", "title"]
    console.print(output.table(columns, map(_row, shown)))
    if hidden := len(window["sessions"]) - len(shown):
        console.print(f"And {hidden:,} more; --all lists them.")
    if window["used_at_first"]:
        console.print(f"{units.percent(window['used_at_first'])} was used when the gateway first saw this window.")


def _row(session: WindowSession) -> list[object]:
    return [
        session["session"][:6],
        session["project"] or "-",
        session["calls"],
        units.short(session["input_tokens"]),
        units.total_cost(session["cost_usd"], "USD", session),
        units.percent(session["share"]),
        session["title"],
    ]
