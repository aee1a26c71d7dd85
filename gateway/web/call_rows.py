"""The rows of a call's page: readable, grouped by whether they are new, with the text that was searched for marked."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from gateway.analysis.detail import CallDetail, Piece, ReplyItem
from gateway.analysis.diff import RequestDiff
from gateway.analysis.plain_text import plain_text
from gateway.wire.jsonio import loads

_READ_BEFORE = "Read before"
_ROWS_OF_HISTORY = 200


@dataclass(slots=True)
class MarkedText:
    text: str  # as it is shown
    recorded: str
    match: tuple[int, int] | None = None


class BlockRow(NamedTuple):
    piece: Piece
    body: MarkedText
    is_new: bool


class BlockGroup(NamedTuple):
    name: str
    rows: list[BlockRow]
    shown: list[BlockRow]


class CallRows(NamedTuple):
    groups: list[BlockGroup]
    reply: list[tuple[ReplyItem, MarkedText]]
    error: MarkedText
    has_match: bool


def call_rows(call: CallDetail, changes: RequestDiff | None, find: str, whole: str, every_row: bool) -> CallRows:
    """`whole` is the number of a block that was asked for."""
    new = _new_blocks(call, changes)
    rows = [
        BlockRow(piece, _shown(piece["text"] or "", piece["part"] == "tool_calls"), piece["block"] in new)
        for piece in call["blocks"]
    ]
    reply = [(item, _shown(item["text"], item["kind"] == "tool_call")) for item in call["reply"] or []]
    error = _shown(call["error"] or "", is_json=False)
    searched = [row.body for row in rows if row.is_new]
    searched += [body for _, body in reply]
    searched += [error, *(row.body for row in rows if not row.is_new)]
    has_match = _mark_first(searched, find)
    groups = []
    for name, group in groupby(rows, _group_of):
        of_group = list(group)
        is_cut = name == _READ_BEFORE and not every_row
        groups.append(BlockGroup(name, of_group, _latest_and_wanted(of_group, whole) if is_cut else of_group))
    return CallRows(groups, reply, error, has_match)


def _latest_and_wanted(rows: list[BlockRow], whole: str) -> list[BlockRow]:
    """Late in a long session, all of the history would make a page of megabytes."""
    wanted = [row for row in rows[:-_ROWS_OF_HISTORY] if row.body.match or str(row.piece["block"]) == whole]
    return wanted + rows[-_ROWS_OF_HISTORY:]


def _new_blocks(call: CallDetail, changes: RequestDiff | None) -> set[int | None]:
    if changes is None:
        return {piece["block"] for piece in call["blocks"]}
    sections = (changes["tools"], changes["system"], changes["history"])
    return {change["new_block"] for section in sections for change in section["changes"]}


def _group_of(row: BlockRow) -> str:
    if row.piece["part"] == "tools":
        return "Tool schemas"
    return "New in this call" if row.is_new else _READ_BEFORE


def _shown(text: str, is_json: bool) -> MarkedText:
    if is_json:
        with suppress(ValueError):  # free-form or unfinished arguments
            return MarkedText(plain_text(loads(text)), text)
    return MarkedText(text, text)


def _mark_first(bodies: list[MarkedText], find: str) -> bool:
    if not find.split():
        return False
    pattern = re.compile(r"\s+".join(map(re.escape, find.split())), re.IGNORECASE)
    for body in bodies:
        for text in (body.text, body.recorded, _shown(body.recorded, is_json=True).text):
            if match := pattern.search(text):
                body.text = text
                body.match = match.span()
                return True
    return False
