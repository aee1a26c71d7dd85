"""Parsing documents that mostly repeat an earlier one, as a conversation's requests do.

A long value or a run of list entries that has the bytes of a recent one is compared and not parsed. It comes back as
the same object, so a caller can tell what is unchanged by identity, and must leave what it gets unedited. What is new
is parsed in pieces, since a parser keeps the interpreter from every other thread until it returns.
"""

import json
import re
import threading
from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

from gateway.wire.jsonio import Json, Object, loads

KEPT_BYTES = 32 << 20  # of all documents together
LARGEST_KEPT = 8 << 20
_KEPT_VALUES = 128
_SMALLEST_DOCUMENT = 8000
_SMALLEST_VALUE = 1000
_WINDOWS = (1 << 14, 1 << 17, 1 << 20)  # sizes of text in which a value's end is looked for
_MAX_PIECES = 100_000  # beyond this, parsing them one by one is too slow
_MAX_MEMBERS = 500  # each is compared with all that are known
_MAX_CHANGED = 3  # entries of a list, after which no more of it is expected to repeat

_SPACE = rb"[ \t\r\n]*+"
_OPEN = re.compile(_SPACE + rb"\{")
_KEY = re.compile(_SPACE + rb'"([\w.-]*)"' + _SPACE + b":" + _SPACE)
_FIRST_ENTRY = re.compile(rb"\[" + _SPACE + rb"(?=[^\]])")
_AFTER = re.compile(_SPACE + rb"([,\]}])" + _SPACE)
_SCANNER = json.JSONDecoder()


class _Place(NamedTuple):
    """Only values at the same place are compared, so no object stands twice in one document."""

    envelope: bytes | None
    key: bytes
    is_list: bool


@dataclass(frozen=True, slots=True, eq=False)
class _ParsedValue:
    """The entries of a list, or a single other value."""

    place: _Place
    raw: memoryview
    ends: list[int]  # in `raw`, of each entry
    values: list[Json]

    def end_of_first(self, count: int) -> int:
        return self.ends[count - 1] if count else 0

    def shared(self, data: bytes, at: int, first: int) -> int:
        """How many of the entries from the `first` on stand in `data`. `at` is where the entry before them ends."""
        checked = self.end_of_first(first)
        shift = at - checked

        def differs(number: int) -> bool:
            nonlocal checked
            if not data.startswith(self.raw[checked : self.ends[number]], checked + shift):
                return True
            checked = self.ends[number]
            return False

        if differs(first):
            return 0
        return bisect_left(range(len(self.ends)), True, first + 1, key=differs) - first


class Reparser:
    """Thread-safe."""

    def __init__(self) -> None:
        self._known: list[_ParsedValue] = []  # most recent first. It is replaced, never edited
        self._lock = threading.Lock()

    def loads(self, data: bytes) -> Json:
        """Gives what `jsonio.loads` does, and raises what it does."""
        if len(data) < _SMALLEST_DOCUMENT:
            return loads(data)
        parse = _Pass(data, self._known)
        try:
            value, end = parse.object(0, envelope=None)
        except (ValueError, RecursionError):  # invalid, or only unusual
            return loads(data)
        if data[end:].strip(b" \t\r\n"):
            return loads(data)
        self._keep(parse.parsed if len(data) <= LARGEST_KEPT else [], parse.succeeded)
        return value

    def _keep(self, parsed: list[_ParsedValue], succeeded: set[_ParsedValue]) -> None:
        with self._lock:
            candidates = parsed + [known for known in self._known if known not in succeeded]
            kept = []
            size = 0
            for candidate in candidates[:_KEPT_VALUES]:
                size += len(candidate.raw)
                if size > KEPT_BYTES:
                    break
                kept.append(candidate)
            self._known = kept


class _Pass:
    """Each method takes the place where its value starts, and gives the value and the place where it ends."""

    def __init__(self, data: bytes, known: list[_ParsedValue]) -> None:
        self.parsed: list[_ParsedValue] = []
        self.succeeded: set[_ParsedValue] = set()  # those of `known` whose place is taken by one of `parsed`
        self._data = data
        self._known = known
        self._window = ""
        self._window_at = 0
        self._pieces = 0
        self._members = 0

    def object(self, at: int, envelope: bytes | None) -> tuple[Object, int]:
        members: Object = {}
        at = self._expect(_OPEN, at).end()
        has_more = True
        while has_more:
            self._members += 1
            if self._members > _MAX_MEMBERS:
                raise ValueError("too many members")
            key = self._expect(_KEY, at)
            members[key[1].decode()], at = self._member(envelope, key[1], key.end())
            has_more, at = self._after(at, b"}")
        return members, at

    def _member(self, envelope: bytes | None, key: bytes, at: int) -> tuple[Json, int]:
        if envelope is None and self._data.startswith(b"{", at) and _KEY.match(self._data, at + 1):
            try:
                return self.object(at, envelope=key)  # some APIs wrap the whole request in an object
            except ValueError:
                return self._fresh(at)
        if first := _FIRST_ENTRY.match(self._data, at):
            return self._entries(_Place(envelope, key, is_list=True), first.end())
        (value,), end = self._entries(_Place(envelope, key, is_list=False), at)
        return value, end

    def _entries(self, place: _Place, start: int) -> tuple[list[Json], int]:
        candidates = [known for known in self._known if known.place == place]
        ends: list[int] = []
        values: list[Json] = []
        changed = 0
        at = start
        has_more = True
        while has_more:
            if changed > _MAX_CHANGED or not self._take_repeated(candidates, start, ends, values):
                value, end = self._fresh(at)
                ends.append(end - start)
                values.append(value)
                changed += 1
            at = start + ends[-1]
            has_more, at = self._after(at, b"]") if place.is_list else (False, at)
        if ends[-1] >= _SMALLEST_VALUE:
            raw = memoryview(self._data)[start : start + ends[-1]]
            if 2 * len(raw) < len(self._data):  # so that it does not keep all of the document in memory
                raw = memoryview(raw.tobytes())
            self.parsed.append(_ParsedValue(place, raw, ends, values[:]))
        return values, at

    def _take_repeated(self, candidates: list[_ParsedValue], start: int, ends: list[int], values: list[Json]) -> bool:
        """Adds the longest run of entries that one of the candidates has next, if any does."""
        first = len(values)
        so_far = ends[-1] if ends else 0
        best = None
        most = 0
        for known in candidates:
            count = known.shared(self._data, start + so_far, first) if len(known.ends) > first + most else 0
            if count > most:
                best = known
                most = count
        if best is None:
            return False
        run_start = best.end_of_first(first)
        run_ends = best.ends[first : first + most]
        ends += run_ends if so_far == run_start else [end + so_far - run_start for end in run_ends]
        values += best.values[first : first + most]
        if 2 * (run_ends[-1] - run_start) >= len(best.raw):
            self.succeeded.add(best)
        return True

    def _fresh(self, at: int) -> tuple[Json, int]:
        self._pieces += 1
        if self._pieces > _MAX_PIECES:
            raise ValueError("too many pieces")
        end = self._end_of(at)
        if end is None:
            return self._large(at)
        return loads(self._data[at:end]), end

    def _large(self, at: int) -> tuple[Json, int]:
        """A value too long to parse at once, such as a message with many pictures."""
        if self._data.startswith(b'"', at):
            end = self._end_of_string(at)
            return loads(self._data[at:end]), end
        has_more = True
        if first := _FIRST_ENTRY.match(self._data, at):
            entries = []
            at = first.end()
            while has_more:
                entry, at = self._fresh(at)
                entries.append(entry)
                has_more, at = self._after(at, b"]")
            return entries, at
        members: Object = {}
        at = self._expect(_OPEN, at).end()
        while has_more:
            key = self._expect(_KEY, at)
            members[key[1].decode()], at = self._fresh(key.end())
            has_more, at = self._after(at, b"}")
        return members, at

    def _end_of(self, at: int) -> int | None:
        """None if it is further away than the largest window."""
        if self._window_at <= at < self._window_at + len(self._window) and (end := self._end_in_window(at)):
            return end
        for size in _WINDOWS:
            # The scanner takes text. In Latin-1 a character is a byte, so its places are those of the bytes.
            self._window = self._data[at : at + size].decode("latin-1")
            self._window_at = at
            if end := self._end_in_window(at):
                return end
        return None

    def _end_in_window(self, at: int) -> int | None:
        is_last = self._window_at + len(self._window) >= len(self._data)
        try:
            end = _SCANNER.raw_decode(self._window, at - self._window_at)[1]
        except ValueError:
            if is_last:
                raise
            return None
        return self._window_at + end if is_last or end < len(self._window) else None

    def _end_of_string(self, at: int) -> int:
        while True:
            at = self._data.index(b'"', at + 1)
            escapes_start = at
            while self._data[escapes_start - 1] == ord("\\"):
                escapes_start -= 1
            if (at - escapes_start) % 2 == 0:
                return at + 1

    def _after(self, at: int, closing: bytes) -> tuple[bool, int]:
        """Whether another entry follows, and where that starts or the container ends."""
        after = self._expect(_AFTER, at)
        if after[1] == b",":
            return True, after.end()
        if after[1] != closing:
            raise ValueError("the wrong bracket")
        return False, after.end(1)

    def _expect(self, pattern: re.Pattern[bytes], at: int) -> re.Match[bytes]:
        if match := pattern.match(self._data, at):
            return match
        raise ValueError("unexpected text")
