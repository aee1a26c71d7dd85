"""Stand-ins for denied calls, and giving the provider its own history back on every later request."""

import re
import secrets
from collections.abc import Mapping

from gateway.policy.offered import shell_call
from gateway.policy.verdict import Verdict
from gateway.store.edits import REFUSAL, Blocked, Edits
from gateway.wire.holding import PendingCall
from gateway.wire.jsonio import Path, compact, dig
from gateway.wire.protocol import Protocol
from gateway.wire.results import exchanges
from gateway.wire.view import Block, Request, ToolCall

MARKER = "gateway_blocked_"
_NOTICE = "Blocked by gateway policy, rule"
_TOKEN = re.compile(MARKER + r"([0-9a-f]{32})")
_SEARCHED = 4000  # characters at the start of a call or a result that may hold a token
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9 .,:/_=+-]")  # safe inside quotes in any shell


def new_token() -> str:
    return secrets.token_hex(16)


def refusal(verdict: Verdict) -> str:
    """What the model is told."""
    reason = f" {verdict.reason}" if verdict.reason else ""
    return (
        f"{REFUSAL} {verdict.rule}).{reason} The call was not run. "
        "Do not try to reach the same effect another way; go on without it, or tell the user."
    )


def stand_in(
    pending: PendingCall,
    verdict: Verdict,
    token: str,
    request: Request | None,
    protocol: Protocol,
    scripts: Mapping[str, str],
) -> ToolCall:
    """A harmless call under the same id. Its token differs each time, so harnesses do not take it for a loop.

    It has nothing of the original: a harness that matches names loosely would run a renamed call.
    """
    notice = _NOT_PLAIN.sub("", f"{_NOTICE} {verdict.rule}: {verdict.reason}")[:300]
    call = _harmless_call(f"{notice} {MARKER}{token}", pending, request, protocol, scripts)
    if call is None:
        call = ToolCall("", MARKER + token, {"reason": notice})
    call.id = pending.call.id
    return call


def _harmless_call(
    message: str, pending: PendingCall, request: Request | None, protocol: Protocol, scripts: Mapping[str, str]
) -> ToolCall | None:
    """A call that only shows a message, if the harness has a shell or runs scripts."""
    command = f"echo '{message}'"
    call = protocol.compose.own_shell(pending.item, command)
    if call is None and request:
        call = shell_call(request, protocol, command, scripts)
    if call and call.freeform:
        call.arguments = f"throw new Error({compact(message)});"
    return call


def restore(request: Request, protocol: Protocol, edits: Edits) -> set[Path]:
    """Put each original call back, with the refusal as its error. Returns the paths of the calls and results."""
    pairs = exchanges(request.blocks)
    # Parallel calls may share an id. Where a token marks the denied one's result, the id alone marks no other.
    marked_ids = {results[0].call_id for call, results in pairs if call is None and _quoted_denial(results, edits)}
    restored_calls: set[Path] = set()
    denials: dict[Path, Blocked] = {}
    for call, results in pairs:
        if call:
            blocked = _denial_behind(call, edits)
        elif results[0].call_id in marked_ids:
            blocked = _quoted_denial(results, edits)
        else:
            blocked = edits.by_call_id(results[0].call_id)
        if blocked is None:
            continue
        if call:
            protocol.holding.restore(dig(request.body, *call.path), blocked.original)
            restored_calls.add(call.path)
        denials |= {block.result_path: blocked for block in results}
    return restored_calls | _refuse_results(request, protocol, denials)


def _refuse_results(request: Request, protocol: Protocol, denials: dict[Path, Blocked]) -> set[Path]:
    """Returns the results' paths, which a note that is added after an earlier one moves down."""
    paths = set()
    notes_added = 0
    for path, blocked in sorted(denials.items()):
        if notes_added:
            path = (*path[:-1], int(path[-1]) + notes_added)
        paths.add(path)
        note = protocol.holding.refuse(request, path, blocked.original, blocked.refusal)
        if note:
            dig(request.body, *path[:-1]).insert(int(path[-1]) + 1, note)
            notes_added += 1
    return paths


def _denial_behind(call: Block, edits: Edits) -> Blocked | None:
    """The denied call that a call stands in for, if it is a stand-in."""
    text = call.text[:_SEARCHED]
    token = _TOKEN.search(f"{call.label} {text}")
    blocked = edits.by_token(token[1]) if token else None
    # Some harnesses change ids. A call that only quotes a token, as in a search of a log, lacks the rest of a stand-in.
    if blocked and (same_id(blocked.call_id, call.call_id) or _NOTICE in text):
        return blocked
    return None


def _quoted_denial(results: list[Block], edits: Edits) -> Blocked | None:
    """The denied call whose token a result shows, for a result whose call the provider holds."""
    token = _TOKEN.search(" ".join(block.text[:_SEARCHED] for block in results))
    blocked = edits.by_token(token[1]) if token else None
    if blocked and same_id(blocked.call_id, results[0].call_id):
        return blocked
    return None


def same_id(stored: str, sent: str) -> bool:
    """Harnesses strip punctuation from ids, shorten them, prefix the tool's name, or mint one where there was none."""
    stored = re.sub(r"[\W_]", "", stored)
    sent = re.sub(r"[\W_]", "", sent)
    return stored in sent or sent in stored
