"""Each `gateway start` leaves its address in the home folder, so that other commands can find it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gateway.base import paths
from gateway.launch.health import health

_FOLDER = "running"


class RunningGateway(NamedTuple):
    url: str
    pid: int
    calls: int  # recorded since it started


@contextmanager
def announced(home: Path, url: str) -> Iterator[None]:
    file = paths.private_folder(home / _FOLDER) / str(os.getpid())
    paths.write_private(file, url.encode())
    try:
        yield
    finally:
        forget(home, os.getpid())


def is_announced(home: Path, pid: int) -> bool:
    return (home / _FOLDER / str(pid)).exists()


def forget(home: Path, pid: int) -> None:
    """For a gateway that has ended. The folder may be gone or read-only by now."""
    with suppress(OSError):
        (home / _FOLDER / str(pid)).unlink()


def find(home: Path) -> list[RunningGateway]:
    """A file counts only if its process still answers at that address."""
    gateways = []
    for file in sorted((home / _FOLDER).glob("[0-9]*")):
        try:
            url = file.read_text(errors="replace")
        except FileNotFoundError:  # it has just stopped
            continue
        report = health(url)
        if report and str(report.get("pid")) == file.name:
            gateways.append(RunningGateway(url, report["pid"], report["calls"]))
    return gateways
