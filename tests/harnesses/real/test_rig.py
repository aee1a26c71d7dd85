"""The rig's own safeguards. No harness runs here."""

import socket
import sys

import pytest

from scripts import install_tools, isolation
from tests.harnesses.real import rig


def test_nothing_starts_where_a_network_is_reachable(monkeypatch, tmp_path):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    command = [sys.executable, "-c", "open('ran', 'w')"]
    with (
        pytest.raises(isolation.SetupError, match="eth0"),
        isolation.started(command, {}, tmp_path, tmp_path / "log") as process,
    ):
        process.wait()
    assert not (tmp_path / "ran").exists()


def test_the_environment_inherits_nothing(monkeypatch, tmp_path):
    for name in ("ANTHROPIC_API_KEY", "PATH", "HOME", "TMPDIR"):
        monkeypatch.setenv(name, "inherited")
    assert "inherited" not in str(isolation.empty_environment(tmp_path, "codex"))


def test_a_command_on_the_path_is_never_used():
    with pytest.raises(isolation.SetupError, match="codex is not installed"):
        isolation.tool_command("codex", "sh")


@pytest.mark.parametrize("setup", rig.SETUPS.values(), ids=rig.SETUPS)
def test_every_setup_runs_a_pinned_command(setup):
    assert setup.command.split()[0] in install_tools.load_table()[setup.harness]["commands"]
