"""A conversation of the reference workload's shape that starts at any size, and the routes that it is sent down."""

import base64
import contextlib
import json
import random
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchmarks import edited, routes, workload
from benchmarks.large import model

MEGABYTE = 1_000_000
SCREENSHOT_BYTES = 750_000  # 1 MB in base64
GATEWAY = replace(
    routes.GATEWAY,
    name="gateway",
    arguments="start --port {port} --upstream {upstream} --policy policy.toml",
    files={"policy.toml": edited.DENYING},
)
_MODEL = routes.Route("model", sys.executable, "-m benchmarks.large.model {port}", env=routes.PROJECT)


@dataclass(frozen=True)
class Call:
    body: bytes
    order: model.Order

    @property
    def headers(self) -> dict[str, str]:
        return {**routes.HEADERS, model.ORDER: json.dumps(self.order)}


class Client:
    """One kept-alive connection. It blocks without the interpreter's lock, so threads can each have their own."""

    def __init__(self, url: str) -> None:
        self._connection = HTTPConnection(url.removeprefix("http://"), timeout=120)

    def stream(self, call: Call) -> Iterator[bytes]:
        self._connection.request("POST", "/v1/messages", call.body, call.headers)
        response = self._connection.getresponse()
        if response.status != 200:
            raise ValueError(f"A call was answered with {response.status}: {response.read(300)!r}")
        return iter(response.read1, b"")

    def send(self, call: Call) -> bytes:
        reply = b"".join(self.stream(call))
        if b"message_stop" not in reply[-200:]:
            raise ValueError(f"A reply was cut short. It ends: {reply[-300:]!r}")
        return reply

    def seconds_for(self, call: Call) -> float:
        start = time.monotonic()
        self.send(call)
        return time.monotonic() - start


@cache
def _author() -> workload.Author:
    return workload.Author()


class Dialogue:
    """No two dialogues share a tool result. With `misses_cache`, the system prompt changes on every call."""

    def __init__(self, number: int, misses_cache: bool = False) -> None:
        self._number = number
        self._misses_cache = misses_cache
        self._turn = 0
        self._cached_tokens = 0
        self._messages = [_encoded({"role": "user", "content": f"Task {number}: mend the failing tests."})]
        self._use = self._next_use()

    @property
    def size(self) -> int:
        return sum(map(len, self._messages))

    def grow_to(self, size: int, screenshots: bool = False) -> "Dialogue":
        while self.size < size:
            self.add_turn(self._use, _screenshot(f"{self._number} {self._turn}") if screenshots else self._code())
        return self

    def add_turn(self, use: dict[str, Any], result: object) -> None:
        said = [{"type": "text", "text": "".join(model.LONG_WORDS)}, use]
        self._messages.append(_encoded({"role": "assistant", "content": said}))
        answer = {"type": "tool_result", "tool_use_id": use["id"], "content": result}
        self._messages.append(_encoded({"role": "user", "content": [answer]}))
        self._turn += 1
        self._use = self._next_use()

    def next_call(self, pace: float = 0, script_lines: int = 0, **use: Any) -> Call:
        """Adds a turn. `use` replaces keys of the tool call that the reply will have."""
        self.add_turn(self._use, self._code())
        author = _author()
        system = author.system
        if self._misses_cache:
            system = [{"type": "text", "text": f"It is now minute {self._turn}."}, *system]
        head = {"model": workload.MODEL, "max_tokens": 8192, "stream": True, "tools": author.tools, "system": system}
        newest = json.loads(self._messages[-1])
        newest["content"][0] |= workload.CACHE_MARK
        messages = b",".join([*self._messages[:-1], _encoded(newest)])
        body = b"".join([_encoded(head)[:-1], b',"messages":[', messages, b"]}"])
        tokens = len(body) // 4
        read = 0 if self._misses_cache else self._cached_tokens
        self._cached_tokens = tokens
        self._use |= use
        usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": tokens - read}
        return Call(body, {"use": self._use, "usage": usage, "pace": pace, "script_lines": script_lines})

    def _piece(self) -> tuple[str, str]:
        pieces = _author().pieces
        return pieces[(self._number * 701 + self._turn) % len(pieces)]

    def _code(self) -> str:
        return f"# Read {self._turn} of task {self._number}\n{self._piece()[1]}"

    def _next_use(self) -> dict[str, Any]:
        """Never the command that the policy denies, which is the second turn's."""
        return workload.tool_use(self._number, self._turn + 2, self._piece()[0])


def _encoded(value: object) -> bytes:
    return workload.compact(value).encode()


def _screenshot(seed: str) -> list[dict[str, Any]]:
    data = base64.b64encode(random.Random(seed).randbytes(SCREENSHOT_BYTES)).decode()
    return [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}]


@contextlib.contextmanager
def upstream_in(folder: Path) -> Iterator[str]:
    with routes.running(_MODEL, folder / "model") as server:
        yield server.url
