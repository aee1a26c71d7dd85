"""The writing side of every protocol, chosen by name.

    Conversation --write_request--> path and body
    Reply --write_reply--> body --events--> JSON objects --frames--> bytes

`events` takes any provider's non-streamed body, a recorded one too: what it does not know is sent whole.
A `target` is the path and query of the request being answered.
"""

from gateway.wire.anthropic import compose as anthropic
from gateway.wire.chat import compose as chat
from gateway.wire.draft import Composer, Conversation
from gateway.wire.gemini import compose as gemini
from gateway.wire.jsonio import Object, dumps
from gateway.wire.responses import compose as responses
from gateway.wire.view import Reply, ToolCall

COMPOSERS: dict[str, Composer] = {
    "anthropic": anthropic.COMPOSER,
    "openai-chat": chat.COMPOSER,
    responses.NAME: responses.COMPOSER,
    "gemini": gemini.COMPOSER,
}


def write_request(protocol: str, conversation: Conversation) -> tuple[str, Object]:
    """The provider's own path, with its query, and the body to post there."""
    return COMPOSERS[protocol].write_request(conversation)


def path_under(protocol: str, base: str, model: str) -> str:
    """Where to post a call, given the path of a base URL as SDKs take it: with the version, or empty, or whole."""
    own, _ = write_request(protocol, Conversation(model))
    rest = own[own.index("/", 1) :]
    return base.removesuffix(rest) + rest if base else own


def write_reply(protocol: str, reply: Reply, *, created: int = 0, streamed: bool = False) -> Object:
    """The non-streamed body. With `streamed` it keeps what only a stream can carry, for `events` to send."""
    return COMPOSERS[protocol].write_reply(reply, created, streamed)


def write_call(protocol: str, call: ToolCall) -> Object:
    """One tool call as an item of a reply's body."""
    return COMPOSERS[protocol].write_call(call)


def write_count(protocol: str, tokens: int) -> Object:
    return COMPOSERS[protocol].write_count(tokens)


def output_schema(protocol: str, request: Object) -> Object | None:
    """The JSON schema that a request wants its answer to fit: {} for any JSON, None for prose."""
    return COMPOSERS[protocol].output_schema(request)


def tool_schema(protocol: str, tool: Object) -> Object:
    """The JSON schema of a tool's arguments, from its definition in a request."""
    return COMPOSERS[protocol].tool_schema(tool)


def events(protocol: str, body: Object, chunk: int = 0) -> list[Object]:
    """The stream that adds up to a body, with at most `chunk` characters in a delta; 0 sends each text whole."""
    return COMPOSERS[protocol].events(body, chunk)


def item_events(protocol: str, body: Object, item: Object, index: int, chunk: int = 0) -> list[Object]:
    """The events of one item at an index. `body` gives the id and model, where every event repeats them."""
    return COMPOSERS[protocol].item_events(body, item, index, chunk)


def plain(protocol: str, body: Object, target: str, request: Object) -> bytes:
    """A non-streamed reply as the client that sent this request expects it."""
    return dumps(COMPOSERS[protocol].deliver([body], target, request)[0])


def frames(protocol: str, stream: list[Object], target: str, request: Object) -> tuple[str, list[bytes]]:
    """A whole stream as the client that sent this request expects it: the content type, and a chunk per event."""
    composer = COMPOSERS[protocol]
    framing = composer.framing(target)
    chunks = [
        (framing.separator if index else b"") + framing.encode(event)
        for index, event in enumerate(composer.deliver(stream, target, request))
    ]
    return framing.content_type, [chunk for chunk in (framing.opening, *chunks, framing.closing) if chunk]
