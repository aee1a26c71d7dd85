"""A provider's prompt cache, simulated. It works in whole blocks: a block that differs anywhere is missed entirely."""

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from gateway.wire.jsonio import dumps
from gateway.wire.view import Block, Request

SHORT_LIFETIME = 300


@dataclass(frozen=True, slots=True)
class CacheUse:
    """What the cache did for one call, in tokens."""

    read: int = 0
    written: int = 0
    written_long: int = 0  # the part of `written` under a mark with a longer lifetime
    expired: int = 0  # how much more would have been read had nothing expired or been evicted
    marked: bool = False  # marks decided what was stored; only then does a provider report and bill writes


@dataclass(frozen=True, slots=True)
class _CachedPrefix:
    lifetime: float
    used: float


class PrefixCache:
    """With marks, a prefix is stored only at a mark and found only within `lookback` blocks before one.

    Where caching is automatic, every block ends a prefix. Either way a prefix needs `minimum` tokens, belongs to one
    model, and lives for its lifetime after its last use.
    """

    def __init__(
        self,
        *,
        clock: Callable[[], float] = time.monotonic,
        minimum: int = 1024,
        lookback: int = 20,
        lifetime: int = SHORT_LIFETIME,
    ) -> None:
        self.clock, self.minimum, self.lookback, self.lifetime = clock, minimum, lookback, lifetime
        self._entries: dict[bytes, _CachedPrefix] = {}

    def evict(self) -> None:
        """Lose everything, as a provider may at any time."""
        self._entries = dict.fromkeys(list(self._entries), _CachedPrefix(0, float("-inf")))

    def use(self, request: Request, blocks: Sequence[Block], sizes: Sequence[int]) -> CacheUse:
        """Read and write for a prompt of these blocks, with these token counts."""
        now, keys = self.clock(), _prefix_keys(request, blocks)
        tokens = list(accumulate(sizes, initial=0))  # like `keys`, by the number of blocks in the prefix
        marks = {length: block.mark for length, block in enumerate(blocks, 1) if block.mark}
        marked = bool(marks) or request.cache_ttl == 0
        if not marked:
            marks = dict.fromkeys(range(1, len(blocks) + 1), request.cache_ttl or self.lifetime)
        marks = {length: lifetime for length, lifetime in marks.items() if tokens[length] >= self.minimum}

        searched = {length for mark in marks for length in range(max(1, mark - self.lookback), mark + 1)}
        known = {length: self._entries[keys[length]] for length in searched if keys[length] in self._entries}
        live = {length: entry.lifetime for length, entry in known.items() if now - entry.used < entry.lifetime}
        hit = max(live, default=0)
        # A hit renews what it read, and does not change the lifetime that was paid for.
        for length, lifetime in {**marks, **live}.items():
            self._entries[keys[length]] = _CachedPrefix(lifetime, now)

        long_marks = [length for length, lifetime in marks.items() if marked and lifetime > SHORT_LIFETIME]
        return CacheUse(
            read=tokens[hit],
            written=tokens[max([hit, *marks])] - tokens[hit],
            written_long=tokens[max([hit, *long_marks])] - tokens[hit],
            expired=tokens[max(known, default=0)] - tokens[hit],
            marked=marked,
        )


def _prefix_keys(request: Request, blocks: Sequence[Block]) -> list[bytes]:
    digest = hashlib.sha256(dumps(request.model))
    keys, in_preamble = [digest.digest()], True
    for block in blocks:
        if in_preamble and block.kind not in ("tool", "system"):
            in_preamble = False
            digest.update(dumps(sorted(request.settings.items())))  # a changed setting costs the messages only
        # Where the text leaves out encrypted or binary content, the whole value tells blocks apart.
        content = block.value if block.opaque or block.media else block.text
        digest.update(dumps([block.kind, block.namespace, block.label, content]))
        keys.append(digest.digest())
    return keys
