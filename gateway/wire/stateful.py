"""What only some protocols have: calls over a WebSocket, and history that the provider keeps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gateway.wire.jsonio import Json, Object
from gateway.wire.view import Reply


class Lanes[Call]:
    """Which call each message on one WebSocket belongs to. As it stands here, it suits a socket that has no calls."""

    def opened(self, request: Object, call: Call) -> None:
        """The client has started a call."""

    def note(self, message: Json) -> None:
        """The client has sent this, whether or not it starts a call."""

    def unasked(self, event: Json) -> Object | None:
        """The request that an event implies, if it starts a reply that nobody asked for."""
        return None

    def owner(self, event: Json) -> Call | None:
        """The call that an event belongs to. Its last event closes it."""
        return None

    def unfinished(self) -> list[Call]:
        return []


@dataclass(frozen=True, slots=True)
class Socket:
    lanes: Callable[[], Lanes[Any]]
    starts_call: Callable[[Json], bool]
    adds_input: Callable[[Json], bool]  # the message has input, such as tool results, but starts no call
    ends_call: Callable[[Json], int | None]  # the call's HTTP-style status, if this is its last event
    error_event: Callable[[Json, int, str], Object]  # from the request that it answers, a status and a message
    read_request: Callable[[Json], Object | None]  # a message -> the body that HTTP would carry, if it is a request
    write_event: Callable[[Object, Object], Object]  # a request and an event of its reply -> the message


@dataclass(frozen=True, slots=True)
class Keeping:
    """The provider's side of history that a request names by an earlier reply's id."""

    history_after: Callable[[Object, Object], list[Json]]  # a request and its reply -> what is kept
    with_history: Callable[[Object, list[Json]], Object]  # the request, had the client sent that history itself
    write_compaction: Callable[[Object, Reply, int], Object]  # from the request, the summary and its Unix time
