"""Splitting a block into its parts and counting each. Done once for each distinct block."""

import hashlib
from collections.abc import Iterable
from itertools import pairwise

from gateway.meter.dialect import Dialect, Span
from gateway.meter.parts import Segment
from gateway.meter.tokens import Counter
from gateway.wire import media
from gateway.wire.view import Block

_PART_OF = {"tool": "tools", "tool_call": "tool_calls", "tool_result": "tool_results"}
_MIXED = ("system", "user", "tool_result")  # kinds of block in which a harness puts text of its own
_FRAMING = 3  # tokens that mark where a message or a call begins and ends
# Encrypted reasoning: base64 of about four bytes a token, behind a header of a few hundred characters.
_SEALED_HEADER = 600
_SEALED_PER_TOKEN = 5.3

type PieceKey = tuple[str, str, str]  # a segment's part, source and label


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
    counts: dict[PieceKey, int] = {}
    if block.kind == "tool_result":
        counts[part, "", ""] = 0  # it stays a result, even if the harness wrote all of it
    pieces = split(block, dialect) if block.kind in _MIXED else [((part, "", ""), block.text)]
    for key, text in pieces:
        counts[key] = counts.get(key, 0) + counter.count(text)
    first = next(iter(counts), (part, "", ""))
    framing = {"tool": 0, "tool_call": _FRAMING + counter.count(block.label)}.get(block.kind, _FRAMING)
    counts[first] = counts.get(first, 0) + framing
    if (sealed := round((block.opaque - _SEALED_HEADER) / _SEALED_PER_TOKEN)) > 0:
        key = ("reasoning" if block.kind == "tool_call" else part, "", "")
        counts[key] = counts.get(key, 0) + sealed
    return tuple(Segment(*key, tokens) for key, tokens in counts.items())


def split(block: Block, dialect: Dialect, by_author: bool = False) -> list[tuple[PieceKey, str]]:
    """A block's text, cut into (part, source, label) pieces.

    Any tool can print a harness's markers, so the pieces of a result serve the bill and never say who wrote them.
    With `by_author`, what the harness only passes on is set apart too, under the sources "model" and "tool".
    """
    text = block.text
    harness_part = "system" if block.kind == "system" else "wrappers"
    plain = (_PART_OF.get(block.kind, block.kind), "", "")
    if block.kind == "user" and block.hint and dialect.user_hint and not dialect.user_hint.match(block.hint):
        plain = ("wrappers", "wrapper", block.hint)
    # Later layers are painted over earlier ones: an instruction file usually lies inside a wrapper.
    layers: list[tuple[str, Iterable[Span]]] = [
        ("wrapper", [*dialect.wrappers, *(dialect.tagged if "</" in text else ())]),
        ("server", dialect.server_notes),
        ("instructions", dialect.instructions),
        ("skill", dialect.skills),
        ("skill_entry", dialect.skill_entries),
    ]
    if by_author:
        layers += [("model", dialect.model_text), ("tool", dialect.tool_text)]
    spans = [
        (start, end, (harness_part, source, label))
        for source, rules in layers
        for rule in rules
        if block.kind in rule.within
        for start, end, label in rule.find(text)
    ][:500]
    cuts = sorted({0, len(text), *(edge for start, end, _ in spans for edge in (start, end))})
    pieces: list[tuple[PieceKey, str]] = []
    for left, right in pairwise(cuts):
        key = next((key for start, end, key in reversed(spans) if start <= left < end), plain)
        if spans and key == plain and text[left:right].isspace():
            continue
        pieces.append((key, text[left:right]))
    return pieces


def typed_text(block: Block, dialect: Dialect) -> str:
    """What the user wrote in a block, without the harness's wrappers."""
    return "".join(text for (part, _, _), text in split(block, dialect) if part == "user").strip()
