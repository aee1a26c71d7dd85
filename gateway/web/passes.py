"""Passes, by which `gateway ui` signs a browser in to a gateway whose token it does not know.

A pass is a secret whose digest names a file in the home folder. So making one takes what `gateway approve` takes, the
right to write there, and reading the folder reveals none.
"""

import hashlib
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from gateway.base import paths

type Right = Literal["answer", "read"]

_FOLDER = "passes"
_SECONDS: dict[Right, int] = {"answer": 300, "read": 12 * 3600}


def issue(home: Path, pid: int, right: Right) -> str:
    """For the gateway with this process id."""
    folder = paths.private_folder(home / _FOLDER)
    for file in folder.iterdir():
        if not _is_younger(file, max(_SECONDS.values())):
            file.unlink(missing_ok=True)
    secret = secrets.token_urlsafe(24)
    paths.write_private(_file(home, pid, right, secret), b"")
    return secret


def redeem(home: Path, pid: int, right: Right, secret: str) -> bool:
    """A pass to answer held calls works once."""
    file = _file(home, pid, right, secret)
    is_valid = _is_younger(file, _SECONDS[right])
    if is_valid and right == "answer":
        file.unlink(missing_ok=True)
    return is_valid


def _file(home: Path, pid: int, right: Right, secret: str) -> Path:
    return home / _FOLDER / hashlib.sha256(f"{pid} {right} {secret}".encode(errors="replace")).hexdigest()


def _is_younger(file: Path, seconds: int) -> bool:
    with suppress(OSError):
        return abs(time.time() - file.stat().st_mtime) < seconds
    return False
