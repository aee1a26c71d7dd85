"""A private stand-in for a folder: links to everything in it, but for one file."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gateway.base.errors import UserError


@dataclass
class StandIn:
    folder: Path
    file: Path
    may_write: Callable[[Path], bool] = lambda path: True  # asked before anything is moved to the real folder


@contextmanager
def substitute(real: Path | None, name: str, text: str, notes: list[str]) -> Iterator[StandIn]:
    """Yield a folder whose file `name` holds `text`. Whatever else is made in it is moved to `real` at the end."""
    folder = Path(tempfile.mkdtemp(prefix="gateway-"))
    file = folder / name
    stand_in = StandIn(folder, file)
    keep = False
    try:
        try:
            for level in reversed(Path(name).parents):
                (folder / level).mkdir(mode=0o700, exist_ok=True)
                if not (real and (real / level).is_dir()):
                    continue
                for entry in (real / level).iterdir():
                    link = folder / level / entry.name
                    if not file.is_relative_to(link):
                        link.symlink_to(entry)
            file.touch(mode=0o600, exist_ok=False)
            file.write_text(text, encoding="utf-8")
        except OSError as error:
            raise UserError(f"Cannot make a stand-in for {real or name}: {error}.") from None
        try:
            yield stand_in
        finally:
            try:
                if file.exists() and file.read_bytes() != text.encode():
                    notes.append(f"The harness changed its temporary {name}. Those changes were not kept.")
                file.unlink(missing_ok=True)
                if real:
                    _move_back(folder, real, real, stand_in.may_write, notes)
            except OSError as error:
                keep = True
                notes.append(f"What the harness wrote could not be moved to {real} ({error}). It is in {folder}.")
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)


def _move_back(folder: Path, target: Path, root: Path, may_write: Callable[[Path], bool], notes: list[str]) -> None:
    for entry in list(folder.iterdir()):
        destination = target / entry.name
        if entry.is_symlink() and entry.readlink().parent == target:
            continue  # one of ours, perhaps renamed
        if entry.is_dir() and not entry.is_symlink() and destination.is_dir():
            _move_back(entry, destination, root, may_write, notes)
        elif not may_write(destination):
            notes.append(f"sandbox: {destination} is read-only, so what the harness wrote for it was not kept.")
        else:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A file saved by renaming has replaced its link. The user's may be a link too, and stays one.
            shutil.move(entry, os.path.realpath(destination))
