"""A session's conversation as people read it: each event of its timeline, with what was said in it.

Only the blocks that a step added are read, and only for the steps that are asked for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from gateway import wire
from gateway.analysis.plain_text import gist, headline, plain_text, stored_text
from gateway.analysis.timeline import Event, ModelCallEvent, ToolCallEvent
from gateway.base import paths
from gateway.harnesses.profile import load_profiles
from gateway.harnesses.recognise import profile_of
from gateway.meter import counting
from gateway.meter.parts import Counted
from gateway.store import contents, packing, queries
from gateway.store.library import Database
from gateway.store.rows import TRANSCRIPT, CallRecord
from gateway.wire.view import Block, Item, Reasoning, Text, ToolCall

_OF_THE_MODEL = ("assistant", "reasoning", "tool_call")
_PASSED_ON = {"model": "written by a model", "tool": "a file or a program's output"}


class Remark(NamedTuple):
    """Text in a request. It is None where bodies were not kept, or are not wanted."""

    label: str
    text: str | None


class AnsweredToolCall(NamedTuple):
    event: ToolCallEvent
    headline: str
    arguments: str | None
    result: str | None


@dataclass(slots=True)
class ConversationStep:
    event: Event
    earlier_blocks: int = 0  # history that the thread's first call brought with it
    prompts: list[Remark] = field(default_factory=list)  # the owner's words, or a sub-agent's task
    notes: list[Remark] = field(default_factory=list)  # what the harness added
    reasoning: str = ""
    text: str = ""
    tools: list[AnsweredToolCall] = field(default_factory=list)


class StepGroup(NamedTuple):
    """Consecutive steps of one sub-agent, or of none."""

    subagent: str | None  # its thread
    steps: list[ConversationStep]


def conversation(db: Database, events: Sequence[Event], shown: slice, with_text: bool) -> list[StepGroup]:
    """`events` is a whole timeline, and `shown` the part of it to read."""
    calls = _model_calls(events[shown])
    threads = {call["thread"] for call in calls}
    before = {call["thread"]: call["id"] for call in _model_calls(events[: shown.start]) if call["thread"] in threads}
    reader = _Reader(db, [call["id"] for call in calls], before, with_text)
    steps = [reader.step(event) for event in events[shown]]
    return [StepGroup(thread, list(group)) for thread, group in groupby(steps, _subagent_of)]


def opening_prompts(db: Database, first_calls: list[int]) -> dict[int, str]:
    """What each of these calls, the first of its thread, was asked to do. Empty where that was not kept."""
    reader = _Reader(db, first_calls, {}, with_text=True)
    return {call: reader.opening_prompt(call) for call in first_calls}


def _model_calls(events: Sequence[Event]) -> list[ModelCallEvent]:
    return [event for event in events if event["type"] == "model_call"]


def _subagent_of(step: ConversationStep) -> str | None:
    if step.event["type"] == "model_call" and step.event["kind"] == "subagent":
        return step.event["thread"]
    return None


class _Reader:
    """Reads the steps of each thread in order. `before` has each thread's last call ahead of `call_ids`."""

    def __init__(self, db: Database, call_ids: list[int], before: dict[str, int], with_text: bool) -> None:
        self._db = db
        self._with_text = with_text
        self._profiles = load_profiles(paths.home())
        self._calls = {call["id"]: call for call in queries.calls_by_id(db, call_ids)}
        with_previous = [*before.values(), *call_ids]
        self._walk = contents.Walk(db)
        self._blocks: dict[int, Counted] = {}
        self._latest = {thread: self._walk.ids(call) for thread, call in before.items()}
        tools = queries.tool_calls(db, with_previous)
        self._result_of = {(tool["call"], tool["position"]): tool["result_block"] for tool in tools}
        self._results = set(self._result_of.values())

    def step(self, event: Event) -> ConversationStep:
        step = ConversationStep(event)
        if event["type"] != "model_call":
            return step
        call = self._calls[event["id"]]
        if call["kind"] != "side":  # these quote the conversation, and add nothing to it
            self._read_request(call, step)
        items = self._reply_items(call)
        step.text = "\n\n".join(item.text.strip() for item in items if isinstance(item, Text)).strip()
        step.reasoning = "\n\n".join(item.text for item in items if isinstance(item, Reasoning)).strip()
        asked = dict(enumerate(item for item in items if isinstance(item, ToolCall)))
        for tool in event["tool_calls"]:
            line = gist(tool["summary"])
            arguments = tool["summary"]
            if tool["position"] in asked:
                line = headline(asked[tool["position"]].arguments)
                arguments = plain_text(asked[tool["position"]].arguments)
            result = self._text(call, self._result_of.get((call["id"], tool["position"])))
            step.tools.append(AnsweredToolCall(tool, line, arguments, result))
        return step

    def opening_prompt(self, call_id: int) -> str:
        ids = self._walk.ids(call_id)
        self._blocks = contents.blocks_by_id(self._db, ids)
        for id_ in reversed(ids):
            if self._blocks[id_].kind == "user":
                for is_prompt, remark in self._remarks(self._calls[call_id], id_):
                    if is_prompt and remark.text:
                        return remark.text
        return ""

    def _read_request(self, call: CallRecord, step: ConversationStep) -> None:
        ids = self._walk.ids(call["id"])
        if not ids:
            return
        earlier = self._latest.get(call["thread"], [])
        self._latest[call["thread"]] = ids
        new = packing.added(ids, earlier)
        self._blocks = contents.blocks_by_id(self._db, new)
        added = [id_ for id_ in new if self._blocks[id_].kind not in ("tool", "deferred_tool")]
        if not earlier:
            turns = [at for at, id_ in enumerate(added, 1) if self._blocks[id_].kind in _OF_THE_MODEL]
            step.earlier_blocks = max(turns, default=0)
        for id_ in added[step.earlier_blocks :]:
            if self._blocks[id_].kind in _OF_THE_MODEL or id_ in self._results:
                continue  # it is shown with the reply that it comes from
            for is_prompt, remark in self._remarks(call, id_):
                (step.prompts if is_prompt else step.notes).append(remark)

    def _remarks(self, call: CallRecord, id_: int) -> Iterator[tuple[bool, Remark]]:
        """Each with whether it was written to the agent, as against added by the harness."""
        block = self._blocks[id_]
        text = self._text(call, id_)
        has_prompt = any(segment.part == "user" for segment in block.segments)
        if not has_prompt or text is None:
            yield has_prompt, Remark(self._label(block), text)
            return
        dialect = profile_of(self._profiles, call["harness"]).prompt
        for (part, source, label), piece in counting.split(Block("user", (), text), dialect, by_author=True):
            shown = dialect.as_typed(piece) if part == "user" else piece
            if shown.strip():
                yield part == "user", Remark(label or _PASSED_ON.get(source, "note"), shown.strip())

    def _label(self, block: Counted) -> str:
        if block.kind == "user" and self._with_text:
            return next((segment.label for segment in block.segments if segment.label), "note")
        return {"user": "note", "system": "system text", "tool_result": "part of a result"}.get(block.kind, block.kind)

    def _text(self, call: CallRecord, id_: int | None) -> str | None:
        if id_ is None or not self._with_text:
            return None
        return stored_text(self._db, id_, call["transport"] == TRANSCRIPT)

    def _reply_items(self, call: CallRecord) -> list[Item]:
        body = contents.reply_of(self._db, call["id"]) if self._with_text else None
        return wire.PROTOCOLS[call["protocol"]].read_reply(body).items if isinstance(body, dict) else []
