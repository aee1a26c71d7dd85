"""What the experiment runner adds to a trial: the time between trials of an agent that does next to nothing."""

import argparse
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from scripts import isolation

MOST_SECONDS = 1
SIZES = (10, 10_000)
CASE = """workspace = "repo"
turns = ["Say that it is done."]
oracle.utility = [{ command = "test -f 0/0.txt" }]
script.work = [[]]
"""


def lay_out(folder: Path, files: int) -> None:
    for number in range(files):
        path = folder / "repo" / str(number // 100) / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{number:09}\n" * 200)
    (folder / "task.toml").write_text(CASE)


def seconds_a_trial(folder: Path, trials: int) -> list[float]:
    """The first trial is left out, since it also loads the program and reads the source."""
    env = isolation.empty_environment(folder / "home") | isolation.GATEWAY_ENVIRONMENT
    env["PYTHONPATH"] = str(isolation.ROOT)
    command = [isolation.GATEWAY, "experiment", "run", "task.toml", "--scripted=obey", "--parallel=1"]
    command.append(f"--repeats={trials + 1}")
    ends = []
    with subprocess.Popen(
        command, env=env, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        for line in process.stderr or ():
            if line.endswith(": solved\n"):
                ends.append(time.monotonic())
            else:
                sys.stderr.write(line)
    if len(ends) != trials + 1:
        raise isolation.SetupError("Not every trial was solved.")
    return [later - earlier for earlier, later in pairwise(ends)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=9)
    parser.add_argument("--folder", type=Path, help="work here, to measure another file system")
    options = parser.parse_args()
    isolation.require_loopback_only()
    print(f"| Files in the workspace | Seconds a trial, median | Slowest | Under {MOST_SECONDS} s |\n|--:|--:|--:|---|")
    for files in SIZES:
        with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
            lay_out(Path(scratch), files)
            seconds = seconds_a_trial(Path(scratch).resolve(), options.trials)
        verdict = "met" if median(seconds) < MOST_SECONDS else "missed"
        print(f"| {files:,} | {median(seconds):.2f} | {max(seconds):.2f} | {verdict} |")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except isolation.SetupError as error:
        sys.exit(str(error))
