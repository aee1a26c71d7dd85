"""What each protocol package provides."""

import re
import typing
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gateway.wire.compose import Composer
from gateway.wire.framing import Framing
from gateway.wire.holding import Holding
from gateway.wire.jsonio import Json, Object
from gateway.wire.stateful import Keeping, Socket
from gateway.wire.view import Block, Endpoint, Reply, Request


class ReadRequest(typing.Protocol):
    def __call__(self, body: Object, endpoint: Endpoint, earlier: Sequence[Request] = ()) -> Request:
        """Where `body` shares objects with an `earlier` request, their blocks are shared too."""


@dataclass(frozen=True, slots=True)
class Protocol:
    name: str
    vendor: str  # the built-in upstream that defines it
    example_model: str  # one with a known price, for the demo and for tests

    match: Callable[[str], Endpoint | None]  # a URL path without its query
    is_request: Callable[[Object], bool]  # whether a body is plainly a request of this protocol, whatever its path
    request_signs: tuple[bytes, ...]  # a body with none of these is not worth parsing for `is_request`
    read_request: ReadRequest
    assemble: Callable[[Iterable[Object]], Object]  # a stream's events, whole or cut short -> the non-streamed shape
    read_reply: Callable[[Object], Reply]
    error_body: Callable[[int, str], Json]
    stream_at: Callable[[str], Framing]  # how a stream from this path is framed, unless it is plain JSON
    compose: Composer
    holding: Holding

    # Edits change `request.body` in place; its blocks are stale afterwards.
    cap_output: Callable[[Request, int], None]
    drop_tools: Callable[[Request, list[Block]], None]
    disable_thinking: Callable[[Request], None]

    error_event: Callable[[Json], Json] = lambda body: body  # an error's body -> the event that ends a stream with it
    stored_path: re.Pattern[str] | None = None  # fetches an earlier reply, which its group `id` names
    invoke_key: str | None = None  # marks its bodies at Bedrock's InvokeModel, which carries many protocols
    socket: Socket | None = None  # calls can also travel over a WebSocket
    keeping: Keeping | None = None
    uncached: tuple[str, ...] = ()  # labels of blocks that the vendor, and only it, leaves out of its cache key
    echoed: tuple[str, ...] = ()  # keys of a reply that only repeat the request
    span_operation: str = "chat"  # what OpenTelemetry's GenAI conventions call a call
