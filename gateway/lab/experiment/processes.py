"""Running a trial's programs to their end or to a deadline, and keeping what they printed."""

import asyncio
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from gateway.base.errors import UserError
from gateway.base.processes import end_group, startable
from gateway.base.redact import credentials_in, redact_text
from gateway.launch.prepare import Launch

_REDACTED_TAIL = 1 << 16  # far more than is kept, since half a key no longer looks like one
_KEPT = 8000
_QUOTED = 300


class Ending(NamedTuple):
    status: int | None  # None if it ran out of time
    output: str  # its end, redacted

    @property
    def last_lines(self) -> str:
        return self.output[-_QUOTED:]

    def __str__(self) -> str:
        how = "ran out of time" if self.status is None else f"exited with status {self.status}"
        return f"{how}: {self.last_lines}"


class CannotRunError(Exception):
    """A part of the trial other than the agent has failed. The text says which."""

    def __init__(self, what: str, command: str, ending: Ending) -> None:
        super().__init__(f"{what} {ending}")
        self.command = command
        self.ending = ending


async def run(launch: Launch, cwd: Path, deadline: float, typed: str = "") -> Ending:
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            startable(launch.argv, launch.env),
            env=launch.env,
            cwd=cwd,
            stdin=subprocess.PIPE if typed else subprocess.DEVNULL,  # a prompt that polls cannot read a file
            stdout=output,
            stderr=output,
            pass_fds=launch.descriptors,
            start_new_session=True,
        )
        try:
            if process.stdin:
                os.set_blocking(process.stdin.fileno(), False)
                with process.stdin, suppress(BrokenPipeError):
                    if os.write(process.stdin.fileno(), typed.encode()) < len(typed.encode()):
                        raise UserError("The later turns are too long to be typed into this harness.")
            while (status := process.poll()) is None and time.monotonic() < deadline:
                await asyncio.sleep(0.01)
        finally:
            end_group(process.pid)
            process.wait()
        return Ending(status, tail(output, launch))


def tail(output: IO[bytes], launch: Launch) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - _REDACTED_TAIL))
    return redact_text(output.read().decode(errors="replace"), credentials_in(launch.env)).strip()[-_KEPT:]
