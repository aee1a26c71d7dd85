"""Reading and editing Converse requests. A part is an object with one key, which says what it is."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from gateway.wire import bedrock, common
from gateway.wire.jsonio import Json, Object, Path, arr, count, dig, obj, objects, string
from gateway.wire.view import Block, Endpoint, Kind, Media, Request, ToolCall

SIGNS = (b'"toolSpec"',)
_ROLES: dict[str, Kind] = {"system": "system", "assistant": "assistant"}
_MEDIA: tuple[Literal["image", "document", "audio", "video"], ...] = ("image", "document", "audio", "video")
_MODEL_FIELDS = "additionalModelRequestFields"
_THINKING_KEYS = ("thinking", "reasoning_config", "reasoningConfig")
_MIN_THINKING_BUDGET = 1024
_CLAUDE_TOOLS_OVERHEAD = 450  # as on Anthropic's own API


def match(path: str) -> Endpoint | None:
    call = bedrock.call_at(path)
    return call.endpoint if call and not call.is_invocation else None


def is_request(body: Object) -> bool:
    tools = objects(dig(body, "toolConfig", "tools"))
    return common.has_turns(body.get("messages")) and any("toolSpec" in tool for _, tool in tools)


def read(body: Object, endpoint: Endpoint, earlier: Sequence[Request] = ()) -> Request:
    root: Path = ("input", "converse") if obj(dig(body, "input", "converse")) else ()  # CountTokens wraps a request
    inner = obj(dig(body, *root))
    reader = _PartReader()
    blocks = reader.parts("tool", (*root, "toolConfig", "tools"), dig(inner, "toolConfig", "tools"))
    has_tools = bool(blocks)
    blocks += reader.parts("system", (*root, "system"), inner.get("system"))
    start, known = common.already_read((*root, "messages"), inner.get("messages"), earlier)
    blocks += known
    reader.calls = common.calls_in(known)
    for index, message in objects(inner.get("messages"), start):
        kind = _ROLES.get(string(message.get("role")), "user")
        blocks += reader.parts(kind, (*root, "messages", index, "content"), message.get("content"))
    if invocation := obj(dig(body, "input", "invokeModel")):
        blocks.append(_wrapped_invocation(invocation))

    is_claude = "claude" in (endpoint.model or "")  # other models may cache without marks
    request = Request(
        body,
        operation=endpoint.operation,
        model=endpoint.model,
        stream=bool(endpoint.stream),
        blocks=blocks,
        max_output=count(dig(inner, "inferenceConfig", "maxTokens")),
        cache_ttl=min((block.mark for block in blocks if block.mark), default=0 if is_claude else None),
        settings=_settings(inner),
        tools_overhead=_CLAUDE_TOOLS_OVERHEAD if has_tools and is_claude else 0,
    )
    is_stored_prompt = ":prompt/" in (endpoint.model or "")
    request.hidden = is_stored_prompt or common.has_hidden_content(request)
    return request


def read_call(part: Object) -> ToolCall | None:
    use = part.get("toolUse")
    if not isinstance(use, dict):
        return None
    call = common.json_call(use.get("toolUseId"), use.get("name"), use.get("input"))
    # A client that does not know `type` runs any tool that it has by that name, so the type alone is not enough.
    call.hosted = use.get("type") == "server_tool_use" and call.name.startswith("nova_")
    return call


class _PartReader:
    def __init__(self) -> None:
        self.calls: dict[str, Block] = {}

    def parts(self, kind: Kind, path: Path, parts: Json) -> list[Block]:
        """A cache point is no block. It marks the one before it."""
        blocks: list[Block] = []
        for index, part in objects(parts):
            if "cachePoint" not in part:
                blocks += self._part(kind, (*path, index), part)
            elif blocks:
                blocks[-1].mark = common.lifetime(dig(part, "cachePoint", "ttl")) or 300
        return blocks

    def _part(self, kind: Kind, path: Path, part: Object) -> list[Block]:
        if kind == "tool":
            name = dig(part, "toolSpec", "name") or dig(part, "systemTool", "name")
            return [Block("tool", path, part, label=string(name), hosted="systemTool" in part)]
        if call := read_call(part):
            self.calls[call.id] = common.call_block(path, part, call, part["toolUse"].get("input"))
            return [self.calls[call.id]]
        if result := obj(part.get("toolResult")):
            return self._result((*path, "toolResult"), result, is_hosted=kind == "assistant")
        if "text" in part:
            return [common.text_part(kind, path, part)]
        if "json" in part:
            return [Block(kind, (*path, "json"), part["json"])]
        if reasoning := obj(part.get("reasoningContent")):
            text = string(dig(reasoning, "reasoningText", "text"))
            sealed = string(dig(reasoning, "reasoningText", "signature") or reasoning.get("redactedContent"))
            return [Block("reasoning", path, part, shown=text, opaque=0 if text else len(sealed))]
        if isinstance(dig(part, "guardContent", "text", "text"), str):
            return [common.text_part(kind, (*path, "guardContent", "text"), part["guardContent"]["text"])]
        return [_attachment(kind, path, part)]

    def _result(self, path: Path, result: Object, is_hosted: bool) -> list[Block]:
        blocks = self.parts("tool_result", (*path, "content"), result.get("content"))
        if not blocks and "content" in result:
            blocks = [Block("tool_result", (*path, "content"), result["content"])]
        for block in blocks:
            block.hosted = is_hosted
        call_id = string(result.get("toolUseId"))
        return common.as_results(blocks, path, call_id, self.calls.get(call_id))


def _attachment(kind: Kind, path: Path, part: Object) -> Block:
    for type_ in _MEDIA:
        source = obj(dig(part, type_, "source"))
        if "text" in source or "content" in source:
            return Block(kind, path, part, shown=source.get("text") or source.get("content"))
        if source:
            return common.media_part(path, part, Media(type_, string(source.get("bytes")) or None))
    return Block(kind, path, part)


def _wrapped_invocation(invocation: Object) -> Block:
    """An InvokeModel body for CountTokens. The block has it decoded, since base64 would hide secrets from redaction."""
    encoded = string(invocation.get("body"))
    with suppress(ValueError):
        invocation = invocation | {"body": base64.b64decode(encoded, validate=True).decode()}
    return common.media_part(("input", "invokeModel"), invocation, Media("document", encoded))


def _settings(body: Object) -> Object:
    own = common.pick(obj(body.get(_MODEL_FIELDS)), *_THINKING_KEYS, "output_config")
    return own | common.pick(obj(body.get("toolConfig")), "toolChoice") | common.pick(body, "outputConfig")


def cap_output(request: Request, limit: int) -> None:
    if request.operation == "count_tokens":
        return
    config = request.body["inferenceConfig"] = obj(request.body.get("inferenceConfig"))
    common.lower_limit(config, "maxTokens", limit)
    # Claude's thinking budget must stay below the limit, and cannot go under its minimum.
    for key in _THINKING_KEYS:
        thinking = obj(dig(request.body, _MODEL_FIELDS, key))
        if (count(thinking.get("budget_tokens")) or 0) < max(config["maxTokens"], 1):
            continue
        if config["maxTokens"] > _MIN_THINKING_BUDGET:
            thinking["budget_tokens"] = max(_MIN_THINKING_BUDGET, config["maxTokens"] // 2)
        else:
            disable_thinking(request)


def drop_tools(request: Request, tools: list[Block]) -> None:
    common.remove_tools(request, tools)
    body = obj(dig(request.body, "input", "converse")) or request.body
    config = obj(body.get("toolConfig"))
    kept = arr(config.get("tools"))
    while dig(kept, 0, "cachePoint"):  # it would mark nothing
        del kept[0]
    if dig(config, "toolChoice", "tool", "name") in [block.label for block in tools]:
        del config["toolChoice"]
    if not kept:
        body.pop("toolConfig", None)


def disable_thinking(request: Request) -> None:
    """Each maker has its own field, and refuses the others'."""
    fields = obj(request.body.get(_MODEL_FIELDS))
    for key in _THINKING_KEYS:
        fields.pop(key, None)
    if "claude" in (request.model or "") and request.operation != "count_tokens":
        request.body[_MODEL_FIELDS] = fields | {"thinking": {"type": "disabled"}}
