"""Writes Responses requests, replies and streams, and the provider's side of held history."""

from collections.abc import Iterable

from gateway.wire.compose import Composer, argument_text, pieces, present, signature, without
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, Turn
from gateway.wire.framing import EventStream
from gateway.wire.jsonio import Json, Object, arr, dig, obj, objects, string
from gateway.wire.responses.request import in_container
from gateway.wire.responses.socket import starts_call
from gateway.wire.view import Item, Reasoning, Reply, Text, ToolCall, Usage

STREAM = EventStream(names_events=True)

_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
# An item's type -> the field that arrives in deltas, and the name of their events.
_STREAMED_CALLS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}
# The same for a part of a message or of reasoning.
_STREAMED_PARTS = {
    "output_text": ("text", "response.output_text"),
    "refusal": ("refusal", "response.refusal"),
    "reasoning_text": ("text", "response.reasoning_text"),
    "summary_text": ("text", "response.reasoning_summary_text"),
}
_PART_LISTS = {"summary": "response.reasoning_summary_part", "content": "response.content_part"}


def write_request(conversation: Conversation) -> tuple[str, Object]:
    return "/v1/responses", present(
        model=conversation.model,
        instructions=conversation.system or None,
        tools=_tools(conversation.tools) or None,
        input=[item for turn in conversation.turns for item in _input(turn)],
        max_output_tokens=conversation.max_output,
        stream=conversation.stream,
    )


def _tools(tools: list[Tool]) -> list[Object]:
    result: list[Object] = []
    members: dict[str, list[Object]] = {"": result}
    for tool in tools:
        if tool.namespace not in members:
            inner = members[tool.namespace] = []
            result.append({"type": "namespace", "name": tool.namespace, "description": "", "tools": inner})
        shape: Object = {"type": "custom"} if tool.freeform else {"type": "function", "parameters": tool.schema}
        members[tool.namespace].append({"name": tool.name, "description": tool.description, **shape})
    return result


def _input(turn: Turn) -> list[Object]:
    if isinstance(turn, Assistant):
        return [_item(item) for item in turn.items]
    if isinstance(turn, Result):
        kind = "custom_tool_call_output" if turn.call.freeform else "function_call_output"
        return [{"type": kind, "call_id": turn.call.id, "output": turn.text}]
    return [_user(turn.text)]


def _user(text: str) -> Object:
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def _item(item: Item) -> Object:
    if isinstance(item, Text):
        part = {"type": "output_text", "text": item.text, "annotations": []}
        return {"type": "message", "role": "assistant", "status": "completed", "content": [part]}
    if isinstance(item, Reasoning):
        summary = [{"type": "summary_text", "text": item.text}] if item.text else []
        return {"type": "reasoning", "summary": summary, "encrypted_content": signature(item.text)}
    return write_call(item)


def own_shell(tool_or_call: Object, command: str) -> ToolCall | None:
    name = string(tool_or_call.get("type")).removesuffix("_call")
    if name == "shell" and not in_container(tool_or_call):
        return ToolCall("", name, {"commands": [command]}, built_in=True)
    if name == "local_shell":
        return ToolCall("", name, {"type": "exec", "command": ["sh", "-c", command], "env": {}}, built_in=True)
    return None


def write_call(call: ToolCall) -> Object:
    if call.built_in:
        return {
            "type": f"{call.name}_call",
            "id": f"sh_{call.id}",
            "status": "completed",
            "call_id": call.id,
            "action": call.arguments,
        }
    kind = "custom_tool_call" if call.freeform else "function_call"
    return present(
        type=kind,
        id=f"{_ID_PREFIXES[kind]}_{call.id}",
        status="completed" if call.complete else "incomplete",
        call_id=call.id,
        name=call.name,
        namespace=call.namespace or None,
        **{_STREAMED_CALLS[kind][0]: argument_text(call)},
    )


def write_reply(reply: Reply, created: int = 0, streamed: bool = False) -> Object:
    output = [_item(item) for item in reply.items]
    for index, item in enumerate(output):
        item.setdefault("id", f"{_ID_PREFIXES[item['type']]}_{reply.id}_{index}")
    reason = "max_output_tokens" if reply.limit else None
    if reply.stop and reply.stop != "incomplete":
        reason = None if reply.stop == "completed" else reply.stop
    return {
        "id": reply.id,
        "object": "response",
        "created_at": created,
        "model": reply.model,
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": {"reason": reason} if reason else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _usage(reply.usage),
    }


def write_compaction(request: Object, reply: Reply, created: int) -> Object:
    """The answer to /compact: the user's messages, and the reply's text in place of everything else."""
    kept = [{"type": "message", **item} for item in input_items(request) if obj(item).get("role") == "user"]
    summary = {"type": "compaction", "id": f"cmp_{reply.id}", "encrypted_content": signature(reply.text)}
    return {
        "id": reply.id,
        "object": "response.compaction",
        "created_at": created,
        "output": [*kept, summary],
        "usage": _usage(reply.usage),
    }


def _usage(usage: Usage) -> Object | None:
    if usage.input is None:
        return None
    return {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.cache_read or 0, "cache_write_tokens": usage.cache_write or 0},
        "output_tokens": usage.output or 0,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning or 0},
        "total_tokens": usage.input + (usage.output or 0),
    }


def input_items(request: Object) -> list[Json]:
    given = request.get("input")
    return [_user(given)] if isinstance(given, str) else arr(given)


def history_after(request: Object, reply: Object) -> list[Json]:
    """What the provider holds under a reply's id. Instructions and top-level tools are not inherited."""
    return input_items(request) + arr(reply.get("output"))


def with_history(request: Object, history: list[Json]) -> Object:
    """The request as it would be had the client sent the held history itself."""
    return {**without(request, "previous_response_id"), "input": history + input_items(request)}


def socket_request(message: Json) -> Object | None:
    """The request in a WebSocket message, if it is one."""
    return {**without(message, "type"), "stream": True} if starts_call(message) else None


def socket_event(request: Object, event: Object) -> Object:
    """An event as a WebSocket sends it, on the lane of the request that it answers."""
    return {**event, **present(stream_id=request.get("stream_id"))}


def events(body: Object, chunk: int = 0) -> list[Object]:
    begun: Object = {
        **body,
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
        "error": None,
    }
    result: list[Object] = [{"type": f"response.{step}", "response": begun} for step in ("created", "in_progress")]
    for index, item in objects(body.get("output")):
        result += item_events(body, item, index, chunk)
    status = body.get("status", "completed")
    if status not in ("in_progress", None):
        result.append({"type": f"response.{status}", "response": body})
    return numbered(result)


def numbered(unnumbered: Iterable[Object], start: int = 0) -> list[Object]:
    return [{**event, "sequence_number": number} for number, event in enumerate(unnumbered, start)]


def item_events(body: Object, item: Object, index: int, chunk: int) -> list[Object]:
    """Without sequence numbers, which depend on what was sent before: see `numbered`."""
    kind, place = string(item.get("type")), {"item_id": item.get("id"), "output_index": index}
    empty: Object = {"status": "in_progress"} if "status" in item else {}
    middle: list[Object] = []
    if kind in _STREAMED_CALLS:
        key, name = _STREAMED_CALLS[kind]
        empty[key] = ""
        middle = _text_events(name, key, string(item.get(key)), place, chunk)
    elif kind in ("message", "reasoning"):
        for key, name in _PART_LISTS.items():
            for number, part in objects(item.get(key)):
                empty[key] = []
                middle += _part_events(name, part, {**place, f"{key}_index": number}, chunk)
    return [
        {"type": "response.output_item.added", "output_index": index, "item": {**item, **empty}},
        *middle,
        {"type": "response.output_item.done", "output_index": index, "item": item},
    ]


def _part_events(name: str, part: Object, place: Object, chunk: int) -> list[Object]:
    first = part
    middle = []
    if (kind := string(part.get("type"))) in _STREAMED_PARTS:
        key, text_name = _STREAMED_PARTS[kind]
        extra: Object = {"logprobs": []} if kind == "output_text" else {}
        first = {**part, key: ""}
        middle = _text_events(text_name, key, string(part.get(key)), place | extra, chunk)
    return [{"type": f"{name}.added", **place, "part": first}, *middle, {"type": f"{name}.done", **place, "part": part}]


def _text_events(name: str, key: str, text: str, place: Object, chunk: int) -> list[Object]:
    deltas = [{"type": f"{name}.delta", **place, "delta": piece} for piece in pieces(text, chunk)]
    return [*deltas, {"type": f"{name}.done", **place, key: text}]


def _output_schema(request: Object) -> Object | None:
    wanted = obj(dig(request, "text", "format"))
    return obj(wanted.get("schema")) if string(wanted.get("type")).startswith("json") else None


COMPOSER = Composer(
    write_request=write_request,
    write_reply=write_reply,
    write_call=write_call,
    write_count=lambda tokens: {"object": "response.input_tokens", "input_tokens": tokens},
    events=events,
    item_events=item_events,
    framing=lambda target: STREAM,
    output_schema=_output_schema,
    own_shell=own_shell,
    tool_schema=lambda tool: obj(tool.get("parameters")),
)
