"""A reply through a gate, with a judge that is one function."""

import json
from dataclasses import dataclass

from gateway.wire import PROTOCOLS
from gateway.wire.gate import BodyGate
from gateway.wire.holding import Unjudgeable
from gateway.wire.view import ToolCall


@dataclass
class Outcome:
    sent: bytes
    calls: list
    verdicts: list
    withheld: str | None


def as_body(reply):
    """A list is an event stream."""
    if isinstance(reply, bytes):
        return reply
    if isinstance(reply, dict):
        return json.dumps(reply).encode()
    lines = []
    for event in reply:
        if isinstance(event, dict) and isinstance(event.get("type"), str):
            lines.append(f"event: {event['type']}\n")
        lines.append(f"data: {event if event == '[DONE]' else json.dumps(event)}\n\n")
    return "".join(lines).encode()


def through(protocol, reply, denies=lambda call: False, size=None, wanted=lambda call: True, path=""):
    body = as_body(reply)
    size = size or len(body)
    gate = BodyGate(protocol and PROTOCOLS[protocol], wanted, path)
    sent, verdicts, withheld = [], [], None
    try:
        for start in [*range(0, len(body), size), None]:
            gate.close() if start is None else gate.feed(body[start : start + size])
            sent.append(gate.pop_cleared_bytes())
            for pending in gate.pop_calls_to_judge():
                if denies(pending.tool):
                    pending.stand_in = ToolCall(pending.tool.id, "stand_in", {})
                verdicts.append("deny" if pending.stand_in else "allow")
                pending.judged = True
            sent.append(gate.pop_cleared_bytes())
    except Unjudgeable as error:
        withheld = str(error)
        sent.append(gate.pop_cleared_bytes())
    return Outcome(b"".join(sent), gate.calls(), verdicts, withheld)
