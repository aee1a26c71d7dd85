"""The first process of a sandbox, run as a script: init.py CHANNEL LINK... -- COMMAND...

The command gets a process group of its own, since a signal to one's own group crosses namespaces and would reach the
gateway. So this does a shell's work for it. On the channel, the gateway sends a byte for each signal to pass on, or
`TO_FOREGROUND`, and is sent one when the command stops. When this ends, the kernel ends all that is left inside.
"""

import os
import select
import signal
import sys

TO_FOREGROUND = 255
_CANNOT_START = 125
_OPEN_TREE, _MOVE_MOUNT = 428, 429
_AT_FDCWD = -100
_CLONE_THE_LINK_ITSELF = 0x101
_FROM_DESCRIPTOR = 4
_CAPABILITIES_VERSION = 0x20080522


def _pin(links: list[str]) -> None:
    """Mount each link on itself, which bubblewrap cannot, so that it cannot be replaced. Then give up the right to."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)

    def checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    os.unshare(os.CLONE_NEWNS)
    for link in map(os.fsencode, links):
        mount = checked(libc.syscall(_OPEN_TREE, _AT_FDCWD, link, _CLONE_THE_LINK_ITSELF))
        checked(libc.syscall(_MOVE_MOUNT, mount, b"", _AT_FDCWD, link, _FROM_DESCRIPTOR))
        os.close(mount)
    checked(libc.capset((ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()))


def _give_terminal(group: int) -> None:
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    os.tcsetpgrp(0, group)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _become(command: list[str], in_foreground: bool) -> None:
    os.setpgid(0, 0)
    if in_foreground:
        _give_terminal(os.getpid())
    # Undo what starting Python did: it ignores two signals, and may add a locale variable.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:
        environment = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0") if entry)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"gateway: cannot run {command[0]} in the sandbox: {error.strerror}.", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _obey(order: int, child: int) -> None:
    try:
        if order == TO_FOREGROUND:
            _give_terminal(child)
        elif order == signal.SIGCONT:
            os.kill(-1, order)
        else:
            os.killpg(child, order)
    except OSError:
        pass  # the command has just ended, or the terminal has gone


def _reap(child: int, channel: int) -> None:
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
        if not pid:
            return
        if pid != child:
            continue
        if not os.WIFSTOPPED(status):
            code = os.waitstatus_to_exitcode(status)
            os._exit(128 - code if code < 0 else code)
        os.kill(-1, signal.SIGSTOP)  # all of it, so that nothing reads what the user now types to the shell
        os.write(channel, b".")


def _main(channel: int, links: list[str], command: list[str]) -> None:
    os.set_inheritable(channel, False)
    try:
        if links:
            _pin(links)
    except OSError as error:
        print(f"gateway: cannot protect the link {links[0]} ({error.strerror}), so nothing was run.", file=sys.stderr)
        sys.exit(_CANNOT_START)
    woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(waker)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    early_orders = os.read(channel, 256) if select.select([channel], [], [], 0)[0] else b""
    started, starting = os.pipe()
    child = os.fork()
    if not child:
        _become(command, in_foreground=TO_FOREGROUND in early_orders)
    os.close(starting)
    os.read(started, 1)  # ends at the exec, by when the child has its group
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for order in early_orders.lstrip(bytes([TO_FOREGROUND])):
        _obey(order, child)
    while True:
        (ready, *_), _, _ = select.select([woken, channel], [], [])
        orders = os.read(ready, 256)
        if ready == woken:
            _reap(child, channel)
        elif not orders:
            return  # the gateway has gone
        else:
            for order in orders:
                _obey(order, child)


if __name__ == "__main__":
    _divide = sys.argv.index("--")
    _main(int(sys.argv[1]), sys.argv[2:_divide], sys.argv[_divide + 1 :])
