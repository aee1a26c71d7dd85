"""The writing side's vocabulary: a neutral conversation to send, and what each protocol's compose module provides."""

import base64
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

from gateway.wire.jsonio import Json, Object, compact, utf8
from gateway.wire.view import Item, Reply, ToolCall

# How a free-form tool is offered where the protocol has only JSON tools.
TEXT_SCHEMA: Object = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


@dataclass(slots=True)
class Tool:
    name: str
    description: str = ""
    schema: Object = field(default_factory=lambda: {"type": "object", "properties": {}})
    freeform: bool = False
    namespace: str = ""  # sent only where the protocol has namespaces


@dataclass(slots=True)
class User:
    text: str


@dataclass(slots=True)
class Assistant:
    items: list[Item]


@dataclass(slots=True)
class Result:
    call: ToolCall
    text: str
    error: bool = False


type Turn = User | Assistant | Result


@dataclass(slots=True)
class Conversation:
    model: str
    system: str = ""
    tools: list[Tool] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    max_output: int | None = None
    stream: bool = False
    cache_ttl: int | None = 300  # where caching needs marks: the lifetime to ask for, or None for no marks


@dataclass(frozen=True, slots=True)
class Framing:
    """The bytes of a stream: `opening`, each event with `separator` between them, then `closing`."""

    encode: Callable[[Object], bytes]
    content_type: str = "text/event-stream"
    opening: bytes = b""
    separator: bytes = b""
    closing: bytes = b""


@dataclass(frozen=True, slots=True)
class Composer:
    """In each function that takes one, the last int is the most characters in a delta; 0 sends a text whole."""

    write_request: Callable[[Conversation], tuple[str, Object]]  # the URL's path and query, and the body
    write_reply: Callable[[Reply, int, bool], Object]  # with its Unix time, and whether it will be streamed
    write_call: Callable[[ToolCall], Object]
    write_count: Callable[[int], Object]
    events: Callable[[Object, int], list[Object]]
    item_events: Callable[[Object, Object, int, int], list[Object]]  # the reply's body so far, an item, its index
    framing: Callable[[str], Framing]  # by the request's path and query
    output_schema: Callable[[Object], Object | None]  # what a request wants its answer to fit; {} for any JSON
    tool_schema: Callable[[Object], Object]  # a tool's definition -> the schema of its arguments
    # Last touches to a body or its events that depend on the request's path and body.
    deliver: Callable[[list[Object], str, Object], list[Object]] = lambda documents, target, request: documents


def pieces(text: str, size: int) -> list[str]:
    size = size or len(text) or 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def argument_text(call: ToolCall) -> str:
    return call.arguments if isinstance(call.arguments, str) else compact(call.arguments)


def argument_object(call: ToolCall) -> Json:
    """The arguments for a protocol that only takes an object."""
    if not call.complete:
        return {}
    return {"input": call.arguments} if call.freeform else call.arguments


def signature(text: str) -> str:
    """Stands where a provider signs its reasoning. The same text gives the same value, so histories stay stable."""
    return base64.b64encode(hashlib.sha384(utf8(text)).digest()).decode()


def present(**fields: Json) -> Object:
    """The fields that are not None."""
    return {key: value for key, value in fields.items() if value is not None}


def without(value: Object, *keys: str) -> Object:
    return {key: item for key, item in value.items() if key not in keys}
