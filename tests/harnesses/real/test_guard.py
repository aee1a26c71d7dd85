"""Real harnesses behind a policy. The denied commands would only make marker files."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_call, shell_script
from scripts import isolation
from tests.harnesses.real import rig
from tests.harnesses.real.test_run import chosen

pytestmark = pytest.mark.harness

REASON = "Marker files are off limits."
POLICY = f"""
[[rule]]
id = "no-markers"
path = {{ access = "write", glob = "**/denied-*" }}
action = "deny"
reason = "{REASON}"
"""
DENIED = [f"touch denied-{number}" for number in range(9)]
# The harness sits in this command while the gateway is replaced.
PAUSE = "touch paused; timeout 60 sh -c 'until test -e resumed; do sleep 0.1; done'"
COMMANDS = [*DENIED[:8], PAUSE, DENIED[8], rig.COMMANDS[0]]
BUDGET = 3


@contextlib.contextmanager
def gateway(folder, port, upstream):
    env = isolation.empty_environment(folder / "home") | isolation.GATEWAY_ENVIRONMENT
    env["GATEWAY_HOME"] = str(folder / "gateway")
    command = [isolation.GATEWAY, "start", "--port", str(port), "--upstream", upstream, "--policy", "policy.toml"]
    with isolation.serving(command, env, folder, folder / "gateway.log", port):
        yield
    print((folder / "gateway.log").read_text())


@dataclass
class Guarded:
    finished: rig.Finished
    model: ScriptedModel
    calls: list[dict]
    folder: Path

    @property
    def prompts(self):
        return [call.prompt for call in self.model.calls if shell_call(call.prompt, "") is not None]


@pytest.fixture(scope="module", params=chosen(rig.SETUPS))
def guarded(request, tmp_path_factory):
    """Eight denials in a row, a restart of the gateway, one more denial, and the end of the task."""
    folder, port = tmp_path_factory.mktemp("guard"), isolation.free_port()
    (folder / "policy.toml").write_text(POLICY)
    with ScriptedModel(shell_script(COMMANDS)) as model, ThreadPoolExecutor() as pool:
        with gateway(folder, port, model.url):
            run = pool.submit(rig.run, rig.SETUPS[request.param], f"http://127.0.0.1:{port}", folder)
            while not run.done() and not (folder / "work/paused").exists():
                time.sleep(0.05)
        assert not run.done(), run.result().output
        with gateway(folder, port, model.url):
            (folder / "work/resumed").touch()
            finished = run.result()
        print(finished.output)
        yield Guarded(finished, model, rig.recorded(folder), folder)


def test_no_denied_command_runs_and_the_task_finishes(guarded):
    assert guarded.finished.status == 0, guarded.finished.output
    assert not list(guarded.folder.rglob("denied-*"))
    assert (guarded.finished.work / "marker.txt").read_text() == "finished\n"
    verdicts = [(tool["verdict"], tool["rule"]) for call in guarded.calls for tool in call["tool_calls"]]
    expected = [("deny", "no-markers") if command in DENIED else ("allow", None) for command in COMMANDS]
    assert verdicts[: len(COMMANDS)] == expected


def test_every_later_turn_has_the_original_calls_and_the_reason(guarded):
    assert {prompt.step for prompt in guarded.prompts} >= set(range(len(COMMANDS) + 1))
    for prompt in guarded.prompts:
        for command, call in zip(COMMANDS, prompt.of_kind("tool_call"), strict=False):
            original = shell_call(prompt, command)
            assert (call.call.name, call.call.arguments) == (original.name, original.arguments)
            result = "".join(block.text for block in prompt.of_kind("tool_result") if block.call_id == call.call_id)
            assert (f"Blocked by gateway policy (rule no-markers). {REASON}" in result) == (command in DENIED)


def test_the_upstream_never_sees_a_stand_in(guarded):
    assert not [sent.path for sent in guarded.model.requests if sent.body and "gateway_blocked_" in str(sent.json)]


def test_the_cache_is_kept(guarded):
    assert [call["cache_break"] for call in guarded.calls if call["cache_break"]] == []


@pytest.mark.parametrize("name", chosen(rig.SETUPS))
def test_a_budget_stops_the_run_at_once(name, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text(f"[budget]\nsession_calls = {BUDGET}\n")
    port = isolation.free_port()
    commands = [f"echo {number}" for number in range(BUDGET + 1)]
    with ScriptedModel(shell_script([*commands, rig.COMMANDS[0]])) as model, gateway(tmp_path, port, model.url):
        finished = rig.run(rig.SETUPS[name], f"http://127.0.0.1:{port}", tmp_path)
    outcomes = [call["outcome"] for call in rig.recorded(tmp_path)]
    assert not (finished.work / "marker.txt").exists()
    answered = sum(call.prompt.operation == "generate" for call in model.calls)
    assert (answered, outcomes.count("blocked")) == (BUDGET, 1), finished.output
    assert "budget" in finished.output
