"""Whether a call's target came from the user or from something that the agent read."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gateway.policy.actions import Fetch
from gateway.policy.verdict import Passage

if TYPE_CHECKING:
    from gateway.policy.tools import Use


def has_untrusted(history: Sequence[Passage]) -> bool:
    return any(passage.source == "tool_result" for passage in history)


def untrusted_target(use: "Use", history: Sequence[Passage]) -> str | None:
    for url in (action.url for action in use.actions if isinstance(action, Fetch)):
        sources = {passage.source for passage in history if url in passage.text}
        if "tool_result" in sources and not sources & {"user", "system"}:
            return f"{url} came from a tool result"
    return None
