"""A conversation in no protocol's shape, for the gateway's own clients to send in any of them."""

from dataclasses import dataclass, field

from gateway.wire.jsonio import Object
from gateway.wire.view import Item, ToolCall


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
