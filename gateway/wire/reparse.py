"""Parsing documents that mostly repeat an earlier one, as a conversation's requests do.

A long value or a run of list entries that has the bytes of a recent one is compared and not parsed. It comes back as
the same object, so a caller can tell what is unchanged by identity, and must leave what it gets unedited.
"""

import json
import re
from bisect import bisect_left
from typing import NamedTuple

from gateway.wire.jsonio import Json, Object, loads

KEPT_BYTES = 6 << 20
_KEPT_VALUES = 64
_SMALLEST_DOCUMENT, _SMALLEST_VALUE = 8000, 1000
_WINDOW = 1 << 14
_MAX_PIECES = 20_000  # beyond this, parsing them one by one is too slow
_MAX_MEMBERS = 500  # each is compared with all that are known

_SPACE = rb"[ \t\r\n]*+"
_OPEN = re.compile(_SPACE + rb"\{")
_KEY = re.compile(_SPACE + rb'"([\w.-]*)"' + _SPACE + b":" + _SPACE)
_FIRST_ENTRY = re.compile(rb"\[" + _SPACE + rb"(?=[^\]])")
_AFTER = re.compile(_SPACE + rb"([,\]}])" + _SPACE)
_SCANNER = json.JSONDecoder()

# The envelope's key, the member's, and whether it is a list. So no object stands twice in one document.
type _Place = tuple[bytes | None, bytes, bool]


class _ParsedValue(NamedTuple):
    """The entries of a list, or a single other value."""

    place: _Place
    raw: memoryview  # of the document that it was last seen in
    held: int  # that document's size
    ends: list[int]  # in `raw`, of each entry
    values: list[Json]

    def shared(self, data: bytes, at: int) -> int:
        """How many of the entries stand in `data` from `at` on."""
        raw, ends, checked = self.raw, self.ends, 0

        def differs(number: int) -> bool:
            nonlocal checked
            if not data.startswith(raw[checked : ends[number]], at + checked):
                return True
            checked = ends[number]
            return False

        return 0 if differs(0) else bisect_left(range(len(ends)), True, 1, key=differs)


class Reparser:
    def __init__(self) -> None:
        self._known: list[_ParsedValue] = []  # most recent first

    def loads(self, data: bytes) -> Json:
        """Gives what `jsonio.loads` does, and raises what it does."""
        if not _SMALLEST_DOCUMENT <= len(data) <= KEPT_BYTES:
            return loads(data)
        try:
            value, end = _Pass(data, self._known).object(0, envelope=None)
        except (ValueError, RecursionError):  # invalid, or only unusual
            return loads(data)
        finally:
            del self._known[_KEPT_VALUES:]
            while sum({id(one.raw.obj): one.held for one in self._known}.values()) > KEPT_BYTES:
                self._known.pop()
        return loads(data) if data[end:].strip(b" \t\r\n") else value


class _Pass:
    """Each method takes the place where its value starts, and gives the value and the place where it ends."""

    def __init__(self, data: bytes, known: list[_ParsedValue]) -> None:
        self._data, self._known = data, known
        self._window, self._window_at = "", 0
        self._pieces = self._members = 0

    def object(self, at: int, envelope: bytes | None) -> tuple[Object, int]:
        found: Object = {}
        at, mark = self._expect(_OPEN, at).end(), b","
        while mark == b",":
            self._members += 1
            if self._members > _MAX_MEMBERS:
                raise ValueError("too many members")
            key = self._expect(_KEY, at)
            at = key.end()
            if envelope is None and self._data.startswith(b"{", at) and _KEY.match(self._data, at + 1):
                value, at = self._envelope(key[1], at)
            elif first := _FIRST_ENTRY.match(self._data, at):
                value, at = self._entries((envelope, key[1], True), first.end())
            else:
                (value,), at = self._entries((envelope, key[1], False), at)
            found[key[1].decode()] = value
            after = self._expect(_AFTER, at)
            at, mark = after.end(), after[1]
        if mark != b"}":
            raise ValueError("not the end of an object")
        return found, after.end(1)

    def _envelope(self, key: bytes, at: int) -> tuple[Json, int]:
        """Some APIs wrap the whole request in an object."""
        try:
            return self.object(at, envelope=key)
        except ValueError:
            return self._fresh(at)

    def _entries(self, place: _Place, start: int) -> tuple[list[Json], int]:
        known, count = self._longest(place, start)
        if known:
            ends, values = known.ends[:count], known.values[:count]
        else:
            value, end = self._fresh(start)
            ends, values = [end - start], [value]
        at = start + ends[-1]
        if place[2]:
            while (after := self._expect(_AFTER, at))[1] == b",":
                value, at = self._fresh(after.end())
                ends.append(at - start)
                values.append(value)
            if after[1] != b"]":
                raise ValueError("not the end of a list")
            at = after.end(1)
        if known and 2 * known.ends[count - 1] >= len(known.raw):  # this one succeeds it
            self._known[:] = [one for one in self._known if one is not known]
        if ends[-1] >= _SMALLEST_VALUE:
            raw = memoryview(self._data)[start : start + ends[-1]]
            self._known.insert(0, _ParsedValue(place, raw, len(self._data), ends, values[:]))
        return values, at

    def _longest(self, place: _Place, start: int) -> tuple[_ParsedValue | None, int]:
        best, most = None, 0
        for known in self._known:
            if known.place == place and len(known.ends) > most and (count := known.shared(self._data, start)) > most:
                best, most = known, count
        return best, most

    def _fresh(self, at: int) -> tuple[Json, int]:
        self._pieces += 1
        if self._pieces > _MAX_PIECES:
            raise ValueError("too many pieces")
        end = self._end_of(at)
        return loads(self._data[at:end]), end

    def _end_of(self, at: int) -> int:
        """The scanner takes text. In Latin-1 a character is a byte, so its places are those of the bytes."""
        size = _WINDOW
        while True:
            is_whole = self._window_at + len(self._window) == len(self._data)
            if self._window_at <= at < self._window_at + len(self._window):
                try:
                    end = _SCANNER.raw_decode(self._window, at - self._window_at)[1]
                    if end < len(self._window) or is_whole:
                        return self._window_at + end
                except ValueError:
                    if is_whole:
                        raise
            elif at >= len(self._data):
                raise ValueError("cut short")
            self._window, self._window_at, size = self._data[at : at + size].decode("latin-1"), at, size * 16

    def _expect(self, pattern: re.Pattern[bytes], at: int) -> re.Match[bytes]:
        if found := pattern.match(self._data, at):
            return found
        raise ValueError("unexpected text")
