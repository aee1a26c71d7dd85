"""The bubblewrap command that makes a sandbox, and whether this machine can."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from gateway.launch.sandbox import seccomp
from gateway.launch.sandbox.layout import Access, MountLayout
from gateway.launch.seal import SealError

_ISOLATION = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--as-pid-1", "--cap-drop", "ALL")
_OWN_KERNEL_FOLDERS = ("--dev", "/dev", "--proc", "/proc")


class SandboxError(SealError):
    """The text says why there can be no sandbox, and how to get one."""


@cache
def find() -> str:
    """The path of a bubblewrap that works here."""
    if sys.platform != "linux":
        raise SandboxError("it needs Linux; use a Linux container or virtual machine")
    if os.uname().machine not in seccomp.MACHINES:
        raise SandboxError(f"it needs one of these processors: {', '.join(seccomp.MACHINES)}")
    program = shutil.which("bwrap")
    if not program:
        raise SandboxError("bubblewrap is not installed; install it, as with `sudo apt install bubblewrap`")
    _probe(program)
    return program


@cache
def _probe(program: str) -> None:
    command = [program, *_ISOLATION, "--ro-bind", "/", "/", *_OWN_KERNEL_FOLDERS, program, "--version"]
    probe = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if probe.returncode:
        cause = " ".join(probe.stderr.split()).removeprefix("bwrap: ").partition(". ")[0]
        raise SandboxError(
            f"bubblewrap failed ({cause}). Allow user namespaces: see the sysctls user.max_user_namespaces and "
            "kernel.apparmor_restrict_unprivileged_userns, or the container's seccomp profile"
        )


class Arguments:
    """The command line for a layout. The process must inherit `descriptors`, which last as long as `stack`."""

    def __init__(self, layout: MountLayout, cwd: Path, stack: ExitStack) -> None:
        self.descriptors: list[int] = []
        self._stack = stack
        self._contents = layout.contents
        self.words = [find(), *_ISOLATION, "--die-with-parent", "--chdir", str(cwd)]
        self.words += ["--seccomp", self._descriptor_of(seccomp.program(seccomp.MACHINES[os.uname().machine]))]
        if layout.links(Access.WRITE):
            self.words += ["--cap-add", "CAP_SYS_ADMIN"]  # for init.py, which gives it up before the command starts
        mounts = layout.mounts()
        for path, access in mounts:
            self.words += self._mount(path, access)
            if path == Path("/"):
                self.words += _OWN_KERNEL_FOLDERS
        for link in layout.links(Access.PRIVATE, Access.HIDDEN):
            self.words += ["--symlink", os.readlink(link), str(link)]
        for path, access in mounts:
            if access is Access.HIDDEN and path.is_dir():
                self.words += ["--remount-ro", str(path)]

    def _mount(self, path: Path, access: Access) -> list[str]:
        match access:
            case Access.WRITE:
                return ["--bind", str(path), str(path)]
            case Access.READ if path in self._contents:
                return ["--ro-bind-data", self._descriptor_of(self._contents[path]), str(path)]
            case Access.READ:
                return ["--ro-bind", str(path), str(path)]
            case Access.COPY:
                return ["--bind-data", self._descriptor_of(self._contents.get(path) or path.read_bytes()), str(path)]
            case _ if path.is_dir():
                return ["--tmpfs", str(path)]
            case _:
                return ["--ro-bind", os.devnull, str(path)]  # mounted without devices, so opening it is refused

    def _descriptor_of(self, data: bytes) -> str:
        file = self._stack.enter_context(open(os.memfd_create("sandbox"), "w+b"))  # noqa: SIM115
        file.write(data)
        file.flush()
        file.seek(0)
        self.descriptors.append(file.fileno())
        return str(file.fileno())
