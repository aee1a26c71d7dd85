"""A header, then a line for each message, written again under its id whenever it changes, and lines that edit the list.

Older versions keep the header and the messages in one JSON document.
"""

from collections.abc import Iterator
from pathlib import Path

from gateway import wire
from gateway.harnesses.history.events import Called, Event, Joined, Restarted, Skipped, Whereabouts
from gateway.harnesses.history.layout import HistoryLayout
from gateway.harnesses.history.lines import has_damaged_counts, moment, objects_in
from gateway.wire.blocks import reply_blocks
from gateway.wire.jsonio import Json, Object, arr, count, dig, loads_or_none, obj, objects, string
from gateway.wire.view import Block, Endpoint, Reasoning, Reply, Text, ToolCall, Usage

_ROOT_FILE = ".project_root"  # in a folder above the transcript; it holds the project's path


def read(path: Path, layout: HistoryLayout) -> Iterator[Event]:
    reader = _Reader(path, layout)
    yield Whereabouts(path.stem)  # in case the first line is lost
    for line in _lines(path):
        yield from reader.take(line)
    yield from reader.close_reply()


def _lines(path: Path) -> Iterator[Object]:
    if path.suffix != ".json":
        yield from objects_in(path)
        return
    document = obj(loads_or_none(path.read_text("utf-8-sig", "replace")))
    yield document
    yield from map(obj, arr(document.get("messages")))


class _Reader:
    def __init__(self, path: Path, layout: HistoryLayout) -> None:
        self._path = path
        self._layout = layout
        self._conversation: dict[str, list[Block]] = {}  # by message id
        self._reply: Object = {}  # the latest message of the model, which may yet be written again

    def take(self, line: Object) -> Iterator[Event]:
        if "sessionId" in line:
            yield self._place(line)
        elif line.get("type") in ("user", "gemini") and string(line.get("id")):
            yield from self._message(line)
        elif "$rewindTo" in line:
            yield from self.close_reply()
            ids = list(self._conversation)
            if line["$rewindTo"] in ids:
                yield from self._keep(ids[: ids.index(line["$rewindTo"])])
        elif "$patch" in line:
            yield from self._patch(obj(line["$patch"]))
        elif "$set" in line:
            yield from self._replace(dig(line, "$set", "messages"))
        elif line.get("type") not in self._layout.ignored:
            yield Skipped()

    def close_reply(self, results_follow: bool = False) -> Iterator[Event]:
        message = self._reply
        if not message:
            return
        self._reply = {}
        reply = _reply(message)
        blocks = reply_blocks(reply)
        at = moment(message.get("timestamp"))
        if has_damaged_counts(message.get("tokens"), "input"):
            yield Skipped()
        elif at and reply.usage.input:
            yield Called(message["id"], at, reply)
        else:
            yield Joined(blocks)
        results = []
        if not results_follow:  # older versions keep them only here
            for _, call in objects(message.get("toolCalls")):
                results += self._blocks(call.get("result"))
        self._conversation[message["id"]] = blocks + results
        yield Joined(results)

    def _place(self, header: Object) -> Whereabouts:
        own_id = string(header["sessionId"]) or self._path.stem
        roots = (folder / _ROOT_FILE for folder in self._path.parents[:3])
        folder = next((root.read_text("utf-8", "replace").strip() for root in roots if root.is_file()), "")
        if header.get("kind") == "subagent" and self._path.parent.name != "chats":
            return Whereabouts(self._path.parent.name, own_id, folder=folder)
        return Whereabouts(own_id, folder=folder)

    def _message(self, message: Object) -> Iterator[Event]:
        if message["id"] in self._conversation:
            return
        if message["type"] == "user":
            blocks = self._blocks(message.get("content"))
            yield from self.close_reply(any(block.kind == "tool_result" for block in blocks))
            self._conversation[message["id"]] = blocks
            yield Joined(blocks)
            return
        if message["id"] != self._reply.get("id"):
            yield from self.close_reply()
        self._reply = message

    def _patch(self, patch: Object) -> Iterator[Event]:
        removed = set(map(string, arr(patch.get("removeIds"))))
        order = list(map(string, arr(patch.get("orderIds"))))
        if removed or order:
            yield from self.close_reply()
            yield from self._keep([id_ for id_ in order or self._conversation if id_ not in removed])

    def _replace(self, messages: Json) -> Iterator[Event]:
        if not isinstance(messages, list):
            return
        yield from self.close_reply()
        yield from self._keep([])
        for _, message in objects(messages):
            if "type" in message:
                yield from self.take(message)

    def _keep(self, ids: list[str]) -> Iterator[Event]:
        self._conversation = {id_: self._conversation[id_] for id_ in ids if id_ in self._conversation}
        yield Restarted()
        yield Joined([block for blocks in self._conversation.values() for block in blocks])

    def _blocks(self, content: Json) -> list[Block]:
        parts = content if isinstance(content, list) else [content]
        parts = [{"text": part} if isinstance(part, str) else part for part in parts if part]
        body = {"contents": [{"role": "user", "parts": parts}]}
        return wire.PROTOCOLS[self._layout.protocol].read_request(body, Endpoint()).blocks


def _reply(message: Object) -> Reply:
    tokens = {name: count(value) or 0 for name, value in obj(message.get("tokens")).items()}
    reply = Reply(model=string(message.get("model")) or None)
    reply.usage = Usage(
        input=tokens.get("input", 0) + tokens.get("tool", 0),
        cache_read=tokens.get("cached", 0),
        output=tokens.get("output", 0) + tokens.get("thoughts", 0),
        reasoning=tokens.get("thoughts", 0),
    )
    reply.items += [Reasoning(string(thought.get("description"))) for _, thought in objects(message.get("thoughts"))]
    content = message.get("content")
    if text := string(content) or "".join(string(part.get("text")) for _, part in objects(content)):
        reply.items.append(Text(text))
    for _, call in objects(message.get("toolCalls")):
        reply.items.append(ToolCall(string(call.get("id")), string(call.get("name")), obj(call.get("args"))))
    return reply
