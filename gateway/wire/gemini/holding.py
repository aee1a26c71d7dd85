"""Holding, replacing and restoring Gemini function calls. A thought signature stays on its part throughout."""

from collections.abc import Callable

from gateway.wire.gemini import compose, reply
from gateway.wire.gemini.request import field, key_of, read_call
from gateway.wire.holding import Follower, Holding, PendingCall, Piece
from gateway.wire.jsonio import Object, dig, obj, objects
from gateway.wire.view import Block, Request, ToolCall


class _Follower(Follower):
    def __init__(self, wanted: Callable[[ToolCall], bool]) -> None:
        super().__init__(read_call, wanted)

    def see(self, event: Object) -> list[Piece]:
        pieces = []
        for number, candidate in objects(reply.unwrap(event).get("candidates")):
            for _, part in objects(dig(candidate, "content", "parts")):
                if not isinstance(call := field(part, "functionCall"), dict):
                    continue
                if number in self.open and call.get("name"):
                    self.finish(number)
                if number not in self.open and not (call.get("willContinue") or call.get("partialArgs")):
                    pieces += self.whole(part)
                    continue
                if number not in self.open:
                    self.open[number] = self.begin(part)
                held = self.open[number]
                held.events.append(part)
                pieces.append(Piece(held, part))
                if not call.get("willContinue"):
                    self.finish(number)
        return pieces

    def gathered(self, held: PendingCall) -> Object:
        parts: list[Object] = []
        for part in held.events:
            reply.add_part(parts, part)
        return parts[0]

    def rewrite(self, event: Object, denied: list[Piece]) -> list[Object]:
        for piece in denied:
            assert piece.held.stand_in
            if piece.held.replaced:
                del piece.value[key_of(piece.value, "functionCall")]
                piece.value["text"] = ""
            else:
                piece.held.replaced = True
                substitute(piece.value, piece.held.stand_in)
        return [event]


def substitute(part: Object, stand_in: ToolCall) -> None:
    part[key_of(part, "functionCall")] = compose.write_call(stand_in)["functionCall"]


def restore(part: Object, original: Object) -> None:
    was = obj(field(original, "functionCall"))
    field(part, "functionCall").update(name=was.get("name"), args=obj(was.get("args")))


def refuse(request: Request, results: list[Block], original: Object, text: str) -> None:
    for block in results:
        if block.path[-1] == "response":
            result = dig(request.body, *block.path[:-1])
            result.pop("parts", None)
            result |= {"name": dig(field(original, "functionCall"), "name"), "response": {"error": text}}


# Google's clients take a comment for a malformed event, but skip blank lines.
HOLDING = Holding(_Follower, (b"functionCall", b"function_call"), substitute, restore, refuse, keep_alive=b"\n\n")
