"""One SQLite file for all sessions, with a row for each message and for each of its parts."""

from collections.abc import Iterable, Iterator

from gateway.harnesses.history.events import Called, Event, Joined, Restarted, Skipped, note
from gateway.harnesses.history.lines import has_damaged_counts, moment
from gateway.wire.jsonio import Object, compact, count, dig, obj, string
from gateway.wire.view import Block, Reasoning, Reply, Text, ToolCall, Usage


def read(messages: Iterable[tuple[Object, list[Object]]]) -> Iterator[Event]:
    """From a session's messages, each with its parts."""
    for message, parts in messages:
        at = moment(dig(message, "time", "created"))
        yield from (Skipped() for part in parts if not part)
        if message.get("role") == "user":
            yield Joined([_prompt(part) for part in parts if part.get("type") == "text" and not part.get("ignored")])
        elif message.get("role") == "assistant" and at and not has_damaged_counts(message.get("tokens"), "input"):
            yield from _answer(message, parts, at)
        else:
            yield Skipped()


def _prompt(part: Object) -> Block:
    text = string(part.get("text"))
    return note(text) if part.get("synthetic") else Block("user", (), text)


def _answer(message: Object, parts: list[Object], at: float) -> Iterator[Event]:
    reply = Reply(model=string(message.get("modelID")) or None, usage=_usage(obj(message.get("tokens"))))
    if not reply.usage.input:  # it failed, or is under way
        return
    results = []
    for part in parts:
        match part.get("type"):
            case "text":
                reply.items.append(Text(string(part.get("text"))))
            case "reasoning":
                reply.items.append(Reasoning(string(part.get("text"))))
            case "tool":
                state = obj(part.get("state"))
                call = ToolCall(string(part.get("callID")), string(part.get("tool")), obj(state.get("input")))
                reply.items.append(call)
                output = string(state.get("output") or state.get("error"))
                results.append(Block("tool_result", (), output, call.name, call_id=call.id))
    if message.get("finish") == "length":
        reply.limit = "output"
    # A fork gives its copies new ids, and leaves their times.
    yield Called(compact([at, reply.model, reply.usage.input]), at, reply)
    yield Joined(results)
    if message.get("summary") is True:
        yield Restarted()
        yield Joined([Block("assistant", (), reply.text)])


def _usage(tokens: Object) -> Usage:
    read = count(dig(tokens, "cache", "read")) or 0
    written = count(dig(tokens, "cache", "write")) or 0
    total_input = (count(tokens.get("input")) or 0) + read + written
    output = count(tokens.get("output")) or 0
    reasoning = count(tokens.get("reasoning")) or 0
    if tokens.get("total") != total_input + output:  # older versions count reasoning as output already
        output += reasoning
    return Usage(total_input, read, written or None, output=output, reasoning=reasoning)
