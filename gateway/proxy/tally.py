"""A request's blocks with their counts, at a cost that grows with what is new in the request."""

from collections.abc import Sequence
from typing import NamedTuple

from gateway.base.recent import Recent
from gateway.meter import counting
from gateway.meter.dialect import Dialect
from gateway.meter.parts import Counted
from gateway.meter.tokens import Counter
from gateway.store import contents
from gateway.store.library import Database
from gateway.wire import jsonio
from gateway.wire.reparse import KEPT_BYTES
from gateway.wire.view import Block

_CONVERSATIONS = 32


class Reading(NamedTuple):
    """What decides a block's counts, besides the block."""

    harness: str | None
    vendor: str
    dialect: Dialect


class _Latest(NamedTuple):
    size: int
    blocks: Sequence[Block]
    counted: list[Counted]


class Tally:
    """A block is looked for in its conversation's latest request, then by hash in memory, then in the store."""

    def __init__(self, db: Database, counter: Counter) -> None:
        self._db, self._counter = db, counter
        self._latest: dict[tuple[str | None, str, str], _Latest] = {}  # least recent first
        self._by_hash: Recent[bytes, Counted] = Recent(4000)

    def request(self, blocks: Sequence[Block], size: int, reading: Reading) -> list[Counted]:
        """`size` is the request's, in bytes."""
        # The model's first turn tells conversations apart. A wrong guess costs only time.
        first = next((one for one in blocks if one.kind in ("assistant", "tool_call")), None)
        key = reading.harness, reading.vendor, (first.call_id or first.text[:200]) if first else ""
        before = self._latest.pop(key, None) or _Latest(0, [], [])
        # By identity, which `Reparser` keeps. Equal values may differ in the order of their keys, or as 1 and true.
        counted = [
            known
            if new.value is old.value and (new.kind, new.label, new.namespace) == (old.kind, old.label, old.namespace)
            else self.block(new, reading)
            for new, old, known in zip(blocks, before.blocks, before.counted, strict=False)
        ]
        counted += [self.block(block, reading) for block in blocks[len(counted) :]]
        if size <= KEPT_BYTES:
            self._latest[key] = _Latest(size, blocks, counted)
            while len(self._latest) > _CONVERSATIONS or sum(one.size for one in self._latest.values()) > KEPT_BYTES:
                del self._latest[next(iter(self._latest))]
        return counted

    def block(self, block: Block, reading: Reading) -> Counted:
        hash_ = counting.fingerprint(block, jsonio.dumps(block.value), f"{reading.harness} {reading.vendor}")
        counted = self._by_hash.get(hash_) or contents.block_by_hash(self._db, hash_)
        if counted is None:
            segments = counting.segments(block, self._counter, reading.dialect, reading.vendor)
            server = reading.dialect.server_of(block.label, block.namespace) if block.kind != "media" else ""
            counted = Counted(hash_, block.kind, (block.label or block.namespace)[:200], server[:200], segments)
        self._by_hash.put(hash_, counted)
        return counted
