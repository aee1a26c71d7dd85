"""Holding, replacing and restoring Gemini function calls. A thought signature stays on its part throughout."""

from collections.abc import Hashable

from gateway.wire.gemini import compose, reply, request
from gateway.wire.gemini.request import field, key_of
from gateway.wire.holding import CallPart, Follower, Holding, PendingCall, Unjudgeable
from gateway.wire.jsonio import Object, Path, count, dig, obj, objects, string
from gateway.wire.shapes import CallShape
from gateway.wire.view import Request, ToolCall

_SHAPE = CallShape(signs=((b"C", b'all"'), (b"_", rb'calls?"(?!: ?[tfn])')), keys=("functionCall", "function_call"))


class GeminiFollower(Follower):
    """A call is one part. Only Vertex streams it, as several parts of one candidate that say `willContinue`."""

    def read_call(self, item: Object) -> ToolCall | None:
        return request.read_call(item)

    def see(self, event: Object) -> None:
        for position, candidate in objects(reply.unwrap(event).get("candidates")):
            index = count(candidate.get("index"))
            for _, part in objects(dig(candidate, "content", "parts")):
                self.claims.ignore(field(part, "toolCall"), field(part, "toolResponse"))
                call = field(part, "functionCall")
                if isinstance(call, dict):
                    self._call(position if index is None else index, part, call)

    def _call(self, candidate: int, part: Object, call: Object) -> None:
        self.claims.claim(call)
        self.claims.ignore(call.get("args"))
        if call.get("partial_args") or call.get("will_continue"):
            raise Unjudgeable("a tool call's arguments came in a form that is not understood")
        if candidate in self.open and call.get("name"):
            self.finish(candidate)
        if candidate not in self.open and not (call.get("willContinue") or call.get("partialArgs")):
            self.whole(part)
            return
        if "functionCall" not in part:
            raise Unjudgeable("a tool call's arguments came in a form that is not understood")
        self.fragment(self.open.get(candidate) or self.begin(candidate, part), part)
        if not call.get("willContinue"):
            self.finish(candidate)

    def gather(self, place: Hashable, fragments: list[Object]) -> Object:
        parts: list[Object] = []
        for fragment in fragments:
            reply.add_part(parts, fragment)
        return parts[0]

    def check(self, pending: PendingCall) -> None:
        for fragment in pending.fragments:
            whole_arguments = dig(fragment, "functionCall", "args")
            if whole_arguments and whole_arguments != pending.tool.arguments:
                raise Unjudgeable("a tool call has one set of arguments whole and another in pieces")

    def rewrite(self, event: Object, denied: list[CallPart]) -> list[Object]:
        for part in denied:
            assert part.pending.stand_in
            if part.pending.stand_in_sent:
                del part.value["functionCall"]
                part.value["text"] = ""
            else:
                part.pending.stand_in_sent = True
                substitute(part.value, part.pending.stand_in)
        return [event]


def substitute(part: Object, stand_in: ToolCall) -> None:
    part[key_of(part, "functionCall")] = compose.write_call(stand_in)["functionCall"]


def restore(part: Object, original: Object) -> None:
    call = obj(field(original, "functionCall"))
    field(part, "functionCall").update(name=call.get("name"), args=obj(call.get("args")))


def refuse(sent: Request, path: Path, original: Object, text: str) -> None:
    call = obj(field(original, "functionCall"))
    response: Object = {"error": text}
    if _is_computer_use(sent, string(call.get("name"))):
        response["url"] = _last_url(sent, path)
        if dig(call, "args", "safety_decision"):
            response["safety_acknowledgement"] = "true"  # required of the answer, although nothing was done
    result = dig(sent.body, *path)
    result.pop("parts", None)
    result["name"] = call.get("name")
    result["response"] = response


def _is_computer_use(sent: Request, name: str) -> bool:
    """Its actions are functions that the request does not declare."""
    offered = {block.label for block in sent.blocks if block.kind == "tool"}
    return name not in offered and bool(offered & {"computerUse", "computer_use"})


def _last_url(sent: Request, path: Path) -> str:
    """The page that the browser was on at a result. The provider refuses a result that names none."""
    url = "about:blank"
    for block in sent.blocks:
        if block.kind == "tool_result":
            url = string(dig(block.value, "url") or dig(block.value, "current_url")) or url
        if block.result_path == path:
            break
    return url


HOLDING = Holding(GeminiFollower, _SHAPE, substitute, restore, refuse)
