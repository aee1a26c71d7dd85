"""The ways from the client to the upstream. To add a peer, pin it in scripts/tools.toml and give it a row in PEERS."""

import contextlib
import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from benchmarks import edited, workload
from gateway.store import search_index
from gateway.store.database import FILE_NAME, open_store
from scripts import isolation


@dataclass(frozen=True)
class Route:
    name: str
    program: str
    arguments: str  # split on spaces; {port} and {upstream} are filled in
    tool: str | None = None  # the entry of scripts/tools.toml that provides the program
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)  # put in its working folder; {upstream} is filled in
    stores: bool = False
    exact: bool = True  # whether a changed byte fails the run, or is only reported


KEY = "sk-dummy-key-of-the-benchmark-0123456789"
HEADERS = {"Content-Type": "application/json", "anthropic-version": "2023-06-01", "x-api-key": KEY}
PROJECT = {"PYTHONPATH": str(isolation.ROOT)}
RELAY = Route("bare aiohttp relay", sys.executable, "-m benchmarks.relay {port} {upstream}", env=PROJECT)
GATEWAY = Route(
    "gateway, recording and `builtin:strict`",
    isolation.GATEWAY,
    "start --port {port} --upstream {upstream} --policy builtin:strict",
    env=isolation.GATEWAY_ENVIRONMENT,
    stores=True,
)
DEFAULT_PACK = replace(
    GATEWAY,
    name="gateway, recording and `builtin:default`",
    arguments=GATEWAY.arguments.replace("builtin:strict", "builtin:default"),
)
EDITED = replace(
    GATEWAY,
    name="gateway, with an injection and a blocked call in the history",
    arguments="start --port {port} --upstream {upstream} --policy policy.toml",
    files={"policy.toml": edited.POLICY},
    exact=False,
)
_LITELLM_CONFIG = f"""
model_list:
  - model_name: {workload.MODEL}
    litellm_params:
      model: anthropic/{workload.MODEL}
      api_base: {{upstream}}
      api_key: {KEY}
general_settings:
  master_key: {KEY}
"""
PEERS = {
    "mitmdump": Route(
        "mitmdump",
        str(Path(sys.executable).with_name("mitmdump")),
        "--quiet --mode reverse:{upstream} --listen-host 127.0.0.1 --listen-port {port} --set stream_large_bodies=1",
        exact=False,
    ),
    # Its live dashboard is off, which favours it.
    "claude-tap": Route(
        "claude-tap",
        "claude-tap",
        "--tap-no-launch --tap-no-live --tap-no-open --tap-host 127.0.0.1 --tap-port {port} --tap-target {upstream}",
        tool="claude-tap",
        stores=True,
        exact=False,
    ),
    # It has no database and no logging callback, so it records nothing, which favours it.
    "litellm": Route(
        "LiteLLM",
        "litellm",
        "--config config.yaml --host 127.0.0.1 --port {port}",
        tool="litellm",
        env={"LITELLM_LOCAL_MODEL_COST_MAP": "True"},
        files={"config.yaml": _LITELLM_CONFIG},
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


def stored_bytes(home: Path) -> int:
    """A gateway's store is measured with its whole search index, which it would make at its next pause."""
    for store in home.rglob(FILE_NAME):
        with contextlib.closing(open_store(store.parent)) as db:
            search_index.catch_up(db, math.inf)
    return sum(file.stat().st_size for file in home.rglob("*") if file.is_file())


@contextlib.contextmanager
def running(route: Route, home: Path, upstream: str = "") -> Iterator[Running]:
    """Start a route with `home` as its HOME and working folder, so that all it stores is found there."""
    port = isolation.free_port()
    program = isolation.tool_command(route.tool, route.program) if route.tool else route.program
    command = [program, *route.arguments.format(port=port, upstream=upstream).split()]
    env = {**isolation.empty_environment(home, route.tool), **route.env}
    for name, text in route.files.items():
        (home / name).write_text(text.replace("{upstream}", upstream))
    with isolation.serving(command, env, home, home.with_suffix(".log"), port) as process:
        yield Running(f"http://127.0.0.1:{port}", psutil.Process(process.pid))
