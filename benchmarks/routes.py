"""The ways from the client to the upstream. To add a peer, pin it in scripts/tools.toml and give it a row in PEERS."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from scripts import isolation


@dataclass(frozen=True)
class Route:
    name: str
    program: str
    arguments: str  # split on spaces; {port} and {upstream} are filled in
    tool: str | None = None  # the entry of scripts/tools.toml that provides the program
    env: Mapping[str, str] = field(default_factory=dict)
    stores: bool = False
    exact: bool = True  # whether a changed byte fails the run, or is only reported


PROJECT = {"PYTHONPATH": str(isolation.ROOT)}
RELAY = Route("bare aiohttp relay", sys.executable, "-m benchmarks.relay {port} {upstream}", env=PROJECT)
GATEWAY = Route(
    "gateway, recording and `builtin:default`",
    isolation.GATEWAY,
    "start --port {port} --upstream {upstream} --policy builtin:default",
    env=isolation.GATEWAY_ENVIRONMENT,
    stores=True,
)
PEERS = {
    # Its live dashboard is off, which favours it.
    "claude-tap": Route(
        "claude-tap",
        "claude-tap",
        "--tap-no-launch --tap-no-live --tap-no-open --tap-host 127.0.0.1 --tap-port {port} --tap-target {upstream}",
        tool="claude-tap",
        stores=True,
        exact=False,
    ),
}


@dataclass(frozen=True)
class Running:
    url: str
    process: psutil.Process

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def cpu_seconds(self) -> float:
        """User and system time of the process and its children, living or ended."""
        return sum(sum(member.cpu_times()[:4]) for member in self.family())

    def peak_memory(self) -> int:
        """The kernel's high-water mark of resident bytes, summed over the family."""
        statuses = (Path(f"/proc/{member.pid}/status").read_text() for member in self.family())
        return sum(int(status.partition("VmHWM:")[2].split()[0]) * 1024 for status in statuses if "VmHWM:" in status)


@contextlib.contextmanager
def running(route: Route, home: Path, upstream: str = "") -> Iterator[Running]:
    """Start a route with `home` as its HOME and working folder, so that all it stores is found there."""
    port = isolation.free_port()
    program = isolation.tool_command(route.tool, route.program) if route.tool else route.program
    command = [program, *route.arguments.format(port=port, upstream=upstream).split()]
    env = {**isolation.empty_environment(home, route.tool), **route.env}
    with isolation.serving(command, env, home, home.with_suffix(".log"), port) as process:
        yield Running(f"http://127.0.0.1:{port}", psutil.Process(process.pid))
