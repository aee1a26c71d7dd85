"""What a request's bytes show without being parsed, at a cost that grows with what is new in them."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gateway.wire.jsonio import MAX_PARTS, SLICE, count_parts
from gateway.wire.reparse import KEPT_BYTES, LARGEST_KEPT

_SMALLEST_KEPT = 16_000
_KEPT_DOCUMENTS = 64
_PRECISION = 2048
_SAMPLE = 256  # bytes


class Scan(NamedTuple):
    places: list[int]  # where each needle first is, or -1
    parts: int | None  # lines and brackets; None in a document too short to have too many

    @property
    def is_crowded(self) -> bool:
        return (self.parts or 0) > MAX_PARTS


class _Scanned(NamedTuple):
    data: bytes
    scan: Scan


class _Overlap(NamedTuple):
    """The lengths of a start and an end that two documents both have."""

    start: int
    end: int


class Scanner:
    """Thread-safe. What a document shares with a recent one is compared, which is far faster than a search."""

    def __init__(self, needles: Sequence[bytes]) -> None:
        self._needles = needles
        self._seen: list[_Scanned] = []  # most recent first. It is replaced, never edited
        self._lock = threading.Lock()

    def scan(self, data: bytes) -> Scan:
        if len(data) < _SMALLEST_KEPT:
            return self._afresh(data)
        for earlier in self._seen:
            if overlap := _large_overlap(earlier.data, data):
                return self._keep(data, self._after(earlier, data, overlap), succeeded=earlier)
        return self._keep(data, self._afresh(data), succeeded=None)

    def _afresh(self, data: bytes) -> Scan:
        places = [_find(data, needle, 0, len(data)) for needle in self._needles]
        return Scan(places, count_parts(data) if len(data) > MAX_PARTS else None)

    def _after(self, earlier: _Scanned, data: bytes, overlap: _Overlap) -> Scan:
        places = [
            _find_again(needle, place, len(earlier.data), data, overlap)
            for needle, place in zip(self._needles, earlier.scan.places, strict=True)
        ]
        if earlier.scan.parts is None:
            return Scan(places, count_parts(data) if len(data) > MAX_PARTS else None)
        gone = count_parts(earlier.data[overlap.start : len(earlier.data) - overlap.end])
        added = count_parts(data[overlap.start : len(data) - overlap.end])
        return Scan(places, earlier.scan.parts - gone + added)

    def _keep(self, data: bytes, scan: Scan, succeeded: _Scanned | None) -> Scan:
        with self._lock:
            seen = [earlier for earlier in self._seen[:_KEPT_DOCUMENTS] if earlier is not succeeded]
            if len(data) <= LARGEST_KEPT:
                seen.insert(0, _Scanned(data, scan))
            while sum(len(earlier.data) for earlier in seen) > KEPT_BYTES:
                seen.pop()
            self._seen = seen
        return scan


def _large_overlap(old: bytes, new: bytes) -> _Overlap | None:
    """None unless it is most of the old one. The two parts are nearly the longest, and are apart."""
    view = memoryview(old)
    middle = len(old) // 2
    if not new.startswith(view[middle : middle + _SAMPLE], middle):
        return None  # a quick test that rules out other conversations
    size = min(len(old), len(new))
    start = _longest(size, lambda low, high: new.startswith(view[low:high], low))
    end = _longest(size - start, lambda low, high: new.endswith(view[-high : len(old) - low], 0, len(new) - low))
    return _Overlap(start, end) if start + end > len(old) * 3 // 4 else None


def _longest(limit: int, is_same: Callable[[int, int], bool]) -> int:
    """Bisects, comparing only what is not yet known to be the same."""
    low = 0
    high = limit
    while high - low > _PRECISION:
        middle = (low + high) // 2
        if is_same(low, middle):
            low = middle
        else:
            high = middle
    return low


def _find(data: bytes, needle: bytes, start: int, stop: int) -> int:
    for low in range(start, stop, SLICE):
        at = data.find(needle, low, min(low + SLICE + len(needle), stop))
        if at >= 0:
            return at
    return -1


def _find_again(needle: bytes, was: int, old_size: int, data: bytes, overlap: _Overlap) -> int:
    if 0 <= was <= overlap.start - len(needle):
        return was
    end_is_known = was < 0 or was >= old_size - overlap.end
    stop = len(data) - overlap.end + len(needle) if end_is_known else len(data)
    at = _find(data, needle, max(0, overlap.start - len(needle)), stop)
    if at < 0 and was >= 0 and end_is_known:
        return was + len(data) - old_size
    return at
