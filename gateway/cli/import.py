from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

import click
from rich.console import Console
from rich.progress import Progress

from gateway.base import paths, units
from gateway.base.errors import UserError
from gateway.cli import output
from gateway.config.options import load_config
from gateway.harnesses.profile import load_profiles
from gateway.record.history.importing import Importer
from gateway.record.history.sources import SourceFinder, TranscriptSource
from gateway.store import injections, transcripts
from gateway.store.database import FILE_NAME, open_store
from gateway.store.merge import merge


@dataclass(slots=True)
class _Result:
    calls: int = 0
    already_present: int = 0
    sessions: int = 0


@dataclass(slots=True)
class _HistoryResult(_Result):
    transcripts: int = 0
    unchanged: int = 0
    skipped_lines: int = 0
    problems: list[str] = field(default_factory=list)


@click.command()
@click.argument("files", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--history", is_flag=True, help="Find the harnesses' transcripts in their usual places.")
@click.option("--no-bodies", is_flag=True, help="Keep only the counts of transcripts, no text.")
@output.json_option
def command(files: tuple[Path, ...], history: bool, no_bodies: bool, as_json: bool) -> None:
    """Import a harness's own transcripts, a Harbor job, another machine's gateway.db, or an export (gzip too).

    A PATH is a file or a folder. Calls already here are not added again. If any file is refused, nothing is imported.
    An import that was interrupted is finished by running it again.
    """
    if not files and not history:
        raise click.UsageError("Give a PATH, or --history.")
    home = paths.home()
    config = load_config(home)
    config.bodies = config.bodies and not no_bodies
    profiles = load_profiles(home)
    with closing(open_store(home)) as db:
        finder = SourceFinder(profiles, transcripts.stamps(db))
        stores = [path for path in files if _is_store(path, finder)]
        if stores and no_bodies:
            raise UserError(f"--no-bodies is for transcripts, and {stores[0]} is none. Export it without --bodies.")
        if history:
            finder.add_usual()
        result = _Result(**merge(db, stores)) if stores else _Result()
        if injections.any_stored(db):
            injections.raise_flag(home)
        if history or len(stores) < len(files):
            importer = Importer(db, config, profiles)
            _import_with_progress(importer, finder.changed)
            result = _with_history(result, finder, importer)
    if as_json:
        output.print_json(asdict(result))
    else:
        _print(result, finder)
    if isinstance(result, _HistoryResult) and result.problems:
        raise UserError("\n".join([*result.problems, "The rest was imported."]))


def _is_store(path: Path, finder: SourceFinder) -> bool:
    """Or an export. Transcripts go to the finder."""
    if path.is_dir() and (path / FILE_NAME).exists():
        return True
    if finder.add_path(path):
        return False
    if path.is_dir():
        raise UserError(f"{path} has no {FILE_NAME} and no harness's transcript or Harbor trial. Nothing was imported.")
    return True


def _import_with_progress(importer: Importer, sources: list[TranscriptSource]) -> None:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4) as progress:
        task = progress.add_task("Importing", total=sum(source.size for source in sources))
        for source in sources:
            importer.add(source)
            progress.advance(task, source.size)


def _with_history(merged: _Result, finder: SourceFinder, importer: Importer) -> _HistoryResult:
    written = importer.writer.written
    return _HistoryResult(
        calls=merged.calls + written.calls,
        already_present=merged.already_present + written.already_present,
        sessions=merged.sessions + len(written.sessions),
        transcripts=finder.transcripts,
        unchanged=finder.unchanged,
        skipped_lines=importer.skipped_lines,
        problems=finder.problems + importer.problems,
    )


def _print(result: _Result, finder: SourceFinder) -> None:
    what = f"{units.plural(result.calls, 'call')} in {units.plural(result.sessions, 'session')}"
    click.echo(f"Imported {what}; {result.already_present:,} already here.")
    if not isinstance(result, _HistoryResult):
        return
    if finder.harbor_trials:
        lacking = f"; {finder.without_trajectory:,} with no trajectory" if finder.without_trajectory else ""
        click.echo(f"Found {units.plural(finder.harbor_trials, 'Harbor trial')}{lacking}.")
        click.echo("For pass rates and the cost ratio: `gateway compare --outcomes FOLDER`.")
        if not result.transcripts:
            return
    if not result.transcripts:
        folders = ", ".join(f"{harness} in {folder}" for harness, folder in finder.usual_folders())
        click.echo(f"No transcripts were found. Looked for {folders}.")
        return
    click.echo(f"Found {units.plural(result.transcripts, 'transcript')}; {result.unchanged:,} unchanged.")
    if result.skipped_lines:
        click.echo(f"Skipped {units.plural(result.skipped_lines, 'line')}, cut short or of an unknown kind.")
    if result.calls:
        click.echo("Next: `gateway report --by project`, or `gateway sessions`.")
