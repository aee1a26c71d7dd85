"""Finding strings in documents that mostly repeat an earlier one, as a conversation's requests do."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

_SMALLEST_KEPT, _LARGEST_KEPT = 16_000, 4 << 20
_PRECISION = 2048


class _Searched(NamedTuple):
    data: bytes
    places: list[int]


class Finder:
    """What a document shares with a recent one, at its start and its end, is compared: far faster than a search."""

    def __init__(self, needles: Sequence[bytes]) -> None:
        self._needles = needles
        self._seen: deque[_Searched] = deque(maxlen=4)

    def find(self, data: bytes) -> list[int]:
        """Where each needle first is, or -1."""
        if not _SMALLEST_KEPT <= len(data) <= _LARGEST_KEPT:
            return self._search(data)
        places = self._from_earlier(data) or self._search(data)
        self._seen.appendleft(_Searched(data, places))
        return places

    def _search(self, data: bytes) -> list[int]:
        return [data.find(needle) for needle in self._needles]

    def _from_earlier(self, data: bytes) -> list[int] | None:
        """From a document that this one succeeds, which is then forgotten."""
        for index, known in enumerate(self._seen):
            start, end = _shared(known.data, data)
            if start + end > len(known.data) * 3 // 4:
                del self._seen[index]
                return [
                    _find_again(needle, at, len(known.data), data, start, end)
                    for needle, at in zip(self._needles, known.places, strict=True)
                ]
        return None


def _shared(old: bytes, new: bytes) -> tuple[int, int]:
    """Lengths of a start and an end that both have, nearly the longest. They do not overlap."""
    view, size = memoryview(old), min(len(old), len(new))
    start = _longest(size, lambda low, high: new.startswith(view[low:high], low))
    end = _longest(size - start, lambda low, high: new.endswith(view[-high : len(old) - low], 0, len(new) - low))
    return start, end


def _longest(limit: int, is_same: Callable[[int, int], bool]) -> int:
    """Bisects, comparing only what is not yet known to be the same. A change is most often near the limit."""
    low, high = 0, limit
    middle = limit - _PRECISION
    while high - low > _PRECISION:
        if is_same(low, middle):
            low = middle
        else:
            high = middle
        middle = (low + high) // 2
    return low


def _find_again(needle: bytes, was: int, old_size: int, data: bytes, start: int, end: int) -> int:
    if 0 <= was <= start - len(needle):
        return was
    end_is_known = was < 0 or was >= old_size - end
    stop = len(data) - end + len(needle) if end_is_known else len(data)
    at = data.find(needle, max(0, start - len(needle)), stop)
    return was + len(data) - old_size if at < 0 <= was and end_is_known else at
