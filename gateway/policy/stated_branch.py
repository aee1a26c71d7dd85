"""Which git branch a conversation says that its workspace is on."""

import re
from collections.abc import Sequence

from gateway.policy.verdict import Origin, Passage

_STATED = re.compile(r"^\W{0,4}(?:current|git|current git) branch: *(\S+)", re.IGNORECASE | re.MULTILINE)
_CHANGES_BRANCH = re.compile(r"\b(?:git|gh|glab)\b[^;&|\n]{0,200}\b(?:checkout|switch|branch -[mM])\b")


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
