import click

from gateway.analysis.pins import PinnedServer, review
from gateway.base import units
from gateway.base.errors import UserError, printable, suggestion
from gateway.cli import output
from gateway.store import pins

_COLOURS = {"+": "green", "-": "red"}


@click.group(invoke_without_command=True)
@output.json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List the MCP servers that have been seen, with any change since first sight as a diff."""
    if context.invoked_subcommand:
        return
    with output.reading() as db:
        servers = review(db)
    if as_json:
        output.print_json(servers)
        return
    for server in servers:
        _show(server)
    if not servers:
        click.echo("No MCP server has passed through the gateway yet.")
    elif any(server["changes"] for server in servers):
        click.echo("If you expect these changes: gateway pins accept SERVER")


@command.command()
@click.argument("server", required=False)
@click.option("--tool", help="Only this tool's change.")
def accept(server: str | None, tool: str | None) -> None:
    """Pin what SERVER, or every server, has changed to."""
    with output.reading() as db:
        _check(review(db), server)
        click.echo(f"Accepted {units.plural(pins.accept(db, server, tool), 'change')}.")


@command.command()
@click.argument("server")
def forget(server: str) -> None:
    """Drop SERVER's pins, so that the next sight of it is the first."""
    with output.reading() as db:
        _check(review(db), server)
        pins.forget(db, server)
    click.echo(printable(f"Forgot {server}."))


def _check(servers: list[PinnedServer], name: str | None) -> None:
    names = [server["server"] for server in servers]
    if name is not None and name not in names:
        raise UserError(f"No server {name!r} is pinned.{suggestion(name, names)}")


def _show(server: PinnedServer) -> None:
    state = units.plural(len(server["changes"]), "change") if server["changes"] else "unchanged"
    click.secho(printable(f"{server['server']}: {units.plural(len(server['tools']), 'tool')}, {state}"), bold=True)
    for flag in server["flags"]:
        click.secho(printable(f"  ! {flag}"), fg="yellow")
    for change in server["changes"]:
        click.echo(printable(f"  {change['kind']} {change['name']}".rstrip()))
        for line in change["diff"].split("\n"):
            click.secho("    " + printable(line), fg=_COLOURS.get(line[:1]))
