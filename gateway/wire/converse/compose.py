"""Writes Converse requests, replies and streams."""

from urllib.parse import quote

from gateway.wire.aws_streams import NamedFrames
from gateway.wire.compose import (
    TEXT_SCHEMA,
    Composer,
    argument_object,
    argument_text,
    pieces,
    present,
    signature,
    without,
)
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, Turn
from gateway.wire.converse.reply import LIMITS
from gateway.wire.jsonio import Object, arr, compact, dig, loads_or_none, obj, objects, string
from gateway.wire.view import Item, Reasoning, Reply, Text, ToolCall, Usage

STREAM = NamedFrames()
_STOPS = {limit: stop for stop, limit in LIMITS.items()}
_STOP_FIELDS = ("stopReason", "additionalModelResponseFields")


def write_request(conversation: Conversation) -> tuple[str, Object]:
    system: list[Object] = [{"text": conversation.system}] if conversation.system else []
    tools = [_tool(tool) for tool in conversation.tools]
    messages: list[Object] = []
    for turn in conversation.turns:
        role = "assistant" if isinstance(turn, Assistant) else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += _content(turn)
    if conversation.cache_ttl:
        # One mark stays at the end of the preamble and one moves with the conversation, as harnesses place them.
        for parts in filter(None, (system or tools, arr(dig(messages, -1, "content")))):
            parts.append({"cachePoint": present(type="default", ttl="1h" if conversation.cache_ttl > 300 else None)})
    action = "converse-stream" if conversation.stream else "converse"
    return f"/model/{quote(conversation.model, safe='')}/{action}", present(
        system=system or None,
        toolConfig={"tools": tools} if tools else None,
        messages=messages,
        inferenceConfig=present(maxTokens=conversation.max_output) or None,
    )


def _tool(tool: Tool) -> Object:
    schema = {"json": TEXT_SCHEMA if tool.freeform else tool.schema}
    return {"toolSpec": present(name=tool.name, description=tool.description or None, inputSchema=schema)}


def _content(turn: Turn) -> list[Object]:
    if isinstance(turn, Assistant):
        return [_part(item) for item in turn.items]
    if isinstance(turn, Result):
        status = "error" if turn.error else None
        return [{"toolResult": present(toolUseId=turn.call.id, content=[{"text": turn.text}], status=status)}]
    return [{"text": turn.text}]


def _part(item: Item) -> Object:
    if isinstance(item, Text):
        return {"text": item.text}
    if isinstance(item, Reasoning):
        return {"reasoningContent": {"reasoningText": {"text": item.text, "signature": signature(item.text)}}}
    return write_call(item)


def write_call(call: ToolCall) -> Object:
    kind = "server_tool_use" if call.hosted else None
    return {"toolUse": present(toolUseId=call.id, name=call.name, input=argument_object(call), type=kind)}


def write_reply(reply: Reply, created: int = 0, streamed: bool = False) -> Object:
    content = [_part(item) for item in reply.items]
    for item, part in zip(reply.items, content, strict=True):
        # Only a stream shows unfinished arguments; a plain reply has an empty object in their place.
        if streamed and isinstance(item, ToolCall) and not item.complete:
            part["toolUse"]["input"] = argument_text(item)
    return present(
        output={"message": {"role": "assistant", "content": content}},
        stopReason=reply.stop or _stop_reason(reply),
        usage=_usage(reply.usage),
        metrics={"latencyMs": 0},
    )


def _stop_reason(reply: Reply) -> str:
    if reply.limit:
        return _STOPS[reply.limit]
    return "tool_use" if reply.tool_calls else "end_turn"


def _usage(usage: Usage) -> Object | None:
    if usage.input is None:
        return None
    written = usage.cache_write or 0
    long = usage.cache_write_long or 0
    lifetimes = {"1h": long, "5m": written - long}
    return present(
        inputTokens=usage.input - (usage.cache_read or 0) - written,
        outputTokens=usage.output,
        totalTokens=usage.input + (usage.output or 0),
        cacheReadInputTokens=usage.cache_read,
        cacheWriteInputTokens=usage.cache_write,
        cacheDetails=[{"ttl": ttl, "inputTokens": tokens} for ttl, tokens in lifetimes.items() if tokens] or None,
    )


def events(body: Object, chunk: int = 0) -> list[Object]:
    result: list[Object] = [{"messageStart": {"role": "assistant"}}]
    for index, part in objects(dig(body, "output", "message", "content")):
        result += item_events(body, part, index, chunk)
    if not body.get("stopReason"):  # a stored reply that was cut short must not come back looking finished
        return result
    stop = {key: body[key] for key in _STOP_FIELDS if key in body}
    return [*result, {"messageStop": stop}, {"metadata": without(body, "output", *_STOP_FIELDS)}]


def item_events(body: Object, part: Object, index: int, chunk: int) -> list[Object]:
    start, deltas = _split(part, chunk)
    place = {"contentBlockIndex": index}
    result: list[Object] = [{"contentBlockStart": {**place, "start": start}}] if start else []
    result += [{"contentBlockDelta": {**place, "delta": delta}} for delta in deltas]
    return [*result, {"contentBlockStop": place}]


def _split(part: Object, chunk: int) -> tuple[Object, list[Object]]:
    """A part's start, if it has one, and its deltas."""
    if use := obj(part.get("toolUse")):
        arguments = use.get("input", {})
        text = arguments if isinstance(arguments, str) else compact(arguments)
        return {"toolUse": without(use, "input")}, [{"toolUse": {"input": piece}} for piece in pieces(text, chunk)]
    if result := obj(part.get("toolResult")):
        return {"toolResult": without(result, "content")}, [{"toolResult": arr(result.get("content"))}]
    if reasoning := obj(dig(part, "reasoningContent", "reasoningText")):
        thoughts = [{"text": piece} for piece in pieces(string(reasoning.get("text")), chunk)]
        return {}, [{"reasoningContent": delta} for delta in (*thoughts, without(reasoning, "text")) if delta]
    if cited := obj(part.get("citationsContent")):
        texts = [piece for _, piece in objects(cited.get("content"))]
        return {}, [*texts, *({"citation": citation} for citation in arr(cited.get("citations")))]
    return {}, [{"text": piece} for piece in pieces(string(part.get("text")), chunk)] or [part]


def _output_schema(request: Object) -> Object | None:
    wanted = obj(dig(request, "outputConfig", "textFormat", "structure", "jsonSchema"))
    return obj(loads_or_none(string(wanted.get("schema")))) if wanted else None


COMPOSER = Composer(
    write_request=write_request,
    write_reply=write_reply,
    write_call=write_call,
    write_count=lambda tokens: {"inputTokens": tokens},
    events=events,
    item_events=item_events,
    framing=lambda target: STREAM,
    output_schema=_output_schema,
    tool_schema=lambda tool: obj(dig(tool, "toolSpec", "inputSchema", "json")),
)
