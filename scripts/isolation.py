"""Start harnesses, peers and the gateway so that they reach nothing but loopback and see nothing of the user's.

Shared by the real-harness tests and the benchmark, which are both started through scripts/loopback-only.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / ".tools"
GATEWAY = str(Path(sys.executable).with_name("gateway"))
GATEWAY_ENVIRONMENT = {
    "GATEWAY_OFFLINE": "1",
    "TIKTOKEN_CACHE_DIR": str(TOOLS / "vocabulary"),
    "PYTHONPATH": str(ROOT),  # this checkout's code, even if the environment was made in another
}


class SetupError(Exception):
    """A program cannot be started as it has to be."""


def require_loopback_only() -> None:
    if others := [name for _, name in socket.if_nameindex() if name != "lo"]:
        raise SetupError(
            f"Refusing to run where a network is reachable ({', '.join(others)}). "
            "Use `make test-harnesses` or `make bench`, or put scripts/loopback-only before the command."
        )


def tool_command(tool: str, command: str) -> str:
    """The project's own copy of a command, never one that happens to be on PATH."""
    path = TOOLS / tool / "bin" / command
    if not path.exists():
        raise SetupError(f"{tool} is not installed. Run: .venv/bin/python scripts/install_tools.py {tool}")
    return str(path)


def empty_environment(home: Path, tool: str | None = None) -> dict[str, str]:
    """An environment that inherits nothing, with every per-user folder inside `home`."""
    (home / "tmp").mkdir(parents=True, exist_ok=True)
    path = [*([str(TOOLS / tool / "bin")] if tool else []), "/usr/bin", "/bin"]
    return {"HOME": str(home), "TMPDIR": str(home / "tmp"), "PATH": ":".join(path), "LANG": "C.UTF-8", "TERM": "dumb"}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextlib.contextmanager
def started(command: Sequence[str], env: Mapping[str, str], cwd: Path, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Run a program with its output in `log`. On leaving it gets SIGINT, and then its process group is killed."""
    require_loopback_only()
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            # A shell's background jobs ignore SIGINT, and children would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def serving(
    command: Sequence[str], env: Mapping[str, str], cwd: Path, log: Path, port: int
) -> Iterator[subprocess.Popen[bytes]]:
    """Like `started`, but enters once the program accepts connections on `port`."""
    with started(command, env, cwd, log) as process:
        deadline = time.monotonic() + 90
        while not _listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SetupError(f"`{' '.join(command)}` did not listen on port {port}:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)
        yield process


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def ask_gateway(home: Path, *arguments: str) -> Any:
    """What a reading command prints with --json about the store of a gateway that ran with this HOME."""
    env = empty_environment(home) | GATEWAY_ENVIRONMENT
    return json.loads(subprocess.check_output([GATEWAY, *arguments, "--json"], env=env))
