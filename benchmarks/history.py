"""Time `gateway import --history` beside ccusage's daily report. Exits with 1 if a target is missed.

The history is made of copies of real Claude Code transcripts. Each copy has its own ids, month and texts, so that
nothing is saved by storing equal blocks once.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from scripts import isolation

SAMPLE = Path(__file__).parents[2] / "shared" / "data" / "claude-code-history.tar.gz"
GATEWAY = [sys.executable, "-m", "gateway"]
MEMORY_TARGET = 300e6
_MARK = b"@copy@"
_TEXT_OR_ID = re.compile(
    rb'"(?:text|thinking|content|command|file_path|pattern|sessionId)": ?"|"(?:msg|req|toolu)_(?=[0-9])'
)


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    memory: int
    output: str


def read_sample(archive: Path) -> dict[str, bytes]:
    """By file name, with a mark wherever a copy is to differ."""
    sample = {}
    with tarfile.open(archive) as files:
        for member in files:
            if member.name.endswith(".jsonl") and (file := files.extractfile(member)):
                sample[member.name.partition("projects/")[2]] = _TEXT_OR_ID.sub(rb"\g<0>" + _MARK, file.read())
    return sample


def write_copy(sample: dict[str, bytes], number: int, home: Path) -> int:
    """Returns its size."""
    size = 0
    for name, marked in sample.items():
        path = home / ".claude" / "projects" / f"{number}{name}"
        path.parent.mkdir(parents=True, exist_ok=True)
        data = marked.replace(_MARK, b"c%dx" % number).replace(b'"2026-02-', b'"2026-%02d-' % (2 + number % 10))
        size += path.write_bytes(data)
    return size


def timed(command: list[str], env: dict[str, str]) -> Run:
    started = time.perf_counter()
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{output}")
    return Run(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, output)


def measure(sample: dict[str, bytes], size: float, home: Path) -> dict[str, Run]:
    env = isolation.empty_environment(home, "ccusage") | isolation.GATEWAY_ENVIRONMENT
    env["GATEWAY_HOME"] = str(home / "gateway")
    copies = 0
    written = 0
    while written < size:
        written += write_copy(sample, copies, home)
        copies += 1
    print(f"{written / 1e6:,.0f} MB of transcripts; load average {os.getloadavg()[0]:.1f}", flush=True)
    runs = {}

    def run(name: str, *command: str) -> None:
        result = runs[name] = timed(list(command), env)
        figures = f"{result.seconds:7.1f} s {result.cpu_seconds:7.1f} s of CPU {result.memory / 1e6:5.0f} MB"
        print(f"{name:14}{figures}", flush=True)

    run("ccusage", str(isolation.tool_command("ccusage", "ccusage")), "daily", "--offline", "--json")
    run("first import", *GATEWAY, "import", "--history", "--json")
    write_copy(sample, copies, home)
    run("next import", *GATEWAY, "import", "--history", "--json")
    run("report", *GATEWAY, "report", "--by", "week", "--json")
    first, later = (json.loads(runs[name].output)["calls"] for name in ("first import", "next import"))
    if not later or first != later * copies:
        sys.exit(f"{copies} copies gave {first} calls, and one more gave {later}.")
    print(f"{first:,} calls; the store takes {(home / 'gateway' / 'gateway.db').stat().st_size / 1e6:,.0f} MB")
    return runs


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.history", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="default: 1000")
    parser.add_argument("--sample", type=Path, default=SAMPLE, help="a tar archive of ~/.claude/projects")
    options = parser.parse_args()
    try:
        isolation.require_loopback_only()
        with tempfile.TemporaryDirectory(prefix="gateway-bench-") as folder:
            runs = measure(read_sample(options.sample), options.megabytes * 1e6, Path(folder))
    except (isolation.SetupError, OSError) as error:
        sys.exit(f"The benchmark did not finish: {error}")
    peer = runs["ccusage"].cpu_seconds
    first = runs["first import"].cpu_seconds / peer
    later = (runs["next import"].cpu_seconds + runs["report"].cpu_seconds) / peer
    checks = {
        f"the first import takes {first:.2f} times ccusage's CPU time; at most 5": first <= 5,
        "it needs under 300 MB": runs["first import"].memory < MEMORY_TARGET,
        f"the next import and a report take {later:.3f} times; at most 0.1": later <= 0.1,
    }
    for claim, is_met in checks.items():
        print("met:   " if is_met else "missed:", claim)
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
