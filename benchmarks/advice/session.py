"""One long session of a real harness under the gateway, with a clock that can jump."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.advice import work
from gateway.lab.cache import PrefixCache
from gateway.lab.model import ScriptedModel
from gateway.meter.tokens import Counter
from gateway.wire.view import ToolCall
from scripts import isolation

PAUSE = 45 * 60
_SERVERS = {name: [sys.executable, str(Path(__file__).with_name("server.py")), name] for name in ("wiki", "tickets")}
_KEY = "dummy-key-for-benchmarks"
_PRICES = """
[models."claude*"]
input = 4
output = 20
cache_read = 0.2
cache_write = 5
cache_write_long = 8
[models."gpt*"]
input = 2.5
output = 15
cache_read = 0.25
"""
_GATEWAY_AHEAD = (
    "import sys, time; now = time.time; ahead = float(sys.argv.pop(1)); time.time = lambda: now() + ahead;"
    "from gateway.cli import main; main()"
)
type Settings = dict[str, Any]


@dataclass(frozen=True)
class Subject:
    """A harness, and how the session is run on it."""

    name: str
    start: list[str]
    resume: list[str]
    instructions: str
    skills: str
    settings: Settings
    detours: dict[int, ToolCall | str]
    compacting: Settings = field(default_factory=dict)  # makes it compact as the last turn starts
    compact_command: str = ""  # or else this does
    o200k: bool = False  # its provider counts with this vocabulary; for the others, the estimator plays a private one


_CLAUDE = ["claude", "--allowedTools", "Bash,Skill,Agent,mcp__wiki", "-p"]
_CODEX = ["codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
_OPENCODE = ["opencode", "run", "-m", "anthropic/claude-sonnet-4-5"]
_SMALL_WINDOW = {"claude-sonnet-4-5": {"limit": {"context": 65_000, "input": 65_000, "output": 32_000}}}
_ERRAND = {"description": "Read logs", "prompt": work.ERRAND}
SUBJECTS = [
    Subject(
        "claude-code",
        _CLAUDE,
        [*_CLAUDE, "--continue"],
        "CLAUDE.md",
        ".claude/skills",
        {"enableAllProjectMcpServers": True},
        {
            2: ToolCall("", "Skill", {"skill": work.USED_SKILL}),
            4: ToolCall("", "ToolSearch", {"query": "select:mcp__wiki__find_page"}),
            6: ToolCall("", "mcp__wiki__find_page", {"query": "audit"}),
            8: ToolCall("", "Agent", _ERRAND | {"run_in_background": False}),
        },
        compact_command="/compact",
    ),
    Subject(
        "codex",
        _CODEX,
        [*_CODEX, "resume", "--last"],
        "AGENTS.md",
        ".agents/skills",
        {
            "model_provider": "lab",
            "mcp_servers": {
                name: {"command": command[0], "args": command[1:], "required": True, "startup_timeout_sec": 90}
                for name, command in _SERVERS.items()
            },
        },
        {
            2: f"cat .agents/skills/{work.USED_SKILL}/SKILL.md",
            6: ToolCall("", "exec", 'text(await tools.mcp__wiki__find_page({"query":"audit"}));', "functions"),
            8: ToolCall(
                "", "spawn_agent", {"task_name": "read", "message": work.ERRAND, "fork_turns": "none"}, "collaboration"
            ),
            9: ToolCall("", "wait_agent", {}, "collaboration"),
        },
        {"model_auto_compact_token_limit": 35_000},
        o200k=True,
    ),
    Subject(
        "opencode",
        _OPENCODE,
        [*_OPENCODE, "--continue"],
        "AGENTS.md",
        ".opencode/skills",
        {
            "permission": {"*": "allow"},
            "mcp": {
                name: {"type": "local", "command": command, "timeout": 90_000} for name, command in _SERVERS.items()
            },
        },
        {
            2: ToolCall("", "skill", {"name": work.USED_SKILL}),
            6: ToolCall("", "wiki_find_page", {"query": "audit"}),
            8: ToolCall("", "task", _ERRAND | {"subagent_type": "general"}),
        },
        {"provider": {"anthropic": {"models": _SMALL_WINDOW}}},
    ),
]


def merged(base: Settings, more: Settings) -> Settings:
    result = dict(base)
    for key, value in more.items():
        result[key] = merged(base[key], value) if isinstance(base.get(key), dict) else value
    return result


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value)


def _configure(subject: Subject, settings: Settings, url: str, home: Path) -> dict[str, str]:
    """Write the harness's settings file. Returns the variables that it needs besides."""
    if subject.name == "claude-code":
        path = home / ".claude/settings.json"
        text = json.dumps(settings)
        servers = {name: {"command": command[0], "args": command[1:]} for name, command in _SERVERS.items()}
        (home.parent / "work/.mcp.json").write_text(json.dumps({"mcpServers": servers}))
        env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": _KEY, "MCP_CONNECTION_NONBLOCKING": "false"}
        env |= {"MCP_CONNECT_TIMEOUT_MS": "90000", "MCP_TIMEOUT": "90000"}
    elif subject.name == "codex":
        path = home / ".codex/config.toml"
        provider = {"name": "lab", "base_url": f"{url}/v1", "env_key": "OPENAI_API_KEY", "wire_api": "responses"}
        settings = settings | {"model_providers": {"lab": provider}}
        text = "".join(f"{key} = {_toml(value)}\n" for key, value in settings.items())
        env = {"OPENAI_API_KEY": _KEY}
    else:
        path = home / ".config/opencode/opencode.json"
        options = {"baseURL": f"{url}/v1", "apiKey": _KEY}
        text = json.dumps(merged(settings, {"provider": {"anthropic": {"options": options}}}))
        env = {}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return env


def _counter(subject: Subject) -> Counter:
    os.environ.update(isolation.GATEWAY_ENVIRONMENT)
    counter = Counter()
    if subject.o200k and not counter.load():
        raise isolation.SetupError("The o200k vocabulary is missing. `make test` fetches it.")
    return counter


def run(subject: Subject, folder: Path, more: Settings, note: str = "", instructions_kept: float = 1) -> None:
    """Record the session in `folder`/gateway. With `note`, a new session starts from it after the pause."""
    with tempfile.TemporaryDirectory() as place:  # paths are in the prompt, so every run's have one length
        _run(subject, folder, Path(place), more, note, instructions_kept)


def _run(subject: Subject, folder: Path, place: Path, more: Settings, note: str, instructions_kept: float) -> None:
    home = place / "home"
    project = place / "work"
    env = isolation.empty_environment(home, subject.name) | isolation.GATEWAY_ENVIRONMENT
    env |= {"GATEWAY_HOME": str(folder / "gateway"), "PYTHONPATH": str(isolation.ROOT)}
    (folder / "gateway").mkdir()
    (folder / "gateway/prices.toml").write_text(_PRICES)
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", project], env=env, check=True)
    (project / ".git/info/exclude").write_text("*.txt\n")
    work.write_project(project, subject.instructions, subject.skills)
    instructions = (project / subject.instructions).read_text()
    (project / subject.instructions).write_text(instructions[: round(len(instructions) * instructions_kept)])
    worker = work.Worker(subject.detours)
    ahead = 0
    cache = PrefixCache(clock=lambda: time.monotonic() + ahead)

    def turn(command: Sequence[str], steps: Sequence[int], extra: Settings) -> None:
        worker.steps = list(steps)
        own = _configure(subject, merged(merged(subject.settings, more), extra), model.url, home)
        program = isolation.tool_command(subject.name, command[0])
        gateway = [sys.executable, "-c", _GATEWAY_AHEAD, str(ahead), "run", "--", program, *command[1:]]
        with isolation.started(gateway, env | own, project, folder / "log") as process:
            status = process.wait(600)
        if status or worker.steps:
            raise isolation.SetupError(f"{subject.name} stopped early:\n{(folder / 'log').read_text()[-2000:]}")

    with ScriptedModel(worker, count=_counter(subject).count, cache=cache, tools_overhead=True) as model:
        turn([*subject.start, work.TASK], work.TURNS[0], {})
        ahead = PAUSE
        turn([*subject.start, f"{work.TASK}\n{note}"] if note else [*subject.resume, work.TASK], work.TURNS[1], {})
        if subject.compact_command:
            turn([*subject.resume, subject.compact_command], [], {})
        turn([*subject.resume, work.TASK], work.TURNS[2], subject.compacting)
