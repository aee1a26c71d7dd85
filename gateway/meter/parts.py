"""Tokens by part: local counts, scaled to the provider's total."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

PREAMBLE = ("system", "tools", "wrappers")
PARTS = (*PREAMBLE, "user", "assistant", "reasoning", "tool_calls", "tool_results", "media", "unseen")
_PLAUSIBLE_SCALE = (0.7, 1.6)  # other tokenisers against o200k, on text


class Segment(NamedTuple):
    part: str
    source: str  # "wrapper", "instructions", "skill", "server" or ""
    label: str
    tokens: int


@dataclass(slots=True)
class Counted:
    """A block's counts, which is all that is kept of it in memory."""

    hash: bytes
    kind: str
    label: str
    server: str
    segments: tuple[Segment, ...]
    is_conversation: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_conversation = any(segment.part not in PREAMBLE for segment in self.segments)

    @property
    def tokens(self) -> int:
        return sum(segment.tokens for segment in self.segments)


def add_up(blocks: Iterable[Counted]) -> dict[str, int]:
    totals = dict.fromkeys(PARTS, 0)
    for block in blocks:
        for segment in block.segments:
            totals[segment.part] += segment.tokens
    return totals


def reconcile(
    local: Mapping[str, int], prompt: int, total: int, scale_if_hidden: float | None, known: Mapping[str, int] = {}
) -> dict[str, int]:
    """Scale local counts to `prompt`, the provider's count of this body; the rest of `total` is unseen.

    When the prompt holds more than the body shows, the body is scaled by `scale_if_hidden` instead.
    `known` parts keep the size that an earlier call gave them, so an unchanged preamble does not drift.
    """
    counted = sum(local.values())
    rest = counted - sum(local[part] for part in known)
    fixed = sum(known.values())
    if known and rest and 0.5 <= (min(prompt, total) - fixed) / rest <= 2.5:
        others = {**local, **dict.fromkeys(known, 0)}
        return reconcile(others, prompt - fixed, total - fixed, scale_if_hidden) | dict(known)
    prompt = min(prompt, total)
    if scale_if_hidden is not None and counted * scale_if_hidden < prompt:
        prompt = round(counted * scale_if_hidden)
    weights: dict[str, float] = dict(local)
    text = counted - local["media"]
    if local["media"] and text:
        # Media estimates are far looser than text counts, so they take what text cannot plausibly explain.
        low, high = _PLAUSIBLE_SCALE
        if not low <= prompt / counted <= high and prompt > text:
            weights["media"] = prompt - text
    parts = apportion(prompt, weights) if counted else dict.fromkeys(PARTS, 0)
    parts["unseen"] += total - sum(parts.values())
    return parts


def apportion[Key](total: int, weights: Mapping[Key, float]) -> dict[Key, int]:
    """Whole shares that sum exactly to `total`, by largest remainder. All zero if no weight is above zero."""
    whole = sum(weights.values())
    if whole <= 0:
        return dict.fromkeys(weights, 0)
    exact = {key: total * weight / whole for key, weight in weights.items()}
    shares = {key: int(value) for key, value in exact.items()}
    ranked = sorted((key for key in exact if weights[key] > 0), key=lambda key: shares[key] - exact[key])
    for key in ranked[: max(0, total - sum(shares.values()))]:
        shares[key] += 1
    shares[max(shares, key=shares.__getitem__)] += total - sum(shares.values())  # float error on huge totals
    return shares
