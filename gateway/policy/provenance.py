"""Whether a call's target came from the user or from something that the agent read.

The wording of what was read plays no part: only where the target's text stands in the conversation.
"""

from collections.abc import Callable, Sequence

from gateway.policy.actions import Place
from gateway.policy.sources import Mention, Sources, is_untrusted
from gateway.policy.targets import CallTarget, targets
from gateway.policy.tools import Use
from gateway.policy.verdict import Passage

_MOST_TARGETS = 200  # each costs a search of the conversation
_NOTHING_BENEATH = r"(?!/?[\w@~]|[-.:]\w|/\.\w)"


def has_untrusted(history: Sequence[Passage]) -> bool:
    return any(map(is_untrusted, history))


def untrusted_target(use: Use, read_history: Callable[[], Sequence[Passage]], place: Place | None = None) -> str | None:
    """Evidence for people, or None. Files are judged only where `place` tells what is outside the workspace."""
    aims = targets(use, place)
    if not aims:
        return None
    history = read_history()
    if not has_untrusted(history):
        return None
    if len(aims) > _MOST_TARGETS:
        return f"the call has {len(aims)} targets, too many to trace"
    sources = Sources(history)
    for target in aims:
        if origin := _origin(target, sources):
            return f"{target.spellings[0]} came from the result of {origin.tool or 'a tool'}, not from the user"
    return None


def _origin(target: CallTarget, sources: Sources) -> Passage | None:
    mentions = [Mention(spelling) for spelling in target.spellings]
    if any(map(sources.from_user, mentions)):
        return None
    if target.within.strip() and sources.from_user(Mention(target.within, _NOTHING_BENEATH)):
        return None
    if target.kind == "place":
        return next((passage for mention in mentions for passage in sources.results_with(mention)), None)
    prose, field = sources.classify(mentions[0])
    return None if field and target.kind == "party" else prose
