"""A network namespace whose only way out is the gateway. Linux only; needs no privilege.

The listening sockets are made inside the namespace and passed out, so the gateway answers on the inner loopback while
it dials from the outer network. A process with threads cannot make or enter a user namespace, so this file is also run
as a script for both steps, and imports nothing of the gateway's at the top.
"""

import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from typing import Self

_SCRIPT = [sys.executable, "-I", "-S", __file__]
_NAMESPACES = ("user", "net")
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1
_CANNOT_SEAL = 125


class SealError(Exception):
    pass


class Seal:
    """`listeners` are bound to 127.0.0.1 inside, one for each port asked for (0 picks one)."""

    def __init__(self, ports: Sequence[int]) -> None:
        if sys.platform != "linux":
            raise SealError("it needs Linux's network namespaces")
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                command = [*_SCRIPT, "make", str(theirs.fileno()), *map(str, ports)]
                maker = subprocess.run(
                    command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, capture_output=True
                )
            if maker.returncode:
                raise SealError(maker.stderr.decode(errors="replace").strip() or "the namespace could not be made")
            _, descriptors, _, _ = socket.recv_fds(ours, 1, len(_NAMESPACES) + len(ports))
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        self.descriptors = descriptors[: len(_NAMESPACES)]  # they keep the namespaces alive; pass them to the child
        self.listeners = [socket.socket(fileno=descriptor) for descriptor in descriptors[len(_NAMESPACES) :]]

    def wrap(self, command: Sequence[str]) -> list[str]:
        """A command that enters the namespace and becomes `command`, or fails without running it."""
        return [*_SCRIPT, "enter", *map(str, self.descriptors), *command]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)
        for listener in self.listeners:
            listener.close()


def _make(channel: str, *ports: str) -> None:
    import fcntl

    user = os.geteuid()
    group = os.getegid()
    try:
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
        with socket.socket() as control:
            fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    except OSError as error:
        sys.exit(
            f"the kernel refused a user namespace ({error.strerror}). A container's seccomp profile, or the sysctl "
            "user.max_user_namespaces or kernel.apparmor_restrict_unprivileged_userns, may forbid it"
        )
    try:
        listeners = [socket.create_server(("127.0.0.1", int(port)), backlog=2048) for port in ports]
    except OSError as error:
        sys.exit(f"cannot listen inside the namespace ({error.strerror})")
    namespaces = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in _NAMESPACES]
    socket.send_fds(socket.socket(fileno=int(channel)), [b"."], [*namespaces, *map(socket.socket.fileno, listeners)])


def _enter(user: str, net: str, *command: str) -> None:
    try:
        for descriptor, kind in ((int(user), os.CLONE_NEWUSER), (int(net), os.CLONE_NEWNET)):
            os.setns(descriptor, kind)
            os.close(descriptor)
    except OSError as error:
        print(f"gateway: cannot enter the sealed namespace ({error.strerror}), so nothing was run.", file=sys.stderr)
        sys.exit(_CANNOT_SEAL)
    # Undo what starting Python did: it ignores two signals, and may add a locale variable.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:
        environment = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0") if entry)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"gateway: cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


if __name__ == "__main__":
    if sys.argv[1] == "make":
        _make(*sys.argv[2:])
    else:
        _enter(*sys.argv[2:])
