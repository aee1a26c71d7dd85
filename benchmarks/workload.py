"""The reference workload: Anthropic Messages sessions whose history grows by one piece of source code a call.

The text is real, so that it compresses and tokenises as a real session does: code from Python's standard library and
prose from its built-in help. It is seeded, so the client and the upstream build the same workload apart.
"""

import json
import random
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

MODEL = "claude-sonnet-4-5"
TOOLS, TOOL_BYTES, SYSTEM_BYTES, RESULT_BYTES = 24, 2500, 10_000, 5000
EVENTS = 200
WARM_UP_CALLS = PACED_CALLS = 3
PACE_SECONDS = 0.01
TEXT_EVENT = b'"text_delta"'
CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
ID_PREFIX = "toolu_bench"

# Commands are only ever text here. Each names its own file, so that no cache of verdicts can answer for the parser.
SHELL = "Bash"
COMMANDS = [
    "cd src && grep -n 'def ' {path} | head -50",
    "git diff --stat HEAD~1 -- {path} && git log --oneline -5 -- {path}",
    "PYTHONPATH=src python -m pytest -x -q tests/{path} 2>&1 | tail -40",
    "for f in $(dirname {path})/*.py; do wc -l \"$f\"; done | sort -rn > /tmp/sizes.txt; sed -n '1,120p' {path}",
    "mkdir -p build && cp {path} build/ && ruff check --fix {path} || cat {path}",
]
# Each session's first reply asks for this. The default policy allows it, and the edited route's denies it.
DENIED_COMMAND = "cd app && make lint-all"

# Tests and generated tables are repetitive, which would flatter a store that compresses.
NOT_TYPICAL = {"test", "tests", "idle_test", "site-packages", "encodings", "pydoc_data"}


@dataclass(frozen=True)
class Call:
    key: str  # the id of the newest tool result, by which the upstream knows the call even if a route rewrites it
    request: bytes
    events: list[bytes]


@dataclass(frozen=True)
class Workload:
    warm_up: list[Call]
    measured: list[Call]
    paced: list[Call]

    @property
    def calls(self) -> list[Call]:
        return [*self.warm_up, *self.measured, *self.paced]


def build(sessions: int, calls: int) -> Workload:
    author = Author()
    return Workload(
        warm_up=list(author.session(0, WARM_UP_CALLS)),
        measured=[call for number in range(1, sessions + 1) for call in author.session(number, calls)],
        paced=list(author.session(sessions + 1, PACED_CALLS)),
    )


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _source_pieces() -> list[tuple[str, str]]:
    library = Path(sysconfig.get_path("stdlib"))
    pieces = []
    for name in sorted(file.relative_to(library) for file in library.rglob("*.py")):
        if NOT_TYPICAL.isdisjoint(name.parts):
            text = (library / name).read_text(errors="replace")
            ends = range(RESULT_BYTES, len(text) + 1, RESULT_BYTES)
            pieces += [(str(name), text[end - RESULT_BYTES : end]) for end in ends]
    random.Random(0).shuffle(pieces)
    return pieces


class Author:
    """Writes sessions that share a preamble, as one harness's do, and never share a tool result."""

    def __init__(self) -> None:
        self.pieces = _source_pieces()
        # The help topics quote one another, so each paragraph is taken once.
        paragraphs = dict.fromkeys(part for _, text in sorted(topics.items()) for part in text.split("\n\n"))
        self.words = cycle(" ".join(paragraphs).split())
        self.system = [{"type": "text", "text": self.prose(SYSTEM_BYTES), **CACHE_MARK}]
        schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
        self.tools: list[dict[str, Any]] = [
            {"name": f"tool_{number}", "description": self.prose(TOOL_BYTES - 150), "input_schema": schema}
            for number in range(TOOLS)
        ]
        shell = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
        self.tools[0] |= {"name": SHELL, "input_schema": shell}

    def prose(self, size: int) -> str:
        text = ""
        while len(text) < size:
            text += next(self.words) + " "
        return text

    def next_read(self, session: int, turn: int) -> tuple[dict[str, Any], str]:
        if not self.pieces:
            raise ValueError("The standard library has too little source code for this many different calls.")
        path, code = self.pieces.pop()
        return tool_use(session, turn, path), code

    def session(self, number: int, calls: int) -> Iterator[Call]:
        use, code = self.next_read(number, 0)
        history = [{"role": "user", "content": self.prose(300)}, {"role": "assistant", "content": [use]}]
        head = {"model": MODEL, "max_tokens": 8192, "stream": True, "tools": self.tools, "system": self.system}
        cached = 0
        for turn in range(1, calls + 1):
            key = use["id"]
            result = {"type": "tool_result", "tool_use_id": key, "content": code}
            newest = {"role": "user", "content": [result | CACHE_MARK]}
            request = compact(head | {"messages": [*history, newest]}).encode()
            use, code = self.next_read(number, turn)
            words = [word + " " for word in islice(self.words, EVENTS - _FRAMING_EVENTS)]
            tokens = len(request) // 4
            usage = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": tokens - cached}
            yield Call(key, request, reply_events(words, use, usage))
            cached = tokens
            history += [
                {"role": "user", "content": [result]},
                {"role": "assistant", "content": [{"type": "text", "text": "".join(words)}, use]},
            ]


_FRAMING_EVENTS = 9  # the events of a reply that are not a word of its text


def tool_use(session: int, turn: int, path: str) -> dict[str, Any]:
    key = f"{ID_PREFIX}{session:04}{turn:06}"
    use = {"type": "tool_use", "id": key, "name": f"tool_{1 + turn % (TOOLS - 1)}", "input": {"path": path}}
    if turn % 2:
        command = DENIED_COMMAND if turn == 1 else COMMANDS[turn // 2 % len(COMMANDS)].format(path=path)
        use |= {"name": SHELL, "input": {"command": command}}
    return use


def reply_events(words: list[str], use: dict[str, Any], usage: dict[str, int]) -> list[bytes]:
    def event(kind: str, **fields: object) -> bytes:
        return f"event: {kind}\ndata: {compact({'type': kind, **fields})}\n\n".encode()

    message = {"id": "msg_" + use["id"][-10:], "type": "message", "role": "assistant", "model": MODEL, "content": []}
    arguments = compact(use["input"])
    return [
        event("message_start", message=message | {"usage": {"input_tokens": 3, "output_tokens": 1, **usage}}),
        event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        *(event("content_block_delta", index=0, delta={"type": "text_delta", "text": word}) for word in words),
        event("content_block_stop", index=0),
        event("content_block_start", index=1, content_block=use | {"input": {}}),
        *(
            event("content_block_delta", index=1, delta={"type": "input_json_delta", "partial_json": half})
            for half in (arguments[:10], arguments[10:])
        ),
        event("content_block_stop", index=1),
        event("message_delta", delta={"stop_reason": "tool_use"}, usage={"output_tokens": len(words) + 30}),
        event("message_stop"),
    ]
