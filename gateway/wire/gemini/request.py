"""Reading and editing generateContent requests. The API takes every key in camelCase or snake_case."""

import re
from collections.abc import Sequence
from functools import cache
from urllib.parse import unquote

from gateway.wire import common
from gateway.wire.jsonio import Json, Object, Path, arr, count, dig, obj, objects, string
from gateway.wire.view import Block, Endpoint, Kind, Media, Request, ToolCall

_PATH = re.compile(
    r"(?P<prefix>.*?)(/(models|tunedModels|endpoints)/(?P<model>[^:]+)|/v1internal)"
    r"(:|%3[Aa])(?P<verb>generateContent|streamGenerateContent|countTokens)"
)
_ENVELOPES = ("request", "generateContentRequest")
_CACHE_KEYS = ("ttl", "expireTime", "displayName")
SIGNS = (b'"contents"',)


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)


def key_of(holder: Object, name: str) -> str:
    """The spelling that this object uses for a camelCase key."""
    return _snake(name) if name not in holder and _snake(name) in holder else name


def field(holder: Json, name: str) -> Json:
    return holder.get(key_of(holder, name)) if isinstance(holder, dict) else None


def match(path: str) -> Endpoint | None:
    matched = _PATH.fullmatch(path)
    if not matched:
        return None
    vendor = "gemini" if matched["model"] else "code-assist"
    return Endpoint(
        "count_tokens" if matched["verb"] == "countTokens" else "generate",
        model=unquote(matched["model"]) if matched["model"] else None,
        stream=matched["verb"] == "streamGenerateContent",
        vendor=vendor if re.fullmatch(r"(/v1(alpha|beta)?)?", matched["prefix"]) else None,
    )


def is_request(body: Object) -> bool:
    """A cache is made of `contents` too."""
    _, inner = _unwrap(body)
    if any(field(inner, key) for key in _CACHE_KEYS):
        return False
    return any("parts" in content for _, content in _each((), inner.get("contents")))


def _unwrap(body: Object) -> tuple[Path, Object]:
    key = next((key for key in _ENVELOPES if isinstance(body.get(key), dict)), None)
    return ((key,), body[key]) if key else ((), body)


def _each(path: Path, value: Json, start: int = 0) -> list[tuple[Path, Object]]:
    """A repeated field may be sent as a single object."""
    return (
        [(path, value)]
        if isinstance(value, dict)
        else [((*path, index), item) for index, item in objects(value, start)]
    )


def read(body: Object, endpoint: Endpoint, earlier: Sequence[Request] = ()) -> Request:
    root, inner = _unwrap(body)
    system = key_of(inner, "systemInstruction")
    blocks = _content("system", (*root, system), inner.get(system))
    for path, tool in _each((*root, "tools"), inner.get("tools")):
        blocks += _schemas(path, tool)
    start, known = common.already_read((*root, "contents"), inner.get("contents"), earlier)
    blocks += known
    for path, content in _each((*root, "contents"), inner.get("contents"), start):
        blocks += _content("assistant" if content.get("role") == "model" else "user", path, content)
    config = field(inner, "generationConfig")
    settings = {"toolConfig": field(inner, "toolConfig"), "thinkingConfig": field(config, "thinkingConfig")}
    request = Request(
        body,
        operation=endpoint.operation,
        model=endpoint.model or string(body.get("model") or inner.get("model")).removeprefix("models/") or None,
        stream=bool(endpoint.stream),
        blocks=blocks,
        max_output=count(field(config, "maxOutputTokens")),
        names_history=bool(field(inner, "cachedContent")),
        settings=common.pick(settings, *settings),
    )
    continuation = field(inner, "continuationToken") or field(config, "continuationToken")
    request.hidden = request.names_history or bool(continuation) or common.has_hidden_content(request)
    return request


def read_call(part: Object) -> ToolCall | None:
    if isinstance(call := field(part, "functionCall"), dict):
        parsed = common.json_call(call.get("id"), call.get("name"), call.get("args"))
        parsed.complete = parsed.complete and not call.get("willContinue")
        return parsed
    if isinstance(call := field(part, "toolCall"), dict):
        return ToolCall(string(call.get("id")), string(field(call, "toolType")), obj(call.get("args")), hosted=True)
    if isinstance(code := field(part, "executableCode"), dict):
        return ToolCall(string(code.get("id")), "code_execution", code, hosted=True)
    return None


def _schemas(path: Path, tool: Object) -> list[Block]:
    blocks = []
    for key, value in tool.items():
        if key == key_of(tool, "functionDeclarations"):
            blocks += [
                Block("tool", where, schema, label=string(schema.get("name")))
                for where, schema in _each((*path, key), value)
            ]
        elif value is not None:
            blocks.append(Block("tool", (*path, key), value, label=key, hosted=True))
    return blocks


def _content(kind: Kind, path: Path, content: Json) -> list[Block]:
    if isinstance(content, str):
        return [Block(kind, path, content)]
    parts = _each((*path, "parts"), dig(content, "parts"))
    return [block for where, part in parts for block in _part(kind, where, part)]


def _part(kind: Kind, path: Path, part: Object) -> list[Block]:
    if call := read_call(part):
        block = common.call_block(path, part, call, call.arguments)
        block.opaque = len(string(field(part, "thoughtSignature")))
        return [block]
    key = key_of(part, "functionResponse")
    if isinstance(result := part.get(key), dict):
        blocks = [Block("tool_result", (*path, key, "response"), result["response"])] if "response" in result else []
        for where, attached in _each((*path, key, "parts"), result.get("parts")):
            blocks += _part("tool_result", where, attached)
        origin = Block("tool_call", path, None, label=string(result.get("name")))
        return common.as_results(blocks, (*path, key), string(result.get("id")), origin)
    if source := obj(field(part, "inlineData") or field(part, "fileData")):
        media = Media(common.media_type(string(field(source, "mimeType"))), string(source.get("data")) or None)
        return [common.media_part(path, part, media)]
    if result := field(part, "toolResponse") or field(part, "codeExecutionResult"):
        return [Block("tool_result", path, part, shown=result, hosted=True)]
    if "text" in part:
        return [common.text_part("reasoning" if part.get("thought") else kind, path, part)]
    if field(part, "thoughtSignature"):
        return [Block("reasoning", path, part, shown="")]
    return [Block(kind, path, part)]


def _config(request: Request) -> Object:
    _, inner = _unwrap(request.body)
    key = key_of(inner, "generationConfig")
    config = inner[key] = obj(inner.get(key))
    return config


def cap_output(request: Request, limit: int) -> None:
    config = _config(request)
    common.lower_limit(config, key_of(config, "maxOutputTokens"), limit)


def drop_tools(request: Request, tools: list[Block]) -> None:
    common.remove_tools(request, tools)
    _, inner = _unwrap(request.body)
    names = [block.label for block in tools]
    kept = [
        {key: value for key, value in tool.items() if value != [] and key not in names}
        for _, tool in _each((), inner.get("tools"))
    ]
    inner["tools"] = [tool for tool in kept if tool]
    if allowed := arr(field(field(field(inner, "toolConfig"), "functionCallingConfig"), "allowedFunctionNames")):
        allowed[:] = [name for name in allowed if name not in names]
    if not inner["tools"]:
        del inner["tools"]
        inner.pop(key_of(inner, "toolConfig"), None)


def disable_thinking(request: Request) -> None:
    config = _config(request)
    config[key_of(config, "thinkingConfig")] = {"thinkingBudget": 0}
