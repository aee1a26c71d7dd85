"""Reading a request and counting its blocks, at a cost that grows with what is new in it."""

from typing import NamedTuple

from gateway.base.recent import Recent
from gateway.meter import counting
from gateway.meter.dialect import Dialect
from gateway.meter.parts import Counted
from gateway.meter.tokens import Counter
from gateway.store import contents
from gateway.store.library import Database
from gateway.wire import jsonio
from gateway.wire.protocol import Protocol
from gateway.wire.reparse import KEPT_BYTES, Reparser
from gateway.wire.view import Block, Endpoint, Request

_CONVERSATIONS = 32


class Reading(NamedTuple):
    """What decides a block's counts, besides the block."""

    harness: str | None
    protocol: Protocol
    dialect: Dialect


class _Latest(NamedTuple):
    size: int
    request: Request
    counted: list[Counted]


class Tally:
    """A block is looked for in its conversation's latest request, then by hash in memory, then in the store."""

    def __init__(self, db: Database, counter: Counter) -> None:
        self._db, self._counter = db, counter
        self._latest: dict[tuple[str | None, str, str], _Latest] = {}  # least recent first
        self._reparser = Reparser()
        self._by_hash: Recent[bytes, Counted] = Recent(4000)

    def read(self, data: bytes, protocol: Protocol, endpoint: Endpoint) -> Request:
        """Raises ValueError. The result shares objects with other requests, and must not be edited."""
        if jsonio.is_crowded(data):
            raise ValueError(jsonio.CROWDED)
        body = self._reparser.loads(data)
        if not isinstance(body, dict):
            raise ValueError("not an object")
        earlier = [one.request for (_, name, _), one in self._latest.items() if name == protocol.name]
        return protocol.read_request(body, endpoint, earlier)

    def count(self, request: Request, size: int, reading: Reading) -> list[Counted]:
        """`size` is the request's, in bytes."""
        blocks = request.blocks
        # The model's first turn tells conversations apart. A wrong guess costs only time.
        first = next((one for one in blocks if one.kind in ("assistant", "tool_call")), None)
        key = reading.harness, reading.protocol.name, (first.call_id or first.text[:200]) if first else ""
        before = self._latest.pop(key, None) or _Latest(0, Request({}), [])
        counted = [
            known if new is old or _is_same(new, old) else self.block(new, reading)
            for new, old, known in zip(blocks, before.request.blocks, before.counted, strict=False)
        ]
        counted += [self.block(block, reading) for block in blocks[len(counted) :]]
        if size <= KEPT_BYTES:
            self._latest[key] = _Latest(size, request, counted)
            while len(self._latest) > _CONVERSATIONS or sum(one.size for one in self._latest.values()) > KEPT_BYTES:
                del self._latest[next(iter(self._latest))]
        return counted

    def block(self, block: Block, reading: Reading) -> Counted:
        vendor = reading.protocol.vendor
        hash_ = counting.fingerprint(block, jsonio.dumps(block.value), f"{reading.harness} {vendor}")
        counted = self._by_hash.get(hash_) or contents.block_by_hash(self._db, hash_)
        if counted is None:
            segments = counting.segments(block, self._counter, reading.dialect, vendor)
            server = reading.dialect.server_of(block.label, block.namespace) if block.kind != "media" else ""
            counted = Counted(hash_, block.kind, (block.label or block.namespace)[:200], server[:200], segments)
        self._by_hash.put(hash_, counted)
        return counted


def _is_same(new: Block, old: Block) -> bool:
    """By identity, which `Reparser` keeps. Equal values may differ in the order of their keys, or as 1 and true."""
    return new.value is old.value and (new.kind, new.label, new.namespace) == (old.kind, old.label, old.namespace)
