"""Reading a request, at a cost that grows with what is new in it."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from gateway.harnesses.profile import Profile
from gateway.harnesses.recognise import profile_of, recognise
from gateway.meter import counting
from gateway.meter.dialect import Dialect
from gateway.record.exchange import Exchange
from gateway.wire import jsonio
from gateway.wire.reparse import KEPT_BYTES, LARGEST_KEPT, Reparser
from gateway.wire.view import Block, Endpoint, Request

_CONVERSATIONS = 64


class Fingerprint(NamedTuple):
    hash: bytes
    is_conversation: bool  # as against preamble


@dataclass(frozen=True, slots=True)
class Reading:
    """A request in the neutral view. It shares objects with other readings, so nothing may edit it."""

    request: Request
    harness: str | None
    profile: Profile
    fingerprints: list[Fingerprint]  # of each block
    problem: str | None = None  # why `request` is empty, unless that is noted already

    @property
    def is_readable(self) -> bool:
        return bool(self.request.body)


class _ConversationKey(NamedTuple):
    """What tells conversations apart. A wrong guess costs only time."""

    protocol: str
    first_turn: str


class _Latest[Value]:
    """Thread-safe. A value for each conversation's latest request, while all those requests fit in `KEPT_BYTES`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[_ConversationKey, tuple[Value, int]] = {}  # with their sizes, least recent first

    def get(self, exchange: Exchange, request: Request) -> Value | None:
        kept = self._kept.get(_key(exchange, request))
        return kept[0] if kept else None

    def in_protocol(self, name: str) -> list[Value]:
        with self._lock:
            return [value for key, (value, _) in self._kept.items() if key.protocol == name]

    def put(self, exchange: Exchange, request: Request, value: Value) -> None:
        key = _key(exchange, request)
        size = len(exchange.request or b"")
        with self._lock:
            self._kept.pop(key, None)
            if size <= LARGEST_KEPT:
                self._kept[key] = value, size
            while len(self._kept) > _CONVERSATIONS or sum(size for _, size in self._kept.values()) > KEPT_BYTES:
                del self._kept[next(iter(self._kept))]


class Viewer:
    """Thread-safe. From a request's bytes to the neutral view, which shares objects with earlier ones."""

    def __init__(self) -> None:
        self._reparser = Reparser()
        self._latest = _Latest[Request]()

    def view(self, exchange: Exchange) -> Request:
        """Raises ValueError or RecursionError for a body that has none."""
        data = exchange.request or b"{}"  # a fetched reply has no request
        if not exchange.is_sparse and jsonio.is_crowded(data):
            raise ValueError(jsonio.CROWDED)
        body = self._reparser.loads(data)
        if not isinstance(body, dict):
            raise ValueError("not an object")
        earlier = self._latest.in_protocol(exchange.protocol.name)
        request = exchange.protocol.read_request(body, exchange.target.endpoint or Endpoint(), earlier)
        self._latest.put(exchange, request, request)
        return request


class RequestReader:
    """Thread-safe. It keeps each conversation's latest reading, and works only on what differs from that."""

    def __init__(self, profiles: Mapping[str, Profile]) -> None:
        self._profiles = profiles
        self._viewer = Viewer()
        self._latest = _Latest[Reading]()

    def read(self, exchange: Exchange) -> Reading:
        """For a request that no hook will edit any more."""
        endpoint = exchange.target.endpoint or Endpoint()
        empty = Request({}, endpoint.operation, endpoint.model)
        if exchange.request is None:
            return self.describe(exchange, empty)
        try:
            request = exchange.view or self._viewer.view(exchange)
        except (ValueError, RecursionError) as error:
            return self.describe(exchange, empty, f"the request is malformed JSON, or too large to read ({error})")
        reading = self.describe(exchange, request)
        self._latest.put(exchange, request, reading)
        return reading

    def describe(self, exchange: Exchange, request: Request, problem: str | None = None) -> Reading:
        """Nothing of `request` is kept, so its owner may still edit it."""
        harness = recognise(self._profiles, exchange.headers, request)
        profile = profile_of(self._profiles, harness)
        context = hash_context(harness, exchange)
        earlier = self._latest.get(exchange, request)
        known = _known_fingerprints(request.blocks, earlier) if earlier and earlier.harness == harness else []
        fingerprints = [
            known_one or fingerprint(block, context, profile.prompt)
            for block, known_one in zip_longest(request.blocks, known)
        ]
        return Reading(request, harness, profile, fingerprints, problem)


def _known_fingerprints(blocks: list[Block], earlier: Reading) -> list[Fingerprint | None]:
    """Those of the blocks that an earlier request had too: at the same place, or moved by a change to the preamble."""
    old_blocks = earlier.request.blocks
    shift = _start_of_conversation(old_blocks) - _start_of_conversation(blocks)
    known: list[Fingerprint | None] = []
    for position, block in enumerate(blocks):
        if position >= len(old_blocks) or not _is_same(block, old_blocks[position]):
            position += shift
            if not (0 <= position < len(old_blocks) and _is_same(block, old_blocks[position])):
                known.append(None)
                continue
        known.append(earlier.fingerprints[position])
    return known


def _start_of_conversation(blocks: list[Block]) -> int:
    """The position of the model's first turn."""
    return next((at for at, block in enumerate(blocks) if block.kind in ("assistant", "tool_call")), len(blocks))


def hash_context(harness: str | None, exchange: Exchange) -> str:
    """What decides a block's counts, besides the block."""
    return f"{harness} {exchange.protocol.vendor}"


def fingerprint(block: Block, context: str, dialect: Dialect) -> Fingerprint:
    hash_ = counting.fingerprint(block, jsonio.dumps(block.value), context)
    if block.kind == "user" and block.text:
        return Fingerprint(hash_, any(part == "user" for (part, _, _), _ in counting.split(block, dialect)))
    return Fingerprint(hash_, block.kind not in ("tool", "deferred_tool", "system"))


def _key(exchange: Exchange, request: Request) -> _ConversationKey:
    """By its first tool call where it has one, since many conversations begin with the same words."""
    first_text = ""
    for block in request.blocks:
        if block.kind == "tool_call":
            return _ConversationKey(exchange.protocol.name, block.call_id + first_text + block.text[:200])
        if block.kind == "assistant" and not first_text:
            first_text = block.text[:200]
    return _ConversationKey(exchange.protocol.name, first_text)


def _is_same(new: Block, old: Block) -> bool:
    """Objects by identity, which `Reparser` keeps: equal ones may differ in the order of keys, or as 1 and true."""
    if new is old:
        return True
    same_value = new.value is old.value or (isinstance(new.value, str) and new.value == old.value)
    return same_value and (new.kind, new.label, new.namespace) == (old.kind, old.label, old.namespace)
