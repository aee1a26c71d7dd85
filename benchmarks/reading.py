"""How long the reading commands take on a large store, process start included: python -m benchmarks.reading"""

import argparse
import asyncio
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import aiohttp

from benchmarks import bigstore, month, report
from gateway.lab.model import ScriptedModel
from gateway.store import search_index
from gateway.store.database import FILE_NAME, open_store
from scripts.isolation import GATEWAY_ENVIRONMENT

RUNS = 5
COMMANDS = {
    "A 500-call session": ["report", bigstore.LONG],
    "100,000 calls by day": ["report", "--by", "day"],
    "The latest sessions": ["sessions"],
}


def _search(text: str) -> str:
    return "search?" + urlencode({"q": text})


PAGES = {  # each has to take under a second
    "The overview of 30 days": "?period=30d",
    "The list of sessions": "sessions",
    "A 500-call session": f"session/{bigstore.LONG}",
    "Search: a rare word": _search(month.RARE_WORD),
    "Search: a very common word": _search("the"),
    "Search: a rare phrase": _search(month.RARE_PHRASE),
    "Search: a phrase of common words": _search("if self is not"),
    "Search: no hit": _search("no such marmalade"),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reading", description=__doc__)
    parser.add_argument("--home", type=Path, help="a store that benchmarks.bigstore has built; default: build one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = options.home or Path(folder)
        if not options.home:
            bigstore.build(home)
        _index(home)
        print("| Reading | Command | Seconds, median |\n|---|---|--:|")
        _commands(str(home))
        slowest = asyncio.run(_dashboard(str(home)))
    print(report.verdicts([(slowest < 1, f"each page takes under a second (the slowest {slowest:.2f})")]))
    return 0 if slowest < 1 else 1


def _index(home: Path) -> None:
    store = home / FILE_NAME
    size = store.stat().st_size
    start = time.process_time()
    with closing(open_store(home)) as db:
        calls = search_index.backlog(db)
        search_index.catch_up(db, math.inf)
    growth = f"from {size / 1e6:.0f} to {store.stat().st_size / 1e6:.0f} MB"
    print(f"Indexing {calls:,} calls took {time.process_time() - start:.0f} s of CPU, and the store grew {growth}.\n")


def _commands(home: str) -> None:
    for name, words in COMMANDS.items():
        seconds = []
        for _ in range(RUNS):
            start = time.perf_counter()
            subprocess.check_output([sys.executable, "-m", "gateway", *words], env=_environment(home))
            seconds.append(time.perf_counter() - start)
        print(f"| {name} | `gateway {' '.join(words)}` | {statistics.median(seconds):.2f} |")


def _environment(home: str) -> dict[str, str]:
    return {**os.environ, **GATEWAY_ENVIRONMENT, "GATEWAY_HOME": home}


async def _dashboard(home: str) -> float:
    """Pages through a real `gateway start`, and a small relayed call while idle and while pages load without pause.

    Returns the seconds of the slowest page.
    """
    async with ScriptedModel() as model, aiohttp.ClientSession() as http:
        command = [sys.executable, "-m", "gateway", "start", "--port", "0", "--upstream", model.url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=_environment(home)) as process:
            line = await asyncio.to_thread(next, (line for line in process.stdout or () if "token=" in line))
            url, _, token = line.split()[-1].partition("/_gateway/?token=")

            async def timed(method: str, path: str, **options: Any) -> float:
                start = time.perf_counter()
                async with http.request(method, url + path, raise_for_status=True, **options) as response:
                    await response.read()
                return time.perf_counter() - start

            def page(path: str) -> Awaitable[float]:
                return timed("GET", f"/_gateway/{path}", headers={"Authorization": f"Bearer {token}"})

            async def relayed() -> float:
                seconds = []
                for _ in range(200):
                    seconds.append(await timed("POST", "/v1/responses", json={"model": "m", "input": "Hi."}))
                    await asyncio.sleep(0.01)
                return statistics.median(seconds)

            async def browse() -> None:
                while True:
                    await page(f"session/{bigstore.LONG}")

            try:
                print(f"| The first page after a start | dashboard | {await page('approvals'):.2f} |")
                medians = []
                for name, path in PAGES.items():
                    medians.append(statistics.median([await page(path) for _ in range(RUNS)]))
                    print(f"| {name} | dashboard | {medians[-1]:.2f} |")
                idle, browsing = await relayed(), asyncio.create_task(browse())
                busy = await relayed()
                browsing.cancel()
                print(f"\nA small relayed call: {idle * 1000:.1f} ms idle, {busy * 1000:.1f} ms while browsing.\n")
                return max(medians)
            finally:
                process.terminate()


if __name__ == "__main__":
    sys.exit(main())
