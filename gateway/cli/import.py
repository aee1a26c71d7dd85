from contextlib import closing
from pathlib import Path

import click

from gateway.base import paths, units
from gateway.cli import output
from gateway.store import injections
from gateway.store.database import open_store
from gateway.store.merge import merge


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@output.json_option
def command(files: tuple[Path, ...], as_json: bool) -> None:
    """Merge another machine's gateway.db, or a JSONL or JSON export (gzip too), into this store.

    Calls already here are not added again. If any file is refused, nothing is imported.
    """
    with closing(open_store(paths.home())) as db:
        result = merge(db, files)
        if injections.any_stored(db):
            injections.raise_flag(paths.home())
    if as_json:
        output.print_json(result)
    else:
        what = f"{units.plural(result['calls'], 'call')} in {units.plural(result['sessions'], 'session')}"
        click.echo(f"Imported {what}; {result['already_present']:,} already here.")
