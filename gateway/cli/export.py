import sys
from pathlib import Path

import click

from gateway.analysis import export
from gateway.base import units
from gateway.cli import output
from gateway.cli.filters import filter_options
from gateway.store import portable, queries
from gateway.store.database import snapshot
from gateway.store.filters import Filter

_FORMATS = ("jsonl", "csv", "har", "otlp")


@click.command()
@click.argument("names", metavar="[SESSION]...", nargs=-1)
@click.option("--session", "more", multiple=True, hidden=True)
@filter_options
@click.option(
    "--format", "form", type=click.Choice(_FORMATS), help="What to write. [default: by FILE's extension, else jsonl]"
)
@click.option(
    "-o",
    "--output",
    "file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Where to write it. [default: stdout]",
)
@click.option("--bodies", is_flag=True, help="Include prompts and replies (JSONL and HAR).")
@click.option("--endpoint", metavar="URL", help="An OTLP/HTTP collector. [default: the OTEL_* variables]")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON array, not a line for each call.")
def command(
    names: tuple[str, ...],
    more: tuple[str, ...],
    filter_: Filter,
    form: str | None,
    file: Path | None,
    bodies: bool,
    endpoint: str | None,
    as_json: bool,
) -> None:
    """Write recorded calls, oldest first: all of them, or those of the sessions or labels named.

    No prompt text is included without --bodies. A FILE that ends in .gz is compressed. HAR with --bodies repeats
    the whole history in every call, so for a long session prefer JSONL.
    """
    if not form:
        extension = Path(file.name.lower().removesuffix(".gz")).suffix[1:] if file else ""
        as_json = as_json or extension == "json"
        form = extension if extension in _FORMATS else "jsonl"
        if endpoint:
            form = "otlp"
    if endpoint and (form != "otlp" or file):
        raise click.UsageError("--endpoint sends OTLP, so it goes with neither -o nor another format.")
    if bodies and form in ("csv", "otlp"):
        raise click.UsageError(f"{form.upper()} holds no bodies. Use JSONL or HAR with --bodies.")
    if as_json and form == "csv":
        raise click.UsageError("Choose --json or CSV.")
    with output.reading() as db, snapshot(db):
        sessions = [session for name in names + more for session in queries.find_sessions(db, name)] or None
        calls = portable.chosen_calls(db, sessions, filter_, bodies)
        if form == "otlp":
            from gateway.analysis import export_otlp

            if endpoint or (not file and export_otlp.endpoint_in_environment()):
                sent = export_otlp.send(calls, endpoint)
                click.echo(f'{{"spans": {sent}}}' if as_json else f"Sent {units.plural(sent, 'span')}.")
                return
            pieces = export_otlp.as_otlp(calls)
        elif form == "csv":
            pieces = export.as_csv(calls)
        elif form == "har":
            pieces = export.as_har(db, calls, bodies)
        else:
            lines = portable.Exporter(db, bodies).lines(sessions, filter_)
            pieces = export.as_array(lines) if as_json else export.as_jsonl(lines)
        if file is None or str(file) == "-":
            sys.stdout.buffer.writelines(pieces)
        else:
            output.save(file, pieces)
