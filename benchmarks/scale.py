"""Measure long sessions, many calls, many streams, start-up and the other doors. Exits with 1 if a target is missed."""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from http.client import HTTPException
from itertools import islice, pairwise
from pathlib import Path

import aiohttp

from benchmarks import doors, growth, report, routes, services, startup, workload
from benchmarks.large import costs, stalls
from gateway.wire import PROTOCOLS
from gateway.wire.conversation import Assistant, Conversation, Turn, User
from gateway.wire.jsonio import dumps
from gateway.wire.view import Reply, Text, Usage
from scripts import isolation

SESSION_CALLS, BATCH = 10, 500
ANSWER = "The change is made, and the tests pass."


def disk(folder: Path, upstream: str, size: int) -> report.Part:
    home, calls = folder / "disk", workload.Author().session(1, size)
    marks = [0, size // 4, size // 2, size]
    sent, new, stored, rows = 0, [0], [0], []
    for start, end in pairwise(marks):
        # A clean exit at each mark folds the write-ahead log in.
        with services.gateway(home, upstream) as gateway:
            for number, call in enumerate(islice(calls, end - start), start + 1):
                services.script(upstream, call.events)
                services.post(gateway.url + "/v1/messages", call.request)
                sent += len(call.request)
                if number % 10 == 0 or number == end:
                    services.await_rows(home, number)
        new.append(len(call.request))  # the last request holds each piece of the session once
        stored.append(routes.stored_bytes(home))
        megabytes = [f"{value / 1e6:.2f}" for value in (sent, new[-1], stored[-1])]
        rows.append([str(end), *megabytes, f"{stored[-1] / new[-1]:.2f}"])
    early, late = ((stored[n] - stored[n - 1]) / (new[n] - new[n - 1]) for n in (2, 3))
    slopes = f"{late:.2f} bytes a new byte in the second half, {early:.2f} in the quarter before"
    return report.markdown(["Calls in one session", "Sent MB", "New MB", "Stored MB", "Stored per new byte"], rows), [
        (late <= 1.15 * early, f"disk is linear in new content, within 15% ({slopes})"),
        (sent >= 30 * stored[-1], f"at most 1/30 of the bytes sent is stored (1/{sent / stored[-1]:.0f})"),
    ]


def _small_request(session: int, turn: int) -> bytes:
    turns: list[Turn] = [User(f"Task {session}: mend the failing test in module_{session}.py.")]
    for step in range(turn):
        turns += [Assistant([Text(ANSWER)]), User(f"Now look at line {step} of module_{session}.py.")]
    conversation = Conversation(workload.MODEL, "You are a coding agent.", turns=turns, max_output=1024, stream=True)
    return dumps(PROTOCOLS["anthropic"].compose.write_request(conversation)[1])


def _script_small_reply(upstream: str, together: int) -> bytes:
    reply = Reply(id="msg_bench", model=workload.MODEL, items=[Text(ANSWER)], usage=Usage(input=100, output=10))
    events = PROTOCOLS["anthropic"].compose.events(PROTOCOLS["anthropic"].compose.write_reply(reply, streamed=True), 8)
    frames = PROTOCOLS["anthropic"].compose.frames(events, "/v1/messages", {})[1]
    services.script(upstream, frames, together)
    return b"".join(frames)


async def _failures(url: str, requests: list[bytes], expected: bytes, at_once: int) -> int:
    connector, timeout = aiohttp.TCPConnector(limit=at_once), aiohttp.ClientTimeout(60)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout, headers=routes.HEADERS) as http:

        async def fails(request: bytes) -> bool:
            try:
                async with http.post(url + "/v1/messages", data=request) as response:
                    return await response.read() != expected
            except (aiohttp.ClientError, TimeoutError):
                return True

        return sum(await asyncio.gather(*map(fails, requests)))


def memory(folder: Path, upstream: str, size: int) -> report.Part:
    home, expected = folder / "memory", _script_small_reply(upstream, 1)
    marks, resident = [size // 10, size // 2, size], []
    with services.gateway(home, upstream) as gateway:
        for start, end in pairwise([0, *marks]):
            for first in range(start, end, BATCH):
                numbers = range(first, min(first + BATCH, end))
                requests = [_small_request(*divmod(number, SESSION_CALLS)) for number in numbers]
                if failed := asyncio.run(_failures(gateway.url, requests, expected, 4)):
                    raise ValueError(f"{failed} small calls failed after the first {first}.")
                services.await_rows(home, numbers.stop)
            resident.append(sum(member.memory_info().rss for member in gateway.family()) / 1e6)
        peak = gateway.peak_memory() / 1e6
    rows = [[f"{mark:,}", f"{value:.1f}"] for mark, value in zip(marks, resident, strict=True)]
    added, sessions = resident[2] - resident[1], services.rows(home, "sessions")
    return report.markdown([f"Small calls, in {sessions:,} sessions at the end", "Resident MB"], rows), [
        (peak < 200, f"peak memory is under 200 MB ({peak:.0f} MB)"),
        (added <= 0.02 * resident[1], f"memory is flat over the second half, within 2% ({added:+.1f} MB)"),
    ]


def streams(folder: Path, upstream: str, size: int) -> report.Part:
    home, expected = folder / "streams", _script_small_reply(upstream, size)
    requests = [_small_request(number, 0) for number in range(size)]
    with services.gateway(home, upstream) as gateway:
        start = time.monotonic()
        errors = asyncio.run(_failures(gateway.url, requests, expected, size))
        seconds, peak = time.monotonic() - start, gateway.peak_memory()
    missing = size - services.rows(home)
    row = [str(size), str(errors), str(missing), f"{seconds:.2f}", f"{peak / 1e6:.0f}"]
    return report.markdown(["Streams at once", "Errors", "Missing rows", "Seconds", "Peak memory MB"], [row]), [
        (errors == missing == 0, f"{size} streams at once give no error and no missing row ({errors}, {missing})")
    ]


# Each part's function, its default size, its least size, and what the size counts.
PARTS = {
    "disk": (disk, 600, 4, "calls in the long session"),
    "memory": (memory, 20_000, 10, "small calls"),
    "streams": (streams, 500, 1, "streams at once"),
    "stalls": (stalls.measure, 4, 1, "requests of each large size"),
    "large": (costs.latency, 20, 1, "timed calls of 4 MB"),
    "crowd": (costs.cpu, 100, 100, "timed calls of 1 MB"),
    "idle": (costs.idle_memory, 12, 1, "conversations of 30 MB"),
    "start": (startup.measure, 11, 1, "starts of each command"),
    "growth": (growth.measure, 2000, 300, "calls in the longer session that is read back"),
    "doors": (doors.measure, 60, 2, "calls through each door"),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="default: every part")
    for name, (_, size, _, counts) in PARTS.items():
        parser.add_argument(f"--{name}", type=int, default=size, metavar="N", help=f"{counts}; default: {size}")
    options = vars(parser.parse_args())
    for name, (_, _, least, _) in PARTS.items():
        if options[name] < least:
            parser.error(f"--{name} must be at least {least}")
    load_average = os.getloadavg()[0]
    checks: list[report.Check] = []
    with tempfile.TemporaryDirectory(prefix="gateway-bench-") as folder:
        for name in dict.fromkeys(options["only"]):
            try:
                with services.running(Path(folder)) as upstream:
                    table, found = PARTS[name][0](Path(folder), upstream, options[name])
            except (isolation.SetupError, OSError, HTTPException, subprocess.SubprocessError, ValueError) as error:
                checks.append((False, f"the {name} part runs to its end ({error})"))
                continue
            print(table, end="\n\n", flush=True)
            checks += found
    print(report.machine(load_average), report.verdicts(checks), sep="\n\n")
    return 0 if all(met for met, _ in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
