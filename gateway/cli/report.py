from pathlib import Path
from typing import Any

import click

from gateway.cli import output
from gateway.cli.filters import filter_options
from gateway.cli.rollup_view import print_rollup
from gateway.store.filters import Filter
from gateway.store.rollup import GROUPS, rollup


def _limits(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, int]:
    limits = {}
    for value in values:
        glob, _, tokens = value.rpartition("=")
        limits[glob or "*"] = click.IntRange(1, 10**9).convert(click.INT(tokens, option, context), option, context)
    return limits


def _seconds(context: click.Context, option: click.Parameter, minutes: int | None) -> int | None:
    return minutes and minutes * 60


_LIMITS: dict[str, Any] = {"multiple": True, "callback": _limits}
_MINUTES: dict[str, Any] = {"type": click.IntRange(1), "metavar": "MINUTES", "callback": _seconds}


@click.command()
@click.argument("session", required=False)
@filter_options
@click.option("--by", type=click.Choice(list(GROUPS)), help="Totals by group instead.")
@click.option("--all", "everything", is_flag=True, help="List every tool and incident, not only the dearest.")
@click.option("--without-tool", "tools", multiple=True, metavar="GLOB", help="What if these tools were not sent?")
@click.option("--without-server", "servers", multiple=True, metavar="NAME", help="What if this MCP server were off?")
@click.option("--without-skill", "skills", multiple=True, metavar="GLOB", help="What if these skills were not listed?")
@click.option("--cap-results", **_LIMITS, metavar="[TOOL=]TOKENS", help="What if results were cut to this size?")
@click.option("--trim-instructions", **_LIMITS, metavar="[FILE=]TOKENS", help="What if such files were this short?")
@click.option("--compact-at", type=click.IntRange(1), metavar="TOKENS", help="What if it had compacted at this size?")
@click.option("--fresh-after", **_MINUTES, help="What if a new session had followed each pause this long?")
@click.option("--cache-lifetime", **_MINUTES, help="What if the cache had lasted this long (5 or 60)?")
@click.option("--no-cache-breaks", is_flag=True, help="What if the cache had never broken?")
@click.option("--prices", type=click.Path(path_type=Path), metavar="FILE", help="What if this price list applied?")
@click.option("--as-model", metavar="NAME", help="What if this model's prices applied?")
@output.html_option
@click.option("--bodies", is_flag=True, help="Keep titles, prompt text, commands and URLs in the page.")
@output.json_option
def command(
    session: str | None,
    filter_: Filter,
    by: str | None,
    everything: bool,
    html: Path | None,
    bodies: bool,
    as_json: bool,
    **changes: Any,
) -> None:
    """Show where the money went and what would save it.

    SESSION is an id, a label or a harness; the default is the latest session. Several are reported together.
    Filters choose whole sessions or, with --by, single calls. With filters alone, --html writes the period's overview.
    """
    has_what_if = any(changes.values())
    if by and (session or has_what_if):
        raise click.UsageError("--by covers all sessions as they were billed; it takes only filters and --json.")
    if html and (by or has_what_if):
        raise click.UsageError("--html writes a report as it was billed; it takes no --by and no what-if.")
    if by:
        _print_groups(by, filter_, as_json)
        return
    from gateway.cli import report_sessions  # it takes longer to load than --by takes to run

    what_if = report_sessions.what_if_of(**changes)
    with output.reading() as db:
        ids = report_sessions.chosen(db, session, filter_)
        if html and filter_ and session is None:
            report_sessions.write_period_page(db, filter_, html, bodies)
        elif html:
            report_sessions.write_page(db, ids, html, bodies)
        if as_json or not html:
            report_sessions.show(db, ids, what_if, everything, as_json)


def _print_groups(by: str, filter_: Filter, as_json: bool) -> None:
    with output.reading() as db:
        result = rollup(db, by, filter_)
    if as_json:
        output.print_json(result)
    else:
        print_rollup(output.console(), result, filtered=bool(filter_))
