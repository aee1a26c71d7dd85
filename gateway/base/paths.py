"""Where state and bundled files live."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gateway.base.errors import UserError

STORE_NAME = "gateway.db"
_PACKAGE = Path(__file__).resolve().parent.parent


def expanded(path: str | Path) -> Path:
    """As in a shell, a `~name` that is no user's stays as it is. `Path.expanduser` raises."""
    return Path(os.path.expanduser(path))


def absolute(path: str | Path) -> Path:
    """Expanded and without `..`, as policies compare paths. Links are not followed."""
    return Path(os.path.abspath(expanded(path)))


def home() -> Path:
    if chosen := os.environ.get("GATEWAY_HOME"):
        path = expanded(chosen)
        if chosen.startswith("~") and not path.is_absolute():  # or the state would land in the working folder
            raise UserError(f"GATEWAY_HOME is {chosen!r}, but {path.parts[0]} is no user's home folder.")
        return path.absolute()
    import platformdirs

    return platformdirs.user_data_path("gateway", appauthor=False)


def private_folder(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot create {path}: {error.strerror}. Set GATEWAY_HOME to a folder of yours.") from None
    return path


@contextmanager
def private_file(path: Path) -> Iterator[BinaryIO]:
    """A file that only the user can read, which is put in place once it is whole."""
    import tempfile  # here, so that the status line starts without it

    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    try:
        with open(descriptor, "wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


def write_private(path: Path, data: bytes) -> None:
    with private_file(path) as file:
        file.write(data)


def bundled(name: str) -> Path:
    """A top-level folder of the repository, which a wheel carries inside the package."""
    installed = _PACKAGE / "_bundled" / name
    return installed if installed.is_dir() else _PACKAGE.parent / name
