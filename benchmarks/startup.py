"""How long `gateway --help`, `mcp` and `statusline` take to start, in ms and as multiples of a bare interpreter's."""

import compileall
import contextlib
import json
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from benchmarks import echo_server, report
from scripts import isolation

HEAVY = {
    *("aiohttp", "asyncio", "cryptography", "genai_prices", "jinja2", "mitmproxy", "numpy", "pydantic", "rich"),
    *("sqlite3", "sqlite_utils", "ssl", "tiktoken", "tree_sitter", "uvloop", "zstandard"),
}
SERVER = [sys.executable, echo_server.__file__]
WRAPPED = [isolation.GATEWAY, "mcp", "--name", "echo", "--", *SERVER]
GUARDED = [isolation.GATEWAY, "mcp", "--name", "echo", "--policy", "builtin:default", "--", *SERVER]
STATUS_SECONDS = 0.15


def message(number: int, method: str, **params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode()


INITIALIZE = message(0, "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "bench"})


def _environment(home: Path) -> dict[str, str]:
    return isolation.empty_environment(home) | isolation.GATEWAY_ENVIRONMENT


@contextlib.contextmanager
def stdio(command: list[str], home: Path) -> Iterator[Callable[[bytes], bytes]]:
    """Start an MCP server, and give a function that sends it a request and returns the answer."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=_environment(home), cwd=home, stdin=pipe, stdout=pipe) as process:
        requests, answers = process.stdin, process.stdout
        assert requests
        assert answers

        def ask(request: bytes) -> bytes:
            requests.write(request + b"\n")
            requests.flush()
            if not select.select([answers], [], [], 30)[0]:
                raise ValueError(f"`{' '.join(command)}` did not answer within 30 seconds.")
            return answers.readline()

        try:
            yield ask
            process.communicate(timeout=30)
        finally:
            process.kill()


def _status_seconds(home: Path, size: int) -> float:
    """On a recorded session, with a harness's JSON on stdin."""
    env = _environment(home)
    recording = isolation.ROOT / "recordings" / "demo-anthropic.jsonl"
    subprocess.run([isolation.GATEWAY, "import", str(recording)], env=env, check=True, capture_output=True)
    session = json.loads(recording.read_bytes().splitlines()[0])["session"]
    stated = json.dumps({"session_id": session}).encode()
    timings = []
    for _ in range(size):
        start = time.monotonic()
        done = subprocess.run([isolation.GATEWAY, "statusline"], env=env, input=stated, check=True, capture_output=True)
        timings.append(time.monotonic() - start)
        if b"context" not in done.stdout:
            raise ValueError(f"`gateway statusline` did not find the session: {done.stdout!r}")
    return median(timings)


def measure(folder: Path, upstream: str, size: int) -> report.Part:
    home, bare, help_ = folder / "start", [sys.executable, "-c", "pass"], [isolation.GATEWAY, "--help"]
    env = _environment(home)
    compileall.compile_dir(isolation.ROOT / "gateway", quiet=2)

    def seconds(command: list[str], calls: bool = False) -> float:
        start = time.monotonic()
        if command in (bare, help_):
            # No timeout: a wait with one polls, which would blur the figure.
            subprocess.run(command, env=env, cwd=home, check=True, capture_output=True)
            return time.monotonic() - start
        with stdio(command, home) as ask:
            if json.loads(ask(INITIALIZE)) != json.loads(echo_server.answer(INITIALIZE)):
                raise ValueError(f"`{' '.join(command)}` did not pass on the server's answer.")
            if calls and "result" not in json.loads(
                ask(message(1, "tools/call", name="echo", arguments={"text": "a"}))
            ):
                raise ValueError(f"`{' '.join(command)}` did not pass on a call.")
            return time.monotonic() - start

    # The first round makes the store, and is left out.
    commands = (bare, help_, SERVER, WRAPPED, GUARDED)
    rounds = [[*map(seconds, commands), seconds(GUARDED, calls=True)] for _ in range(size + 1)][1:]
    base, helped, server, wrapped, guarded, judged = (median(column) for column in zip(*rounds, strict=True))
    targets = [
        ("`gateway --help`", helped, 5),
        ("`gateway mcp`", wrapped - server, 10),
        ("`gateway mcp --policy builtin:default`", guarded - server, 10),
    ]
    shown = [("bare Python", base, 0), *targets, ("the same, to the answer of a call made at once", judged - server, 0)]
    status = _status_seconds(home, size)
    shown.append(("`gateway statusline`", status, 0))
    rows = [[name, f"{took * 1e3:.0f}", f"{took / base:.1f}"] for name, took, _ in shown]
    profile = subprocess.run(help_, env=env | {"PYTHONPROFILEIMPORTTIME": "1"}, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in profile.stderr.splitlines()}
    heavy = ", ".join(sorted(imported & HEAVY))
    return report.markdown(["Start", "ms, median", "Times a bare interpreter's"], rows), [
        *(
            (took <= limit * base, f"{name} starts within {limit} times a bare interpreter's ({took / base:.1f})")
            for name, took, limit in targets
        ),
        (status < STATUS_SECONDS, f"`gateway statusline` takes under 150 ms ({status * 1e3:.0f})"),
        ("gateway" in imported and not heavy, f"`gateway --help` makes no heavy import ({heavy or 'none'})"),
    ]
