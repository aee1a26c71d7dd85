"""Writes Anthropic Messages requests, replies and streams."""

from gateway.wire import bedrock, sse
from gateway.wire.aws_streams import ChunkFrames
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
from gateway.wire.conversation import Assistant, Conversation, Result, Turn
from gateway.wire.framing import EventStream, Framing
from gateway.wire.jsonio import Object, arr, compact, dig, obj, objects, string
from gateway.wire.view import Item, Reasoning, Reply, Text, ToolCall, Usage

STREAM = EventStream(names_events=True, keep_alive=sse.encode(b'{"type": "ping"}', "ping"))
_BEDROCK_STREAM = ChunkFrames()

_REQUIRED_MAX_TOKENS = 4096
_LIMITS = {"output": "max_tokens", "context": "model_context_window_exceeded"}
_STOP_FIELDS = ("stop_reason", "stop_sequence", "stop_details")


def stream_at(target: str) -> Framing:
    return _BEDROCK_STREAM if bedrock.call_at(target) else STREAM


def write_request(conversation: Conversation) -> tuple[str, Object]:
    system: list[Object] = [{"type": "text", "text": conversation.system}] if conversation.system else []
    tools = [
        {
            "name": tool.name,
            "description": tool.description,
            "input_schema": TEXT_SCHEMA if tool.freeform else tool.schema,
        }
        for tool in conversation.tools
    ]
    messages: list[Object] = []
    for turn in conversation.turns:
        role = "assistant" if isinstance(turn, Assistant) else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += _content(turn)
    if conversation.cache_ttl:
        # One mark stays at the end of the preamble and one moves with the conversation, as harnesses place them.
        for block in (system or tools)[-1:] + arr(dig(messages, -1, "content"))[-1:]:
            block["cache_control"] = present(type="ephemeral", ttl="1h" if conversation.cache_ttl > 300 else None)
    return "/v1/messages", present(
        model=conversation.model,
        max_tokens=_REQUIRED_MAX_TOKENS if conversation.max_output is None else conversation.max_output,
        system=system or None,
        tools=tools or None,
        messages=messages,
        stream=conversation.stream,
    )


def _content(turn: Turn) -> list[Object]:
    if isinstance(turn, Assistant):
        return [_block(item) for item in turn.items]
    if isinstance(turn, Result):
        return [present(type="tool_result", tool_use_id=turn.call.id, content=turn.text, is_error=turn.error or None)]
    return [{"type": "text", "text": turn.text}]


def _block(item: Item) -> Object:
    if isinstance(item, Text):
        return {"type": "text", "text": item.text}
    if isinstance(item, Reasoning):
        return {"type": "thinking", "thinking": item.text, "signature": signature(item.text)}
    return write_call(item)


def own_shell(tool_or_call: Object, command: str) -> ToolCall | None:
    if string(tool_or_call.get("type")).startswith("bash_20"):
        return ToolCall("", string(tool_or_call.get("name")), {"command": command})
    return None


def write_call(call: ToolCall) -> Object:
    kind = "server_tool_use" if call.hosted else "tool_use"
    return {"type": kind, "id": call.id, "name": call.name, "input": argument_object(call)}


def write_reply(reply: Reply, created: int = 0, streamed: bool = False) -> Object:
    content = [_block(item) for item in reply.items]
    for item, block in zip(reply.items, content, strict=True):
        # Only a stream shows unfinished arguments; a plain reply has an empty object in their place.
        if streamed and isinstance(item, ToolCall) and not item.complete:
            block["input"] = argument_text(item)
    usual = "tool_use" if reply.tool_calls else "end_turn"
    return {
        "id": reply.id,
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": content,
        "stop_reason": reply.stop or _LIMITS.get(reply.limit or "", usual),
        "stop_sequence": None,
        **present(usage=_usage(reply.usage)),
    }


def _usage(usage: Usage) -> Object | None:
    if usage.input is None:
        return None
    written, long = usage.cache_write or 0, usage.cache_write_long or 0
    lifetimes = {"ephemeral_5m_input_tokens": written - long, "ephemeral_1h_input_tokens": long}
    return present(
        input_tokens=usage.input - (usage.cache_read or 0) - written,
        cache_creation_input_tokens=usage.cache_write,
        cache_read_input_tokens=usage.cache_read,
        cache_creation=None if usage.cache_write is None else lifetimes,
        output_tokens=usage.output,
        output_tokens_details=present(thinking_tokens=usage.reasoning) or None,
    )


def events(body: Object, chunk: int = 0) -> list[Object]:
    stop = {key: body[key] for key in _STOP_FIELDS if key in body}
    message = {**body, "content": [], **dict.fromkeys(stop)}
    last: Object = {"type": "message_delta", "delta": stop}
    if usage := obj(body.get("usage")):
        message["usage"] = {**without(usage, "output_tokens_details"), "output_tokens": 1}
        last["usage"] = without(usage, "cache_creation")
    result: list[Object] = [{"type": "message_start", "message": message}]
    for index, block in objects(body.get("content")):
        result += item_events(body, block, index, chunk)
    # A stored reply that was cut short has no stop reason, and must not come back looking finished.
    return [*result, last, {"type": "message_stop"}] if body.get("stop_reason") else result


def item_events(body: Object, block: Object, index: int, chunk: int) -> list[Object]:
    empty, deltas = _split(block, chunk)
    return [
        {"type": "content_block_start", "index": index, "content_block": {**block, **empty}},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def _split(block: Object, chunk: int) -> tuple[Object, list[Object]]:
    """The fields that start empty, and the deltas that fill them. A block of any other type is sent whole."""
    kind = string(block.get("type"))
    if kind == "text":
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(string(block.get("text")), chunk)]
        cited = [{"type": "citations_delta", "citation": citation} for citation in arr(block.get("citations"))]
        return present(text="", citations=[] if cited else None), cited + deltas
    if kind == "thinking":
        thoughts = pieces(string(block.get("thinking")), chunk)
        signed = {"type": "signature_delta", "signature": string(block.get("signature"))}
        return {"thinking": "", "signature": ""}, [
            *({"type": "thinking_delta", "thinking": t} for t in thoughts),
            signed,
        ]
    if kind.endswith("tool_use") and "input" in block:
        text = block["input"] if isinstance(block["input"], str) else compact(block["input"])
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(text, chunk)]
    return {}, []


def _output_schema(request: Object) -> Object | None:
    wanted = obj(dig(request, "output_config", "format") or request.get("output_format"))
    return obj(wanted.get("schema")) if wanted else None


COMPOSER = Composer(
    write_request=write_request,
    write_reply=write_reply,
    write_call=write_call,
    write_count=lambda tokens: {"input_tokens": tokens},
    events=events,
    item_events=item_events,
    framing=stream_at,
    output_schema=_output_schema,
    own_shell=own_shell,
    tool_schema=lambda tool: obj(tool.get("input_schema")),
)
