"""Responses over a WebSocket: which call each message belongs to."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from gateway.wire.common import openai_error
from gateway.wire.jsonio import Json, Object, count, dig, obj, string
from gateway.wire.responses.reply import FINAL_EVENTS
from gateway.wire.stateful import Lanes


def starts_call(message: Json) -> bool:
    return string(dig(message, "type")) == "response.create"


def adds_input(message: Json) -> bool:
    return dig(message, "type") in ("response.inject", "response.steer")


def error_event(request: Json, status: int, message: str) -> Object:
    lane = {"stream_id": request["stream_id"]} if dig(request, "stream_id") else {}
    return {"type": "error", "status": status, **openai_error(status, message), **lane}


def ends_call(event: Json) -> int | None:
    type_ = dig(event, "type")
    if type_ == "error":
        return count(event.get("status") or event.get("status_code")) or 500
    return 200 if type_ in FINAL_EVENTS else None


@dataclass
class _Lane[Call]:
    calls: deque[Call] = field(default_factory=deque)
    last_request: Object = field(default_factory=dict)
    last_id: str = ""


class Streams[Call](Lanes[Call]):
    """Calls on one lane are answered in order; lanes interleave."""

    def __init__(self) -> None:
        self._lanes: dict[str, _Lane[Call]] = defaultdict(_Lane)
        self._steering: dict[str, list[Json]] = {}

    def opened(self, request: Object, call: Call) -> None:
        lane = self._lanes[string(request.get("stream_id"))]
        lane.calls.append(call)
        lane.last_request = request

    def note(self, message: Json) -> None:
        """Remember steering input: the provider may answer it with a response that nobody created."""
        if dig(message, "type") == "response.steer":
            sent = message.get("input")
            items = sent if isinstance(sent, list) else [{"role": "user", "content": sent}]
            self._steering.setdefault(string(message.get("previous_response_id")), []).extend(items)

    def unasked(self, event: Json) -> Object | None:
        """The request that an event implies, if it starts a response with no `response.create`."""
        lane = self._lanes[string(dig(event, "stream_id"))]
        if lane.calls or dig(event, "type") != "response.created":
            return None
        implied = {"previous_response_id": lane.last_id, "input": self._steering.pop(lane.last_id, [])}
        return lane.last_request | implied | ({"stream_id": event["stream_id"]} if "stream_id" in event else {})

    def owner(self, event: Json) -> Call | None:
        lane = self._lanes[string(obj(event).get("stream_id"))]
        if not lane.calls:
            return None
        if ends_call(event) is None:
            return lane.calls[0]
        lane.last_id = string(dig(event, "response", "id"))
        return lane.calls.popleft()

    def unfinished(self) -> list[Call]:
        return [call for lane in self._lanes.values() for call in lane.calls]
