"""MCP's JSON-RPC messages, revisions 2024-11-05 to 2026-07-28: the few that the gateway looks into."""

from dataclasses import dataclass

from gateway.wire.jsonio import Json, Object, arr, compact, dig, loads_or_none, obj, objects, string

CALL_TOOL, LIST_TOOLS, READ_RESOURCE = "tools/call", "tools/list", "resources/read"
GATEWAY_ERROR = -32000  # the JSON-RPC code of the gateway's own errors
INTRODUCTIONS = ("initialize", "server/discover")
GREETING: Object = {
    "jsonrpc": "2.0",
    "method": "initialize",
    "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "gateway", "version": "1"}},
}
GREETED: Object = {"jsonrpc": "2.0", "method": "notifications/initialized"}
_METHOD_NOT_FOUND = -32601
_TASK_RESULTS = ("tasks/result",)
_TASK_NOTICES = ("notifications/tasks", "notifications/tasks/status")
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_MEDIA_TOKENS = 1600


@dataclass(frozen=True, slots=True)
class McpRequest:
    """A client's request."""

    id: Json
    method: str
    params: Object

    @property
    def tool(self) -> str:
        return string(self.params.get("name"))

    @property
    def arguments(self) -> Json:
        return {} if self.params.get("arguments") is None else self.params["arguments"]

    @property
    def meta(self) -> Object:
        return obj(self.params.get("_meta"))

    @property
    def task(self) -> str | None:
        """The task whose result it fetches, when a tool call was answered with a task."""
        return string(self.params.get("taskId")) if self.method in _TASK_RESULTS else None


def request(message: Json) -> McpRequest | None:
    """A request or a notification; the second has a null id."""
    method = string(dig(message, "method"))
    return McpRequest(message.get("id"), method, obj(message.get("params"))) if method else None


def key(id_: Json) -> str:
    """Some clients take "1" for the answer to 1, so the gateway must too."""
    return id_ if isinstance(id_, str) else compact(int(id_) if isinstance(id_, float) and id_.is_integer() else id_)


def answers(message: Json) -> str | None:
    """The key of the request that a message answers."""
    is_answer = isinstance(message, dict) and ("result" in message or "error" in message)
    return key(message.get("id")) if is_answer else None


def presumed(answer: Object) -> McpRequest | None:
    """The request that an answer's shape implies, for one that is resent or comes on another stream."""
    result = obj(answer.get("result"))
    shapes = {
        "tools": LIST_TOOLS,
        "instructions": INTRODUCTIONS[0],
        "content": CALL_TOOL,
        "structuredContent": CALL_TOOL,
    }
    return next((McpRequest(answer.get("id"), method, {}) for name, method in shapes.items() if name in result), None)


def cancels(asked: McpRequest) -> str | None:
    return key(asked.params.get("requestId")) if asked.method == "notifications/cancelled" else None


def started_task(result: Object) -> str | None:
    task = result if result.get("resultType") == "task" else obj(result.get("task"))
    return task_id(task) or None


def task_id(state: Object) -> str:
    return string(state.get("taskId"))


def task_state(message: Json) -> Object:
    """The part of a server's answer or notification that tells of a task. Empty if there is none."""
    part = "params" if dig(message, "method") in _TASK_NOTICES else "result"
    state = obj(dig(message, part))
    return state if task_id(state) and "status" in state and "content" not in state else {}


def task_answer(state: Object) -> Object | None:
    """What an ended task says, as the answer to its call. The result is the state's own, so an edit reaches both."""
    if isinstance(state.get("result"), dict):
        return {"result": state["result"]}
    if isinstance(state.get("error"), dict):
        return {"error": state["error"]}
    if state.get("status") == "cancelled":
        return {"error": {"code": "cancelled", "message": string(state.get("statusMessage"))}}
    return None


def fail_task(state: Object, answer: Object) -> None:
    """In place, with the error in `answer`."""
    state.pop("result", None)
    state.update(status="failed", error=answer["error"])


def needs_input(result: Object) -> bool:
    """The client will ask again, under a new id, with what the server wants."""
    return result.get("resultType") == "input_required"


def tool_error(asked: McpRequest, text: str) -> Object:
    return tool_result(asked, text, failed=True)


def plain_answer(asked: McpRequest, name: str, tools: list[tuple[str, str, list[str], list[str]]]) -> Object | None:
    """A tools-only server's answer to all but a call. A tool is: name, description, arguments, required ones."""
    listed = [
        {
            "name": tool,
            "description": about,
            "inputSchema": {
                "type": "object",
                "properties": {key: {"type": "string"} for key in keys},
                "required": needed,
            },
        }
        for tool, about, keys, needed in tools
    ]
    hello: Object = {"protocolVersion": asked.params.get("protocolVersion"), "capabilities": {"tools": {}}}
    results = {
        "initialize": hello | {"serverInfo": {"name": name, "version": "1"}},
        "ping": {},
        LIST_TOOLS: {"tools": listed},
    }
    return {"jsonrpc": "2.0", "id": asked.id, "result": results[asked.method]} if asked.method in results else None


def tool_result(asked: McpRequest, text: str, failed: bool = False) -> Object:
    typed = {"resultType": "complete"} if _VERSION_KEY in asked.meta else {}
    result = {"content": [{"type": "text", "text": text}], "isError": failed, **typed}
    return {"jsonrpc": "2.0", "id": asked.id, "result": result}


def protocol_error(id_: Json, code: int, text: str) -> Object:
    return {"jsonrpc": "2.0", "id": id_, "error": {"code": code, "message": text}}


def no_such_method(asked: McpRequest) -> Object:
    return protocol_error(asked.id, _METHOD_NOT_FOUND, "No such method.")


def is_unreadable(answer: Json) -> bool:
    """An error about a message whose id could not be read."""
    return isinstance(answer, dict) and "error" in answer and answer.get("id") is None


def failure(answer: Object) -> str | None:
    if "error" in answer:
        return f"{dig(answer, 'error', 'code')}: {string(dig(answer, 'error', 'message'))}"
    return (result_text(obj(answer["result"])) or "error") if dig(answer, "result", "isError") else None


def text_holders(result: Object) -> list[Object]:
    """The objects of a tool's or a resource's result that have a `text`."""
    items = [item for name in ("content", "contents") for _, item in objects(result.get(name))]
    holders = [obj(item.get("resource")) or item for item in items]
    return [holder for holder in holders if isinstance(holder.get("text"), str)]


def result_text(result: Object) -> str:
    """All that a model may read: the text, and whatever the structured content adds to it."""
    texts = [holder["text"] for holder in text_holders(result)]
    structured = result.get("structuredContent")
    if structured is None:
        return "\n".join(texts)
    if not any(texts):
        return compact(structured)
    parsed = [value for text in texts if (value := loads_or_none(text)) is not None]
    if structured in parsed:
        return "\n".join(texts)
    added = _without(structured, {compact(value) for value in (*texts, *parsed)}, depth=2)
    return "\n".join(texts if added is None else [*texts, compact(added)])


def _without(value: Json, repeats: set[str], depth: int) -> Json:
    """None if nothing is left. SDKs put a repeated value under a key, and spread a list over several texts."""
    if compact(value) in repeats:
        return None
    if depth and isinstance(value, dict):
        fields = {name: _without(inner, repeats, depth - 1) for name, inner in value.items()}
        return {name: inner for name, inner in fields.items() if inner is not None} or None
    if depth and isinstance(value, list):
        return [item for item in value if compact(item) not in repeats] or None
    return value


def media_tokens(result: Object) -> int:
    return _MEDIA_TOKENS * sum(dig(item, "type") in ("image", "audio") for item in arr(result.get("content")))


def shorten(result: Object, characters: int, notice: str) -> None:
    """In place. A client checks structured content against its schema unless the result is an error."""
    text = result_text(result)
    result["content"] = [{"type": "text", "text": f"{text[:characters]}\n{notice}"}]
    if "structuredContent" in result:
        del result["structuredContent"]
        result["isError"] = True
