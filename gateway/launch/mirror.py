"""A private stand-in for a folder: links to everything in it, but for one file."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gateway.base.errors import UserError


@contextmanager
def substitute(real: Path | None, name: str, text: str, notes: list[str]) -> Iterator[Path]:
    """Yield a folder whose file `name` holds `text`. Whatever else is made in it is moved to `real` at the end."""
    folder = Path(tempfile.mkdtemp(prefix="gateway-"))
    file = folder / name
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
            yield folder
        finally:
            try:
                if file.exists() and file.read_bytes() != text.encode():
                    notes.append(f"The harness changed its temporary {name}. Those changes were not kept.")
                file.unlink(missing_ok=True)
                if real:
                    _move_back(folder, real, real)
            except OSError as error:
                keep = True
                notes.append(f"What the harness wrote could not be moved to {real} ({error}). It is in {folder}.")
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)


def _move_back(folder: Path, target: Path, root: Path) -> None:
    for entry in list(folder.iterdir()):
        destination = target / entry.name
        if entry.is_symlink() and entry.readlink().parent == target:
            continue  # one of ours, perhaps renamed
        if entry.is_dir() and not entry.is_symlink() and destination.is_dir():
            _move_back(entry, destination, root)
        else:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A file saved by renaming has replaced its link. The user's may be a link too, and stays one.
            shutil.move(entry, os.path.realpath(destination))
