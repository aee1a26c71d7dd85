"""Giving the provider its own history back, where the harness has only the stand-ins of denied calls."""

import re
import sqlite3
from dataclasses import replace
from typing import NamedTuple

from gateway.guard.call import Call
from gateway.guard.stand_ins import MARKER, NOTICE, same_id
from gateway.record.exchange import Stop
from gateway.store.edits import Denial, Edits
from gateway.wire.draft import Draft
from gateway.wire.jsonio import Path
from gateway.wire.protocol import Protocol
from gateway.wire.results import exchanges
from gateway.wire.view import Block, Request

_TOKEN = re.compile(MARKER + r"([0-9a-f]{32})")
_SEARCHED = 4000  # characters at the start of a call or a result that may hold a token


class Restore:
    """It runs with no policy too: a denial outlives the policy that made it."""

    def __init__(self, edits: Edits) -> None:
        self._edits = edits

    async def request(self, call: Call) -> None:
        if call.signs.stand_in or call.signs.provider_history:
            await call.load_view()
            self.apply(call)

    def apply(self, call: Call) -> None:
        request = call.view_if_readable()
        if request is None:
            return
        try:
            denied = find_denied(request, self._edits)
        except sqlite3.Error as error:
            if call.signs.stand_in:
                raise Stop(503, f"cannot read the stored edits of this conversation: {error}") from None
            return
        if denied.calls or denied.results:
            call.restored = restore(request, denied, call.edit("the guard"), call.exchange.protocol)


class DeniedParts(NamedTuple):
    """Where a request has stand-ins and their results, and the denial behind each."""

    calls: dict[Path, Denial]
    results: dict[Path, Denial]


def find_denied(request: Request, edits: Edits) -> DeniedParts:
    pairs = exchanges(request.blocks)
    # Parallel calls may share an id. Where a token marks the denied one's result, the id alone marks no other.
    marked_ids = {results[0].call_id for call, results in pairs if call is None and _quoted_denial(results, edits)}
    denied = DeniedParts({}, {})
    for call, results in pairs:
        if call:
            denial = _denial_behind(call, edits)
        elif results[0].call_id in marked_ids:
            denial = _quoted_denial(results, edits)
        else:
            denial = edits.by_call_id(results[0].call_id)
        if denial is None:
            continue
        if call:
            denied.calls[call.path] = denial
        for block in results:
            denied.results[block.result_path] = denial
    return denied


def restore(request: Request, denied: DeniedParts, draft: Draft, protocol: Protocol) -> set[Path]:
    """Put each original call back, with the refusal as its error. Returns the paths of the calls and results.

    A note that is added after one result moves the later ones down.
    """
    for path, denial in denied.calls.items():
        protocol.holding.restore(draft.open(path), denial.original)
    drafted = replace(request, body=draft.body)
    paths = set(denied.calls)
    notes_added = 0
    for path, denial in sorted(denied.results.items()):
        if notes_added:
            path = (*path[:-1], int(path[-1]) + notes_added)
        paths.add(path)
        draft.open(path)
        note = protocol.holding.refuse(drafted, path, denial.original, denial.refusal)
        if note:
            draft.holder_of(path).insert(int(path[-1]) + 1, note)
            notes_added += 1
    return paths


def _denial_behind(call: Block, edits: Edits) -> Denial | None:
    """The denied call that a call stands in for, if it is a stand-in."""
    text = call.text[:_SEARCHED]
    token = _TOKEN.search(f"{call.label} {text}")
    denial = edits.by_token(token[1]) if token else None
    # Some harnesses change ids. A call that only quotes a token, as in a search of a log, lacks the rest of a stand-in.
    if denial and (same_id(denial.call_id, call.call_id) or NOTICE in text):
        return denial
    return None


def _quoted_denial(results: list[Block], edits: Edits) -> Denial | None:
    """The denied call whose token a result shows, for a result whose call the provider holds."""
    token = _TOKEN.search(" ".join(block.text[:_SEARCHED] for block in results))
    denial = edits.by_token(token[1]) if token else None
    if denial and same_id(denial.call_id, results[0].call_id):
        return denial
    return None
