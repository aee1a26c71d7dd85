"""Time one command, start-up aside: python -m benchmarks.one_command WARM_UP TIMED, each a JSON `Job`.

The first job is the same command on a tiny session, which imports and loads whatever the second needs.
"""

import contextlib
import json
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

from gateway.cli import main

PAGE = "page"  # in place of a command: what the dashboard's process draws for a path


class Job(NamedTuple):
    home: str
    words: list[str]


class Cost(NamedTuple):
    cpu_seconds: float
    peak_bytes: int


def _run(job: Job) -> None:
    os.environ["GATEWAY_HOME"] = job.home
    if job.words[0] != PAGE:
        with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
            main(job.words, standalone_mode=False)
        return
    from gateway.web import worker

    status, _, text = worker.answer(Path(job.home), {"method": "GET", "path": job.words[1], "query": [], "owner": True})
    if status != 200:
        sys.exit(text)


def _peak_bytes() -> int:
    """getrusage would count what the parent held when it started this process."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


if __name__ == "__main__":
    warm_up, timed = (Job(*json.loads(argument)) for argument in sys.argv[1:])
    _run(warm_up)
    start = time.process_time()
    _run(timed)
    print(json.dumps(Cost(time.process_time() - start, _peak_bytes())))
