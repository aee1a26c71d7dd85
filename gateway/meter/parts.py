"""Tokens by part: each block is split and counted once, and the counts are then scaled to the provider's total."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from gateway.meter.dialect import Dialect, Span
from gateway.meter.tokens import Counter
from gateway.wire import media
from gateway.wire.view import Block

PREAMBLE = ("system", "tools", "wrappers")
PARTS = (*PREAMBLE, "user", "assistant", "reasoning", "tool_calls", "tool_results", "media", "unseen")
_PART_OF = {"tool": "tools", "tool_call": "tool_calls", "tool_result": "tool_results"}
_FRAMING = 3  # tokens that mark where a message or a call begins and ends
# Encrypted reasoning: base64 of about four bytes a token, behind a header of a few hundred characters.
_SEALED_HEADER, _SEALED_PER_TOKEN = 600, 5.3
_PLAUSIBLE_SCALE = (0.7, 1.6)  # other tokenisers against o200k, on text


class Segment(NamedTuple):
    part: str
    source: str  # "wrapper", "instructions", "server" or ""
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


def fingerprint(block: Block, content: bytes, context: str) -> bytes:
    """`context` names whatever else decides the block's counts: the harness and the vendor."""
    digest = hashlib.sha256(f"{context}\0{block.kind}\0{block.namespace}\0{block.label}\0".encode(errors="replace"))
    digest.update(content)
    return digest.digest()[:16]


def segments(block: Block, counter: Counter, dialect: Dialect, vendor: str) -> tuple[Segment, ...]:
    if block.kind == "deferred_tool":
        return ()
    if block.media:
        return (Segment("media", "", "", media.tokens(block.media, vendor)),)
    part = _PART_OF.get(block.kind, block.kind)
    found: dict[tuple[str, str, str], int] = {}
    pieces = split(block, dialect) if block.kind in ("system", "user") else [((part, "", ""), block.text)]
    for key, text in pieces:
        found[key] = found.get(key, 0) + counter.count(text)
    first = next(iter(found), (part, "", ""))
    framing = {"tool": 0, "tool_call": _FRAMING + counter.count(block.label)}.get(block.kind, _FRAMING)
    found[first] = found.get(first, 0) + framing
    if (sealed := round((block.opaque - _SEALED_HEADER) / _SEALED_PER_TOKEN)) > 0:
        key = ("reasoning" if block.kind == "tool_call" else part, "", "")
        found[key] = found.get(key, 0) + sealed
    return tuple(Segment(*key, tokens) for key, tokens in found.items())


def split(block: Block, dialect: Dialect) -> list[tuple[tuple[str, str, str], str]]:
    """A system or user block's text, cut into (part, source, label) pieces."""
    text = block.text
    harness_part = "system" if block.kind == "system" else "wrappers"
    plain = (str(block.kind), "", "")
    if block.kind == "user" and block.hint and dialect.user_hint and not dialect.user_hint.match(block.hint):
        plain = ("wrappers", "wrapper", block.hint)
    # Later layers are painted over earlier ones: an instruction file usually lies inside a wrapper.
    layers: list[tuple[str, Iterable[Span]]] = [
        ("wrapper", [*dialect.wrappers, *(dialect.tagged() if "</" in text else ())]),
        ("server", dialect.server_notes),
        ("instructions", dialect.instructions),
    ]
    spans = [
        (start, end, (harness_part, source, label))
        for source, rules in layers
        for rule in rules
        if block.kind in rule.within
        for start, end, label in rule.find(text)
    ][:500]
    cuts = sorted({0, len(text), *(edge for start, end, _ in spans for edge in (start, end))})
    pieces: list[tuple[tuple[str, str, str], str]] = []
    for left, right in pairwise(cuts):
        key = next((key for start, end, key in reversed(spans) if start <= left < end), plain)
        if spans and key == plain and text[left:right].isspace():
            continue
        pieces.append((key, text[left:right]))
    return pieces


def typed_text(block: Block, dialect: Dialect) -> str:
    """What the user wrote in a block, without the harness's wrappers."""
    return "".join(text for (part, _, _), text in split(block, dialect) if part == "user").strip()


def add_up(blocks: Iterable[Counted]) -> dict[str, int]:
    totals = dict.fromkeys(PARTS, 0)
    for block in blocks:
        for segment in block.segments:
            totals[segment.part] += segment.tokens
    return totals


def reconcile(local: Mapping[str, int], prompt: int, total: int, scale_if_hidden: float | None) -> dict[str, int]:
    """Scale local counts to `prompt`, the provider's count of this body; the rest of `total` is unseen.

    When the prompt holds more than the body shows, the body is scaled by `scale_if_hidden` instead.
    """
    counted = sum(local.values())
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
