"""Credentials that the caller knows, such as a call's own key, which are masked whatever their shape."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote

from gateway.base.redact.syntax import SecretSpan, could_be_json_syntax, is_within_escape
from gateway.base.redact.values import looks_random

_SHORTEST = 8
_SHORTEST_PHRASE = 16
_SEARCHED_AT_ONCE = 1 << 19
_WORDS = re.compile(r"[A-Za-z_. -]+")
_DUMMY_WORD = re.compile(r"dummy|placeholder|example|fake|unused|required|needed|your|api.?key", re.IGNORECASE)
_JSON_PUNCTUATION = re.compile(r'^"|"$|\\$|"[:,\]}]|[:,\[{] ?"|\\["\\/bfnrtu]')
_NUMBER_BYTES = b"0123456789.+-eE"
_BARE_NUMBER = re.compile(rb"(?:(?<=[:,\[])|(?<=[:,] ))-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?(?=[,\]}])")
_LONGEST_NUMBER = 400


def is_dummy(credential: str) -> bool:
    """A local server takes any key, so people give it `lm-studio` or `placeholder`, which are also ordinary text."""
    if len(credential) < _SHORTEST:
        return True
    if not _WORDS.fullmatch(credential) or looks_random(credential.encode()):
        return False
    return len(credential) < _SHORTEST_PHRASE or bool(_DUMMY_WORD.search(credential))


def known_spans(data: bytes, credentials: Iterable[str]) -> list[SecretSpan]:
    spans: list[SecretSpan] = []
    for credential in credentials:
        for spelling in _spellings(credential):
            if len(data) > _SEARCHED_AT_ONCE or spelling in data:
                spans += _occurrences(data, spelling)
    return spans


@lru_cache(maxsize=256)
def _spellings(credential: str) -> frozenset[bytes]:
    """As it stands in JSON and in a URL, and as it is unless that could match across the end of a JSON string."""
    if is_dummy(credential):
        return frozenset()
    credential = credential.encode(errors="replace").decode()
    in_json = json.dumps(credential, ensure_ascii=False)[1:-1]
    spellings = [in_json, in_json.replace("/", r"\/"), quote(credential, safe="")]
    if not _JSON_PUNCTUATION.search(credential):
        spellings.append(credential)
    return frozenset(spelling.encode() for spelling in spellings)


def _occurrences(data: bytes, secret: bytes) -> Iterator[SecretSpan]:
    for piece in range(0, len(data), _SEARCHED_AT_ONCE):
        end = piece + _SEARCHED_AT_ONCE + len(secret) - 1
        start = data.find(secret, piece, end)
        while start >= 0:
            span = SecretSpan(start, start + len(secret))
            if not is_within_escape(data, start):
                yield _number_around(data, span) or span
            start = data.find(secret, span.end, end)


def _number_around(data: bytes, span: SecretSpan) -> SecretSpan | None:
    """A JSON number that holds the credential becomes 0, since a mask would not be JSON."""
    if not could_be_json_syntax(data, span):
        return None
    before = data[max(0, span.start - _LONGEST_NUMBER) : span.start]
    start = span.start - len(before) + len(before.rstrip(_NUMBER_BYTES))
    number = _BARE_NUMBER.match(data, start, span.end + _LONGEST_NUMBER)
    return number and SecretSpan(*number.span(), replacement=b"0")
