"""A network namespace whose only way out is the gateway. Linux only; needs no privilege.

The sockets are made inside the namespace and passed out, so the gateway answers on the inner loopback while it dials
from the outer network. A process with threads cannot make or enter a user namespace, so each of those is a script.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from gateway.proxy.forward.tap import FamilySockets, Tap

_PYTHON = [sys.executable, "-I", "-S"]
_MAKE = [*_PYTHON, str(Path(__file__).with_name("seal_make.py"))]
_ENTER = [*_PYTHON, str(Path(__file__).with_name("seal_enter.py"))]
_NAMESPACES = 2
_MOST_DESCRIPTORS = 64


class SealError(Exception):
    pass


class Seal:
    """`listeners` are bound to 127.0.0.1 inside, one for each port asked for (0 picks one).

    `tap` brings the gateway whatever is sent elsewhere. Without one such traffic just fails, and `why_no_tap` says why.
    """

    def __init__(self, ports: Sequence[int]) -> None:
        if sys.platform != "linux":
            raise SealError("it needs Linux's network namespaces")
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._maker = subprocess.Popen(
                [*_MAKE, str(theirs.fileno()), *map(str, ports)],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is for the command
            )
        report, descriptors, _, _ = socket.recv_fds(self._channel, 4096, _MOST_DESCRIPTORS)
        if not descriptors:
            raise SealError(self._end_maker() or "the namespace could not be made")
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        self.descriptors = descriptors[:_NAMESPACES]  # they keep the namespaces alive; pass them to the child
        self._sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors[_NAMESPACES:]]
        self.listeners = self._sockets[: len(ports)]
        self.why_no_tap = report.decode(errors="replace").strip() or None
        self.tap = None if self.why_no_tap else _tap(self._channel, *self._sockets[len(ports) :])

    @property
    def limits(self) -> str:
        """What to tell the user when there is no tap."""
        return f"connections and lookups that ignore proxy variables fail, and leave no egress row: {self.why_no_tap}."

    def wrap(self, command: Sequence[str]) -> list[str]:
        """A command that enters the namespace and becomes `command`, or fails without running it."""
        return [*_ENTER, *map(str, self.descriptors), *command]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)
        for inner in self._sockets:
            inner.close()
        self._end_maker()

    def _end_maker(self) -> str:
        """Returns what it complained of."""
        self._channel.close()
        return self._maker.communicate()[1].decode(errors="replace").strip()


def _tap(supply: socket.socket, log: socket.socket, *others: socket.socket) -> Tap:
    families = {}
    for start in range(0, len(others), len(FamilySockets._fields)):
        sockets = FamilySockets(*others[start : start + len(FamilySockets._fields)])
        families[sockets.listener.family] = sockets
    return Tap(log, families, supply)
