"""What the reading commands share: the store, JSON, files, tables. Recorded text is only printed as text."""

import gzip
import json
import os
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gateway.base import paths
from gateway.base.errors import UserError, printable
from gateway.record.priced_store import priced_store
from gateway.store.attribution import unattributed
from gateway.store.database import FILE_NAME
from gateway.store.library import Database

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
html_option = click.option(
    "--html", type=click.Path(path_type=Path), metavar="FILE", help="Write one self-contained page."
)


def last_option(help_: str) -> Callable[[Any], Any]:
    def storable(context: click.Context, option: click.Parameter, count: int | None) -> int | None:
        return count and min(count, 2**63 - 1)

    return click.option("--last", type=click.IntRange(min=1), metavar="N", callback=storable, help=help_)


@contextmanager
def reading() -> Iterator[Database]:
    with priced_store(paths.home()) as db:
        _attribute_older_sessions(db)
        yield db


def _attribute_older_sessions(db: Database) -> None:
    if sessions := unattributed(db):
        from gateway.record.attribution import attribute_stored

        with suppress(sqlite3.OperationalError):  # a locked or read-only store can still be read
            attribute_stored(db, paths.home(), sessions)


def print_json(value: Any) -> None:
    """ASCII only, so that nothing in it can drive a terminal."""
    click.echo(json.dumps(value, indent=2, default=lambda numeral: numeral.text))


def save(file: Path, pieces: Iterable[bytes]) -> None:
    """Private, and in place only once it is whole. A name that ends in .gz is compressed."""
    try:
        if file.exists() and not file.is_file():  # a pipe or a device must not be replaced
            with file.open("wb") as stream:
                stream.writelines(pieces)
            return
        target = Path(os.path.realpath(file))
        store = os.path.realpath(paths.home() / FILE_NAME)
        if str(target) in (store, f"{store}-wal", f"{store}-shm"):
            raise UserError(f"{file} is the store itself. Choose another file.")
        compress = file.suffix.lower() == ".gz"
        with paths.private_file(target) as raw, gzip.GzipFile("", "wb", 6, raw) if compress else raw as sink:
            sink.writelines(pieces)
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error.strerror}.") from None


def write_html(path: Path, template: str, **values: Any) -> None:
    from gateway.web.render import standalone

    save(path, [standalone(template, **values).encode(errors="replace")])
    click.echo(printable(f"Wrote {path}."), err=True)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def console(stderr: bool = False) -> Console:
    """In a pipe, lines are as long as they need to be."""
    stream = sys.stderr if stderr else sys.stdout
    return _Console(file=stream, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 200)


def plain(value: object, style: str = "") -> Text:
    return Text(printable("" if value is None else str(value)), style=style)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A heading that begins with ">" is of figures: aligned right and never cut. One with "=" is never cut."""
    grid = Table(box=None, pad_edge=False, header_style="bold", collapse_padding=True)
    for heading in columns:
        rigid = heading.startswith((">", "="))
        grid.add_column(
            plain(heading[1:] if rigid else heading),
            justify="right" if heading.startswith(">") else "left",
            no_wrap=rigid,
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return grid
