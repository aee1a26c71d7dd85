"""Writes Chat Completions requests, replies and streams."""

from gateway.wire.chat.request import ARGUMENT_KEYS, form_of
from gateway.wire.compose import Composer, argument_text, pieces, present, without
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, Turn
from gateway.wire.framing import EventStream
from gateway.wire.jsonio import Json, Object, dig, obj, objects, string
from gateway.wire.view import Item, Reasoning, Reply, Text, ToolCall, Usage

STREAM = EventStream(ends_with_done=True)

_LIMITS = {"output": "length", "context": "model_context_window_exceeded"}
_STREAMED_TEXTS = ("reasoning_content", "reasoning", "content", "refusal")  # in the order they are generated


def write_request(conversation: Conversation) -> tuple[str, Object]:
    system = [{"role": "system", "content": conversation.system}] if conversation.system else []
    return "/v1/chat/completions", present(
        model=conversation.model,
        messages=system + [_turn(turn) for turn in conversation.turns],
        tools=[_tool(tool) for tool in conversation.tools] or None,
        max_completion_tokens=conversation.max_output,
        stream=conversation.stream,
        stream_options={"include_usage": True} if conversation.stream else None,
    )


def _tool(tool: Tool) -> Object:
    named = {"name": tool.name, "description": tool.description}
    if tool.freeform:
        return {"type": "custom", "custom": named}
    return {"type": "function", "function": {**named, "parameters": tool.schema}}


def _turn(turn: Turn) -> Object:
    if isinstance(turn, Assistant):
        return _message(turn.items)
    if isinstance(turn, Result):
        return {"role": "tool", "tool_call_id": turn.call.id, "content": turn.text}
    return {"role": "user", "content": turn.text}


def _message(items: list[Item]) -> Object:
    return {
        "role": "assistant",
        "content": "".join(item.text for item in items if isinstance(item, Text)) or None,
        **present(
            reasoning_content="".join(item.text for item in items if isinstance(item, Reasoning)) or None,
            tool_calls=[write_call(item) for item in items if isinstance(item, ToolCall)] or None,
        ),
    }


def write_call(call: ToolCall) -> Object:
    kind, key = ("custom", "input") if call.freeform else ("function", "arguments")
    return {"id": call.id, "type": kind, kind: {"name": call.name, key: argument_text(call)}}


def write_reply(reply: Reply, created: int = 0, streamed: bool = False) -> Object:
    stop = reply.stop or _LIMITS.get(reply.limit or "", "tool_calls" if reply.tool_calls else "stop")
    return present(
        id=reply.id,
        object="chat.completion",
        created=created,
        model=reply.model,
        choices=[{"index": 0, "message": _message(reply.items), "finish_reason": stop}],
        usage=_usage(reply.usage),
    )


def _usage(usage: Usage) -> Object | None:
    if usage.input is None:
        return None
    return present(
        prompt_tokens=usage.input,
        completion_tokens=usage.output,
        total_tokens=usage.input + (usage.output or 0),
        prompt_tokens_details=present(cached_tokens=usage.cache_read, cache_write_tokens=usage.cache_write) or None,
        completion_tokens_details=present(reasoning_tokens=usage.reasoning) or None,
    )


def events(body: Object, chunk: int = 0) -> list[Object]:
    result = []
    for position, choice in objects(body.get("choices")):
        message = obj(choice.get("message"))
        texts = {key: message[key] for key in _STREAMED_TEXTS if string(message.get(key))}
        deltas = [without(message, "tool_calls", *texts)]
        deltas += [{key: piece} for key, text in texts.items() for piece in pieces(text, chunk)]
        for index, call in objects(message.get("tool_calls")):
            deltas += _call_deltas(call, index, chunk)
        number = choice.get("index", position)
        result += [_chunk(body, delta, number) for delta in deltas]
        result.append({**_head(body), "choices": [{"index": number, **without(choice, "message"), "delta": {}}]})
    if body.get("usage"):
        result.append({**_head(body), "choices": [], "usage": body["usage"]})
    return result or [body]  # an error that came with status 200 has neither choices nor usage


def item_events(body: Object, call: Object, index: int, chunk: int) -> list[Object]:
    """Only tool calls have an index here, and it counts tool calls."""
    return [_chunk(body, delta, 0) for delta in _call_deltas(call, index, chunk)]


def _call_deltas(call: Object, index: int, chunk: int) -> list[Object]:
    kind, _ = form_of(call)
    key = ARGUMENT_KEYS[kind]
    text = dig(call, kind, key)
    if not isinstance(text, str):
        return [{"tool_calls": [{**call, "index": index}]}]
    first = {**call, "index": index, kind: {**call[kind], key: ""}}
    rest = [{"index": index, kind: {key: piece}} for piece in pieces(text, chunk)]
    return [{"tool_calls": [part]} for part in (first, *rest)]


def _head(body: Object) -> Object:
    return {**without(body, "choices", "usage"), "object": "chat.completion.chunk"}


def _chunk(body: Object, delta: Object, choice: Json) -> Object:
    return {**_head(body), "choices": [{"index": choice, "delta": delta, "finish_reason": None}]}


def _deliver(documents: list[Object], target: str, request: Object) -> list[Object]:
    if not request.get("stream") or dig(request, "stream_options", "include_usage"):
        return documents
    return [event for event in documents if event.get("choices") or "usage" not in event]


def _output_schema(request: Object) -> Object | None:
    wanted = obj(request.get("response_format"))
    return obj(dig(wanted, "json_schema", "schema")) if string(wanted.get("type")).startswith("json") else None


COMPOSER = Composer(
    write_request=write_request,
    write_reply=write_reply,
    write_call=write_call,
    write_count=lambda tokens: {"prompt_tokens": tokens},
    events=events,
    item_events=item_events,
    framing=lambda target: STREAM,
    output_schema=_output_schema,
    tool_schema=lambda tool: obj(obj(tool.get("function", tool)).get("parameters")),
    deliver=_deliver,
)
