"""Counting text: tiktoken's o200k vocabulary where it is at hand, an estimator where it is not."""

import hashlib
import logging
import os
import tempfile
import threading
import urllib.request
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import regex

from gateway.base import paths
from gateway.base.offline import is_offline

if TYPE_CHECKING:
    import tiktoken

log = logging.getLogger(__name__)

_URL = "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken"
_SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
_FETCH_SECONDS = 30
# tiktoken is quadratic in the length of an unbroken run, and panics on a very long one.
_CHUNK = 8_000
# Above this many chunks, an even sample stands for the whole: a 100 MB body must not stall the recorder.
_MAX_CHUNKS = 512
# Roughly a token each: a short word or part of a camelCase name, up to three digits, a little punctuation,
# a run of white space, a character of a script that has no spaces.
_PIECE = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}]|[^\r\n\p{L}\p{N}]?(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,5}|[\p{L}\p{M}]{1,4})"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]{1,4}[\r\n]{0,8}|\s{0,64}[\r\n]|\s{1,64}(?!\S)|\s"
)


class Counter:
    def __init__(self) -> None:
        self._has_vocabulary = False

    @property
    def name(self) -> str:
        return "o200k" if self._has_vocabulary else "estimator"

    def count(self, text: str) -> int:
        if len(text) <= _CHUNK:
            return self._count(text)
        if len(text) > _CHUNK * _MAX_CHUNKS:
            starts = range(0, len(text) - _CHUNK, len(text) // _MAX_CHUNKS)
            return sum(self._count(text[at : at + _CHUNK]) for at in starts) * len(text) // (len(starts) * _CHUNK)
        return sum(map(self._count, _chunks(text)))

    def _count(self, text: str) -> int:
        if self._has_vocabulary:
            return len(_encoding().encode_ordinary(text))
        return len(_PIECE.findall(text))

    def warm_up(self) -> None:
        """Parse the vocabulary now, which takes nearly half a second. Otherwise the first count does."""
        self._count("")

    def load(self) -> bool:
        """Use the vocabulary in tiktoken's cache, if it is whole: tiktoken's own fetch has no time-out."""
        try:
            if hashlib.sha256(_cache_file().read_bytes()).hexdigest() != _SHA256:
                return False
        except OSError:
            return False
        self._has_vocabulary = True
        return True

    def fetch(self) -> None:
        try:
            with urllib.request.urlopen(_URL, timeout=_FETCH_SECONDS) as response:
                data = response.read(8 << 20)
            target = _cache_file()
            target.parent.mkdir(parents=True, exist_ok=True)
            paths.write_private(target, data)
        except Exception as error:  # any failure leaves the estimator in place
            log.debug("could not fetch the o200k vocabulary: %s", error)
        if not self.load():
            _say_estimating("it could not be fetched")
        self.warm_up()


@cache
def _encoding() -> "tiktoken.Encoding":
    import tiktoken

    return tiktoken.get_encoding("o200k_base")


@cache
def load_counter(wait: bool = False) -> Counter:
    """A counter that is usable at once. With `wait` it never fetches, so it never changes its counts later."""
    counter = Counter()
    if counter.load() or wait:
        return counter
    if is_offline():
        _say_estimating("GATEWAY_OFFLINE is set")
    else:
        threading.Thread(target=counter.fetch, name="vocabulary", daemon=True).start()
    return counter


def _say_estimating(why: str) -> None:
    log.warning("No tiktoken vocabulary (%s): the split into parts uses an estimator. Totals are unaffected.", why)


def _cache_file() -> Path:
    folder = os.environ.get("TIKTOKEN_CACHE_DIR") or os.environ.get("DATA_GYM_CACHE_DIR")
    return Path(folder or Path(tempfile.gettempdir(), "data-gym-cache"), hashlib.sha1(_URL.encode()).hexdigest())


def _chunks(text: str) -> Iterator[str]:
    """Cut before a space, where a token begins anyway."""
    start = 0
    while start < len(text):
        end = start + _CHUNK
        if end < len(text) and (space := text.rfind(" ", end - 500, end)) > 0:
            end = space
        yield text[start:end]
        start = end
