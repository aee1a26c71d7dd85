"""Claude Code's terminal interface under `gateway run`, driven through tmux."""

import json
import os
import shlex
import shutil
import subprocess
import termios
import time

import psutil
import pytest

from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_script
from scripts import isolation
from tests.harnesses.real import rig
from tests.support import needs_sandbox

pytestmark = pytest.mark.harness
ENDING = "The marker is written."


def soon(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def is_raw(terminal):
    """Whether Ctrl-C is passed on as a key. A shell's prompt leaves it a signal."""
    descriptor = os.open(terminal, os.O_RDONLY | os.O_NOCTTY)
    try:
        return not termios.tcgetattr(descriptor)[3] & termios.ISIG
    finally:
        os.close(descriptor)


@pytest.mark.parametrize("options", [[], ["--sandbox"]], ids=["plain", "sandbox"])
def test_a_task_then_suspend_then_ctrl_c_leaves_nothing_behind(tmp_path, options):
    if options:
        needs_sandbox()
    isolation.require_loopback_only()
    if not shutil.which("tmux") or not (isolation.TOOLS / "claude-code").exists():
        pytest.skip("needs tmux and Claude Code")
    home, work = tmp_path / "home", tmp_path / "work"
    work.mkdir()
    env = isolation.empty_environment(home, "claude-code") | isolation.GATEWAY_ENVIRONMENT
    state = {"hasCompletedOnboarding": True, "projects": {str(work): {"hasTrustDialogAccepted": True}}}
    (home / ".claude.json").write_text(json.dumps(state))

    def tmux(*words):
        command = ["tmux", "-S", tmp_path / "s", *words]
        return subprocess.run(command, env=env, cwd=work, capture_output=True, text=True, check=True).stdout

    def screen():
        return tmux("capture-pane", "-p", "-J")

    def wait_for(text):
        assert soon(lambda: text in screen()), screen()
        return screen()

    def claude_reads_keys():
        return is_raw(tmux("display-message", "-p", "#{pane_tty}").strip())

    def quit_with_ctrl_c():
        """The second press counts only within a second of the first, which a busy machine can miss."""
        tmux("send-keys", "C-c")
        if not soon(lambda: "again to exit" in screen(), 3):
            return False
        tmux("send-keys", "C-c")
        return soon(lambda: not claude_reads_keys(), 10)

    with ScriptedModel(shell_script(rig.COMMANDS, ENDING)) as model:
        env |= {
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_AUTH_TOKEN": rig.KEY,
            "GATEWAY_HOME": str(tmp_path / "gateway"),
        }
        tmux("new-session", "-d", "-x", "120", "-y", "50", "bash --norc")
        try:
            shell = psutil.Process(int(tmux("display-message", "-p", "#{pane_pid}")))
            claude = [isolation.tool_command("claude-code", "claude"), "--allowedTools", "Bash"]
            tmux("send-keys", shlex.join([isolation.GATEWAY, "run", *options, "--", *claude]), "Enter")
            wait_for("Claude Code")
            assert soon(claude_reads_keys), screen()
            time.sleep(1)
            tmux("send-keys", rig.TASK)
            wait_for(rig.TASK)
            tmux("send-keys", "Enter")
            assert "gateway:" not in wait_for(ENDING).partition("Claude Code")[2]
            started = shell.children(recursive=True)

            tmux("send-keys", "C-z")
            wait_for("Stopped")
            tmux("send-keys", "clear; fg", "Enter")
            assert soon(claude_reads_keys), screen()  # the old screen stays until then, and Ctrl-C is a signal
            wait_for(ENDING)

            assert any(quit_with_ctrl_c() for _ in range(5)), screen()
            assert "gateway: claude-code session" in wait_for("other hosts contacted")
            tmux("send-keys", "echo status=$?", "Enter")
            wait_for("status=0")
            assert len(started) >= 2 and not psutil.wait_procs(started, timeout=10)[1]
        finally:
            tmux("kill-server")
    assert (work / "marker.txt").exists()
    assert not [path for path in (home / "tmp").iterdir() if "gateway" in path.name]
    assert [call["kind"] for call in rig.recorded(tmp_path)].count("main") == len(rig.COMMANDS) + 1
