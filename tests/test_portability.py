"""Windows is not at hand, so these read the source for what it lacks, and pretend to be it for what differs."""

import ast
import re
import subprocess
import sys

import pytest

from gateway.base import processes
from tests.support import ROOT

NOT_ON_WINDOWS = re.compile(
    r"os\.(kill|killpg|fork|gete?[ug]id|[gs]etpg\w+|setsid|tc[gs]etpgrp|unshare|setns|uname|nice|pipe2|memfd_create"
    r"|fch(mod|own)|chown|mkfifo|W[A-Z]+|O_(NO\w+|CLOEXEC|DIRECTORY))|(select|fcntl|termios|pwd|grp|pty|tty)\..+"
    r"|signal\.(SIG(?!INT$|TERM$|_)\w+|pthread_sigmask|alarm)|socket\.(AF_UNIX|AF_NETLINK|MSG_DONTWAIT|\w+_fds)"
    r"|resource\.[gs]etr\w+|asyncio\.\w+_unix_\w+|loop\.add_(reader|writer|signal_handler)"
)
# Reached only through a seal, a sandbox or a service manager, each of which first checks the platform.
UNIX_ONLY = ("launch/seal", "launch/sandbox/", "proxy/forward/tap.py", "proxy/forward/direct.py", "service/managers.py")
GUARDED_BY_THEIR_CALLERS = {
    ("launch/child.py", "_wait"),
    ("launch/child.py", "in_foreground"),
    ("lab/experiment/stdio_service.py", "main"),
    ("cli/mcp.py", "_exit_as"),  # no status is negative on Windows
}
CHECKS = re.compile(r"sys\.platform|os\.name|hasattr\(|AttributeError|NotImplementedError")


def test_a_function_that_uses_what_windows_lacks_checks_the_platform():
    unchecked = set()
    for file in (ROOT / "gateway").rglob("*.py"):
        name = file.relative_to(ROOT / "gateway").as_posix()
        source = file.read_text("utf-8")
        if name.startswith(UNIX_ONLY) or not NOT_ON_WINDOWS.search(source):
            continue
        for top in ast.parse(source).body:
            for part in top.body if isinstance(top, ast.ClassDef) else [top]:
                used = [ast.unparse(node) for node in ast.walk(part) if isinstance(node, ast.Attribute)]
                if any(map(NOT_ON_WINDOWS.fullmatch, used)) and not CHECKS.search(ast.unparse(part)):
                    unchecked.add((name, getattr(part, "name", "")))
    assert unchecked == GUARDED_BY_THEIR_CALLERS


@pytest.mark.skipif(sys.platform == "win32", reason="pretends to be Windows")
def test_a_shim_is_found_and_no_signal_is_sent_on_windows(tmp_path, monkeypatch):
    (tmp_path / "npx.cmd").touch(0o700)
    commands = []

    def run(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, 0, b'"python.exe","4242","Console","1","9,000 K"\r\n')

    with monkeypatch.context() as windows:
        windows.setenv("PATHEXT", ".exe:.cmd")
        windows.setattr("shutil._win_path_needs_curdir", lambda *_: False)
        windows.setattr(subprocess, "run", run)
        windows.delattr("os.kill")
        windows.delattr("os.killpg")
        windows.setattr(sys, "platform", "win32")
        found = processes.startable(["npx", "server"], {"PATH": str(tmp_path)})
        are_running = [processes.is_running(4242), processes.is_running(42)]
        processes.end_group(4242)
    assert found == [str(tmp_path / "npx.cmd"), "server"]
    assert are_running == [True, False]
    assert commands[-1] == ["taskkill", "/F", "/T", "/PID", "4242"]
