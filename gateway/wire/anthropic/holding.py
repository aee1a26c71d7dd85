"""Holding, replacing and restoring Messages tool calls."""

from collections.abc import Callable

from gateway.wire import common, sse
from gateway.wire.anthropic import compose, reply
from gateway.wire.anthropic.request import read_call
from gateway.wire.holding import Follower, Holding, PendingCall, Piece, Unjudgeable, only_text
from gateway.wire.jsonio import Object, count, dig, obj, objects
from gateway.wire.view import Block, Request, ToolCall


class _Follower(Follower):
    def __init__(self, wanted: Callable[[ToolCall], bool]) -> None:
        super().__init__(lambda item: read_call(item) if item.get("type") == "tool_use" else None, wanted)
        self._closed: set[int | None] = set()

    def see(self, event: Object) -> list[Piece]:
        type_, index = event.get("type"), count(event.get("index"))
        if type_ == "content_block_start":
            if index in self.open:
                self.finish(index)
            self._closed.discard(index)
            if self.concerns(obj(event.get("content_block"))):
                self.open[index] = self.begin(event["content_block"])
        elif type_ not in ("content_block_delta", "content_block_stop"):
            if type_ in ("message_delta", "message_stop", "error"):
                self.close()
            content = event.get("content") or dig(event, "message", "content")
            return [piece for _, item in objects(content) for piece in self.whole(item)]
        elif index in self._closed and dig(event, "delta", "partial_json"):
            raise Unjudgeable("more arguments came for a tool call that had ended")
        if not (held := self.open.get(index)):
            return []
        held.events.append(event)
        if type_ == "content_block_stop":
            self._closed.add(index)
            self.finish(index)
        return [Piece(held, event)]

    def gathered(self, held: PendingCall) -> Object:
        events = [{key: value for key, value in event.items() if key != "incomplete"} for event in held.events]
        return obj(dig(reply.assemble(events), "content", 0))

    def rewrite(self, event: Object, denied: list[Piece]) -> list[Object]:
        held = denied[0].held
        assert held.stand_in
        events = []
        if not held.replaced:
            held.replaced = True
            item = dict(held.item)
            substitute(item, held.stand_in)
            events = compose.item_events({}, item, event.get("index", 0), 0)[:-1]
        return [*events, event] if event.get("type") == "content_block_stop" else events


def substitute(item: Object, stand_in: ToolCall) -> None:
    kept = common.pick(item, "caller")
    item.clear()
    item |= compose.write_call(stand_in) | kept


def restore(item: Object, original: Object) -> None:
    # Only what the harness would have sent back itself: `caller` stays as it chose.
    item |= {key: value for key, value in original.items() if key not in ("id", "caller")}
    item["input"] = obj(item.get("input"))  # arguments that were cut short are not valid in a request


def refuse(request: Request, results: list[Block], original: Object, text: str) -> None:
    for path in {block.path[:4] for block in results}:
        result = dig(request.body, *path)
        result.pop("status", None)
        result |= {"content": only_text(result.get("content"), text), "is_error": True}


HOLDING = Holding(
    follower=_Follower,
    signs=(b"tool_use", b"partial_json"),
    substitute=substitute,
    restore=restore,
    refuse=refuse,
    keep_alive=sse.encode(b'{"type": "ping"}', "ping"),
    named_events=True,
    held_history=(b'"thread"',),
)
