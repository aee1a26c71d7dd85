"""Comparing the arms of a Harbor job."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from gateway.analysis import outcome_files
from gateway.analysis.compare import Comparison, side_by_side
from gateway.base import paths
from gateway.base.errors import UserError
from gateway.config.options import load_config
from gateway.harnesses.history import harbor
from gateway.harnesses.profile import load_profiles
from gateway.record.history.importing import Importer
from gateway.record.history.sources import SourceFinder
from gateway.store.database import open_store


def compare_job(folder: Path, names: Sequence[str]) -> Comparison:
    """Trajectories are priced in a store of their own, so the job need not be imported and the user's is unchanged."""
    trials = outcome_files.of_harbor(harbor.read_job(folder))
    arms = list(dict.fromkeys(trial.arm for trial in trials))
    if unknown := [name for name in names if name not in arms]:
        raise UserError(f"{folder} has no arm {unknown[0]!r}. Its arms are: {', '.join(arms)}.")
    home = paths.home()
    config = load_config(home)
    config.bodies = False
    profiles = load_profiles(home)
    finder = SourceFinder(profiles, {})
    finder.add_harbor_trials(folder.rglob(harbor.RESULT))
    with tempfile.TemporaryDirectory() as scratch, closing(open_store(Path(scratch))) as db:
        importer = Importer(db, config, profiles)
        for source in finder.changed:
            importer.add(source)
        result = side_by_side(db, names or arms, trials)
    result["notes"] += finder.problems + importer.problems
    return result
