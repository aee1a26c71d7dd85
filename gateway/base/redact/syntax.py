"""What the rules share: a place to mask, and the parts of patterns that read text whether or not it is JSON-escaped."""

import re
from typing import NamedTuple

MASK = "[redacted]"
MASK_BYTES = MASK.encode()
LONGEST_SECRET = 8192  # a longer word is data, such as an image

# A quote or a line break has more backslashes before it each time that its text is put into JSON.
QUOTE = rb"""(?:\\{0,7}+["'`])"""
NEWLINE = rb"(?:\r?\n|(?:\\{1,4}+r)?\\{1,4}+n)"
COLOUR = rb"(?:(?:\x1b|\\{1,4}+u001[bB])\[[\d;]{0,20}+[mK])"
BLANK = rb"(?:[ \t]|\\{1,4}+t|" + COLOUR + rb")"

_JOINED_TO_WORD = re.compile(rb"(?<=\\)(?:[nrt]|u[\da-fA-F]{4})|(?<=[\x1bbB]\[)\d{0,3}[mK]|(?<=\d;)\d{1,3}m")
_ESCAPE_SO_FAR = re.compile(rb"(\\+)(u[\da-fA-F]{0,3})?\Z")
_OUTSIDE_STRINGS = re.compile(rb"(?:[\d\s\[\]{},:.+eE-]|true|false|null)*+")


class SecretSpan(NamedTuple):
    """It holds no unescaped double quote and no part of an escape, so that masking it cannot break a JSON string."""

    start: int
    end: int
    replacement: bytes = MASK_BYTES
    signs_link: bool = False


def true_start(data: bytes, start: int) -> int:
    """Where a word begins, without the `n` of an escaped line break or the `32m` of a colour that came before it."""
    joined = _JOINED_TO_WORD.match(data, start)
    return joined.end() if joined else start


def is_within_escape(data: bytes, at: int) -> bool:
    escape = _ESCAPE_SO_FAR.search(data, max(0, at - 64), at)
    return escape is not None and len(escape[1]) % 2 == 1


def could_be_json_syntax(data: bytes, span: SecretSpan) -> bool:
    """Numbers, literals and brackets: a mask in their place would leave a stored body that is no longer JSON."""
    if not _OUTSIDE_STRINGS.fullmatch(data, span.start, span.end):
        return False
    return not data.endswith((b"=", b'="', b"'", b':"', b': "', b'= "'), 0, span.start) or data[span.start] in b",:]} "
