"""What the reading commands share: the store, JSON, tables. Recorded text is only ever printed as text."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gateway.base import paths
from gateway.base.errors import printable
from gateway.store.database import open_store
from gateway.store.library import Database

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
html_option = click.option(
    "--html", type=click.Path(path_type=Path), metavar="FILE", help="Write one self-contained page."
)


@contextmanager
def reading() -> Iterator[Database]:
    with closing(open_store(paths.home(), create=False)) as db:
        yield db


def print_json(value: Any) -> None:
    """ASCII only, so that nothing in it can drive a terminal."""
    click.echo(json.dumps(value, indent=2, default=lambda numeral: numeral.text))


def write_html(path: Path, template: str, **values: Any) -> None:
    from gateway.web.render import write_page

    write_page(path, template, **values)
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
            plain(heading.lstrip(">=")),
            justify="right" if heading.startswith(">") else "left",
            no_wrap=rigid,
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return grid
