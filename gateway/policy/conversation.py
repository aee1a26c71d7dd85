"""What rules need from a request: the conversation so far, and the workspace that it names."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from gateway.policy.verdict import Passage
from gateway.wire.jsonio import compact
from gateway.wire.view import Block, ToolCall

_SOURCES: dict[str, Any] = {kind: kind for kind in ("system", "user", "assistant", "tool_call", "tool_result")}


def passages(blocks: Iterable[Block]) -> list[Passage]:
    return [Passage(_SOURCES[one.kind], one.text, one.label, one.call_id) for one in blocks if one.kind in _SOURCES]


def call_passage(call: ToolCall) -> Passage:
    text = call.arguments if isinstance(call.arguments, str) else compact(call.arguments)
    return Passage("tool_call", text, call.name, call.id)


def stated_workspace(blocks: Iterable[Block], patterns: Sequence[re.Pattern[str]]) -> str | None:
    """From the harness's opening text, never from a tool result."""
    for block in blocks:
        if block.kind in ("assistant", "tool_call", "tool_result"):
            break
        for pattern in patterns if block.kind in ("system", "user") else ():
            if (found := pattern.search(block.text)) and found["path"].startswith("/"):
                return os.path.normpath(found["path"].strip())
    return None
