"""A script: enter a seal's namespaces and become a command. It runs without site-packages, and imports little."""

import _signal as signal  # type: ignore[import-not-found]  # `signal` imports enum, which is slow
import os
import sys

_CANNOT_SEAL = 125


def _give_up_the_network() -> None:
    """In a further user namespace, no capability reaches the routes and rules: not even those that root keeps."""
    user = os.geteuid()
    group = os.getegid()
    os.unshare(os.CLONE_NEWUSER)
    for name, text in (("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _enter(user: str, net: str, *command: str) -> None:
    try:
        for descriptor, kind in ((int(user), os.CLONE_NEWUSER), (int(net), os.CLONE_NEWNET)):
            os.setns(descriptor, kind)
            os.close(descriptor)
        _give_up_the_network()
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
    _enter(*sys.argv[1:])
