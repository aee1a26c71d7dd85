"""Giving the provider its own history back, where the harness has only the stand-ins of denied calls."""

import re
import sqlite3

from gateway.guard.call import Call
from gateway.guard.stand_ins import MARKER, NOTICE, same_id
from gateway.record.exchange import Stop
from gateway.store.edits import Denial, Edits
from gateway.wire.jsonio import Path, dig
from gateway.wire.protocol import Protocol
from gateway.wire.results import exchanges
from gateway.wire.view import Block, Request

_TOKEN = re.compile(MARKER + r"([0-9a-f]{32})")
_SEARCHED = 4000  # characters at the start of a call or a result that may hold a token


class Restore:
    """It runs with no policy too: a denial outlives the policy that made it."""

    def __init__(self, edits: Edits) -> None:
        self._edits = edits

    def request(self, call: Call) -> None:
        if not (call.signs.stand_in or call.signs.provider_history):
            return
        request = call.view_if_readable()
        if request is None:
            return
        try:
            call.restored = restore(request, call.exchange.protocol, self._edits)
        except sqlite3.Error as error:
            if call.signs.stand_in:
                raise Stop(503, f"cannot read the stored edits of this conversation: {error}") from None
        if call.restored:
            call.changed_by("the guard")


def restore(request: Request, protocol: Protocol, edits: Edits) -> set[Path]:
    """Put each original call back, with the refusal as its error. Returns the paths of the calls and results."""
    pairs = exchanges(request.blocks)
    # Parallel calls may share an id. Where a token marks the denied one's result, the id alone marks no other.
    marked_ids = {results[0].call_id for call, results in pairs if call is None and _quoted_denial(results, edits)}
    restored_calls: set[Path] = set()
    denials: dict[Path, Denial] = {}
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
            protocol.holding.restore(dig(request.body, *call.path), denial.original)
            restored_calls.add(call.path)
        denials |= {block.result_path: denial for block in results}
    return restored_calls | _refuse_results(request, protocol, denials)


def _refuse_results(request: Request, protocol: Protocol, denials: dict[Path, Denial]) -> set[Path]:
    """Returns the results' paths, which a note that is added after an earlier one moves down."""
    paths = set()
    notes_added = 0
    for path, denial in sorted(denials.items()):
        if notes_added:
            path = (*path[:-1], int(path[-1]) + notes_added)
        paths.add(path)
        note = protocol.holding.refuse(request, path, denial.original, denial.refusal)
        if note:
            dig(request.body, *path[:-1]).insert(int(path[-1]) + 1, note)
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
