"""Finding strings in documents that mostly repeat the one before, as a conversation's requests do."""

from collections import deque
from collections.abc import Sequence

_UNSETTLED = 16_000  # a request's end is rewritten by the next: its cache mark moves, and its brackets close later
_LARGEST_KEPT = 2 << 20


class Finder:
    def __init__(self, needles: Sequence[bytes]) -> None:
        self._needles = needles
        self._seen: deque[tuple[bytes, list[int]]] = deque(maxlen=4)

    def find(self, data: bytes) -> list[int]:
        """Where each needle first is, or -1. A start that was searched before is compared, which is much faster."""
        known = next((one for one in self._seen if data.startswith(one[0])), None)
        start, before = known or (b"", [-1] * len(self._needles))
        places = [
            at if 0 <= at <= len(start) - len(needle) else data.find(needle, max(0, len(start) - len(needle)))
            for needle, at in zip(self._needles, before, strict=True)
        ]
        if 2 * _UNSETTLED < len(data) <= _LARGEST_KEPT:
            if known:
                self._seen.remove(known)
            self._seen.appendleft((data[:-_UNSETTLED], places))
        return places
