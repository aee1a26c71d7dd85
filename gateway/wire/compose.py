"""The writing side of a protocol, and what the protocols' compose modules share.

    Conversation --write_request--> path and body
    Reply --write_reply--> body --events--> JSON objects --frames--> bytes

A `target` is the path and query of the request being answered.
"""

import base64
import hashlib
import typing
from collections.abc import Callable
from dataclasses import dataclass

from gateway.wire.conversation import Conversation
from gateway.wire.framing import Framing
from gateway.wire.jsonio import Json, Object, compact, dumps, utf8
from gateway.wire.view import Reply, ToolCall

# How a free-form tool is offered where the protocol has only JSON tools.
TEXT_SCHEMA: Object = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class ReplyWriter(typing.Protocol):
    def __call__(self, reply: Reply, created: int = 0, streamed: bool = False) -> Object:
        """The non-streamed body. With `streamed` it keeps what only a stream can carry, for `events` to send."""


class EventWriter(typing.Protocol):
    def __call__(self, body: Object, chunk: int = 0) -> list[Object]:
        """The stream that adds up to a body, a recorded one too. A delta has at most `chunk` characters, if not 0."""


@dataclass(frozen=True, slots=True)
class Composer:
    write_request: Callable[[Conversation], tuple[str, Object]]  # the URL's path and query, and the body
    write_reply: ReplyWriter
    write_call: Callable[[ToolCall], Object]  # as an item of a reply's body
    write_count: Callable[[int], Object]
    events: EventWriter
    item_events: Callable[[Object, Object, int, int], list[Object]]  # from a body, an item, its index and `chunk`
    framing: Callable[[str], Framing]  # of the stream that answers a target
    output_schema: Callable[[Object], Object | None]  # what a request wants its answer to fit; {} for any JSON
    tool_schema: Callable[[Object], Object]  # a tool's definition -> the schema of its arguments
    # A call that runs a command, if the definition or call given is of a shell that the provider itself defines.
    own_shell: Callable[[Object, str], ToolCall | None] = lambda tool_or_call, command: None
    # Last touches to a body or its events that depend on the request's target and body.
    deliver: Callable[[list[Object], str, Object], list[Object]] = lambda documents, target, request: documents

    def plain(self, body: Object, target: str, request: Object) -> bytes:
        """A non-streamed reply as the client that sent this request expects it."""
        return dumps(self.deliver([body], target, request)[0])

    def frames(self, events: list[Object], target: str, request: Object) -> tuple[str, list[bytes]]:
        """A whole stream as the client that sent this request expects it: the content type, and a chunk per event."""
        framing = self.framing(target)
        return framing.content_type, framing.write(self.deliver(events, target, request))

    def path_under(self, base: str, model: str) -> str:
        """Where to post a call, given the path of a base URL as SDKs take it: with the version, or empty, or whole."""
        own_path, _ = self.write_request(Conversation(model))
        if not base:
            return own_path
        after_version = own_path[own_path.index("/", 1) :]
        return base.removesuffix(after_version) + after_version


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
