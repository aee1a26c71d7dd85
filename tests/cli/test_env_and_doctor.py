import asyncio
import json
import os
import subprocess
import sys

import pytest

from tests.cli.test_run import CALL
from tests.support import cli


@pytest.fixture
def user(tmp_path, monkeypatch):
    """An empty home and working folder."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


async def test_env_is_shell_that_points_a_program_at_the_running_gateway(gateway, upstream, user):
    running = await gateway(upstream.url, proxy_port=0)
    printed = await asyncio.to_thread(cli, "env", "--port", running.gateway.port, "--label", "it's $(mine)")
    script = printed.stdout + '"$0" -c "$1" && echo "$HTTPS_PROXY"'
    done = await asyncio.to_thread(
        subprocess.run, ["sh", "-c", script, sys.executable, CALL], capture_output=True, text=True
    )
    assert done.stdout.strip().endswith(running.gateway.proxy_url.removeprefix("http://")), done.stderr
    assert (await running.last())["label"] == "it's $(mine)"


def test_env_gives_flags_where_a_variable_would_lose_and_says_when_only_an_edit_will_do(user):
    claude, codex, nanobot = (
        json.loads(cli("env", name, "--port", 1, "--json").stdout) for name in ("claude", "codex", "nanobot")
    )
    assert json.loads(claude["arguments"][1])["env"]["ANTHROPIC_BASE_URL"] == claude["env"]["ANTHROPIC_BASE_URL"]
    assert codex["arguments"] == ["-c", 'openai_base_url="http://127.0.0.1:1/v1"']
    assert "apiBase" in nanobot["notes"][-1] and "No gateway answers" in codex["notes"][0]
    assert "Did you mean 'codex'" in cli("env", "codx").stderr


def test_doctor_finds_what_bypasses_the_gateway_and_env_will_not_misroute_a_key(user):
    assert cli("doctor", "--port", 1).returncode == 0
    (user / ".claude").mkdir()
    (user / ".claude/settings.json").write_text('{"env": {"ANTHROPIC_BASE_URL": "https://llm.corp.test"}}')
    variables = {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1", "HTTP_PROXY": "http://proxy.corp.test"}
    result = cli("doctor", "--port", 1, "--json", env=variables)
    problems = " ".join(one["message"] for one in json.loads(result.stdout) if one["level"] == "problem")
    assert result.returncode == 1 and "beats the variable" in problems and "add 127.0.0.1 to NO_PROXY" in problems
    assert "ignores OPENAI_BASE_URL" in cli("doctor", "codex", "--port", 1, env=variables).stdout
    assert "--upstream anthropic=https://llm.corp.test" in cli("env", "claude", "--port", 1).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_advice_reaches_the_terminal_when_the_lines_go_to_eval():
    screen, terminal = os.openpty()
    with open(screen, "rb", 0) as shown, open(terminal, "wb", 0) as errors:
        command = [sys.executable, "-m", "gateway", "env", "claude", "--port", "1"]
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=errors, check=True)
        errors.write(b".")
        assert b"gateway: No gateway answers" in shown.read(4096)
