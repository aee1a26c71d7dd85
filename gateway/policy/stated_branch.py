"""Which git branch a conversation says that its workspace is on."""

import re
from collections.abc import Sequence

from gateway.policy.transcript import Transcript
from gateway.policy.verdict import Origin, Passage

_STATED = re.compile(r"^\W{0,4}(?:current|git|current git) branch: *(\S+)", re.IGNORECASE | re.MULTILINE)
_CHANGES_BRANCH = re.compile(r"\b(?:git|gh|glab)\b[^;&|\n]{0,200}\b(?:checkout|switch|branch -[mM])\b")


class _StatedBranch:
    """A digest of the transcript."""

    def __init__(self) -> None:
        self.branch: str | None = None
        self._is_opening = True

    def add(self, passage: Passage) -> None:
        if passage.is_call:
            self._is_opening = False
            if self.branch and _CHANGES_BRANCH.search(passage.text):
                self.branch = None
        elif self._is_opening and self.branch is None and passage.origin is Origin.HARNESS:
            stated = _STATED.search(passage.text)
            self.branch = stated[1] if stated else None


def stated_branch(history: Sequence[Passage]) -> str | None:
    """From the harness's opening text, unless a call since then may have changed it."""
    return Transcript.of(history).digest(_StatedBranch, _StatedBranch).branch
