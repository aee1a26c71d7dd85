"""Reading and editing Messages requests."""

import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote

from gateway.wire import bedrock, common
from gateway.wire.jsonio import Json, Object, Path, arr, count, dig, obj, objects, string
from gateway.wire.view import Block, Endpoint, Kind, Media, Request, ToolCall

_MESSAGES = re.compile(r"(?P<prefix>.*)/messages(?P<count>/count_tokens)?")
_NOT_A_MODEL_CALL = re.compile(r"/(threads|conversations|sessions|completions|channels)/[^/]+$")
_VERTEX = re.compile(r".*/publishers/anthropic/models/(?P<model>[^/:]+):(?P<stream>streamR|r)awPredict")
_OWN_MODEL = re.compile("anthropic|claude")
_HOSTED_TOOL = re.compile(r"web_search|web_fetch|code_execution|advisor|tool_search|mcp_toolset")
_ROLES: dict[str, Kind] = {"system": "system", "assistant": "assistant"}
SIGNS = (b'"messages"',)
BILLING_HEADER = "the billing header"
_MIN_THINKING_BUDGET = 1024
# With any tool, Anthropic adds tool-use instructions of 300 to 700 tokens, depending on the model.
_TOOLS_OVERHEAD = 450


def match(path: str) -> Endpoint | None:
    if (matched := _MESSAGES.fullmatch(path)) and not _NOT_A_MODEL_CALL.search(matched["prefix"]):
        vendor = "anthropic" if matched["prefix"] in ("", "/v1") else None
        return Endpoint("count_tokens" if matched["count"] else "generate", vendor=vendor)
    if matched := _VERTEX.fullmatch(path):
        if matched["model"] == "count-tokens":
            return Endpoint("count_tokens")
        return Endpoint(model=unquote(matched["model"]), stream=matched["stream"] != "r")
    call = bedrock.call_at(path)
    if call and call.is_invocation and _OWN_MODEL.search(call.model):
        return call.endpoint
    return None


def is_request(body: Object) -> bool:
    """Chat has `messages` too, so it takes something that only this protocol has."""
    if not common.has_turns(body.get("messages")):
        return False
    if "anthropic_version" in body or ("system" in body and "max_tokens" in body):
        return True
    if any("input_schema" in tool for _, tool in objects(body.get("tools"))):
        return True
    parts = [part for message in body["messages"] for _, part in objects(message.get("content"))]
    return any(part.get("type") in ("tool_use", "tool_result") for part in parts)


def read(body: Object, endpoint: Endpoint, earlier: Sequence[Request] = ()) -> Request:
    reader = _BlockReader()
    # Deferred tools enter where the history refers to them, so with any, all is read anew.
    earlier = [request for request in earlier if not request.defers]
    start, reader.blocks = common.already_read(("tools",), body.get("tools"), earlier)
    for index, tool in objects(body.get("tools"), start):
        reader.tool(("tools", index), tool)
    defers = bool(reader.deferred)
    for block in reader.content("system", ("system",), body.get("system")):
        if block.kind == "system" and string(block.value).startswith("x-anthropic-billing-header:"):
            block.label = BILLING_HEADER
        reader.blocks.append(block)
    preface = len(reader.blocks)
    start, known = common.already_read(("messages",), body.get("messages"), [] if defers else earlier)
    reader.blocks += known
    reader.calls = common.calls_in(known)
    for index, message in objects(body.get("messages"), start):
        kind = _ROLES.get(string(message.get("role")), "user")
        reader.blocks += reader.content(kind, ("messages", index, "content"), message.get("content"))
    blocks = reader.blocks
    if blocks and (automatic := common.mark_of(body)):
        blocks[-1] = replace(blocks[-1], mark=automatic)

    request = Request(
        body,
        operation="warm_up" if body.get("max_tokens") == 0 else endpoint.operation,
        model=string(body.get("model")) or endpoint.model,
        stream=body.get("stream") is True if endpoint.stream is None else endpoint.stream,
        blocks=blocks + reader.deferred,
        max_output=count(body.get("max_tokens")),
        previous_id=string(dig(body, "thread", "previous_message_id")) or None,
        preface=preface,
        inherits_preface=True,
        defers=defers,
        cache_ttl=min((block.mark for block in blocks if block.mark), default=0),
        settings=_settings(body),
        tools_overhead=_TOOLS_OVERHEAD if body.get("tools") else 0,
    )
    # Anthropic-defined tools (bash, text editor, memory) send a type where their schema would be.
    schemaless = any(block.kind == "tool" and "input_schema" not in block.value for block in blocks)
    request.hidden = schemaless or common.has_hidden_content(request)
    return request


def read_call(part: Object) -> ToolCall:
    call = common.json_call(part.get("id"), part.get("name"), part.get("input"), part.get("server_name"))
    call.hosted = part.get("type") != "tool_use"
    return call


class _BlockReader:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.deferred: list[Block] = []
        self.calls: dict[str, Block] = {}

    def tool(self, path: Path, tool: Object) -> None:
        block = _schema(path, tool)
        if tool.get("defer_loading"):
            block.kind = "deferred_tool"
            self.deferred.append(block)
        else:
            self.blocks.append(block)

    def content(self, kind: Kind, path: Path, content: Json) -> list[Block]:
        if isinstance(content, str):
            return [Block(kind, path, content)]
        return [block for index, part in objects(content) for block in self._part(kind, (*path, index), part)]

    def _part(self, kind: Kind, path: Path, part: Object) -> list[Block]:
        match type_ := string(part.get("type")):
            case "text":
                return [common.text_part(kind, path, part)]
            case "tool_result":
                call_id = string(part.get("tool_use_id"))
                blocks = self.content("tool_result", (*path, "content"), part.get("content"))
                blocks = blocks or [common.whole("tool_result", path, part)]
                blocks[-1].mark = common.mark_of(part) or blocks[-1].mark
                return common.as_results(blocks, path, call_id, self.calls.get(call_id))
            case "tool_use" | "server_tool_use" | "mcp_tool_use":
                block = common.call_block(path, part, read_call(part), part.get("input"))
                self.calls[block.call_id] = block
                return [block]
            case "thinking" | "redacted_thinking":
                block = common.whole("reasoning", path, part)
                block.shown = string(part.get("thinking"))
                block.opaque = 0 if block.shown else len(string(part.get("signature") or part.get("data")))
                return [block]
            case "compaction":
                block = common.whole(kind, path, part)
                block.shown = string(part.get("content"))
                return [block]
            case "image" | "document":
                return [_attachment(kind, path, part)]
            case "tool_reference":
                return [common.whole(kind, path, part), *self._load(part.get("tool_name"))]
            case "tool_addition":
                if definition := obj(dig(part, "tool", "definition")):
                    return [_schema((*path, "tool", "definition"), definition)]
                return [common.whole(kind, path, part), *self._load(dig(part, "tool", "name"))]
        if type_.endswith("_tool_result"):
            return self._hosted_result(path, part)
        return [common.whole(kind, path, part)]

    def _hosted_result(self, path: Path, part: Object) -> list[Block]:
        block = common.whole("tool_result", path, part)
        block.hosted = True
        sealed = [string(item.get("encrypted_content")) for _, item in objects(part.get("content"))]
        if any(sealed) or dig(part, "content", "content", "source", "type") == "base64":
            block.shown = ""
            block.opaque = sum(map(len, sealed))
        call_id = string(part.get("tool_use_id"))
        blocks = common.as_results([block], path, call_id, self.calls.get(call_id))
        for reference in arr(dig(part, "content", "tool_references")):
            blocks += self._load(dig(reference, "tool_name"))
        return blocks

    def _load(self, name: Json) -> list[Block]:
        """A deferred tool enters the prompt where it is first referred to."""
        for index, block in enumerate(self.deferred):
            if block.label == name:
                block.kind = "tool"
                return [self.deferred.pop(index)]
        return []


def _schema(path: Path, tool: Object) -> Block:
    block = common.whole("tool", path, tool)
    block.label = string(tool.get("name") or tool.get("mcp_server_name") or tool.get("type"))
    block.hosted = bool(_HOSTED_TOOL.match(string(tool.get("type"))))
    return block


def _attachment(kind: Kind, path: Path, part: Object) -> Block:
    source = obj(part.get("source"))
    if source.get("type") in ("text", "content"):
        block = common.whole(kind, path, part)
        block.shown = source.get("data") or [dig(item, "text") for item in arr(source.get("content"))]
        return block
    data = string(source.get("data")) or None
    return common.media_part(path, part, Media("image" if part["type"] == "image" else "document", data))


def cap_output(request: Request, limit: int) -> None:
    body = request.body
    common.lower_limit(body, "max_tokens", limit)
    # The thinking budget must stay below max_tokens, and cannot go under its minimum.
    if (count(dig(body, "thinking", "budget_tokens")) or 0) >= max(body["max_tokens"], 1):
        if body["max_tokens"] > _MIN_THINKING_BUDGET:
            body["thinking"]["budget_tokens"] = max(_MIN_THINKING_BUDGET, body["max_tokens"] // 2)
        else:
            disable_thinking(request)


def drop_tools(request: Request, tools: list[Block]) -> None:
    body = request.body
    tools = [block for block in tools if block.path[0] == "tools"]
    marks = [(block.path[1], body["tools"][block.path[1]].get("cache_control")) for block in tools if block.mark]
    gone = {block.path[1] for block in tools}
    for position, mark in marks:  # keep the cache point that a dropped tool carried
        kept = [tool for index, tool in objects(body["tools"][:position]) if index not in gone]
        if mark and (kept := [tool for tool in kept if not tool.get("defer_loading")]):
            kept[-1].setdefault("cache_control", mark)
    common.remove_tools(request, tools)
    if body.get("tools") == [] or dig(body, "tool_choice", "name") in [block.label for block in tools]:
        body.pop("tool_choice", None)


def disable_thinking(request: Request) -> None:
    body = request.body
    body["thinking"] = {"type": "disabled"}
    # Clearing old thinking is refused unless thinking is on.
    if edits := arr(dig(body, "context_management", "edits")):
        edits[:] = [edit for edit in edits if not string(dig(edit, "type")).startswith("clear_thinking")]
        if not edits:
            del body["context_management"]


def _settings(body: Object) -> Object:
    output = common.pick(obj(body.get("output_config")), "effort", "format")
    settings = common.pick(body, "tool_choice", "thinking", "speed")
    return settings | {f"output_config.{key}": value for key, value in output.items()}
