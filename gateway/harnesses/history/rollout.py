"""A line for each item of the conversation, and after a reply's items a line with its usage."""

from collections.abc import Iterator
from pathlib import Path

from gateway import wire
from gateway.harnesses.history.events import Called, Checkpoint, Event, Joined, Restarted, Skipped, Whereabouts, note
from gateway.harnesses.history.layout import HistoryLayout
from gateway.harnesses.history.lines import has_damaged_counts, moment, objects_in
from gateway.wire.jsonio import Json, Object, arr, compact, count, dig, obj, string
from gateway.wire.view import Block, Endpoint, Usage

_MODELS_OWN = ("assistant", "reasoning", "tool_call")


def read(path: Path, layout: HistoryLayout) -> Iterator[Event]:
    reader = _Reader(layout)
    yield Whereabouts(path.stem)  # in case the first line is lost
    for line in objects_in(path):
        yield from reader.take(line)


class _Reader:
    def __init__(self, layout: HistoryLayout) -> None:
        self._layout = layout
        self._protocol = wire.PROTOCOLS[layout.protocol]
        self._origin = ""  # the latest header's id: a fork repeats its source's header before the copied lines
        self._model = ""
        self._output: list[Object] = []  # the items of a reply whose usage is still to come
        self._later: list[Block] = []
        self._has_records = False  # older versions write only running totals
        self._total: Json = None
        self._turns: list[str] = []

    def take(self, line: Object) -> Iterator[Event]:
        payload = obj(line.get("payload"))
        match line.get("type"):
            case "session_meta":
                if not self._origin and string(payload.get("id")):
                    yield _place(payload)
                self._origin = string(payload.get("id"))
            case "turn_context":
                self._model = string(payload.get("model")) or self._model
            case "response_item":
                yield from self._item(payload)
            case "token_usage_record":
                self._has_records = True
                yield from self._call(line, obj(payload.get("usage")), payload.get("thread_token_usage"))
            case "event_msg":
                yield from self._event(line, payload)
            case "compacted":
                yield from self._give_up_reply()
                yield Restarted()
                kept = self._blocks(arr(payload.get("replacement_history")))
                yield Joined(kept or [note(string(payload.get("message")))])
            case kind if kind not in self._layout.ignored:
                yield Skipped()

    def _event(self, line: Object, payload: Object) -> Iterator[Event]:
        match payload.get("type"):
            case "token_count" if not self._has_records:
                total = dig(payload, "info", "total_token_usage")
                if total and total != self._total:  # it is written again when only the rate limits change
                    self._total = total
                    yield from self._call(line, obj(dig(payload, "info", "last_token_usage")), total)
            case "task_started":
                yield from self._give_up_reply()
                self._turns.append(compact([line.get("timestamp"), payload.get("turn_id")]))
                yield Checkpoint(self._turns[-1])
            case "thread_rolled_back":
                kept = max(0, len(self._turns) - (count(payload.get("num_turns")) or 0))
                if kept < len(self._turns):
                    yield from self._give_up_reply()
                    yield Checkpoint(self._turns[kept])
                    del self._turns[kept:]

    def _item(self, item: Object) -> Iterator[Event]:
        blocks = self._blocks([item])
        if item.get("type") != "agent_message" and blocks and blocks[0].kind in _MODELS_OWN:
            self._output.append(item)
        elif self._output:
            self._later += blocks
        else:
            yield Joined(blocks)

    def _call(self, line: Object, counts: Object, total: Json) -> Iterator[Event]:
        if has_damaged_counts(counts, "input_tokens"):
            yield Skipped()
            return
        if not count(counts.get("input_tokens")):  # an estimate of the context, as after a compaction
            return
        at = moment(line.get("timestamp"))
        if at is None:
            yield Skipped()
            return
        reply = self._protocol.read_reply({"output": self._output})
        reply.body = None
        reply.id = string(dig(line, "payload", "response_id")) or None
        reply.model = string(dig(line, "payload", "model")) or self._model or None
        reply.usage = Usage(
            input=count(counts.get("input_tokens")),
            cache_read=count(counts.get("cached_input_tokens")),
            cache_write=count(counts.get("cache_write_input_tokens")) or None,
            output=count(counts.get("output_tokens")),
            reasoning=count(counts.get("reasoning_output_tokens")),
        )
        yield Called(reply.id or compact([self._origin, total, counts]), at, reply)
        self._output = []
        yield from self._give_up_reply()

    def _give_up_reply(self) -> Iterator[Event]:
        """An interrupted reply has no usage, but later calls read it."""
        yield Joined(self._blocks(self._output) + self._later)
        self._output = []
        self._later = []

    def _blocks(self, items: list[Json]) -> list[Block]:
        return self._protocol.read_request({"input": items}, Endpoint()).blocks if items else []


def _place(header: Object) -> Whereabouts:
    own_id = string(header.get("id"))
    spawn = obj(dig(header, "source", "subagent", "thread_spawn"))
    parent = string(header.get("parent_thread_id") or spawn.get("parent_thread_id"))
    session = string(header.get("session_id")) or parent or own_id
    return Whereabouts(
        session,
        agent=own_id if parent else "",
        parent="" if parent == session else parent,
        folder=string(header.get("cwd")),
        branch=string(dig(header, "git", "branch")),
    )
