"""Holding and replacing Responses tool calls."""

import re
from collections import defaultdict
from collections.abc import Hashable

from gateway.wire import common
from gateway.wire.holding import CallPart, Follower, Holding, PendingCall, Unjudgeable, Wanted
from gateway.wire.jsonio import Object, count, dig, dumps, obj, objects, string
from gateway.wire.responses import compose, copies, reply, request, restoring
from gateway.wire.shapes import CallShape
from gateway.wire.view import ToolCall

_ADDED = "response.output_item.added"
_DONE = "response.output_item.done"
_ARGUMENT_EVENT = re.compile(rf"response\.(?:{'|'.join(copies.ARGUMENT_EVENTS)})\.\w+")
_SHAPE = CallShape(
    signs=((b"_", rb'call(?!s|": ?n)'), (b"_", rb"request\b")),
    types=(rf"(?!(?:{'|'.join(request.HOSTED_CALLS)})_call)\w+_call", request.APPROVAL, _ARGUMENT_EVENT.pattern),
)
# What a response repeats of its request. A WebSocket also hands back `input` that it could not use.
_ECHOED = ("tools", "tool_choice", "instructions", "input", "text", "metadata", "prompt")

type _Place = int | str  # an item's output index or, where events have none, its id


class ResponsesFollower(Follower):
    """A streamed call is an item that is added, filled in and done. The last event then repeats it."""

    def __init__(self, wanted: Wanted) -> None:
        super().__init__(wanted)
        self._places_by_id: dict[str, list[_Place]] = defaultdict(list)
        self._call_places: set[_Place] = set()
        self._hosted_shells: set[_Place] = set()

    def read_call(self, item: Object) -> ToolCall | None:
        return request.read_call(item)

    def see(self, event: Object) -> None:
        type_ = string(event.get("type"))
        if type_ in (_ADDED, _DONE):
            self._item_event(event, obj(event.get("item")))
        elif _ARGUMENT_EVENT.fullmatch(type_):
            self._argument_event(event)
        elif type_.startswith("response.") and (event.get("output_index") is not None or event.get("item_id")):
            if pending := self.open.get(self._place(event)):
                self.fragment(pending, event)
        else:
            response = obj(event.get("response"))
            if type_ in reply.FINAL_EVENTS or type_ == "error":
                self._finish_from(response)
            self._response(event)
            self._response(response)

    def _item_event(self, event: Object, item: Object) -> None:
        is_call = self._is_for_harness(item)
        if event["type"] == _ADDED:
            place = _own_place(event)
            if is_call:
                self._note_call(place, item)
                self.fragment(self.begin(place, item), event)
            elif item.get("type") == "shell_call":
                self._hosted_shells.add(place)
            return
        place = self._place(event)
        if place in self.open:
            self.fragment(self.open[place], event)
            self.finish(place)
        elif is_call and place in self._call_places:
            self._repeat(item, self._finished_calls())
        elif is_call:
            self._note_call(place, item)
            self.whole(item)

    def _argument_event(self, event: Object) -> None:
        place = self._place(event)
        if place not in self.open:
            if place in self._call_places:
                raise Unjudgeable("more arguments came for a tool call that had ended")
            if place in self._hosted_shells and ".shell_call_command." in event["type"]:
                self.claims.claim(event)
                return
            # It is held in the hope that its item follows.
            self._note_call(place, {})
            self.begin(place, {})
        self.fragment(self.open[place], event)

    def _response(self, response: Object) -> None:
        self.claims.ignore(*map(response.get, _ECHOED))
        items = [item for _, item in objects(response.get("output")) if self._is_for_harness(item)]
        earlier = self._finished_calls() if items else {}
        for item in items:
            self._repeat(item, earlier)

    def _finish_from(self, response: Object) -> None:
        """A call that was never said to be done ends as the final response has it, or else as cut short."""
        output: dict[Hashable, Object] = dict(objects(response.get("output")))
        for place, pending in self.open.items():
            call = self.read_call(output.get(place, {}))
            if call and call.id == pending.tool.id:
                pending.fragments.append({"type": _DONE, "item": dict(output[place])})
        self.close()

    def _repeat(self, item: Object, earlier: dict[bytes, list[PendingCall]]) -> None:
        """An exact copy of an earlier call shares its verdict. Any other is judged as a call of its own."""
        same = earlier.get(_identity(self.read_call(item)))
        if same:
            self.copy(same.pop(0), item)
        else:
            self.whole(item)

    def _finished_calls(self) -> dict[bytes, list[PendingCall]]:
        calls = defaultdict(list)
        for pending in self.calls():
            if pending.is_finished:
                calls[_identity(pending.tool)].append(pending)
        return calls

    def _is_for_harness(self, item: Object) -> bool:
        """Also claims the item, or sets it aside if it is the provider's own."""
        call = self.read_call(item)
        self.claims.ignore(item.get("tools"))
        if call is None:
            return False
        if call.hosted:
            self.claims.ignore(item)
            return False
        self.claims.claim(item)
        self.claims.ignore(*map(item.get, request.ARGUMENT_KEYS))
        return True

    def _note_call(self, place: _Place, item: Object) -> None:
        self._call_places.add(place)
        if item_id := string(item.get("id")):
            self._places_by_id[item_id].append(place)

    def _place(self, event: Object) -> _Place:
        """Clients go by the index or by the item's id, so the two must not name different calls."""
        place = _own_place(event)
        with_id = self._places_by_id.get(_item_id(event))
        if not with_id or place in with_id:
            return place
        if place in self._call_places:
            raise Unjudgeable("an event names one tool call by its index and another by its id")
        if event.get("type") == _DONE and with_id[-1] not in self.open:
            return place  # a parallel call under the same id
        return with_id[-1]

    def gather(self, place: Hashable, fragments: list[Object]) -> Object:
        if fragments and fragments[-1].get("type") == _DONE:
            return obj(fragments[-1].get("item"))
        return obj(dig(reply.assemble(fragment | {"output_index": 0} for fragment in fragments), "output", 0))

    def check(self, pending: PendingCall) -> None:
        first = pending.fragments[0]
        added = obj(first.get("item")) if first.get("type") == _ADDED else {}
        if not copies.all_agree(added, pending.fragments, pending.item):
            raise Unjudgeable("a tool call's events and its final copy differ")

    def rewrite(self, event: Object, denied: list[CallPart]) -> list[Object]:
        pending = denied[0].pending
        assert pending.stand_in
        if pending.stand_in_sent:
            return []
        pending.stand_in_sent = True
        item = dict(pending.item)
        substitute(item, pending.stand_in)
        position = common.pick(event, "sequence_number", "stream_id")
        return [written | position for written in compose.item_events({}, item, event.get("output_index", 0), 0)]


def _item_id(event: Object) -> str:
    return string(event.get("item_id") or dig(event, "item", "id"))


def _own_place(event: Object) -> _Place:
    index = count(event.get("output_index"))
    return _item_id(event) if index is None else index


def _identity(call: ToolCall | None) -> bytes:
    assert call
    return dumps([call.id, call.namespace, call.name, call.freeform, call.arguments])


def substitute(item: Object, stand_in: ToolCall) -> None:
    kept = common.pick(item, "id", "caller")
    item.clear()
    item |= compose.write_call(stand_in) | kept


HOLDING = Holding(
    follower=ResponsesFollower,
    shape=_SHAPE,
    substitute=substitute,
    restore=restoring.restore,
    refuse=restoring.refuse,
    provider_history_signs=(b'"previous_response_id"', b'"conversation"'),
)
