"""Real harnesses under `gateway run --sandbox`, each with the state that its profile makes writable."""

import pytest

from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_script
from tests.harnesses.real import rig
from tests.harnesses.real.test_run import USERS, chosen
from tests.support import needs_sandbox

pytestmark = pytest.mark.harness


@pytest.mark.parametrize("name", chosen(USERS))
def test_a_task_is_finished_and_a_refused_write_is_explained(name, tmp_path):
    needs_sandbox()
    with ScriptedModel(shell_script([*rig.COMMANDS, "touch .git/hooks/made-up"])) as model:
        done = rig.run(USERS[name], model.url, tmp_path, ["--sandbox"])
    assert done.status == 0, done.output
    assert (done.work / "marker.txt").read_text() == "finished\n"
    assert not (done.work / ".git/hooks/made-up").exists()
    assert "may have stopped" in done.output, done.output
