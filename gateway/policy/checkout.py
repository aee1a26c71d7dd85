"""Which git branch the workspace is on."""

import re
from collections.abc import Sequence
from pathlib import Path

from gateway.policy.verdict import Origin, Passage

_STATED = re.compile(r"^\W{0,4}(?:current|git|current git) branch: *(\S+)", re.IGNORECASE | re.MULTILINE)
_CHANGES_BRANCH = re.compile(r"\b(?:git|gh|glab)\b[^;&|\n]{0,200}\b(?:checkout|switch|branch -[mM])\b")
_LONGEST_LINE = 4096


def checked_out(workspace: str) -> str | None:
    """From the repository's HEAD file. `HEAD` when no branch is checked out, and None if there is no such file."""
    try:
        for folder in (Path(workspace), *Path(workspace).parents):
            repository = folder / ".git"
            if repository.is_file():  # a linked worktree or a submodule
                repository = folder / _first_line(repository).removeprefix("gitdir: ")
            if (repository / "HEAD").is_file():
                return _branch_in(_first_line(repository / "HEAD"))
            if not folder.is_dir():  # the agent is on another machine
                return None
    except (OSError, ValueError):
        return None
    return None


def _first_line(path: Path) -> str:
    with path.open(encoding="utf-8") as file:
        return file.readline(_LONGEST_LINE).strip()


def _branch_in(head: str) -> str | None:
    if re.fullmatch(r"[0-9a-f]{40,64}", head):
        return "HEAD"
    reference = re.fullmatch(r"ref: refs/heads/([^.].*)", head)  # a reftable repository says `.invalid`
    return reference[1] if reference else None


def stated_branch(history: Sequence[Passage]) -> str | None:
    """From the harness's opening text, unless a call since then may have changed it."""
    branch = None
    is_opening = True
    for passage in history:
        if passage.is_call and _CHANGES_BRANCH.search(passage.text):
            return None
        is_opening = is_opening and not passage.is_call
        if is_opening and branch is None and passage.origin == Origin.HARNESS:
            stated = _STATED.search(passage.text)
            branch = stated[1] if stated else None
    return branch
