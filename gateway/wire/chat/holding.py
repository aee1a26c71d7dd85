"""Holding, replacing and restoring Chat Completions tool calls."""

from collections import defaultdict
from collections.abc import Hashable

from gateway.wire.chat import compose, request
from gateway.wire.chat.streamed_calls import StreamedCall, StreamedCalls
from gateway.wire.compose import without
from gateway.wire.holding import CallPart, Follower, Holding, Unjudgeable, Wanted, only_text
from gateway.wire.jsonio import Object, Path, arr, count, dig, has_content, obj, objects
from gateway.wire.shapes import CallShape
from gateway.wire.view import Request, ToolCall

_SHAPE = CallShape(
    signs=((b"_", rb'calls?"(?!: ?[tfn])'),),  # but for null, as in each event of some vendors, or true or false
    keys=("tool_calls", "function_call"),
)


class ChatFollower(Follower):
    """Calls may interleave, and some vendors send a finish reason after each: only the stream's end finishes them."""

    def __init__(self, wanted: Wanted) -> None:
        super().__init__(wanted)
        self._choices: dict[int, StreamedCalls] = defaultdict(StreamedCalls)
        self._has_ended = False

    def read_call(self, item: Object) -> ToolCall:
        return request.read_call(item)

    def see(self, event: Object) -> None:
        for _, choice in objects(event.get("choices")):
            if message := obj(choice.get("message")):
                for item, _ in self._calls_in(message):
                    self.whole(item)
            delta = obj(choice.get("delta"))
            for item, form in self._calls_in(delta):
                calls = self._choices[count(choice.get("index")) or 0]
                self._add(calls.add(item, form, is_legacy=item is delta.get("function_call")), item)

    def _calls_in(self, message: Object) -> list[tuple[Object, request.Form]]:
        listed = message.get("tool_calls") or []
        if not isinstance(listed, list):
            raise Unjudgeable("the reply's tool calls are not a list")
        calls = []
        for item in (*listed, message.get("function_call")):
            if not item:
                continue
            if not isinstance(item, dict):
                raise Unjudgeable("a tool call is not an object")
            forms = request.filled_forms(item)
            if len(forms) > 1:
                raise Unjudgeable("a tool call is given in two forms at once")
            if forms:
                kind, body = forms[0]
                self.claims.ignore(body.get(request.ARGUMENT_KEYS[kind]))
                calls.append((item, forms[0]))
            elif item.get("id"):
                calls.append((item, request.form_of(item)))
            elif not has_content(without(item, "index", "type", "extra_content")):
                self.claims.claim(item)  # it only keeps the place of a call
        return calls

    def _add(self, streamed: StreamedCall, delta: Object) -> None:
        if self._has_ended:
            raise Unjudgeable("more came for a tool call after the reply had ended")
        if streamed.is_ambiguous:
            raise Unjudgeable("it is not clear which tool call a piece belongs to")
        pending = self.open.get(streamed) or self.begin(streamed, streamed.item())
        if not pending.is_held and streamed.name != pending.tool.name:
            self.check_name(pending, self.read_call(streamed.item()))
        self.fragment(pending, delta)

    def close(self) -> None:
        self._has_ended = True
        if any(calls.could_be_merged() for calls in self._choices.values()):
            raise Unjudgeable("a tool call with no arguments shares its index with another")
        super().close()

    def gather(self, place: Hashable, fragments: list[Object]) -> Object:
        assert isinstance(place, StreamedCall)
        return place.item()

    def rewrite(self, event: Object, denied: list[CallPart]) -> list[Object]:
        for part in denied:
            assert part.pending.stand_in
            if part.pending.stand_in_sent:
                part.value.clear()
            else:
                part.pending.stand_in_sent = True
                substitute(part.value, part.pending.stand_in)
        for _, choice in objects(event.get("choices")):
            _drop_empty_calls(obj(choice.get("delta")))
        return [event]


def _drop_empty_calls(delta: Object) -> None:
    delta["tool_calls"] = [item for item in arr(delta.get("tool_calls")) if item]
    for key in _SHAPE.keys:
        if not delta.get(key):
            delta.pop(key, None)


def substitute(item: Object, stand_in: ToolCall) -> None:
    restore(item, compose.write_call(stand_in))
    if stand_in.id:
        item["id"] = stand_in.id


def restore(item: Object, original: Object) -> None:
    """Other keys stay, since vendors hang signatures on a call."""
    kind, body = request.form_of(original)
    _, present = request.form_of(item)
    if present is item:  # the older `function_call`, which has no wrapper
        item["name"] = body.get("name")
        item["arguments"] = body.get("arguments", "{}")
        return
    for other_kind in request.ARGUMENT_KEYS.keys() - {kind}:
        item.pop(other_kind, None)
    item["type"] = kind
    item[kind] = dict(body)
    if not request.read_call(item).complete:
        item[kind]["arguments"] = "{}"  # many servers refuse history whose arguments are not JSON


def refuse(sent: Request, path: Path, original: Object, text: str) -> None:
    message = dig(sent.body, *path)
    message["content"] = only_text(message.get("content"), text)
    if message.get("name"):
        message["name"] = request.read_call(original).name


HOLDING = Holding(ChatFollower, _SHAPE, substitute, restore, refuse)
