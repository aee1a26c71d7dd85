"""The lines of a private key, whatever stands before each: a line number, a file's name, a quote."""

import re
from collections.abc import Iterator

from gateway.base.redact.syntax import BLANK, COLOUR, LONGEST_SECRET, NEWLINE, QUOTE, SecretSpan
from gateway.base.redact.values import looks_random

SHORTEST_LINE = 24

_MARKER = re.compile(rb"P(?:RIVATE KEY(?: BLOCK)? ?----|rivate-Lines: \d|N Static key V1----)")  # PEM, PuTTY, OpenVPN
_LONGEST_GAP = 240  # between two lines: a long path before each, or the headers of an encrypted key
_FULL_LINE = 40
_BASE64 = rb"(?:[A-Za-z\d+/]|\\{1,4}+/)"
# Escapes and colours are matched so that their letters are not taken for the start of a line.
_SKIPPED = COLOUR + rb"|\\++(?:u[\da-fA-F]{4}|[^/])"
_LINE = re.compile(_SKIPPED + rb"|(?P<fence>-{4,40})|(?P<line>" + _BASE64 + rb"{2,8192}+={0,2})")
_LINE_END = re.compile(rb"(?:%s|%s){0,4}(?:%s|-----END)" % (BLANK, QUOTE, NEWLINE))


def key_around(data: bytes, start: int, end: int, floor: int) -> list[SecretSpan]:
    """If this word is near a private key's first or last line, the key's lines. Nothing before `floor` is read."""
    for marker in _MARKER.finditer(data, max(floor, start - _LONGEST_GAP), end + _LONGEST_GAP):
        heading_start = max(0, marker.start() - 32)
        closing = data.rfind(b"END ", heading_start, marker.start())
        if closing <= data.rfind(b"BEGIN ", heading_start, marker.start()):
            lines = list(_lines_after(data, marker.end()))
        elif closing > start and data.find(b"BEGIN ", start, closing) < 0:
            lines = list(_lines_before(data, closing, start, floor))
        else:
            continue
        if lines:
            return lines
    return []


def _lines_after(data: bytes, start: int) -> Iterator[SecretSpan]:
    last_end = start
    position = start
    while matched := _LINE.search(data, position, last_end + _LONGEST_GAP):
        matched = _LINE.match(data, matched.start()) or matched  # the search may have cut it short
        position = matched.end()
        if matched["fence"]:
            return
        if matched["line"] and _is_line(data, matched, follows_line=last_end > start):
            yield SecretSpan(*matched.span())
            last_end = position


def _is_line(data: bytes, matched: re.Match[bytes], follows_line: bool) -> bool:
    line = matched["line"]
    if len(line) >= _FULL_LINE:
        return line.count(b"/") < 4 or looks_random(line)  # else it is a path
    if follows_line and _LINE_END.match(data, matched.end()):
        return line.endswith(b"=") or looks_random(line) or b"END " in data[matched.end() : matched.end() + 60]
    return len(line) >= 16 and looks_random(line)


def _lines_before(data: bytes, end: int, word: int, floor: int) -> Iterator[SecretSpan]:
    """For a key whose beginning was cut off, as by `tail`. `word` is on one of its last lines."""
    first = word
    floor = max(floor, end - LONGEST_SECRET)
    floor = max(floor, data.rfind(b"----", floor, word))  # what stands before another fence is not of this key
    for matched in reversed(list(_LINE.finditer(data, floor, word))):
        if first - matched.end() > _LONGEST_GAP:
            break
        if len(matched["line"] or b"") >= _FULL_LINE and looks_random(matched["line"]):
            first = matched.start()
    return _lines_after(data, first)
