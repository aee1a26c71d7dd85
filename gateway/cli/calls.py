import click

from gateway.base import units
from gateway.cli import output, wording
from gateway.cli.filters import NO_MATCH, filter_options
from gateway.store import queries
from gateway.store.filters import Filter
from gateway.store.rows import CallRecord

_SHOWN = 50


@click.command()
@click.option("--session", metavar="S", help="A session's id or its start, a label, a harness, or `last`.")
@output.last_option(f"Only the latest N. [default: {_SHOWN}; all with --json or --session]")
@filter_options
@output.json_option
def command(filter_: Filter, session: str | None, last: int | None, as_json: bool) -> None:
    """List recorded model calls, oldest first. ~ marks an estimate, ? an unknown."""
    shortened = last is None and not as_json and session is None
    with output.reading() as db:
        sessions = None if session is None else queries.find_sessions(db, session)
        calls = queries.calls(db, sessions, _SHOWN if shortened else last, filter_)
    if as_json:
        output.print_json(calls)
    elif filter_ and not calls:
        click.echo(NO_MATCH)
    elif not calls:
        click.echo(queries.NOTHING_RECORDED)
    else:
        columns = [">call", "=session", "model", ">input", ">preamble", ">cache", ">output", ">cost", "notes"]
        output.console().print(output.table(columns, map(_row, calls)))
        if shortened and len(calls) == _SHOWN:
            click.echo(f"These are the latest {_SHOWN}; --last N shows more.")


def _row(call: CallRecord) -> list[object]:
    mark = wording.approximate(call)
    return [
        call["id"],
        call["session"][:6],
        call["model"],
        mark + units.short(call["input_tokens"]),
        units.short(queries.full_preamble(call)),
        wording.cache_hit(call),
        mark + units.short(call["output_tokens"]),
        wording.cost(call),
        output.plain(", ".join(wording.flags(call)), "yellow"),
    ]
