"""One request and its reply, as a door hands them to the guard and to the recorder."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple
from urllib.parse import parse_qsl

from gateway.config.upstreams import Target, Upstream
from gateway.meter.threads import Thread
from gateway.policy.verdict import Ruling
from gateway.wire.protocol import Protocol
from gateway.wire.vendors import CREDENTIAL_HEADER
from gateway.wire.view import Reply, Request, ToolCall

if TYPE_CHECKING:
    from gateway.record.requests import Reading

log = logging.getLogger(__name__)

LARGE_REQUEST = 600_000  # bytes
MAX_REPLY = 64 << 20  # a longer reply is relayed whole, but metered from its start only
_SHORTEST_SECRET_COOKIE = 12  # shorter values are settings, such as a theme or a language


class JudgedCall(NamedTuple):
    tool: ToolCall
    ruling: Ruling | None  # None if nothing judged it


@dataclass(slots=True, eq=False)
class Exchange:
    # Filled by the door.
    method: str
    target: Target
    headers: Mapping[str, str]
    upstream: Upstream | None = None
    url: str = ""
    transport: Literal["http", "websocket"] = "http"
    fetched_id: str | None = None  # of the earlier reply that this request only fetches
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
    signing_secrets: list[str] = field(default_factory=list, repr=False)  # if the gateway signed the request

    # Filled by the guard.
    is_sparse: bool = False  # `request` is known not to have too many parts to parse
    view: Request | None = None  # of `request`, if the guard read it and did not edit it
    workspace: str | None = None
    joins_history: bool = False  # its text joins its session's history
    tool_calls: list[JudgedCall] | None = None  # None if the reply passed no gate

    # Filled by `Sessions`, each once, for whichever of the guard and the recorder needs it first.
    parsing: threading.Lock = field(default_factory=threading.Lock, init=False)
    parsed: "Reading | None" = None
    thread: Thread | None = None
    reading: "Reading | None" = None  # `parsed`, once it is in its thread and its history
    reply: Reply | None = None

    @property
    def is_model_call(self) -> bool:
        return self.method == "POST" and self.target.protocol is not None and self.fetched_id is None

    @property
    def protocol(self) -> Protocol:
        """Of a model call or a fetched reply."""
        assert self.target.protocol
        return self.target.protocol

    @property
    def is_large(self) -> bool:
        """Whether work on all of its request would hold up other calls, and so belongs in a thread."""
        return len(self.request or b"") > LARGE_REQUEST

    @property
    def size(self) -> int:
        return len(self.request or b"") + sum(map(len, self.chunks)) + 2000

    async def in_thread_if_large[Result](self, work: Callable[[], Result]) -> Result:
        if self.is_large:
            return await asyncio.to_thread(work)
        return work()

    def elapsed_ms(self) -> float:
        return round((time.perf_counter() - self.clock) * 1000, 2)

    def received(self, chunk: bytes) -> None:
        if self.ttfb_ms is None:
            self.ttfb_ms = self.elapsed_ms()
        self.reply_bytes += len(chunk)
        if self.reply_bytes <= MAX_REPLY and self.target.protocol:
            self.chunks.append(chunk)

    def fail(self, status: int | None, message: str) -> None:
        self.status = status or self.status
        self.ending = "error"
        self.error = message

    def drop_content(self, why: str) -> None:
        self.request = self.view = self.parsed = self.reading = self.reply = None
        self.chunks = []
        self.notes.append(why)

    def credentials(self) -> list[str]:
        """The call's own secrets, so that they are masked wherever a body or an error repeats them."""
        query = self.url.partition("?")[2] or self.target.query[1:]
        secrets = []
        for name, value in [*self.headers.items(), *parse_qsl(query)]:
            if name.lower() == "cookie":
                cookies = [cookie.partition("=")[2] for cookie in value.split(";")]
                secrets += [cookie for cookie in cookies if len(cookie) >= _SHORTEST_SECRET_COOKIE]
            if name == "key" or CREDENTIAL_HEADER.search(name):
                secrets.append(value)
        return [secret.split()[-1] for secret in secrets if secret.strip()] + self.signing_secrets


class Stop(Exception):
    """The gateway answers this request itself: with a refusal if `blocked`, else with a failure."""

    def __init__(self, status: int, message: str, blocked: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.blocked = blocked

    @property
    def is_transient(self) -> bool:
        """Whether the same request could succeed if it were sent again."""
        return self.status >= 500 or self.status == 408

    def apply(self, exchange: Exchange) -> None:
        log.debug("Answered %d in the upstream's place: %s", self.status, self)
        exchange.fail(self.status, str(self))
        if self.blocked:
            exchange.ending = "blocked"
