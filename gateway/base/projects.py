"""The project and git branch that a folder belongs to, read from git's own files. No program is run."""

import getpass
import os
import re
from pathlib import Path, PureWindowsPath
from typing import NamedTuple


class Project(NamedTuple):
    name: str  # the same on each machine that has a clone under its usual name
    path: str


def project_at(folder: str) -> Project:
    """A subfolder or a worktree belongs to its repository. Any other folder, here or not, is a project of its own."""
    checkout = _checkout(folder)
    if checkout is None:
        return project_named(folder)
    git_folder = _git_folder(checkout)
    shared = _first_line(git_folder / "commondir")  # only a linked worktree has this file
    if not shared:
        return project_named(str(checkout))
    repository = Path(os.path.normpath(git_folder / shared))
    if repository.name.startswith("."):
        return project_named(str(repository.parent))
    return Project(repository.name.removesuffix(".git"), str(repository))  # a bare one


def project_named(folder: str) -> Project:
    """By the path alone, which may be another machine's."""
    path = folder.rstrip("/\\") or folder
    return Project(PureWindowsPath(path).name or path, path)  # this class splits at both kinds of slash


def branch_at(folder: str) -> str | None:
    """The branch that is checked out now."""
    head = _head(folder)
    return None if head == "HEAD" else head


def head_at(folder: str) -> str | None:
    """The branch, or `HEAD` when none is checked out. None if it cannot be told, as of another machine's folder."""
    return _head(folder) if os.path.isdir(folder) else None


def _head(folder: str) -> str | None:
    checkout = _checkout(folder)
    if checkout is None:
        return None
    head = _first_line(_git_folder(checkout) / "HEAD")
    if re.fullmatch(r"[0-9a-f]{40,64}", head):
        return "HEAD"
    reference = re.fullmatch(r"ref: refs/heads/([^.].*)", head)  # a reftable repository says `.invalid`
    return reference[1] if reference else None


def current_user() -> str | None:
    """GATEWAY_USER, or else the login name."""
    try:
        return os.environ.get("GATEWAY_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None


def _checkout(folder: str) -> Path | None:
    """A repository at the home folder holds dotfiles, and not every project below it."""
    if not os.path.isabs(folder):
        return None
    start = Path(os.path.normpath(folder))
    home = Path(os.path.expanduser("~"))
    for candidate in (start, *start.parents):
        if candidate == home and candidate != start:
            return None
        if os.path.exists(candidate / ".git"):
            return candidate
    return None


def _git_folder(checkout: Path) -> Path:
    pointer = _first_line(checkout / ".git")
    if pointer.startswith("gitdir:"):
        return checkout / pointer.removeprefix("gitdir:").strip()
    return checkout / ".git"


def _first_line(path: Path) -> str:
    if not os.path.isfile(path):  # a pipe would never answer
        return ""
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            return file.readline(4096).strip()
    except OSError:
        return ""
