"""Writes Gemini requests, replies and streams."""

from urllib.parse import parse_qs, quote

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
from gateway.wire.framing import JSON_ARRAY, EventStream, Framing
from gateway.wire.jsonio import Object, dig, obj, objects, string
from gateway.wire.view import Item, Reasoning, Reply, ToolCall, Usage

# Google's clients take a comment for a malformed event, but skip blank lines.
STREAM = EventStream(newline=b"\r\n", keep_alive=b"\n\n")


def write_request(conversation: Conversation) -> tuple[str, Object]:
    contents: list[Object] = []
    for turn in conversation.turns:
        role = "model" if isinstance(turn, Assistant) else "user"
        if not contents or contents[-1]["role"] != role:
            contents.append({"role": role, "parts": []})
        contents[-1]["parts"] += _turn(turn)
    declarations = [
        {
            "name": tool.name,
            "description": tool.description,
            "parametersJsonSchema": TEXT_SCHEMA if tool.freeform else tool.schema,
        }
        for tool in conversation.tools
    ]
    method = "streamGenerateContent?alt=sse" if conversation.stream else "generateContent"
    return f"/v1beta/models/{quote(conversation.model)}:{method}", present(
        systemInstruction={"parts": [{"text": conversation.system}]} if conversation.system else None,
        tools=[{"functionDeclarations": declarations}] if declarations else None,
        contents=contents,
        generationConfig=present(maxOutputTokens=conversation.max_output) or None,
    )


def _turn(turn: Turn) -> list[Object]:
    if isinstance(turn, Assistant):
        return _parts(turn.items)
    if isinstance(turn, Result):
        response = {"error" if turn.error else "output": turn.text}
        return [{"functionResponse": present(id=turn.call.id or None, name=turn.call.name, response=response)}]
    return [{"text": turn.text}]


def _parts(items: list[Item]) -> list[Object]:
    parts, signed = [], False
    for item in items:
        if not isinstance(item, ToolCall):
            parts.append(present(text=item.text, thought=isinstance(item, Reasoning) or None))
        elif item.complete:  # calls arrive whole or not at all
            # Of parallel calls only the first is signed.
            parts.append(write_call(item) | ({} if signed else {"thoughtSignature": signature(argument_text(item))}))
            signed = True
    return parts


def write_call(call: ToolCall) -> Object:
    return {"functionCall": present(id=call.id or None, name=call.name, args=argument_object(call))}


def write_reply(reply: Reply, created: int = 0, streamed: bool = False) -> Object:
    candidate = {
        "content": present(role="model", parts=_parts(reply.items) or None),
        "finishReason": reply.stop or ("MAX_TOKENS" if reply.limit else "STOP"),
        "index": 0,
    }
    return present(
        candidates=[candidate], usageMetadata=_usage(reply.usage), modelVersion=reply.model, responseId=reply.id
    )


def _usage(usage: Usage) -> Object | None:
    if usage.input is None:
        return None
    return present(
        promptTokenCount=usage.input,
        cachedContentTokenCount=usage.cache_read or None,  # the provider leaves zeros out
        candidatesTokenCount=(usage.output or 0) - (usage.reasoning or 0),
        thoughtsTokenCount=usage.reasoning or None,
        totalTokenCount=usage.input + (usage.output or 0),
    )


def events(body: Object, chunk: int = 0) -> list[Object]:
    result: list[Object] = []
    for position, candidate in objects(body.get("candidates")):
        number = candidate.get("index", position)
        own = [
            event
            for _, part in objects(dig(candidate, "content", "parts"))
            for event in _part_events(body, part, number, chunk)
        ]
        if own:  # the finish reason and the candidate's other fields come with its last part
            own[-1]["candidates"][0].update(without(candidate, "content"))
        result += own or [{**_head(body), "candidates": [candidate]}]
    if not result:
        return [body]
    result[-1].update(without(body, "candidates"))
    return result


def item_events(body: Object, part: Object, index: int, chunk: int) -> list[Object]:
    """Parts have no index on the wire: they follow one another."""
    return _part_events(body, part, 0, chunk)


def _part_events(body: Object, part: Object, candidate: int, chunk: int) -> list[Object]:
    # A part with more than text, such as a signature, must stay one part.
    texts = [] if without(part, "text", "thought") else pieces(string(part.get("text")), chunk)
    parts = [{**part, "text": text} for text in texts] or [part]
    return [
        {"candidates": [{"content": {"role": "model", "parts": [piece]}, "index": candidate}], **_head(body)}
        for piece in parts
    ]


def _head(body: Object) -> Object:
    head = without(body, "candidates", "usageMetadata")
    if (prompt := dig(body, "usageMetadata", "promptTokenCount")) is not None:
        head["usageMetadata"] = {"promptTokenCount": prompt, "totalTokenCount": prompt}
    return head


def _framing(target: str) -> Framing:
    if parse_qs(target.partition("?")[2]).get("alt") == ["sse"]:
        return STREAM
    return JSON_ARRAY


def _deliver(documents: list[Object], target: str, request: Object) -> list[Object]:
    return [{"response": document} for document in documents] if "/v1internal:" in target else documents


def _output_schema(request: Object) -> Object | None:
    config = obj(obj(request.get("request", request)).get("generationConfig"))
    if config.get("responseMimeType") != "application/json":
        return None
    return obj(config.get("responseJsonSchema") or config.get("responseSchema"))


COMPOSER = Composer(
    write_request=write_request,
    write_reply=write_reply,
    write_call=write_call,
    write_count=lambda tokens: {"totalTokens": tokens},
    events=events,
    item_events=item_events,
    framing=_framing,
    output_schema=_output_schema,
    tool_schema=lambda tool: obj(tool.get("parametersJsonSchema") or tool.get("parameters")),
    deliver=_deliver,
)
