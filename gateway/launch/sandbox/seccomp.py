"""The system calls that reach past namespaces and mounts, as a filter for the kernel."""

import errno
import struct
from typing import NamedTuple


class Machine(NamedTuple):
    architecture: int
    ioctl: int
    socket: int
    keyring: tuple[int, ...]  # add_key, request_key and keyctl


MACHINES = {
    "x86_64": Machine(0xC000003E, ioctl=16, socket=41, keyring=(248, 249, 250)),
    "aarch64": Machine(0xC00000B7, ioctl=29, socket=198, keyring=(217, 218, 219)),
}
_IO_URING_SETUP = 425  # its operations pass no filter
_X32_CALLS = 0x40000000
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C  # both type into a terminal
_AF_VSOCK = 40  # reaches a virtual machine's host from any network namespace

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24  # arguments' low halves, all that counts
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000


def program(machine: Machine) -> bytes:
    absent = _step(_RETURN, _FAIL | errno.ENOSYS)
    steps = [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, machine.architecture, skip_if_so=1), absent]
    steps += [_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _X32_CALLS, skip_if_not=1), absent]
    for call in (*machine.keyring, _IO_URING_SETUP):
        steps += [_step(_IF_EQUAL, call, skip_if_not=1), absent]
    steps += _refuse(machine.ioctl, _SECOND_ARGUMENT, _TIOCSTI, _TIOCLINUX)
    steps += _refuse(machine.socket, _FIRST_ARGUMENT, _AF_VSOCK)
    return b"".join([*steps, _step(_RETURN, _ALLOW)])


def _refuse(call: int, argument: int, *values: int) -> list[bytes]:
    steps = [_step(_LOAD, argument)]
    for value in values:
        steps += [_step(_IF_EQUAL, value, skip_if_not=1), _step(_RETURN, _FAIL | errno.EPERM)]
    steps.append(_step(_RETURN, _ALLOW))
    return [_step(_IF_EQUAL, call, skip_if_not=len(steps)), *steps]


def _step(code: int, value: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_so, skip_if_not, value)
