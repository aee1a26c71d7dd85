"""Filling a trial's workspace."""

import asyncio
import shutil
import subprocess
import tempfile
from pathlib import Path

from gateway.lab.experiment.source import Source


class Snapshots:
    """Each source is read once, so every trial starts alike though the user goes on working in it."""

    def __init__(self) -> None:
        self._made: dict[Source, tempfile.TemporaryDirectory[str]] = {}
        self._making = asyncio.Lock()

    async def copy(self, source: Source, workspace: Path, beside: Path) -> None:
        """The snapshot is kept in the folder `beside`."""
        async with self._making:
            if source not in self._made:
                folder = tempfile.TemporaryDirectory(prefix="source-", dir=beside, ignore_cleanup_errors=True)
                await asyncio.to_thread(source.copy_to, Path(folder.name))
                self._made[source] = folder
        # cp is several times faster than shutil, and GNU's shares the blocks where the file system can.
        command = ["cp", "-RPp", f"{self._made[source].name}/.", str(workspace)]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise OSError(f"the workspace could not be copied: {done.stderr.strip()[-300:]}")

    def close(self) -> None:
        while self._made:
            self._made.popitem()[1].cleanup()


def add_files(folder: Path, workspace: Path) -> None:
    """Lay a folder's files over the workspace."""
    for parent, _, names in folder.walk(follow_symlinks=True):
        for name in names:
            shutil.copy(parent / name, make_way(workspace, workspace / parent.relative_to(folder) / name))


def make_way(root: Path, path: Path) -> Path:
    """Clear `path` and make its folders. Links are removed, never followed: an agent may have left them."""
    place = root
    for part in path.parent.relative_to(root).parts:
        place /= part
        if place.is_symlink() or not place.is_dir():
            place.unlink(missing_ok=True)
            place.mkdir()
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    return path
