"""HTTP content codings, decoded under a size limit so that a small body cannot fill memory."""

import sys
import zlib
from collections.abc import Callable, Iterator

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["Decoder", "TooLarge", "Undecodable", "check_size", "decode", "zstd"]

_STEP = 1 << 20


class TooLarge(ValueError):
    pass


class Undecodable(ValueError):
    pass


type _Stage = Callable[[bytes], Iterator[bytes]]


def _framed(start: Callable[[bytes], "zlib._Decompress | zstd.ZstdDecompressor"]) -> _Stage:
    """gzip and zstd bodies may hold several frames, each needing a new decompressor."""
    state: zlib._Decompress | zstd.ZstdDecompressor | None = None

    def feed(data: bytes) -> Iterator[bytes]:
        nonlocal state
        while data or state is not None:
            state = state or start(data)
            piece = state.decompress(data, _STEP)
            yield piece
            if state.eof:
                data, state = state.unused_data, None
            else:
                data = getattr(state, "unconsumed_tail", b"")
                if not data and len(piece) < _STEP:
                    return

    return feed


def _deflate(head: bytes) -> "zlib._Decompress":
    # Servers disagree on whether "deflate" has the zlib wrapper.
    return zlib.decompressobj(zlib.MAX_WBITS if head[0] & 0x0F == 8 else -zlib.MAX_WBITS)


def _brotli() -> _Stage:
    state = brotli.Decompressor()

    def feed(data: bytes) -> Iterator[bytes]:
        while piece := state.process(data, output_buffer_limit=_STEP):
            yield piece
            data = b""

    return feed


_CODINGS: dict[str, Callable[[], _Stage]] = {
    "gzip": lambda: _framed(lambda _: zlib.decompressobj(zlib.MAX_WBITS | 16)),
    "x-gzip": lambda: _CODINGS["gzip"](),
    "deflate": lambda: _framed(_deflate),
    "zstd": lambda: _framed(lambda _: zstd.ZstdDecompressor()),
    "br": _brotli,
}


class Decoder:
    """Decodes a body as it arrives. A body cut short gives what it holds so far."""

    def __init__(self, content_encoding: str, limit: int) -> None:
        names = [name for name in content_encoding.lower().replace(",", " ").split() if name != "identity"]
        if unknown := [name for name in names if name not in _CODINGS]:
            raise Undecodable(f"unknown content encoding {unknown[0]!r}")
        if len(names) > 3:
            raise Undecodable("more than three content encodings")
        self._name = content_encoding
        self._limit = limit
        self._stages = [_CODINGS[name]() for name in reversed(names)]
        self._sizes = [0] * len(names)

    def renew_limit(self) -> None:
        """For an endless stream, whose messages are limited one by one."""
        self._sizes = [0] * len(self._stages)

    def feed(self, data: bytes, keep: bool = True) -> bytes:
        for index, stage in enumerate(self._stages):
            pieces = []
            try:
                for piece in stage(data):
                    self._sizes[index] += len(piece)
                    if self._sizes[index] > self._limit:
                        raise TooLarge(f"over {self._limit:,} bytes once decompressed")
                    if keep or index + 1 < len(self._stages):
                        pieces.append(piece)
            except (zlib.error, zstd.ZstdError, brotli.error) as error:
                raise Undecodable(f"not valid {self._name}: {error}") from None
            data = b"".join(pieces)
        return data


def decode(data: bytes, content_encoding: str, limit: int) -> bytes:
    return Decoder(content_encoding, limit).feed(data) if content_encoding else data


def check_size(data: bytes, content_encoding: str, limit: int) -> None:
    """Raise TooLarge as `decode` would, without holding the result."""
    Decoder(content_encoding, limit).feed(data, keep=False)
