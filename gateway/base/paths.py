"""Where state and bundled files live."""

import os
from pathlib import Path

from gateway.base.errors import UserError

_PACKAGE = Path(__file__).resolve().parent.parent


def home() -> Path:
    if chosen := os.environ.get("GATEWAY_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("gateway", appauthor=False)


def private_folder(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot create {path}: {error.strerror}. Set GATEWAY_HOME to a folder of yours.") from None
    return path


def write_private(path: Path, data: bytes) -> None:
    """Write a file that only the user can read, all at once."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(data)
    partial.replace(path)


def bundled(name: str) -> Path:
    """A top-level folder of the repository, which a wheel carries inside the package."""
    installed = _PACKAGE / "_bundled" / name
    return installed if installed.is_dir() else _PACKAGE.parent / name
