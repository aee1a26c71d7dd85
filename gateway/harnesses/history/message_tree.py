"""A line for each message, which names its parent.

A reply takes a line for each of its parts, all under one id, and only the last has the whole output count. Results
of its first tool calls can stand between those lines.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gateway import wire
from gateway.harnesses.history.events import Called, Checkpoint, Event, Joined, Restarted, Skipped, Whereabouts, note
from gateway.harnesses.history.layout import HistoryLayout
from gateway.harnesses.history.lines import has_quoted_counts, moment, objects_in
from gateway.wire.jsonio import Json, Object, arr, obj, objects, string
from gateway.wire.view import Endpoint

_NO_MODEL = "<synthetic>"  # the harness wrote this reply itself, as after an error
_COMPACTOR = "acompact-"  # begins the id of the agent that writes a summary


@dataclass(slots=True)
class _OpenReply:
    message: Object
    at: float
    request_id: str | None
    content: list[Json] = field(default_factory=list)
    later: list[Event] = field(default_factory=list)


def read(path: Path, layout: HistoryLayout) -> Iterator[Event]:
    reader = _Reader(layout, path.stem)
    for line in objects_in(path):
        yield from reader.take(line)
    yield from reader.close_reply()


class _Reader:
    def __init__(self, layout: HistoryLayout, name: str) -> None:
        self._layout = layout
        self._protocol = wire.PROTOCOLS[layout.protocol]
        self._name = name
        self._place: Whereabouts | None = None
        self._reply: _OpenReply | None = None
        self._seen: set[str] = set()  # a resumed session can write its lines again

    def take(self, line: Object) -> Iterator[Event]:
        kind = line.get("type")
        if kind not in ("user", "assistant", "attachment", "system"):
            if kind not in self._layout.ignored:
                yield Skipped()
            return
        uuid = string(line.get("uuid"))
        if uuid in self._seen:
            return
        if uuid:
            self._seen.add(uuid)
        yield from self._move(line)
        if kind == "assistant":
            yield from self._assistant(line)
        elif kind == "user":
            yield from self._user(line)
        elif kind == "attachment":
            texts = [string(part.get("content")) for _, part in objects(line.get("rendered"))]
            yield from self._after_reply(Joined([note(text) for text in texts if text]))
        elif line.get("subtype") == "compact_boundary":
            yield from self.close_reply()
            yield Restarted()

    def close_reply(self) -> Iterator[Event]:
        open_reply = self._reply
        if open_reply is None:
            return
        self._reply = None
        reply = self._protocol.read_reply(open_reply.message | {"content": open_reply.content})
        yield Called(reply.id or "", open_reply.at, reply, open_reply.request_id)
        yield from open_reply.later

    def _move(self, line: Object) -> Iterator[Event]:
        session = string(line.get("sessionId")) or self._name
        agent = (string(line.get("agentId")) or "sidechain") if line.get("isSidechain") else ""
        if self._place and self._place.session == session and self._place.agent == agent:
            return
        yield from self.close_reply()
        branch = string(line.get("gitBranch"))
        self._place = Whereabouts(
            session,
            agent,
            purpose="compact" if agent.startswith(_COMPACTOR) else None,
            folder=string(line.get("cwd")),
            branch="" if branch == "HEAD" else branch,
        )
        yield self._place

    def _assistant(self, line: Object) -> Iterator[Event]:
        message = obj(line.get("message"))
        if message.get("model") == _NO_MODEL:
            return
        at = moment(line.get("timestamp"))
        usage = obj(message.get("usage"))
        if at is None or not string(message.get("id")) or not usage or has_quoted_counts(usage):
            yield Skipped()
            return
        if self._reply is None or self._reply.message["id"] != message["id"]:
            yield from self.close_reply()
            self._reply = _OpenReply(message, at, string(line.get("requestId")) or None)
        self._reply.message = message
        self._reply.content += arr(message.get("content"))

    def _user(self, line: Object) -> Iterator[Event]:
        blocks = self._protocol.read_request({"messages": [obj(line.get("message"))]}, Endpoint()).blocks
        if line.get("isMeta"):
            blocks = [note(block.text) if block.kind == "user" else block for block in blocks]
        elif blocks and not any(block.call_id for block in blocks) and (parent := string(line.get("parentUuid"))):
            # A second prompt under one parent is a rewind.
            yield from self._after_reply(Checkpoint(parent))
        yield from self._after_reply(Joined(blocks))

    def _after_reply(self, event: Event) -> Iterator[Event]:
        if self._reply:
            self._reply.later.append(event)
        else:
            yield event
