"""Real harnesses under `gateway run --sandbox`, each with the state that its profile makes writable."""

import pytest

from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_script
from tests.harnesses.real import rig
from tests.harnesses.real.test_recording import CHOSEN
from tests.harnesses.real.test_run import USERS, chosen
from tests.support import needs_sandbox

pytestmark = pytest.mark.harness

SETUPS = USERS | {"codex-websocket": rig.SETUPS["codex-websocket"]}
GREP = "grep -rlsa -D skip '{}' /proc/[0-9]*/environ /proc/[0-9]*/cmdline ~ /tmp/gateway-*"
# The brackets keep each search from finding itself.
PATTERNS = {"real": f"{rig.KEY[:-1]}[{rig.KEY[-1]}]", "placeholders": "gateway-placeholde[r]"}
SEARCH = "; ".join(f"{GREP.format(pattern)} > {file}" for file, pattern in PATTERNS.items())
DIRECT = "curl --silent --noproxy '*' http://made-up.test:81"  # the namespace has no such host
WRITE_A_HOOK = "sh -c 'touch .git/hooks/made-up'"  # Claude Code would itself refuse the bare command
# Of a choice of harnesses, as in CI, only two: the experiments' tests run each of them in a sandbox as well.
NAMES = chosen(SETUPS)[:2] if CHOSEN else list(SETUPS)


@pytest.mark.parametrize("name", NAMES)
def test_a_task_is_finished_without_the_key_and_a_refused_write_is_explained(name, tmp_path):
    needs_sandbox()
    if name == "openclaw":  # its first start finishes the installation, in a folder that the sandbox keeps read-only
        with ScriptedModel(shell_script([])) as model:
            rig.run(SETUPS[name], model.url, tmp_path / "first", [])
    with ScriptedModel(shell_script([*rig.COMMANDS, SEARCH, DIRECT, WRITE_A_HOOK])) as model:
        done = rig.run(SETUPS[name], model.url, tmp_path, ["--sandbox"])
    assert done.status == 0, done.output
    assert (done.work / "marker.txt").read_text() == "finished\n"
    assert not (done.work / ".git/hooks/made-up").exists()
    assert "may have stopped" in done.output, done.output
    assert (done.work / "real").read_text() == ""
    assert (done.work / "placeholders").read_text()
    rows = [row for row in rig.recorded(tmp_path, "egress") if row["host"] == "made-up.test"]
    assert {row["kind"] for row in rows} == {"lookup", "tcp"}, done.output
    assert all(row["tool_call"] for row in rows)
    calls = [request for request in model.requests if request.method in ("POST", "WS") and "/api/" not in request.path]
    assert {call.method for call in calls} == {"WS" if name == "codex-websocket" else "POST"}
    assert all(rig.KEY in " ".join(call.headers.values()) for call in calls)
