import click

from gateway.analysis import egress
from gateway.analysis.allow_list import AllowList, allow_list
from gateway.base import units
from gateway.cli import output
from gateway.cli.filters import filter_options
from gateway.store import egress_queries, queries
from gateway.store.egress_queries import AskedUrl, HostTotals, Selection
from gateway.store.filters import Filter, matching_sessions

_SHOWN = 50
_LIMITS = (
    "Proxy variables bind only programs that honour them; other traffic is not seen. "
    "`gateway run --sealed` or `--sandbox` leaves no other way out."
)


@click.command()
@click.option("--session", metavar="S", help="A session's id or its start, a label, a harness, or `last`.")
@click.option("--denied", is_flag=True, help="Only connections that the policy refused.")
@click.option("--conversation", is_flag=True, help="Only the URLs and searches that tool calls asked for.")
@click.option("--as-policy", is_flag=True, help="Print a policy that allows what was reached, and nothing else.")
@filter_options
@output.json_option
def command(
    session: str | None, filter_: Filter, denied: bool, conversation: bool, as_policy: bool, as_json: bool
) -> None:
    """List connections and lookups, with totals by host, and the URLs that tool calls asked for."""
    if denied and conversation:
        raise click.UsageError("--denied is about connections, so it cannot go with --conversation.")
    if as_policy and conversation:
        raise click.UsageError("--as-policy is made from connections, so it cannot go with --conversation.")
    with output.reading() as db:
        sessions = None if session is None else queries.find_sessions(db, session)
        sessions = matching_sessions(db, filter_.at_any_time(), sessions)
        selection = Selection(sessions, since=filter_.since, until=filter_.until)
        wire = [] if conversation else egress.connections(db, selection, denied)
        hosts = egress_queries.hosts(db, selection, denied)
        asked = [] if denied else egress_queries.asked(db, selection)
    if as_policy:
        _print_policy(allow_list(wire), as_json)
        return
    if as_json:
        output.print_json(asked if conversation else wire)
        return
    if wire:
        columns = ["=time", "=session", "destination", "=verdict", ">out", ">in", "tool", "notes"]
        _section("On the wire", columns, [_connection(row) for row in wire])
        _section("By host", ["host", ">connections", ">denied", ">out", ">in"], [_host(row) for row in hosts], None)
    elif not conversation:
        click.echo("No connection found. `gateway run` and `gateway start --proxy-port PORT` record them.\n")
    if asked:
        title = "Seen in the conversation, not on the wire"
        _section(title, ["=session", ">call", "tool", "=run by", "asked for"], [_asked(row) for row in asked])
    elif conversation:
        click.echo("No tool call asked for a URL.\n")
    click.echo(_LIMITS)


def _print_policy(seen: AllowList, as_json: bool) -> None:
    if as_json:
        output.print_json(seen)
        return
    lines = ["version = 1", "", "[egress]", 'default = "deny"', "allow = ["]
    lines += [f'    "{pattern}",' for pattern in seen["allow"]]
    if seen["refused"]:
        lines.append("    # These were refused. Take away the # before each one that you trust.")
        lines += [f'    # "{pattern}",' for pattern in seen["refused"]]
    click.echo("\n".join([*lines, "]"]))


def _section(title: str, columns: list[str], rows: list[list[object]], most: int | None = _SHOWN) -> None:
    shown = rows[-most:] if most else rows
    click.echo(title + (f" (the latest {most} of {len(rows):,}; --json has all)" if shown != rows else ""))
    output.console().print(output.table(columns, shown))
    click.echo()


def _connection(row: egress.ConnectionRecord) -> list[object]:
    denied = row["verdict"] == "deny"
    state = "" if row["ended_at"] else "open"
    return [
        units.local_time(row["started_at"]),
        (row["session"] or "")[:6],
        row["url"] or egress.destination(row),
        output.plain(row["verdict"], "red" if denied else ""),
        units.size(row["bytes_out"]),
        units.size(row["bytes_in"]),
        row["tool_call"] and row["tool_call"]["name"],
        row["error"] or (row["rule"] if denied else state),
    ]


def _host(row: HostTotals) -> list[object]:
    return [row["host"], row["connections"], row["denied"], units.size(row["bytes_out"]), units.size(row["bytes_in"])]


def _asked(row: AskedUrl) -> list[object]:
    what = row["url"] or row["host"] or (f"search: {row['query']}" if row["query"] else "a search")
    return [row["session"][:6], row["call"], row["tool"], row["run_by"], what]
