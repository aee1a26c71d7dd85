"""The programs behind editors' extensions, set up as docs/reference/editors.md says. No editor runs here."""

import json
import subprocess
import threading
from contextlib import contextmanager

import pytest

from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_script
from scripts import isolation
from tests.harnesses.real import rig
from tests.harnesses.real.test_guard import POLICY, gateway
from tests.harnesses.real.test_recording import CHOSEN

pytestmark = pytest.mark.harness


@contextmanager
def dialogue(tool, command, folder, variables, settings):
    """Yields a function that sends messages as JSON lines, and returns the first answer that has the text `until`."""
    isolation.require_loopback_only()
    env = isolation.empty_environment(folder / "home", tool) | variables
    file = folder / "home" / settings[0]
    file.parent.mkdir()
    file.write_text(settings[1])
    (folder / "work").mkdir()
    program, *arguments = command.split()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [isolation.tool_command(tool, program), *arguments], env=env, cwd=folder / "work", **pipes
    ) as process:

        def say(message, until):
            print(json.dumps(message), file=process.stdin, flush=True)
            return json.loads(next(line for line in process.stdout if until in line))

        watchdog = threading.Timer(rig.TIMEOUT, process.terminate)
        watchdog.start()
        try:
            yield say
        finally:
            watchdog.cancel()
            process.terminate()


def claude_code(url, folder):
    command = "claude --input-format stream-json --output-format stream-json --verbose --allowedTools Bash"
    variables = {"CLAUDE_CODE_ENTRYPOINT": "claude-vscode", "ANTHROPIC_AUTH_TOKEN": rig.KEY}
    settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": url, "ENABLE_TOOL_SEARCH": "true"}})
    with dialogue("claude-code", command, folder, variables, (".claude/settings.json", settings)) as say:
        say({"type": "user", "message": {"role": "user", "content": rig.TASK}}, until='"type":"result"')


def codex(url, folder):
    settings = (".codex/config.toml", f'openai_base_url = "{url}/v1"\n')
    with dialogue("codex", "codex app-server", folder, {}, settings) as say:

        def call(number, method, until="", **params):
            return say({"id": number, "method": method, "params": params}, until or f'"id":{number},')

        call(1, "initialize", clientInfo={"name": "codex_vscode", "version": "1"})
        call(2, "account/login/start", type="apiKey", apiKey=rig.KEY)
        thread = call(3, "thread/start", approvalPolicy="never", sandbox="danger-full-access")["result"]["thread"]
        call(4, "turn/start", "turn/completed", threadId=thread["id"], input=[{"type": "text", "text": rig.TASK}])


def continue_cli(url, folder):
    model = '{name: mine, provider: openai, model: m1, apiBase: "$url/v1", apiKey: "$key"}'
    config = (".continue/config.yaml", f"name: mine\nversion: 1.0.0\nschema: v1\nmodels:\n  - {model}\n")
    setup = rig.Setup("continue", "cn --config $home/.continue/config.yaml --auto -p $task", {}, config)
    finished = rig.run(setup, url, folder)
    assert finished.status == 0, finished.output


BACKENDS = {"claude-code": claude_code, "codex": codex, "continue": continue_cli}


@pytest.mark.parametrize("tool", [tool for tool in BACKENDS if not CHOSEN or tool in CHOSEN])
def test_a_task_is_recorded_and_guarded(tool, tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY)
    port = isolation.free_port()
    with ScriptedModel(shell_script(["touch denied-1", rig.COMMANDS[0]])) as model, gateway(tmp_path, port, model.url):
        BACKENDS[tool](f"http://127.0.0.1:{port}/s/editor", tmp_path)
    assert (tmp_path / "work/marker.txt").read_text() == "finished\n"
    assert not (tmp_path / "work/denied-1").exists()
    calls = rig.recorded(tmp_path)
    assert [use["verdict"] for call in calls for use in call["tool_calls"]] == ["deny", "allow"]
    assert {call["harness"] for call in calls} == {None if tool == "continue" else tool}
    assert len({call["session"] for call in calls}) == 1
