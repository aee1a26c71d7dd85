"""Run a real harness on a task, pointed at a base URL by hand, the way its own manual says."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from scripts import isolation

TASK = "Write the marker file and check it."
COMMANDS = ["echo finished > marker.txt", "cat marker.txt"]
KEY = "dummy-key-for-tests"
TIMEOUT = 180


@dataclass(frozen=True)
class Setup:
    """One way to run a harness. $url, $task, $key, $home and $work are filled in everywhere."""

    harness: str  # its name in scripts/tools.toml and in the gateway's record
    command: str  # split on white space before it is filled in
    env: dict[str, str]
    config: tuple[str, str] | None = None  # a file under the home folder, and its text
    files: dict[str, str] = field(default_factory=dict)  # further ones


CODEX = "codex exec --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox"

SETUPS = {
    "claude-code": Setup(
        "claude-code",
        "claude -p $task --allowedTools Bash",
        {"ANTHROPIC_BASE_URL": "$url", "ANTHROPIC_API_KEY": "$key"},
    ),
    "codex-http": Setup(
        "codex",
        CODEX + " -c model_provider=lab"
        ' -c model_providers.lab={name="lab",base_url="$url/v1",env_key="OPENAI_API_KEY",wire_api="responses"} $task',
        {"OPENAI_API_KEY": "$key"},
    ),
    "codex-websocket": Setup("codex", CODEX + " -c openai_base_url=$url/v1 $task", {"CODEX_API_KEY": "$key"}),
    "mini-swe-agent": Setup(
        "mini-swe-agent",
        "mini -m gpt-4.1 -y --exit-immediately -t $task",
        {
            "OPENAI_BASE_URL": "$url/v1",
            "OPENAI_API_KEY": "$key",
            "MSWEA_CONFIGURED": "true",
            "MSWEA_COST_TRACKING": "ignore_errors",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        },
    ),
    "gemini-cli": Setup(
        "gemini-cli",
        "gemini --yolo -p $task",
        {"GOOGLE_GEMINI_BASE_URL": "$url", "GEMINI_API_KEY": "$key", "GEMINI_CLI_TRUST_WORKSPACE": "true"},
        (
            ".gemini/settings.json",
            '{"security": {"auth": {"selectedType": "gemini-api-key"}}, "tools": {"useRipgrep": false}}',
        ),
    ),
    "opencode": Setup(
        "opencode",
        "opencode run -m lab/m1 $task",
        {
            "OPENCODE_CONFIG_CONTENT": """{"permission": "allow", "provider": {"lab": {
                "npm": "@ai-sdk/openai-compatible", "models": {"m1": {}},
                "options": {"baseURL": "$url/v1", "apiKey": "$key"}}}}"""
        },
    ),
    "nanobot": Setup(
        "nanobot",
        "nanobot agent -c $home/nanobot.json -w $work -m $task",
        {},
        (
            "nanobot.json",
            """{"agents": {"defaults": {"provider": "custom", "model": "m1"}},
                "providers": {"custom": {"apiBase": "$url/v1", "apiKey": "$key"}}}""",
        ),
    ),
    "hermes": Setup(
        "hermes",
        "hermes chat -Q --yolo -q $task",
        {},
        (
            ".hermes/config.yaml",
            'model: {provider: custom, default: m1, base_url: "$url/v1", api_key: "$key"}\n'
            "agent: {disabled_toolsets: [browser]}\n",  # or its preamble depends on whether Chromium is installed
        ),
    ),
    "openclaw": Setup(
        "openclaw",
        "openclaw agent --local --agent main -m $task",
        {},
        (
            ".openclaw/openclaw.json",
            """{"agents": {"defaults": {"model": {"primary": "lab/m1"}, "workspace": "$work"}},
                "models": {"providers": {"lab": {"baseUrl": "$url/v1", "apiKey": "$key", "api": "openai-completions",
                    "models": [{"id": "m1", "name": "m1", "contextWindow": 200000, "maxTokens": 8192}]}}}}""",
        ),
    ),
    "pi": Setup(
        "pi",
        "pi --provider lab --model m1 -p $task",
        {},
        (
            ".pi/agent/models.json",
            """{"providers": {"lab": {"baseUrl": "$url/v1", "apiKey": "$key", "api": "openai-completions",
                "models": [{"id": "m1"}]}}}""",
        ),
    ),
    "qwen-code": Setup(
        "qwen-code",
        "qwen --yolo --auth-type openai -p $task",
        {"OPENAI_BASE_URL": "$url/v1", "OPENAI_API_KEY": "$key"},
    ),
    "kilo": Setup(
        "kilo",
        "kilo run --auto --title Marker -m lab/m1 $task",  # or a title call races its exit
        {
            "KILO_TELEMETRY_LEVEL": "off",
            "KILO_CONFIG_CONTENT": """{"provider": {"lab": {
                "npm": "@ai-sdk/openai-compatible", "models": {"m1": {}},
                "options": {"baseURL": "$url/v1", "apiKey": "$key"}}}}""",
        },
    ),
    "copilot-cli": Setup(
        "copilot-cli",
        "copilot --allow-all --model m1 -p $task",
        {"COPILOT_PROVIDER_BASE_URL": "$url/v1", "COPILOT_PROVIDER_API_KEY": "$key"},
    ),
}


@dataclass(frozen=True)
class Finished:
    status: int
    output: str
    work: Path


def run(setup: Setup, url: str, folder: Path, gateway: Sequence[str] | None = None) -> Finished:
    """Give the harness the task in a git repository, with its own home folder. Both are made inside `folder`.

    With `gateway`, it runs under `gateway run` with those options, and the record is in `folder`/gateway.
    """
    home, work, log = folder / "home", folder / "work", folder / "harness.log"

    def fill(text):
        return Template(text).substitute(url=url, task=TASK, key=KEY, home=home, work=work)

    env = isolation.empty_environment(home, setup.harness) | {name: fill(value) for name, value in setup.env.items()}
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", work], env=env, check=True)
    for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md"):
        (work / name).write_text("Keep answers short.\n")
    for name, text in filter(None, [setup.config, *setup.files.items()]):
        if not (home / name).exists():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(fill(text))
    program, *arguments = map(fill, setup.command.split())
    command = [isolation.tool_command(setup.harness, program), *arguments]
    if gateway is not None:
        command = [isolation.GATEWAY, "run", *gateway, "--", *command]
        env |= isolation.GATEWAY_ENVIRONMENT
        env["GATEWAY_HOME"] = str(folder / "gateway")
    with isolation.started(command, env, work, log) as process:
        try:
            status = process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{program} was still running after {TIMEOUT} s:\n{log.read_text()}") from None
    return Finished(status, log.read_text(), work)


def recorded(folder: Path, what: str = "calls") -> list[dict]:
    """What `gateway WHAT --json` prints after a run under the gateway."""
    env = isolation.GATEWAY_ENVIRONMENT | {"GATEWAY_HOME": str(folder / "gateway")}
    return json.loads(subprocess.check_output([isolation.GATEWAY, what, "--json"], env=env))
