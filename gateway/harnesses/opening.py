"""What a conversation's opening says of its session: the folder, the git branch and the owner's first prompt."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from gateway.meter import counting
from gateway.meter.dialect import Dialect
from gateway.policy.windows.paths import DRIVE
from gateway.wire.view import Block

_SEARCHED_USER_BLOCKS = 32


def stated_workspace(blocks: Iterable[Block], patterns: Sequence[re.Pattern[str]]) -> str | None:
    for match in _statements(blocks, patterns):
        if DRIVE.match(match["path"]):
            return match["path"].strip()
        if match["path"].startswith("/"):
            return os.path.normpath(match["path"].strip())
    return None


def stated_branch(blocks: Iterable[Block], patterns: Sequence[re.Pattern[str]]) -> str | None:
    for match in _statements(blocks, patterns):
        if match["branch"] != "HEAD":  # git's word for no branch
            return match["branch"]
    return None


def first_prompt(blocks: Iterable[Block], dialect: Dialect) -> str | None:
    """Not the harness's wrappers, a command to it, or what it only passes on, such as a summary or an attached file."""
    from_user = (block for block in blocks if block.kind == "user" and not block.call_id)
    for block in islice(from_user, _SEARCHED_USER_BLOCKS):
        pieces = counting.split(block, dialect, by_author=True)
        typed = "".join(text for (part, _, _), text in pieces if part == "user")
        if prompt := dialect.without_commands(typed).strip():
            return prompt
    return None


def _statements(blocks: Iterable[Block], patterns: Sequence[re.Pattern[str]]) -> Iterator[re.Match[str]]:
    """From the harness's opening text, never from a tool result."""
    for block in blocks:
        if block.kind in ("assistant", "tool_call", "tool_result"):
            return
        if block.kind in ("system", "user"):
            yield from filter(None, (pattern.search(block.text) for pattern in patterns))
