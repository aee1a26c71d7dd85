"""How long the reading commands take on a large store, process start included: python -m benchmarks.reading"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import bigstore

RUNS = 5
COMMANDS = {
    "A 500-call session": ["report", bigstore.LONG],
    "100,000 calls by day": ["report", "--by", "day"],
    "The latest sessions": ["sessions"],
}


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        bigstore.build(Path(home))
        print("| Reading | Command | Seconds, median |\n|---|---|--:|")
        for name, words in COMMANDS.items():
            seconds = []
            for _ in range(RUNS):
                start = time.perf_counter()
                subprocess.check_output(
                    [sys.executable, "-m", "gateway", *words], env=os.environ | {"GATEWAY_HOME": home}
                )
                seconds.append(time.perf_counter() - start)
            print(f"| {name} | `gateway {' '.join(words)}` | {statistics.median(seconds):.2f} |")


if __name__ == "__main__":
    main()
