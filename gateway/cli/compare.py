from pathlib import Path

import click

from gateway.analysis import outcome_files
from gateway.analysis.compare import Comparison, compare
from gateway.analysis.compare_harbor import compare_job
from gateway.cli import output
from gateway.cli.compare_view import show_comparison


@click.command()
@click.argument("names", nargs=-1, metavar="A B...")
@click.option(
    "--outcomes",
    "file",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="CSV or JSONL of label, task, arm, run, passed; or a Harbor job. A and B may then be arms, or be left out.",
)
@output.html_option
@output.json_option
def command(names: tuple[str, ...], file: Path | None, html: Path | None, as_json: bool) -> None:
    """Compare sessions, labels or harnesses, and split the cost ratio by cause. A is the baseline."""
    if file and file.is_dir():
        result = compare_job(file, names)
    else:
        trials = outcome_files.read(file) if file else []
        with output.reading() as db:
            result = compare(db, names, trials)
    if html:
        _write_page(html, result, is_recorded=not (file and file.is_dir()))
    if as_json:
        output.print_json(result)
    if not html and not as_json:
        show_comparison(result)


def _write_page(path: Path, result: Comparison, is_recorded: bool) -> None:
    from gateway.web.pages import comparison

    sessions = []
    if is_recorded:
        with output.reading() as db:
            sessions = comparison.lone_sessions(db, result)
    output.write_html(path, "compare.html", **comparison.explained(result, sessions))
