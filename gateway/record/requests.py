"""Reading a request, at a cost that grows with what is new in it."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gateway.harnesses.profile import Profile
from gateway.harnesses.recognise import profile_of, recognise
from gateway.meter import counting
from gateway.meter.dialect import Dialect
from gateway.record.exchange import Exchange
from gateway.wire import frames, jsonio
from gateway.wire.reparse import KEPT_BYTES, Reparser
from gateway.wire.view import Block, Endpoint, Request

_CONVERSATIONS = 32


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
    size: int = 0  # in bytes
    problem: str | None = None  # why `request` is empty, unless that is noted already

    @property
    def is_readable(self) -> bool:
        return bool(self.request.body)


class _ConversationKey(NamedTuple):
    """The model's first turn tells conversations apart. A wrong guess costs only time."""

    harness: str | None
    protocol: str
    first_turn: str


class RequestReader:
    """Thread-safe. It keeps each conversation's latest reading, and works only on what differs from that."""

    def __init__(self, profiles: Mapping[str, Profile]) -> None:
        self._profiles = profiles
        self._lock = threading.Lock()
        self._reparser = Reparser()
        self._latest: dict[_ConversationKey, Reading] = {}  # least recent first

    def read(self, exchange: Exchange) -> Reading:
        """For a request that no hook will edit any more."""
        endpoint = exchange.target.endpoint or Endpoint()
        empty = Request({}, endpoint.operation, endpoint.model)
        if exchange.request is None:
            return self.describe(exchange, empty)
        with self._lock:
            try:
                request = exchange.view or self._view(exchange, exchange.request, endpoint)
            except (ValueError, RecursionError) as error:
                return self.describe(exchange, empty, f"the request is malformed JSON, or too large to read ({error})")
            reading = self.describe(exchange, request)
            self._keep(_key(reading.harness, exchange, request), reading)
        return reading

    def describe(self, exchange: Exchange, request: Request, problem: str | None = None) -> Reading:
        """Nothing of `request` is kept, so its owner may still edit it."""
        harness = recognise(self._profiles, exchange.headers, request)
        profile = profile_of(self._profiles, harness)
        context = hash_context(harness, exchange)
        fingerprints = []
        if earlier := self._latest.get(_key(harness, exchange, request)):
            fingerprints = [
                known if new is old or _is_same(new, old) else fingerprint(new, context, profile.prompt)
                for new, old, known in zip(request.blocks, earlier.request.blocks, earlier.fingerprints, strict=False)
            ]
        fingerprints += [fingerprint(block, context, profile.prompt) for block in request.blocks[len(fingerprints) :]]
        return Reading(request, harness, profile, fingerprints, len(exchange.request or b""), problem)

    def frame_of(self, request: Request) -> bytes:
        with self._lock:  # the blocks are out of the shared body for a moment
            return frames.frame_of(request)

    def _parse(self, data: bytes) -> jsonio.Object:
        if jsonio.is_crowded(data):
            raise ValueError(jsonio.CROWDED)
        body = self._reparser.loads(data)
        if not isinstance(body, dict):
            raise ValueError("not an object")
        return body

    def _view(self, exchange: Exchange, data: bytes, endpoint: Endpoint) -> Request:
        body = exchange.body or self._parse(data)
        protocol = exchange.protocol
        earlier = [reading.request for key, reading in self._latest.items() if key.protocol == protocol.name]
        return protocol.read_request(body, endpoint, earlier)

    def _keep(self, key: _ConversationKey, reading: Reading) -> None:
        latest = self._latest
        latest.pop(key, None)
        if reading.size <= KEPT_BYTES:
            latest[key] = reading
        while len(latest) > _CONVERSATIONS or sum(kept.size for kept in latest.values()) > KEPT_BYTES:
            del latest[next(iter(latest))]


def hash_context(harness: str | None, exchange: Exchange) -> str:
    """What decides a block's counts, besides the block."""
    return f"{harness} {exchange.protocol.vendor}"


def fingerprint(block: Block, context: str, dialect: Dialect) -> Fingerprint:
    hash_ = counting.fingerprint(block, jsonio.dumps(block.value), context)
    if block.kind == "user" and block.text:
        return Fingerprint(hash_, any(part == "user" for (part, _, _), _ in counting.split(block, dialect)))
    return Fingerprint(hash_, block.kind not in ("tool", "deferred_tool", "system"))


def _key(harness: str | None, exchange: Exchange, request: Request) -> _ConversationKey:
    for block in request.blocks:
        if block.kind in ("assistant", "tool_call"):
            return _ConversationKey(harness, exchange.protocol.name, block.call_id or block.text[:200])
    return _ConversationKey(harness, exchange.protocol.name, "")


def _is_same(new: Block, old: Block) -> bool:
    """Objects by identity, which `Reparser` keeps: equal ones may differ in the order of keys, or as 1 and true."""
    same_value = new.value is old.value or (isinstance(new.value, str) and new.value == old.value)
    return same_value and (new.kind, new.label, new.namespace) == (old.kind, old.label, old.namespace)
