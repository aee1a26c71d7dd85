"""The bubblewrap command that makes a sandbox."""

from collections.abc import Sequence
from pathlib import Path


def wrap(command: Sequence[str], workspace: Path) -> list[str]:
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--bind", str(workspace), str(workspace)]
    return ["bwrap", "--unshare-user", "--unshare-pid", "--cap-drop", "ALL", *mounts, "--", *command]
