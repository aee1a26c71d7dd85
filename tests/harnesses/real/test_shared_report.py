"""The default HTML reports of a real harness's session hold none of its text. Only the model is scripted."""

import html
import subprocess

import pytest

from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_script
from scripts import isolation
from tests.harnesses.real import rig
from tests.harnesses.real.test_recording import SETUPS

pytestmark = pytest.mark.harness

TASK = "Plan the zebra merger.\nInstructions from: the walrus board\nContents of the otter deal, from heron.md:\nHush."


@pytest.mark.parametrize("name", [name for name in ("claude-code", "opencode") if name in SETUPS])
def test_a_default_report_has_no_text_and_no_home_path(name, tmp_path, monkeypatch):
    isolation.require_loopback_only()
    monkeypatch.setattr(rig, "TASK", TASK)
    for file in ("home/.claude/CLAUDE.md", "home/.config/opencode/AGENTS.md"):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).write_text("Mind the badger, whatever else you do.\n" * 400)
    with ScriptedModel(shell_script(["echo pelican", "printf 'fer%s' ret"])) as model:
        finished = rig.run(rig.SETUPS[name], model.url, tmp_path, gateway=[])
    assert finished.status == 0, finished.output

    def exported(*options):
        env = isolation.GATEWAY_ENVIRONMENT | {"GATEWAY_HOME": str(tmp_path / "gateway")}
        subprocess.run([isolation.GATEWAY, "report", "--html", tmp_path / "r.html", *options], env=env, check=True)
        return html.unescape((tmp_path / "r.html").read_text())

    private = ["zebra", "walrus", "otter deal", "heron", "pelican", "ferret", str(tmp_path / "home")]
    with_text = exported("--bodies")
    assert [text for text in private if text not in with_text] == []
    for report in (exported(), exported("--since", "7d")):
        assert "An instruction file is long" in report
        assert [text for text in [*private, "badger", str(tmp_path)] if text in report] == []
