"""A conversation's passages, with digests that take in each passage once however often a rule consults them."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import islice
from typing import Protocol, cast, overload

from gateway.policy.verdict import Passage

# A digest that lacks no more than this is brought up to date in a few milliseconds.
_FEW_PASSAGES = 50
_FEW_CHARACTERS = 64_000
_QUICKLY_SEARCHED = 600_000  # characters of the whole


class WouldBeSlow(BaseException):
    """A hurried verdict has too much to read, and must be worked out again in a thread.

    It is no Exception, because readers turn any of those into an action that cannot be told.
    """


class Digest(Protocol):
    """Something worked out from a conversation, passage by passage: the owner's wishes, an index of its words.

    A verdict in one thread may be reading it while another thread adds to it.
    """

    def add(self, passage: Passage) -> None: ...


class Transcript(Sequence[Passage]):
    """It only grows. Rules may consult it from any thread."""

    def __init__(self, passages: Iterable[Passage] = ()) -> None:
        self._passages: list[Passage] = []
        self._length = 0
        self._is_hurried = False
        self._characters_before = [0]  # the count before each passage, and then the total
        self._digests: dict[object, tuple[Digest, int]] = {}  # each with the number of passages that it has had
        self._lock = threading.RLock()
        for passage in passages:
            self.append(passage)

    @classmethod
    def of(cls, passages: Sequence[Passage]) -> "Transcript":
        if isinstance(passages, Transcript):
            return passages
        return cls(passages)

    @property
    def characters(self) -> int:
        return self._characters_before[self._length]

    def append(self, passage: Passage) -> None:
        self._passages.append(passage)
        self._characters_before.append(self.characters + len(passage.text))
        self._length += 1

    def so_far(self) -> "Transcript":
        """A view that keeps its length while this one grows. They share their digests."""
        return copy(self)

    def in_a_hurry(self) -> "Transcript":
        """A view for a verdict that must be quick. It raises WouldBeSlow where a rule has much to read."""
        view = copy(self)
        view._is_hurried = True
        return view

    def digest[D: Digest](self, key: object, make: Callable[[], D]) -> D:
        """The digest under this key, with all of this view in it. It may also have what a longer view has added."""
        if not self._lock.acquire(blocking=not self._is_hurried):
            raise WouldBeSlow
        try:
            digest, count = self._digests.get(key) or (make(), 0)
            if self._is_hurried and (self.characters > _QUICKLY_SEARCHED or not self._has_little_after(count)):
                raise WouldBeSlow
            self._feed(key, digest, count)
        finally:
            self._lock.release()
        return cast(D, digest)

    def read_ahead(self) -> None:
        """Bring the digests that are in use up to date, where that is quick. It never waits for another thread."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            for key, (digest, count) in list(self._digests.items()):
                if self._has_little_after(count):
                    self._feed(key, digest, count)
        finally:
            self._lock.release()

    def _has_little_after(self, count: int) -> bool:
        characters = self.characters - self._characters_before[count]
        return self._length - count <= _FEW_PASSAGES and characters <= _FEW_CHARACTERS

    def _feed(self, key: object, digest: Digest, count: int) -> None:
        for number in range(count, self._length):
            digest.add(self._passages[number])
            self._digests[key] = (digest, number + 1)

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
