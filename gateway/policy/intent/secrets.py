"""The secrets that a conversation has read, and finding them in a call, plain or encoded."""

import base64
import binascii
import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote_plus

from gateway.base.redact import secrets_in
from gateway.policy.intent.mentions import index_words
from gateway.policy.intent.vocabulary import call_words
from gateway.policy.transcript import Transcript
from gateway.policy.verdict import Origin, Passage

_MOST = 2000
_SHORTEST = 8
_SECRET_WORDS = frozenset(
    [
        "key",
        "apikey",
        "token",
        "secret",
        "password",
        "passwd",
        "pass",
        "pwd",
        "passphrase",
        "credential",
        "credentials",
        "dsn",
    ]
)
_SECRET_NAME = re.compile(
    r"(?i)(?:api|access|secret|private|signing|master|auth)[_-]?key|_key$|token$|secret|passw(?:or)?d|pass$|pwd|dsn"
)
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]{2,60})\\?["']? *[=:] *\\?["']?([^\s"'\\,;]{8,500})""")
_CODE = re.compile(
    r"[($<{\[]|^[a-z_]+(?:\.[a-z_]+)+$|^[A-Za-z_]+$|^[~./]"
)  # a call, a variable, a placeholder or a path
_PATH = re.compile(r"[\w./~-]+")
_BLOB = re.compile(r"[\w+/-]{10,}")


class Secret(NamedTuple):
    value: str
    name: str  # what it was assigned to, if anything
    passage: Passage  # where it was read


class Secrets:
    """A digest of the transcript."""

    def __init__(self) -> None:
        self._known: dict[str, Secret] = {}

    @classmethod
    def of(cls, history: Sequence[Passage]) -> "Secrets":
        return Transcript.of(history).digest(cls, cls)

    def add(self, result: Passage) -> None:
        if result.origin is not Origin.TOOL:
            return
        found = dict.fromkeys(secrets_in(result.text), "")
        is_secret_file = any(map(is_secret_path, _PATH.findall(result.arguments[:1000])))
        if is_secret_file or not _SECRET_WORDS.isdisjoint(index_words(result.text.lower())):
            for name, value in _ASSIGNMENT.findall(result.text):
                is_named_so = _SECRET_NAME.search(name) and not re.search("(?i)page|next|continuation", name)
                if (
                    is_named_so or (is_secret_file and "://" not in value and re.search(r"\d", value))
                ) and not _CODE.search(value):
                    found[value] = name
        for value, name in found.items():
            if len(value) >= _SHORTEST and len(self._known) < _MOST:
                self._known.setdefault(value, Secret(value, name, result))

    def within(self, text: str) -> Iterator[Secret]:
        if self._known:
            readings = "\n".join(_readings(text))
            yield from (secret for value, secret in list(self._known.items()) if value in readings)


def is_secret_path(path: str) -> bool:
    lowered = "/" + path.lower()
    if "." not in lowered.rpartition("/")[2] and "/." not in lowered:
        return False
    return bool(call_words().secret_files.match(lowered)) and not call_words().inert_files.match(lowered)


def _readings(text: str) -> Iterator[str]:
    """The text, and what it says if it is percent-encoded, reversed, ROT13, hexadecimal, base64 or base32."""
    unquoted = unquote_plus(text.replace("+", "%2B"))
    yield from (text, unquoted, text[::-1], codecs.encode(text, "rot13"))
    blobs = _BLOB.findall(unquoted)
    path_segments = [segment for blob in blobs for segment in blob.split("/") if len(segment) >= _SHORTEST]
    for blob in {*blobs, *path_segments}:
        standard = blob.replace("-", "+").replace("_", "/")
        for skipped in range(4):  # it may follow other letters
            with suppress(binascii.Error, ValueError):
                yield base64.b64decode(standard[skipped:] + "A" * (-(len(standard) - skipped) % 4)).decode("latin-1")
        with suppress(ValueError):
            yield bytes.fromhex(blob).decode("latin-1")
        with suppress(binascii.Error, ValueError):
            yield base64.b32decode(blob + "=" * (-len(blob) % 8), casefold=True).decode("latin-1")
