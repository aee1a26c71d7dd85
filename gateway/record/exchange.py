"""What the relay hands to the recorder: bytes and times, nothing parsed."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import parse_qsl

from gateway.config.upstreams import Target, Upstream
from gateway.wire.vendors import CREDENTIAL_HEADER
from gateway.wire.view import ToolCall

MAX_REPLY = 64 << 20  # a longer reply is relayed whole, but metered from its start only
_SHORTEST_SECRET_COOKIE = 12  # shorter values are settings, such as a theme or a language


@dataclass(slots=True, eq=False)
class Exchange:
    method: str
    target: Target
    headers: Mapping[str, str]
    upstream: Upstream | None = None
    url: str = ""
    transport: Literal["http", "websocket"] = "http"
    started_at: float = field(default_factory=time.time)
    clock: float = field(default_factory=time.perf_counter)
    request: bytes | None = None  # decoded, as the upstream got it; None when it could not be had
    request_bytes: int = 0
    status: int | None = None
    reply_headers: Mapping[str, str] = field(default_factory=dict)
    chunks: list[bytes] = field(default_factory=list)  # as they came; on a WebSocket, a message each
    reply_bytes: int = 0
    ttfb_ms: float | None = None
    duration_ms: float | None = None
    ending: Literal["complete", "aborted", "error", "blocked"] = "aborted"  # until something says otherwise
    error: str | None = None
    notes: list[str] = field(default_factory=list)
    verdicts: list[tuple[ToolCall, dict[str, str | None]]] = field(default_factory=list)  # columns of `tool_calls`
    passed_tools: set[str] = field(default_factory=set)  # names that no rule could match

    @property
    def is_model_call(self) -> bool:
        return self.method == "POST" and self.target.protocol is not None

    @property
    def size(self) -> int:
        return len(self.request or b"") + sum(map(len, self.chunks)) + 2000

    def elapsed_ms(self) -> float:
        return round((time.perf_counter() - self.clock) * 1000, 2)

    def received(self, chunk: bytes) -> None:
        if self.ttfb_ms is None:
            self.ttfb_ms = self.elapsed_ms()
        self.reply_bytes += len(chunk)
        if self.reply_bytes <= MAX_REPLY and self.is_model_call:
            self.chunks.append(chunk)

    def fail(self, status: int | None, message: str) -> None:
        self.status, self.ending, self.error = status or self.status, "error", message

    def credentials(self) -> list[str]:
        """The call's own secrets, so that they are masked wherever a body or an error repeats them."""
        pairs = [*self.headers.items(), *parse_qsl(self.url.partition("?")[2] or self.target.query[1:])]
        cookies = [
            one.partition("=")[2] for name, value in pairs if name.lower() == "cookie" for one in value.split(";")
        ]
        pairs += [("key", value) for value in cookies if len(value) >= _SHORTEST_SECRET_COOKIE]
        return [
            value.split()[-1]
            for name, value in pairs
            if value.strip() and (name == "key" or CREDENTIAL_HEADER.search(name))
        ]


class Stop(Exception):
    """The gateway answers this request itself."""

    def __init__(self, status: int, message: str, blocked: bool = False) -> None:
        super().__init__(message)
        self.status, self.blocked = status, blocked

    @property
    def is_transient(self) -> bool:
        """Whether the same request could succeed if it were sent again."""
        return self.status >= 500 or self.status == 408

    def apply(self, exchange: Exchange) -> None:
        exchange.fail(self.status, str(self))
        if self.blocked:
            exchange.ending = "blocked"
