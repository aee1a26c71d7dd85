"""Which tool call each delta of a stream belongs to. Vendors name it by index, by id, by both or by neither."""

from dataclasses import dataclass, field

from gateway.wire import common
from gateway.wire.chat.request import ARGUMENT_KEYS, Form
from gateway.wire.jsonio import Object, count, loads_or_none, string

_LEGACY_INDEX = -1  # of the older `function_call`, of which a message has only one
_JOINED_KEYS = ("index", "name", "arguments", *ARGUMENT_KEYS)


@dataclass(eq=False, slots=True)
class StreamedCall:
    index: int | None
    kind: str = ""  # "function" or "custom", once a delta has shown it
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    other_fields: Object = field(default_factory=dict)
    is_ambiguous: bool = False  # clients could disagree on what its deltas add up to

    @property
    def id(self) -> str:
        return string(self.other_fields.get("id"))

    def add(self, delta: Object, kind: str, body: Object) -> None:
        for key, value in delta.items():
            if value and key not in _JOINED_KEYS:
                self.other_fields.setdefault(key, value)
        if body:
            if self.kind not in ("", kind):
                self.is_ambiguous = True
            self.kind = kind
            name = string(body.get("name"))
            if name != self.name:  # some vendors repeat the name in every delta
                self.name += name
            self.arguments.append(common.as_text(body.get(ARGUMENT_KEYS[kind])))

    def item(self) -> Object:
        """The call so far, as a reply that is not streamed would have it."""
        kind = self.kind or "function"
        return self.other_fields | {kind: {"name": self.name, ARGUMENT_KEYS[kind]: "".join(self.arguments)}}

    def is_followed_by(self, delta: Object, body: Object) -> bool:
        """Whether a delta that names this call's place begins another call. Some vendors number every call 0."""
        name = string(body.get("name"))
        if not name or not self.name:
            return False
        if self.id and string(delta.get("id")) not in ("", self.id):
            return True
        starts_anew = name != self.name or common.as_text(body.get("arguments")).lstrip().startswith("{")
        return starts_anew and self._has_all_arguments()

    def _has_all_arguments(self) -> bool:
        last_piece = next((piece for piece in reversed(self.arguments) if piece.strip()), "")
        return last_piece.rstrip().endswith("}") and isinstance(loads_or_none("".join(self.arguments)), dict)


class StreamedCalls:
    """The calls of one choice."""

    def __init__(self) -> None:
        self.calls: list[StreamedCall] = []
        self._by_index: dict[int | None, StreamedCall] = {}
        self._by_id: dict[str, StreamedCall] = {}

    def add(self, delta: Object, form: Form, is_legacy: bool) -> StreamedCall:
        """Returns the call that the delta belongs to. `form` is its `form_of`."""
        index = _LEGACY_INDEX if is_legacy else count(delta.get("index"))
        kind, body = form
        call = self._named_by(index, delta, body)
        if call is None or call.is_followed_by(delta, body):
            call = StreamedCall(index)
            self.calls.append(call)
        call.add(delta, kind, body)
        self._by_index[index] = call
        if delta.get("id") and call.id:
            self._by_id[call.id] = call
        return call

    def could_be_merged(self) -> bool:
        """Whether a client that goes by index alone would give one tool the arguments that were meant for another."""
        without_arguments: dict[int, str] = {}
        for call in self.calls:
            if call.index is None:
                continue
            if not "".join(call.arguments).strip():
                without_arguments[call.index] = call.name
            elif without_arguments.get(call.index, call.name) != call.name:
                return True
        return False

    def _named_by(self, index: int | None, delta: Object, body: Object) -> StreamedCall | None:
        at_index = self._by_index.get(index)
        if not delta.get("id"):
            return at_index
        with_id = self._by_id.get(string(delta.get("id")))
        if with_id is None or (at_index and at_index.id == with_id.id):
            return at_index
        if index is None or index == with_id.index:
            return with_id
        if at_index:
            with_id.is_ambiguous = True
            return with_id
        # Under a new index, a name begins a parallel call that has the same id.
        return None if body.get("name") else with_id
