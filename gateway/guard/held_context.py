"""What a person needs in order to judge a held call, besides the call itself."""

from collections.abc import Iterator, Sequence
from itertools import islice

from gateway.base.prompts import unquoted
from gateway.base.redact import redact_text
from gateway.guard.events import ToolUse
from gateway.policy.actions import UNRESOLVED
from gateway.policy.intent.mentions import Mention
from gateway.policy.intent.sources import Sources
from gateway.policy.intent.steps import steps_of
from gateway.policy.intent.targets import targets
from gateway.policy.stated_branch import stated_branch
from gateway.policy.verdict import Origin, Passage, UnknownHistory
from gateway.store.approvals import HeldContext, TracedTarget
from gateway.wire.view import item_text

_MESSAGES = 3
_MESSAGE_ENDS = 1000  # characters kept at each end of a long message
_MOST_TRACED = 200
_MOST_SHOWN = 8
_LONGEST_TARGET = 300


def context_of(use: ToolUse, keep_bodies: bool) -> HeldContext:
    """Redacted. It reads the history, so it is not for the event loop."""
    history: Sequence[Passage]
    try:
        history = use.history
    except UnknownHistory:
        history = ()
    branch = use.situation.branch() or stated_branch(history)
    return HeldContext(
        harness=_harness(use),
        branch=branch and redact_text(branch, use.credentials()),
        requests=_requests(history, use.credentials()) if keep_bodies else None,
        targets=_traced_targets(use, history) if history else [],
    )


def _harness(use: ToolUse) -> str | None:
    if use.call is None:
        return None
    use.call.view_if_readable()  # reading the request recognises its harness
    reading = use.call.exchange.reading
    return reading.harness if reading else None


def _requests(history: Sequence[Passage], credentials: list[str]) -> list[str]:
    messages = [passage.text for passage in history if passage.origin is Origin.OWNER and passage.text.strip()]
    return [_ends(redact_text(unquoted(message).strip(), credentials)) for message in messages[-_MESSAGES:]]


def _ends(message: str) -> str:
    left_out = len(message) - 2 * _MESSAGE_ENDS
    if left_out <= 0:
        return message
    return f"{message[:_MESSAGE_ENDS]}\n[{left_out:,} characters left out]\n{message[-_MESSAGE_ENDS:]}"


def _traced_targets(use: ToolUse, history: Sequence[Passage]) -> list[TracedTarget]:
    """Those from untrusted text come first, so that they are among the few that are shown."""
    sources = Sources.of(history)
    said = "\n".join(passage.text.lower() for passage in history if passage.origin is Origin.OWNER)
    credentials = use.credentials()
    # A target may be in lower case, which hides a key's shape. So only one that the redacted call shows is kept.
    shown = redact_text(item_text(use.tool), credentials).lower()
    traced: dict[str, TracedTarget] = {}
    for spellings in islice(_spellings_of_targets(use), _MOST_TRACED):
        if name := next((spelling for spelling in spellings if spelling.lower() in shown), None):
            origin, is_untrusted = _origin([Mention(spelling) for spelling in spellings], said, sources)
            traced[name] = TracedTarget(target=name, origin=redact_text(origin, credentials), untrusted=is_untrusted)
    return sorted(traced.values(), key=lambda target: not target["untrusted"])[:_MOST_SHOWN]


def _origin(mentions: list[Mention], said: str, sources: Sources) -> tuple[str, bool]:
    """In words, and whether it is untrusted text."""
    if any(mention.within(said) for mention in mentions):
        return "is in your words", False
    if any(map(sources.is_trusted, mentions)):
        return "is in the agent's instructions", False
    if source := next((source for mention in mentions for source in sources.holding(mention)), None):
        return f"came from {source}, not from you", True
    return "is not in anything that the agent was given", False


def _spellings_of_targets(use: ToolUse) -> Iterator[tuple[str, ...]]:
    """Hosts, recipients and outside paths, or else whatever a step with an effect names."""
    place = use.situation.place
    for inner in use.policy.uses(use.tool, use.situation):
        for step in steps_of(inner, place):
            if aims := targets(step, inner, place):
                yield from (aim.spellings for aim in aims)
            elif step.effects:
                names = [(name, name.removeprefix(place.workspace.lower() + "/")) for name in step.targets]
                yield from (spellings for spellings in names if all(map(_is_a_name, spellings)))


def _is_a_name(text: str) -> bool:
    return bool(text.strip()) and len(text) <= _LONGEST_TARGET and UNRESOLVED not in text
