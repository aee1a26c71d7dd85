"""Filling a trial's workspace."""

import asyncio
import os
import shutil
import stat
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gateway.lab.experiment.source import WorkspaceSource

type _Stamp = tuple[int, ...]


@dataclass
class Copy:
    """A workspace, and what each of its entries looked like before any trial had used it."""

    source: WorkspaceSource
    folder: Path
    stamps: dict[str, _Stamp]  # by relative path, each folder before what is in it


class Snapshots:
    """Each source is read once, so every trial starts alike though the user goes on working in it."""

    def __init__(self) -> None:
        self._made: dict[WorkspaceSource, tempfile.TemporaryDirectory[str]] = {}
        self._used: dict[WorkspaceSource, list[Copy]] = defaultdict(list)
        self._making = asyncio.Lock()

    async def copy(self, source: WorkspaceSource, workspace: Path, beside: Path) -> Copy:
        """Fills the empty `workspace`. The snapshot is kept in the folder `beside`."""
        async with self._making:
            if source not in self._made:
                holder = tempfile.TemporaryDirectory(prefix="source-", dir=beside, ignore_cleanup_errors=True)
                Path(holder.name, "snapshot").mkdir()
                await asyncio.to_thread(source.copy_to, Path(holder.name, "snapshot"))
                self._made[source] = holder
        snapshot = Path(self._made[source].name, "snapshot")
        if self._used[source]:
            used = self._used[source].pop()
            if await asyncio.to_thread(_restore, used, snapshot):
                return Copy(source, used.folder.rename(workspace), used.stamps)
        return Copy(source, workspace, await asyncio.to_thread(_copy_whole, snapshot, workspace))

    def give_back(self, copy: Copy) -> None:
        """Undoing a trial's changes is far quicker than copying. No process of that trial may still be running."""
        place = tempfile.mkdtemp(dir=self._made[copy.source].name)
        copy.folder.chmod(0o755)
        self._used[copy.source].append(Copy(copy.source, copy.folder.rename(place), copy.stamps))

    def close(self) -> None:
        self._used.clear()
        while self._made:
            self._made.popitem()[1].cleanup()


def _copy_whole(snapshot: Path, workspace: Path) -> dict[str, _Stamp]:
    # cp is several times faster than shutil, and GNU's shares the blocks where the file system can.
    command = ["cp", "-RPp", f"{snapshot}/.", str(workspace)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise OSError(f"the workspace could not be copied: {done.stderr.strip()[-300:]}")
    return dict(_entries(str(workspace)))


def _restore(copy: Copy, snapshot: Path) -> bool:
    """False if it was left in a state that cannot be undone."""
    try:
        unchanged = set()
        for name, stamp in _entries(str(copy.folder)):
            if stamp == copy.stamps.get(name):
                unchanged.add(name)
            else:
                _remove(copy.folder / name)
        for name in [name for name in copy.stamps if name not in unchanged]:
            if stat.S_ISDIR(copy.stamps[name][0]):
                (copy.folder / name).mkdir()
                shutil.copymode(snapshot / name, copy.folder / name)
            else:
                shutil.copy2(snapshot / name, copy.folder / name, follow_symlinks=False)
            copy.stamps[name] = _stamp((copy.folder / name).lstat())
    except OSError:
        return False
    return True


def _entries(folder: str, prefix: str = "") -> Iterator[tuple[str, _Stamp]]:
    """A folder that the caller removes is not entered. Strings, as pathlib is slow."""
    for entry in list(os.scandir(folder)):
        yield prefix + entry.name, _stamp(entry.stat(follow_symlinks=False))
        if entry.is_dir(follow_symlinks=False) and os.path.lexists(entry.path):
            yield from _entries(entry.path, f"{prefix}{entry.name}/")


def _stamp(facts: os.stat_result) -> _Stamp:
    """Every change to a file moves its ctime, which no program can set back."""
    if stat.S_ISDIR(facts.st_mode):
        return facts.st_mode, facts.st_ino
    return facts.st_mode, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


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
    _remove(path)
    return path
