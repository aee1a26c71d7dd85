"""Holding, replacing and restoring Converse tool calls."""

import re
from collections.abc import Hashable

from gateway.wire.converse import compose, reply, request
from gateway.wire.holding import CallPart, Follower, Holding, Unjudgeable, Wanted
from gateway.wire.jsonio import Object, Path, count, dig, obj, objects
from gateway.wire.shapes import CallShape
from gateway.wire.view import Request, ToolCall

_SHAPE = CallShape(signs=((b"U", b'se"'),), keys=("toolUse",))
_TAKES_STATUS = re.compile("claude|nova")  # some other models refuse a result that has one


class ConverseFollower(Follower):
    """A streamed call is a part: a start, deltas and a stop, all under one index."""

    def __init__(self, wanted: Wanted) -> None:
        super().__init__(wanted)
        self._hosted_indexes: set[int | None] = set()
        self._call_indexes: set[int | None] = set()

    def read_call(self, item: Object) -> ToolCall | None:
        return request.read_call(item)

    def see(self, event: Object) -> None:
        name = next(iter(event)) if len(event) == 1 else ""
        fields = obj(event.get(name))
        index = count(fields.get("contentBlockIndex"))
        if name == "contentBlockStart":
            self._start(index, event, obj(fields.get("start")))
        elif name == "contentBlockDelta":
            self._delta(index, event, obj(fields.get("delta")))
        elif name == "contentBlockStop" and index in self.open:
            self.fragment(self.open[index], event)
            self.finish(index)
        elif name == "messageStop" or event.get("type") == "error":
            self.close()
        for _, part in objects(dig(event, "output", "message", "content")):
            self.claims.ignore(dig(part, "toolUse", "input"), dig(part, "toolResult", "content"))
            call = self._claimed_call(part)
            if call and not call.hosted:
                self.whole(part)

    def _claimed_call(self, part: Object) -> ToolCall | None:
        call = request.read_call(part)
        if call:
            self.claims.claim(part["toolUse"])
        return call

    def _start(self, index: int | None, event: Object, start: Object) -> None:
        if index in self.open:
            self.finish(index)
        call = self._claimed_call(start)
        if call is None:
            return
        if call.arguments:
            raise Unjudgeable("a tool call's arguments came in a form that is not understood")
        if not call.hosted:
            self._call_indexes.add(index)
            self._hosted_indexes.discard(index)
            self.fragment(self.begin(index, start), event)
        elif index not in self._call_indexes:
            self._hosted_indexes.add(index)

    def _delta(self, index: int | None, event: Object, delta: Object) -> None:
        self.claims.ignore(delta.get("toolResult"))
        if use := obj(delta.get("toolUse")):
            if use.keys() != {"input"} or not isinstance(use["input"], str):  # some clients take a name from here
                raise Unjudgeable("a tool call's arguments came in a form that is not understood")
            if use["input"] and index not in self.open and index not in self._hosted_indexes:
                raise Unjudgeable("arguments came for a tool call that had ended or never begun")
            self.claims.claim(use)
        if index in self.open:
            self.fragment(self.open[index], event)

    def gather(self, place: Hashable, fragments: list[Object]) -> Object:
        return obj(dig(reply.assemble(fragments), "output", "message", "content", 0))

    def rewrite(self, event: Object, denied: list[CallPart]) -> list[Object]:
        pending = denied[0].pending
        assert pending.stand_in
        if pending.stand_in_sent:
            return [event] if "contentBlockStop" in event else []
        pending.stand_in_sent = True
        index = event["contentBlockStart"].get("contentBlockIndex", 0)
        *start_and_deltas, _stop = compose.item_events({}, compose.write_call(pending.stand_in), index, 0)
        return start_and_deltas


def substitute(part: Object, stand_in: ToolCall) -> None:
    part |= compose.write_call(stand_in)


def restore(part: Object, original: Object) -> None:
    use = obj(original.get("toolUse"))
    # Arguments that were cut short are not valid in a request.
    part["toolUse"].update(name=use.get("name"), input=obj(use.get("input")))


def refuse(sent: Request, path: Path, original: Object, text: str) -> None:
    result = dig(sent.body, *path)
    result["content"] = [{"text": text}]
    if "status" in result or _TAKES_STATUS.search(sent.model or ""):
        result["status"] = "error"


HOLDING = Holding(ConverseFollower, _SHAPE, substitute, restore, refuse)
