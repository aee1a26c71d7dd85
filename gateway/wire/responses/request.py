"""Reading and editing Responses requests."""

import re
from collections.abc import Sequence

from gateway.wire import common
from gateway.wire.jsonio import Json, Object, Path, arr, count, dig, obj, objects, string
from gateway.wire.view import Block, Endpoint, Kind, Media, Operation, Request, ToolCall

_PATH = re.compile(r"(?P<prefix>.*)/responses(?P<operation>/compact|/input_tokens)?")
_OPERATIONS: dict[str | None, Operation] = {None: "generate", "/compact": "compact", "/input_tokens": "count_tokens"}
_VENDORS = {"": "openai", "/v1": "openai", "/backend-api/codex": "chatgpt"}
_ROLES: dict[str, Kind] = {"system": "system", "developer": "system", "assistant": "assistant"}
_CLIENT_TOOLS = ("function", "custom", "shell", "local_shell", "apply_patch", "computer", "computer_use_preview")
_MIN_OUTPUT = 16
APPROVAL = "mcp_approval_request"  # a call that the provider makes as soon as the harness agrees
HOSTED_CALLS = (
    "web_search",
    "x_search",
    "file_search",
    "code_interpreter",
    "image_generation",
    "mcp",
    "clock",
    "multi_agent",
)
_HOSTED_BY_DEFAULT = ("tool_search", "video_read", "video_metadata")
ARGUMENT_KEYS = ("arguments", "action", "actions", "operation", "queries", "code", "input")
_OPTIONS = ("tools", "instructions", "previous_response_id", "max_output_tokens", "reasoning", "store")
# Speech, Gemini's Interactions and agents' sessions have `input` beside some of the same options.
_OTHER_APIS = ("voice", "system_instruction", "generation_config", "previous_interaction_id", "agent", "agent_id")
SIGNS = tuple(f'"{key}"'.encode() for key in _OPTIONS)
STORED_PATH = re.compile(r".*/responses/(?!compact$|input_tokens$)(?P<id>[^/]+)(/cancel)?")


def match(path: str) -> Endpoint | None:
    matched = _PATH.fullmatch(path)
    return Endpoint(_OPERATIONS[matched["operation"]], vendor=_VENDORS.get(matched["prefix"])) if matched else None


def is_request(body: Object) -> bool:
    """Embeddings and moderation have `input` too, but none of the options."""
    if not isinstance(body.get("input"), str | list) or any(key in body for key in _OTHER_APIS):
        return False
    return any(key in body for key in _OPTIONS)


def read(body: Object, endpoint: Endpoint, earlier: Sequence[Request] = ()) -> Request:
    tools = _schemas(("tools",), body.get("tools"))
    blocks = [block for block in tools if block.kind == "tool"]
    blocks += _content("system", ("instructions",), body.get("instructions"))
    preface = len(blocks)
    if isinstance(body.get("input"), str):
        blocks.append(Block("user", ("input",), body["input"]))
    start, known = common.already_read(("input",), body.get("input"), earlier)
    blocks += known
    calls = common.calls_in(known)
    for index, item in objects(body.get("input"), start):
        blocks += _item(("input", index), item, calls)
    request = Request(
        body,
        operation="warm_up" if body.get("generate") is False else endpoint.operation,
        model=string(body.get("model")) or None,
        stream=body.get("stream") is True,
        blocks=blocks + [block for block in tools if block.kind != "tool"],
        max_output=count(body.get("max_output_tokens")),
        previous_id=string(body.get("previous_response_id")) or None,
        names_history=bool(body.get("conversation")),
        preface=preface,
        compacts=any(dig(item, "type") == "compaction_trigger" for item in arr(body.get("input"))[-1:]),
        cache_ttl=common.lifetime(dig(body, "prompt_cache_options", "ttl") or body.get("prompt_cache_retention")),
        settings=common.pick(body, "tool_choice", "reasoning", "text", "prompt_cache_key", "service_tier"),
    )
    stored_input = body.get("conversation") or body.get("prompt")
    request.hidden = bool(stored_input) or common.has_hidden_content(request)
    return request


def read_call(item: Object) -> ToolCall | None:
    """The call that an input or output item makes, if it is one."""
    type_ = string(item.get("type"))
    call_id = string(item.get("call_id") or item.get("id"))
    if type_ == "function_call":
        call = common.json_call(call_id, item.get("name"), item.get("arguments"), item.get("namespace"))
    elif type_ == "custom_tool_call":
        text = common.as_text(item.get("input"))
        call = ToolCall(call_id, string(item.get("name")), text, string(item.get("namespace")), freeform=True)
    elif type_ == APPROVAL:
        # Named as harnesses name a server's tools, so that the same rules apply.
        namespace = "mcp__" + string(item.get("server_label"))
        call = common.json_call(call_id, item.get("name"), item.get("arguments"), namespace)
    elif type_.endswith("_call"):
        call = _built_in_call(call_id, type_.removesuffix("_call"), item)
    else:
        return None
    call.complete = call.complete and item.get("status") != "incomplete"
    return call


def _built_in_call(call_id: str, tool: str, item: Object) -> ToolCall:
    hosted = _is_hosted(tool, item)
    arguments = {key: item[key] for key in ARGUMENT_KEYS if item.get(key)}
    # A call for the harness keeps every one of these keys that it has, since any could be the one that is run.
    if len(arguments) == 1 or (arguments and hosted):
        key, value = next(iter(arguments.items()))
        arguments = value if key == "arguments" or isinstance(value, dict) else {key: value}
    name = tool if tool in _CLIENT_TOOLS else item.get("name") or tool
    call = common.json_call(call_id, name, arguments, item.get("server_label") if hosted else "")
    call.hosted = hosted
    return call


def _is_hosted(tool: str, item: Object) -> bool:
    """A kind of call that is not known here is the harness's if it has the id that an answer needs."""
    if tool in _CLIENT_TOOLS:
        return tool == "shell" and in_container(item)
    if item.get("execution") in ("client", "server"):
        return bool(item["execution"] == "server")
    return tool in HOSTED_CALLS or tool in _HOSTED_BY_DEFAULT or not item.get("call_id")


def in_container(tool_or_call: Object) -> bool:
    return string(dig(tool_or_call, "environment", "type")).startswith("container")


def _schemas(path: Path, tools: Json, namespace: str = "", loaded: bool = False) -> list[Block]:
    blocks = []
    for index, tool in objects(tools):
        where = (*path, index)
        if tool.get("type") == "namespace" and not namespace:
            name = string(tool.get("name"))
            if description := string(tool.get("description")):
                blocks.append(Block("tool", (*where, "description"), description, namespace=name))
            blocks += _schemas((*where, "tools"), tool.get("tools"), name or "namespace", loaded)
            continue
        block = common.whole("deferred_tool" if tool.get("defer_loading") and not loaded else "tool", where, tool)
        block.label = string(tool.get("name") or tool.get("server_label") or tool.get("type"))
        block.namespace, block.freeform = namespace, tool.get("type") == "custom"
        block.hosted = tool.get("type", "function") not in _CLIENT_TOOLS and tool.get("execution") != "client"
        blocks.append(block)
    return blocks


def _item(path: Path, item: Object, calls: dict[str, Block]) -> list[Block]:
    type_ = string(item.get("type")) or "message"
    if type_ == "message":
        blocks = _content(_ROLES.get(string(item.get("role")), "user"), (*path, "content"), item.get("content"))
        hints = arr(dig(item, "internal_chat_message_metadata_passthrough", "content_item_kinds"))
        for block, hint in zip(blocks, hints, strict=False):
            block.hint = string(hint)
        return blocks
    if type_ in ("additional_tools", "tool_search_output", "mcp_list_tools"):
        return _schemas((*path, "tools"), item.get("tools"), loaded=type_ != "additional_tools")
    if type_.endswith("_call_output"):
        output, call_id = item.get("output"), string(item.get("call_id") or item.get("id"))
        if isinstance(output, dict):
            blocks = [_part("tool_result", (*path, "output"), output)]
        else:
            blocks = _content("tool_result", (*path, "output"), output)
        return common.as_results(blocks or [common.whole("tool_result", path, item)], path, call_id, calls.get(call_id))
    if call := read_call(item):
        shown = item.get("arguments") or call.arguments
        if call.hosted and item.get("output"):
            shown = [shown, item["output"]]
        calls[call.id] = common.call_block(path, item, call, shown)
        return [calls[call.id]]
    block = common.whole("reasoning" if type_ == "reasoning" else "assistant", path, item)
    if type_ == "reasoning" or "encrypted_content" in item:
        block.shown = "".join(string(part.get("text")) for _, part in objects(item.get("content")))
        block.opaque = 0 if block.shown else len(string(item.get("encrypted_content")))
    block.hosted = type_ == "item_reference"
    return [block]


def _content(kind: Kind, path: Path, content: Json) -> list[Block]:
    if isinstance(content, str):
        return [Block(kind, path, content)]
    return [_part(kind, (*path, index), part) for index, part in objects(content)]


def _part(kind: Kind, path: Path, part: Object) -> Block:
    match part.get("type"):
        case "input_image" | "computer_screenshot":
            media = Media("image", common.inline_data(part.get("image_url")), part.get("detail") == "low")
        case "input_file":
            media = Media("document", common.inline_data(part.get("file_data")))
        case "input_audio":
            media = Media("audio", common.inline_data(dig(part, "input_audio", "data")))
        case _:
            return common.text_part(kind, path, part)
    return common.media_part(path, part, media)


def cap_output(request: Request, limit: int) -> None:
    common.lower_limit(request.body, "max_output_tokens", max(limit, _MIN_OUTPUT))


def drop_tools(request: Request, tools: list[Block]) -> None:
    common.remove_tools(request, tools)
    for holder in (request.body, *(item for _, item in objects(request.body.get("input")))):
        if offered := arr(holder.get("tools")):  # an empty namespace is refused
            offered[:] = [tool for tool in offered if dig(tool, "type") != "namespace" or tool.get("tools")]
    common.tidy_openai_tools(request.body, tools)


def disable_thinking(request: Request) -> None:
    if obj(request.body.get("reasoning")) or common.is_openai_reasoning_model(request.model):
        request.body["reasoning"] = {"effort": "none"}
