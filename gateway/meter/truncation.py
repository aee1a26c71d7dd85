"""Whether an output limit cut a reply, and what it cut."""

from typing import NamedTuple

from gateway.wire.view import Reasoning, Reply, Request, Text, ToolCall

_SENTENCE_ENDS = tuple(".!?)]}>`\"'*|。！？")


class Truncation(NamedTuple):
    cut: str  # "reasoning", "text" or "tool_call"
    inferred: bool


def find(request: Request, reply: Reply) -> Truncation | None:
    if request.operation == "warm_up" or request.max_output == 1:  # a probe of a model or a quota
        return None
    if reply.limit == "output":
        return Truncation(_cut(reply), inferred=False)
    if reply.limit or reply.error or not reply.ended or not _is_unfinished(reply):
        return None
    output = reply.usage.output
    limit = request.max_output
    if limit and output is not None:
        # Some servers stop a token or two short, and some leave reasoning out of the limit.
        lowest = limit - min(2, limit // 50)
        without_reasoning = output - (reply.usage.reasoning or 0)
        hit = any(lowest <= count <= limit + 2 for count in (output, without_reasoning))
    else:
        # The server's own limit is unknown, so only arguments that stop in mid-air are evidence.
        last = reply.items[-1] if reply.items else None
        hit = isinstance(last, ToolCall) and not str(last.arguments).rstrip().endswith("}")
    return Truncation(_cut(reply), inferred=True) if hit else None


def _is_unfinished(reply: Reply) -> bool:
    match reply.items[-1] if reply.items else None:
        case ToolCall(complete=complete):
            return not complete
        case Text(text=text):
            return not text.rstrip().endswith(_SENTENCE_ENDS)
    return True


def _cut(reply: Reply) -> str:
    match reply.items[-1] if reply.items else None:
        case ToolCall():
            return "tool_call"
        case Reasoning():
            return "reasoning"
    return "reasoning" if reply.usage.reasoning and not reply.text else "text"
