import click

from gateway.base import units
from gateway.base.errors import printable
from gateway.cli import output
from gateway.store import grants
from gateway.store.grants import GrantRecord


@click.group(invoke_without_command=True)
@output.json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List the approvals that were kept for a session or a project."""
    if context.invoked_subcommand:
        return
    with output.reading() as db:
        in_force = grants.in_force(db)
    if as_json:
        output.print_json(in_force)
        return
    for grant in in_force:
        _show(grant)
    click.echo("To end one: gateway grants withdraw ID" if in_force else "No grant is in force.")


@command.command()
@click.argument("id_", metavar="ID")
@output.json_option
def withdraw(id_: str, as_json: bool) -> None:
    """End a grant. A running gateway asks again from its next call."""
    with output.reading() as db:
        grant = grants.withdraw(db, id_)
    if as_json:
        output.print_json(grant)
        return
    _show(grant)
    click.echo("Withdrawn.")


def _show(grant: GrantRecord) -> None:
    since = units.local_time(grant["granted_at"], "%Y-%m-%d %H:%M")
    click.secho(printable(f"{grant['id']}  rule {grant['rule']}  since {since}"), bold=True)
    if grant["scope"] == "session":
        click.echo(printable(f"  whatever the rule asks about in session {grant['session']}"))
    else:
        click.echo(printable(f"  in {grant['project']}: {grant['tool']} {grant['arguments'] or '(not stored)'}"))
