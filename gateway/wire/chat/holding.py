"""Holding, replacing and restoring Chat Completions tool calls."""

from collections import defaultdict
from collections.abc import Callable

from gateway.wire.chat import compose
from gateway.wire.chat.reply import Choice
from gateway.wire.chat.request import read_call
from gateway.wire.holding import Follower, Holding, PendingCall, Piece, Unjudgeable, only_text
from gateway.wire.jsonio import Object, count, dig, obj, objects
from gateway.wire.view import Block, Request, ToolCall


class _Follower(Follower):
    """Calls may interleave, and some vendors send a finish reason after each: only the stream's end finishes them."""

    def __init__(self, wanted: Callable[[ToolCall], bool]) -> None:
        super().__init__(read_call, wanted)
        self._choices: dict[int, Choice] = defaultdict(Choice)
        self._passed: set[tuple[int, int]] = set()

    def see(self, event: Object) -> list[Piece]:
        pieces = []
        for _, choice in objects(event.get("choices")):
            for item in _calls(obj(choice.get("message"))):
                pieces += self.whole(item)
            for delta in _calls(obj(choice.get("delta"))):
                pieces += self._fragment(count(choice.get("index")) or 0, delta)
        return pieces

    def _fragment(self, number: int, delta: Object) -> list[Piece]:
        choice = self._choices[number]
        position = choice.add_call({"index": 0, "function": delta} if _is_legacy(delta) else delta)
        key, so_far = (number, position), choice.opening(position)
        if key not in self.open:
            if key in self._passed:
                raise Unjudgeable("more came for a tool call that had been passed on")
            self.open[key] = self.begin(so_far)
            self.open[key].events.append({"choice": number, "position": position})
        elif not self.open[key].is_held and self._wanted(read_call(so_far)):
            raise Unjudgeable("more came for a tool call that had been passed on")
        return [Piece(self.open[key], delta)]

    def close(self) -> None:
        self._passed.update(self.open)
        super().close()

    def gathered(self, held: PendingCall) -> Object:
        place = held.events[0]
        return obj(dig(self._choices[place["choice"]].message(), "tool_calls", place["position"]))

    def rewrite(self, event: Object, denied: list[Piece]) -> list[Object]:
        for piece in denied:
            assert piece.held.stand_in
            if piece.held.replaced:
                piece.value.clear()
            else:
                piece.held.replaced = True
                substitute(piece.value, piece.held.stand_in)
        for _, choice in objects(event.get("choices")):
            delta = obj(choice.get("delta"))
            if "tool_calls" in delta:
                delta["tool_calls"] = [one for _, one in objects(delta["tool_calls"]) if one]
            for key in ("tool_calls", "function_call"):
                if not delta.get(key):
                    delta.pop(key, None)
        return [event]


def _calls(message: Object) -> list[Object]:
    legacy = obj(message.get("function_call"))
    calls = [item for _, item in objects(message.get("tool_calls"))]
    return [*calls, legacy] if legacy.get("name") or legacy.get("arguments") else calls


def _is_legacy(item: Object) -> bool:
    return not (obj(item.get("function")) or obj(item.get("custom"))) and ("name" in item or "arguments" in item)


def substitute(item: Object, stand_in: ToolCall) -> None:
    written = compose.write_call(stand_in)
    if _is_legacy(item):
        item |= written.get("function", {"name": stand_in.name, "arguments": "{}"})
    else:
        restore(item, written)
        item |= {"id": stand_in.id} if stand_in.id else {}


def restore(item: Object, original: Object) -> None:
    """Other keys stay, since vendors hang signatures on a call."""
    if _is_legacy(item):
        item |= obj(original.get("function")) or original
        return
    kind = "custom" if original.get("custom") else "function"
    item.pop("function" if kind == "custom" else "custom", None)
    item |= {"type": kind, kind: dict(obj(original.get(kind)))}
    if not read_call(item).complete:
        item[kind]["arguments"] = "{}"  # many servers refuse history whose arguments are not JSON


def refuse(request: Request, results: list[Block], original: Object, text: str) -> None:
    for path in {block.path[:2] for block in results}:
        message = dig(request.body, *path)
        message["content"] = only_text(message.get("content"), text)
        if message.get("name"):
            message["name"] = read_call(original).name


HOLDING = Holding(_Follower, (b"tool_calls", b"function_call"), substitute, restore, refuse)
