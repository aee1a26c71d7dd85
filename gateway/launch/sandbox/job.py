"""Running a sandboxed command as the terminal's job: the gateway's end of the channel to init.py."""

import asyncio
import os
import signal
import subprocess
from contextlib import suppress

from gateway.launch.child import in_foreground
from gateway.launch.prepare import Launch
from gateway.launch.sandbox.init import TO_FOREGROUND

_FORWARDED = ("SIGINT", "SIGQUIT", "SIGTSTP", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGCONT", "SIGWINCH")


async def run_job(launch: Launch) -> int:
    """The status that a shell would report.

    An interactive command is given the terminal. In a pipeline the other programs need it, so the command gets a
    session of its own, and the keyboard's signals are passed on.
    """
    channel = launch.channel
    assert channel
    loop = asyncio.get_running_loop()
    is_interactive = os.isatty(0) and os.isatty(1)
    has_terminal = False

    def offer_terminal() -> None:
        nonlocal has_terminal
        has_terminal = is_interactive and in_foreground()
        if has_terminal:
            channel.send(bytes([TO_FOREGROUND]))

    def forward(number: int) -> None:
        with suppress(OSError):  # the command has ended
            if number == signal.SIGCONT:
                offer_terminal()
            channel.send(bytes([number]))

    def stop_with_the_command() -> None:
        channel.recv(256)
        if is_interactive or in_foreground():  # the shell watches only us
            os.kill(os.getpid(), signal.SIGSTOP)

    offer_terminal()
    child = subprocess.Popen(
        launch.argv,
        env=launch.env,
        pass_fds=launch.descriptors,
        process_group=0 if is_interactive else None,
        start_new_session=not is_interactive,
    )
    for name in _FORWARDED:
        number = getattr(signal, name)
        if signal.getsignal(number) != signal.SIG_IGN:
            loop.add_signal_handler(number, forward, number)
    loop.add_reader(channel, stop_with_the_command)
    status = await asyncio.to_thread(child.wait)
    loop.remove_reader(channel)
    if has_terminal:
        _take_terminal_back()
    return 128 - status if status < 0 else status


def _take_terminal_back() -> None:
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    with suppress(OSError):  # it has hung up
        os.tcsetpgrp(0, os.getpgrp())
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
