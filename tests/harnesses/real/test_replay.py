"""A real harness repeats a recorded task in a new folder, with no model running."""

import os

import pytest

from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_script
from scripts import isolation
from tests.harnesses.real import rig

pytestmark = pytest.mark.harness
CHOSEN = os.environ.get("HARNESSES", "").split()
SETUPS = [name for name in ("claude-code", "codex-websocket") if not CHOSEN or rig.SETUPS[name].harness in CHOSEN]


@pytest.mark.parametrize("name", SETUPS)
def test_the_task_is_done_again_from_the_recording(name, tmp_path):
    isolation.require_loopback_only()
    home = tmp_path / "gateway"
    env = isolation.empty_environment(home) | isolation.GATEWAY_ENVIRONMENT

    def run(folder, *options):
        folder.mkdir()
        port = isolation.free_port()
        command = [isolation.GATEWAY, "start", "--port", str(port), *options]
        with isolation.serving(command, env, home, folder / "gateway.log", port):
            finished = rig.run(rig.SETUPS[name], f"http://127.0.0.1:{port}", folder)
        print(finished.output[-500:], (folder / "gateway.log").read_text()[-1500:])
        return finished

    with ScriptedModel(shell_script(rig.COMMANDS)) as model:
        run(tmp_path / "first", "--upstream", model.url)
    recorded = isolation.ask_gateway(home, "calls")
    finished = run(tmp_path / "again", "--replay", "last")
    assert finished.status == 0 and (finished.work / "marker.txt").read_text() == "finished\n"
    again = isolation.ask_gateway(home, "calls")[len(recorded) :]
    assert {(call["outcome"], call["cost_usd"]) for call in again} == {("complete", 0)}
    assert len({call["session"] for call in again} - {recorded[0]["session"]}) == 1
