"""Holding, replacing and restoring Messages tool calls."""

from collections.abc import Hashable

from gateway.wire import common
from gateway.wire.anthropic import compose, reply, request
from gateway.wire.holding import CallPart, Follower, Holding, PendingCall, Unjudgeable, Wanted, only_text
from gateway.wire.jsonio import Object, Path, count, dig, obj, objects, string
from gateway.wire.shapes import CallShape
from gateway.wire.view import Request, ToolCall

_HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")
_SHAPE = CallShape(
    signs=((b"_", rb"use\b"), (b"_", b"json")),
    # `incomplete_tool_use` only reports a call that will never be made.
    types=(r"(?!(?:server|mcp|incomplete)_tool_use)\w*tool_use", "input_json_delta"),
)


class MessagesFollower(Follower):
    """A streamed call is a block: a start, deltas and a stop, all under one index."""

    def __init__(self, wanted: Wanted) -> None:
        super().__init__(wanted)
        self._hosted_indexes: set[int | None] = set()
        self._call_indexes: set[int | None] = set()

    def read_call(self, item: Object) -> ToolCall | None:
        return request.read_call(item) if item.get("type") == "tool_use" else None

    def see(self, event: Object) -> None:
        index = count(event.get("index"))
        match event.get("type"):
            case "content_block_delta":
                self._delta(index, event)
            case "content_block_start":
                self._start(index, event)
            case "content_block_stop":
                if index in self.open:
                    self.fragment(self.open[index], event)
                    self.finish(index)
            case "message_delta" | "message_stop" | "error":
                self.close()
            case _:
                self._message(event)
                self._message(obj(event.get("message")))

    def _message(self, message: Object) -> None:
        for _, block in objects(message.get("content")):
            self._ignore_data(block)
            if block.get("type") == "tool_use":
                self.whole(block)

    def _start(self, index: int | None, event: Object) -> None:
        if index in self.open:
            self.finish(index)
        block = obj(event.get("content_block"))
        self._ignore_data(block)
        if block.get("type") == "tool_use":
            self._call_indexes.add(index)
            self._hosted_indexes.discard(index)
            self.claims.claim(block)
            self.fragment(self.begin(index, block), event)
        elif block.get("type") in _HOSTED_CALLS and index not in self._call_indexes:
            self._hosted_indexes.add(index)

    def _delta(self, index: int | None, event: Object) -> None:
        delta = obj(event.get("delta"))
        if delta.get("type") == "input_json_delta":
            self.claims.claim(delta)
        arguments = delta.get("partial_json")
        if arguments and index not in self._hosted_indexes:
            if index not in self.open:
                raise Unjudgeable("arguments came for a tool call that had ended or never begun")
            if delta.get("type") != "input_json_delta" or not isinstance(arguments, str):
                raise Unjudgeable("a tool call's arguments came in a form that is not understood")
        if index in self.open:
            self.fragment(self.open[index], event)

    def _ignore_data(self, block: Object) -> None:
        type_ = string(block.get("type"))
        if type_ == "tool_use" or type_ in _HOSTED_CALLS:
            self.claims.ignore(block.get("input"))
        elif type_.endswith("_tool_result"):
            self.claims.ignore(block.get("content"))

    def gather(self, place: Hashable, fragments: list[Object]) -> Object:
        # A stop can void its block. A client that does not know this runs the call, so it is judged all the same.
        last = fragments[-1] | {"incomplete": False}
        return obj(dig(reply.assemble([*fragments[:-1], last]), "content", 0))

    def check(self, pending: PendingCall) -> None:
        at_start = request.read_call(pending.fragments[0]["content_block"]).arguments
        if at_start and at_start != pending.tool.arguments:
            raise Unjudgeable("a tool call has one set of arguments at its start and another in its deltas")

    def rewrite(self, event: Object, denied: list[CallPart]) -> list[Object]:
        pending = denied[0].pending
        assert pending.stand_in
        if pending.stand_in_sent:
            return [event] if event.get("type") == "content_block_stop" else []
        pending.stand_in_sent = True
        block = dict(pending.item)
        substitute(block, pending.stand_in)
        *start_and_deltas, _stop = compose.item_events({}, block, event.get("index", 0), 0)
        return start_and_deltas


def substitute(block: Object, stand_in: ToolCall) -> None:
    caller = common.pick(block, "caller")
    block.clear()
    block |= compose.write_call(stand_in) | caller


def restore(block: Object, original: Object) -> None:
    # A harness may leave out the caller when it is the model. The provider needs it when it is a program.
    is_programmatic = dig(original, "caller", "type") not in (None, "direct")
    left_as_sent = ("id",) if is_programmatic else ("id", "caller")
    block |= {key: value for key, value in original.items() if key not in left_as_sent}
    block["input"] = obj(block.get("input"))  # arguments that were cut short are not valid in a request


def refuse(sent: Request, path: Path, original: Object, text: str) -> None:
    result = dig(sent.body, *path)
    result.pop("status", None)
    result["content"] = only_text(result.get("content"), text)
    result["is_error"] = True
    result |= common.pick(original, "toolset_name")


HOLDING = Holding(MessagesFollower, _SHAPE, substitute, restore, refuse, provider_history_signs=(b'"thread"',))
