"""What takes a denied call's place: a harmless stand-in for the harness, and a refusal for the model."""

import re
import secrets
from collections.abc import Mapping

from gateway.policy.offered import shell_call
from gateway.policy.verdict import Verdict
from gateway.store.edits import REFUSAL_PREFIX
from gateway.wire.holding import PendingCall
from gateway.wire.jsonio import compact
from gateway.wire.protocol import Protocol
from gateway.wire.view import Request, ToolCall

MARKER = "gateway_blocked_"
NOTICE = "Blocked by gateway policy, rule"
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9 .,:/_=+-]")  # safe inside quotes in any shell


def new_token() -> str:
    return secrets.token_hex(16)


def refusal(verdict: Verdict) -> str:
    """What the model is told."""
    reason = f" {verdict.reason}" if verdict.reason else ""
    return (
        f"{REFUSAL_PREFIX} {verdict.rule}).{reason} The call was not run. "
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
    notice = _NOT_PLAIN.sub("", f"{NOTICE} {verdict.rule}: {verdict.reason}")[:300]
    call = _harmless_call(f"{notice} {MARKER}{token}", pending, request, protocol, scripts)
    if call is None:
        call = ToolCall("", MARKER + token, {"reason": notice})
    call.id = pending.tool.id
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


def same_id(stored: str, sent: str) -> bool:
    """Harnesses strip punctuation from ids, shorten them, prefix the tool's name, or mint one where there was none."""
    stored = re.sub(r"[\W_]", "", stored)
    sent = re.sub(r"[\W_]", "", sent)
    return stored in sent or sent in stored
