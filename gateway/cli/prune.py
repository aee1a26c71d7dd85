import sys
from contextlib import nullcontext

import click

from gateway.base import paths, units
from gateway.cli import output
from gateway.store import prune, queries, spare_room


@click.command()
@click.option("--older-than", metavar="AGE", help="Sessions with no call since then: 30d, 12h, or a date.")
@click.option("--session", "names", metavar="S", multiple=True, help="A session, or all with a label.")
@click.option("--all", "everything", is_flag=True, help="Every session.")
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
@output.json_option
def command(older_than: str | None, names: tuple[str, ...], everything: bool, dry_run: bool, as_json: bool) -> None:
    """Delete recorded sessions and give their space back. Safe while a gateway is running."""
    if bool(older_than) + bool(names) + everything != 1:
        raise click.UsageError("Say what to delete with one of --older-than, --session and --all.")
    before = None
    if everything:
        before = sys.float_info.max  # not the present: the clock may have been ahead
    elif older_than:
        before = units.moment(older_than)
    with nullcontext() if dry_run else spare_room.lent(paths.home()), output.reading() as db:
        if before is None:
            sessions = sorted({session for name in names for session in queries.find_sessions(db, name)})
        else:
            sessions = prune.sessions_before(db, before)
        result = prune.prune(db, sessions, before, dry_run)
    what = f"{units.plural(result['sessions'], 'session')} with {units.plural(result['calls'], 'call')}"
    if as_json:
        output.print_json(result)
    elif result["bytes_freed"] is None:
        click.echo(f"Would delete {what}.")
    else:
        click.echo(f"Deleted {what}; {units.size(result['bytes_freed'])} freed.")
