import click

from gateway.base import units
from gateway.cli import output, wording
from gateway.cli.filters import NO_MATCH, filter_options
from gateway.store import queries
from gateway.store.filters import Filter, matching_sessions
from gateway.store.rows import SessionRecord

_SHOWN = 30
_TITLE_WIDTH = 32


@click.command()
@output.last_option(f"Only the latest N. [default: {_SHOWN}; all with --json]")
@filter_options
@output.json_option
def command(filter_: Filter, last: int | None, as_json: bool) -> None:
    """List recorded sessions, most recent last. +? marks a total that lacks some calls' prices."""
    with output.reading() as db:
        sessions = queries.sessions(db, matching_sessions(db, filter_), last=last or (None if as_json else _SHOWN))
        oddities = queries.oddities(db)
    if as_json:
        output.print_json(sessions)
        return
    if sessions:
        columns = [
            "=session",
            "=started",
            "project",
            "harness",
            ">calls",
            ">preamble",
            ">input",
            ">cache",
            ">cost",
            "label or title",
        ]
        output.console().print(output.table(columns, map(_row, sessions)))
    elif filter_:
        click.echo(NO_MATCH)
    else:
        click.echo(queries.NOTHING_RECORDED)
    if last is None and len(sessions) == _SHOWN:
        click.echo(f"These are the latest {_SHOWN}; --last N shows more.")
    if oddities["unrecognised"]:
        click.echo(f"Relayed but not model calls: {units.plural(oddities['unrecognised'], 'unrecognised request')}.")
    if faults := oddities["faults"]:
        click.echo(
            "Faults (see the `faults` table): " + ", ".join(f"{count} {kind}" for kind, count in faults.items()) + "."
        )


def _cut(title: str) -> str:
    return title if len(title) <= _TITLE_WIDTH else title[: _TITLE_WIDTH - 1] + "…"


def _row(session: SessionRecord) -> list[object]:
    return [
        session["id"][:6],
        units.local_time(session["started_at"], "%b %d %H:%M"),
        session["project"] or "-",
        session["harness"] or "-",
        session["calls"],
        units.short(session["preamble_tokens"]),
        units.short(session["input_tokens"]),
        units.percent(session["cache_hit_rate"]),
        wording.session_cost(session),
        session["label"] or _cut(session["title"] or ""),
    ]
