"""How long the reading commands take on a large store, process start included: python -m benchmarks.reading"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks import bigstore
from gateway.lab.model import ScriptedModel
from scripts.isolation import GATEWAY_ENVIRONMENT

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
                subprocess.check_output([sys.executable, "-m", "gateway", *words], env=_environment(home))
                seconds.append(time.perf_counter() - start)
            print(f"| {name} | `gateway {' '.join(words)}` | {statistics.median(seconds):.2f} |")
        asyncio.run(_dashboard(home))


def _environment(home: str) -> dict[str, str]:
    return {**os.environ, **GATEWAY_ENVIRONMENT, "GATEWAY_HOME": home}


async def _dashboard(home: str) -> None:
    """Pages through a real `gateway start`, and a small relayed call while idle and while pages load without pause."""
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
                for name, path in (
                    ("The list over 100,000 calls", ""),
                    ("A 500-call session", f"session/{bigstore.LONG}"),
                ):
                    print(f"| {name} | dashboard | {statistics.median([await page(path) for _ in range(RUNS)]):.2f} |")
                idle, browsing = await relayed(), asyncio.create_task(browse())
                busy = await relayed()
                browsing.cancel()
                print(f"\nA small relayed call: {idle * 1000:.1f} ms idle, {busy * 1000:.1f} ms while browsing.")
            finally:
                process.terminate()


if __name__ == "__main__":
    main()
