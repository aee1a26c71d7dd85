"""What must be done in another way on Windows to start, find or end a process."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress


def startable(command: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Windows finds `claude.exe` from `claude`, but not `claude.cmd`, which is how npm installs a program."""
    if sys.platform == "win32":
        import shutil  # here, so that a wrapped MCP server starts without it

        return [shutil.which(command[0], path=env.get("PATH")) or command[0], *command[1:]]
    return list(command)


def is_running(pid: int) -> bool:
    if sys.platform == "win32":  # there, signal 0 is Ctrl-C
        listing = ["tasklist", "/FI", f"PID eq {pid}", "/FO", "CSV", "/NH"]
        return f'","{pid}","'.encode() in subprocess.run(listing, capture_output=True).stdout
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def end_group(leader: int) -> None:
    """A process, and whatever it left running. Windows finds those only while the leader lives."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True)
        return
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
