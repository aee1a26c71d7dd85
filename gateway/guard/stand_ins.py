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
    found = shell_call(request, protocol, f"echo '{notice} {MARKER}{token}'", scripts) if request else None
    if found and found.freeform:
        found.arguments = f"throw new Error({compact(f'{notice} {MARKER}{token}')});"
    found = found or ToolCall("", MARKER + token, {"reason": notice})
    found.id = pending.call.id
    return found


def restore(request: Request, protocol: Protocol, edits: Edits) -> set[Path]:
    """Put each original call back, with the refusal as its error. Returns the paths of the blocks replaced."""
    replaced: set[Path] = set()
    for call, results in exchanges(request.blocks):
        blocked = _stand_in_for(call, results, edits)
        if blocked is None:
            continue
        if call:
            protocol.holding.restore(dig(request.body, *call.path), blocked.original)
        protocol.holding.refuse(request, results, blocked.original, blocked.refusal)
        replaced.update(block.path for block in [call, *results] if block)
    return replaced


def _stand_in_for(call: Block | None, results: list[Block], edits: Edits) -> Blocked | None:
    if call is None:
        tokens = [token for block in results for token in _TOKEN.findall(block.text[:4000])]
        found = edits.by_token(tokens[0]) if tokens else None
        if found and not same_id(found.call_id, results[0].call_id):
            found = None
        return found or edits.by_call_id(results[0].call_id)
    token = _TOKEN.search(call.label + " " + call.text[:4000])
    found = edits.by_token(token[1]) if token else None
    # Some harnesses change ids. A call that only quotes a token, as in a search of a log, lacks the rest of a stand-in.
    return found if found and (same_id(found.call_id, call.call_id) or _NOTICE in call.text[:4000]) else None


def same_id(stored: str, sent: str) -> bool:
    """Harnesses strip punctuation from ids, shorten them, prefix the tool's name, or mint one where there was none."""
    one, other = (re.sub(r"[\W_]", "", id_) for id_ in (stored, sent))
    return one in other or other in one
