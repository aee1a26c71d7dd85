"""A conversation's passages, with digests that take in each passage once however often a rule consults them."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import islice
from typing import Protocol, cast, overload

from gateway.policy.verdict import Passage


class Digest(Protocol):
    """Something worked out from a conversation, passage by passage: the owner's wishes, an index of its words."""

    def add(self, passage: Passage) -> None: ...


class Transcript(Sequence[Passage]):
    """It only grows. Rules may consult it from any thread."""

    def __init__(self, passages: Iterable[Passage] = ()) -> None:
        self._passages = list(passages)
        self._length = len(self._passages)
        self._digests: dict[object, tuple[Digest, int]] = {}  # each with the number of passages that it has had
        self._lock = threading.RLock()

    @classmethod
    def of(cls, passages: Sequence[Passage]) -> "Transcript":
        if isinstance(passages, Transcript):
            return passages
        return cls(passages)

    def append(self, passage: Passage) -> None:
        self._passages.append(passage)
        self._length += 1

    def so_far(self) -> "Transcript":
        """A view that keeps its length while this one grows. They share their digests."""
        return copy(self)

    def digest[D: Digest](self, key: object, make: Callable[[], D]) -> D:
        """The digest under this key, with all of this view in it. It may also have what a longer view has added."""
        with self._lock:
            digest, count = self._digests.get(key) or (make(), 0)
            for number in range(count, self._length):
                digest.add(self._passages[number])
                self._digests[key] = (digest, number + 1)
        return cast(D, digest)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Passage]:
        return islice(self._passages, self._length)

    @overload
    def __getitem__(self, index: int) -> Passage: ...

    @overload
    def __getitem__(self, index: slice) -> list[Passage]: ...

    def __getitem__(self, index: int | slice) -> Passage | list[Passage]:
        numbers = range(self._length)[index]
        if isinstance(numbers, int):
            return self._passages[numbers]
        return [self._passages[number] for number in numbers]
