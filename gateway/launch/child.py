"""Running a harness as if nothing stood between it and the shell: its terminal, its signals, its exit status."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from gateway.base.processes import startable

_FROM_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGTSTP")
_FORWARDED = (*_FROM_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGCONT")


async def run_child(command: Sequence[str], env: Mapping[str, str], pass_fds: Sequence[int] = ()) -> int:
    """The status that a shell would report. Raises OSError if the command cannot be started.

    The child stays in our process group, so pipelines and job control work as they would without us.
    """
    loop = asyncio.get_running_loop()
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, lambda *_: None)  # the console sends Ctrl-C to the child too
        return await asyncio.to_thread(subprocess.call, startable(command, env), env=env)

    def forward(name: str) -> None:
        # The terminal sends its keys to the whole foreground group; a second Ctrl-C would mean "quit" to a harness.
        if child.returncode is None and not (name in _FROM_KEYBOARD and in_foreground()):
            with suppress(ProcessLookupError):
                os.kill(child.pid, getattr(signal, name))

    # The handlers stay after the child has gone, so that a late Ctrl-C cannot cut short the writing of the record.
    names = [name for name in _FORWARDED if signal.getsignal(getattr(signal, name)) != signal.SIG_IGN]
    child = subprocess.Popen(command, env=env, pass_fds=pass_fds)
    for name in names:
        loop.add_signal_handler(getattr(signal, name), forward, name)
    child.returncode = await asyncio.to_thread(_wait, child.pid)
    return 128 - child.returncode if child.returncode < 0 else child.returncode


def _wait(pid: int) -> int:
    while True:
        _, status = os.waitpid(pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        if in_foreground():  # the shell watches only us, so stop when the child does; SIGCONT is forwarded
            os.kill(os.getpid(), signal.SIGSTOP)


def in_foreground() -> bool:
    try:
        terminal = os.open("/dev/tty", os.O_RDONLY | os.O_NOCTTY)
    except OSError:
        return False
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:
        return False
    finally:
        os.close(terminal)
