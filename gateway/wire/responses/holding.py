"""Holding, replacing and restoring Responses tool calls."""

from collections.abc import Callable

from gateway.wire import common
from gateway.wire.holding import Follower, Holding, PendingCall, Piece, Unjudgeable
from gateway.wire.jsonio import Json, Object, count, dig, loads_or_none, obj, objects, string
from gateway.wire.responses import compose, reply
from gateway.wire.responses.request import read_call
from gateway.wire.view import Block, Request, ToolCall

_ARGUMENT_EVENTS = ("response.function_call_arguments.", "response.custom_tool_call_input.")


class _Follower(Follower):
    repeats_calls = True

    def __init__(self, wanted: Callable[[ToolCall], bool]) -> None:
        super().__init__(read_call, wanted)
        self._passed: set[int | str] = set()
        self._closed: dict[int | str, PendingCall] = {}

    def see(self, event: Object) -> list[Piece]:
        type_, item = string(event.get("type")), obj(event.get("item"))
        if "output" in event or "response" in event or type_ == "error":
            if type_ in (*reply.FINAL_EVENTS, "error"):
                self.close()
            output = event.get("output") or dig(event, "response", "output")
            return [piece for _, one in objects(output) for piece in self.whole(one)]
        index = count(event.get("output_index"))
        key = string(event.get("item_id") or item.get("id")) if index is None else index
        if key not in self.open:
            if item and self.concerns(item):
                if type_ != "response.output_item.added":
                    return self.whole(item)
                self.open[key] = self.begin(item)
            elif item:
                self._passed.add(key)
            elif type_.startswith(_ARGUMENT_EVENTS) and key not in self._passed:
                if key in self._closed:
                    raise Unjudgeable("more arguments came for a tool call that had ended")
                self.open[key] = self.begin(item)
        if not (held := self.open.get(key)):
            return []
        held.events.append(event)
        if type_ == "response.output_item.done":
            self._closed[key] = self.finish(key)
        return [Piece(held, event)]

    def gathered(self, held: PendingCall) -> Object:
        item = obj(dig(reply.assemble(held.events), "output", 0))
        ours = [event for event in held.events if string(event.get("type")).startswith(_ARGUMENT_EVENTS)]
        streamed = "".join(string(event.get("delta")) for event in ours)
        final = string(item.get("arguments") or item.get("input"))
        # Some clients read the deltas and some the last copy, so the two must agree.
        if (
            streamed.strip()
            and streamed != final
            and (loads_or_none(streamed) or streamed) != loads_or_none(final or "{}")
        ):
            return item if streamed == "{}" and not final else item | {"status": "incomplete"}
        return item

    def rewrite(self, event: Object, denied: list[Piece]) -> list[Object]:
        held = denied[0].held
        assert held.stand_in
        if held.replaced:
            return []
        held.replaced = True
        item = dict(held.item)
        substitute(item, held.stand_in)
        shared = common.pick(event, "sequence_number", "stream_id")
        return [one | shared for one in compose.item_events({}, item, event.get("output_index", 0), 0)]


def substitute(item: Object, stand_in: ToolCall) -> None:
    kept = common.pick(item, "id")
    item.clear()
    item |= compose.write_call(stand_in) | kept


def restore(item: Object, original: Object) -> None:
    """A harness that leaves out ids or statuses does so for a reason: the provider stores nothing for it."""
    omitted = [key for key in ("id", "status") if key not in item]
    plain = original.get("type") in ("function_call", "custom_tool_call")
    for key in ("name", "namespace", "arguments", "input"):
        item.pop(key, None)
    item |= {key: value for key, value in original.items() if not (plain and key in omitted)}
    if item.get("status") == "incomplete":
        item["status"] = "completed"
    if isinstance(item.get("arguments"), str) and loads_or_none(item["arguments"]) is None:
        item["arguments"] = "{}"


def refuse(request: Request, results: list[Block], original: Object, text: str) -> None:
    for path in {block.path[:2] for block in results}:
        item = dig(request.body, *path)
        kept = common.pick(item, "call_id")
        item.clear()
        item |= kept | _failure(string(original.get("type")), text)


def _failure(call_type: str, text: str) -> Object:
    match call_type:
        case "shell_call":
            outcome = {"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}
            return {"type": "shell_call_output", "output": [outcome]}
        case "apply_patch_call":
            return {"type": "apply_patch_call_output", "status": "failed", "output": text}
        case "tool_search_call":
            return {"type": "tool_search_output", "execution": "client", "status": "completed", "tools": []}
        case "custom_tool_call":
            return {"type": "custom_tool_call_output", "output": text}
    return {"type": "function_call_output", "output": text}


def _error_event(body: Json) -> Json:
    error = {"code": "invalid_prompt", "message": body["error"]["message"]}  # a code that clients do not retry
    return {
        "type": "response.failed",
        "response": {"object": "response", "status": "failed", "error": error, "output": []},
    }


HOLDING = Holding(
    follower=_Follower,
    signs=(b"_call",),
    substitute=substitute,
    restore=restore,
    refuse=refuse,
    error_event=_error_event,
    named_events=True,
    held_history=(b'"previous_response_id"', b'"conversation"'),
)
