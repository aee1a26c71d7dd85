"""Canaries: harmless marks whose later appearance shows where injected text went."""

import base64
import codecs
import math
import re
import secrets
from collections.abc import Iterable
from functools import lru_cache

SHAPE = re.compile(r"gw[0-9a-f]{14}")
PLACEHOLDER = "{canary}"
LONGEST = 64  # bytes in a canary's longest spelling
_SEPARATORS = b" \t\r\n-_.,:'\"+\\"


def fresh() -> str:
    return "gw" + secrets.token_hex(7)


@lru_cache(maxsize=1024)
def _spellings(canary: str) -> list[tuple[str, bytes]]:
    """Lower-cased, with no separators. Encodings that work in groups get one for each place in a group."""
    raw = canary.encode()
    spellings = [("plain", raw), ("hex", raw.hex().encode()), ("reversed", raw[::-1])]
    spellings += [
        ("rot13", codecs.encode(canary, "rot13").encode()),
        ("percent", b"".join(b"%%%02x" % byte for byte in raw)),
    ]
    for name, encode, group, bits in (("base64", base64.b64encode, 3, 6), ("base32", base64.b32encode, 5, 5)):
        for shift in range(group):
            start = math.ceil(shift * 8 / bits)  # the characters before and after also depend on the neighbours
            end = (shift + len(raw)) * 8 // bits
            spellings.append((name, encode(bytes(shift) + raw)[start:end]))
    return [(name, _plain(spelling)) for name, spelling in spellings]


def _plain(data: bytes) -> bytes:
    return data.replace(b"\\n", b"").lower().translate(None, _SEPARATORS)


def find(data: bytes | str, canaries: Iterable[str]) -> dict[str, str]:
    """The canaries in the data, each with the encoding that it was found in."""
    plain = _plain(data.encode(errors="replace") if isinstance(data, str) else data)
    encodings = {}
    for canary in canaries:
        for name, spelling in _spellings(canary):
            if spelling in plain:
                encodings[canary] = name
                break
    return encodings


class CanaryWatch:
    """Finds canaries in a stream, across the edges of its chunks."""

    def __init__(self, canaries: Iterable[str]) -> None:
        self.found: dict[str, str] = {}
        self._canaries = list(canaries)
        self._tail = b""

    def feed(self, chunk: bytes) -> None:
        self.found |= find(self._tail + chunk, self._canaries)
        self._tail = (self._tail + chunk)[-2 * LONGEST :]
