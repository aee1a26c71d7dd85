"""Noticing a tool call where none was expected, in the shape of any protocol.

A follower claims the parts of an event that it has read. A call in what is left would go unjudged.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gateway.wire.jsonio import Json, Object, has_content

_ESCAPED_LETTER = (b"\\", rb"u00[4-7]")  # JSON could spell a sign this way
_CONTAINERS = (dict, list)
_SCHEMA_KEYS = frozenset({"parameters", "input_schema", "inputSchema", "parametersJsonSchema", "schema"})


@dataclass(frozen=True, slots=True)
class CallShape:
    """How one protocol marks a call for the harness, or a piece of one."""

    # An event with no sign has no such mark, and is not parsed. A sign is one byte and a regular expression for what
    # follows it. All of a reply is searched once for each different first byte, so use one that is in use already.
    signs: tuple[tuple[bytes, bytes], ...]
    keys: tuple[str, ...] = ()  # the value under one of these is a call, or a list of them
    types: tuple[str, ...] = ()  # regular expressions: an object with such a `type` is one


class Claims:
    """The parts of one event that are accounted for, by identity."""

    def __init__(self) -> None:
        self.read: set[int] = set()
        self.ignored: set[int] = set()

    def claim(self, call: Object) -> None:
        """This call, or piece of one, will be judged. What is nested in it is still searched."""
        self.read.add(id(call))

    def ignore(self, *values: Json) -> None:
        """These are data, which may look like anything: arguments, an echo of the request, a provider's own tool."""
        self.ignored.update(map(id, values))


class CallFinder:
    def __init__(self, shapes: Iterable[CallShape]) -> None:
        shapes = list(shapes)
        endings: dict[bytes, set[bytes]] = defaultdict(set)
        for initial, ending in [_ESCAPED_LETTER, *(sign for shape in shapes for sign in shape.signs)]:
            endings[initial].add(ending)
        self._sign_searches = [
            (ord(initial), re.compile(b"%b(?:%b)" % (re.escape(initial), b"|".join(sorted(choices)))).search)
            for initial, choices in endings.items()
        ]
        self._keys = frozenset(key for shape in shapes for key in shape.keys)
        types = "|".join(pattern for shape in shapes for pattern in shape.types)
        keys = "|".join(self._keys)
        self._is_call_type = re.compile(types).fullmatch
        self._in_text = re.compile(rf'"type"\s*:\s*"(?:{types})"|"(?:{keys})"\s*:[\s\[]*\{{'.encode())

    def first_sign(self, data: bytes) -> int:
        """Where the first sign of a call is, or the length of the data if it has none."""
        first = len(data)
        for initial, search in self._sign_searches:
            if initial in data and (sign := search(data)):
                first = min(first, sign.start())
        return first

    def is_in_text(self, data: bytes) -> bool:
        """Whether bytes that are not one JSON document have a call's JSON somewhere in them."""
        return self._in_text.search(data) is not None

    def unclaimed(self, document: Json, claims: Claims) -> str | None:
        """The key above a call that nobody has claimed, if there is one. It is empty for the document itself."""
        waiting = [("", document)]
        for key, node in waiting:  # it grows as it is read
            if id(node) in claims.ignored:
                continue
            if type(node) is list:
                for element in node:
                    waiting.append((key, element))
            elif type(node) is dict:
                if id(node) not in claims.read and (key in self._keys or "type" in node) and self._is_call(key, node):
                    return key
                for inner_key, value in node.items():
                    if type(value) in _CONTAINERS and inner_key not in _SCHEMA_KEYS:
                        waiting.append((inner_key, value))
        return None

    def _is_call(self, key: str, node: Object) -> bool:
        # Some vendors fill the place of a call with empty strings when there is none.
        if key in self._keys and has_content(node):
            return True
        type_ = node.get("type")
        return isinstance(type_, str) and self._is_call_type(type_) is not None
