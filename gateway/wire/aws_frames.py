"""AWS's binary event stream. A frame is its two lengths, their checksum, headers, a payload and a checksum of all."""

import struct
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

_PRELUDE = struct.Struct(">III")
_CHECKSUM = struct.Struct(">I")
_OVERHEAD = _PRELUDE.size + _CHECKSUM.size
_MAX_HEADERS = 128 << 10
_WRONG_CHECKSUM = "a frame of the event stream has a wrong checksum"
_BYTES, _STRING = 6, 7  # the types of header whose value states its own length
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # of the other types


class AwsFrame(NamedTuple):
    headers: Mapping[str, str]  # one that is not text has an empty value
    payload: bytes
    raw: bytes
    problem: str = ""  # why `raw` is no frame


def encode(headers: Mapping[str, str], payload: bytes) -> bytes:
    block = b""
    for name, text in headers.items():
        value = text.encode()
        block += bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING, len(value)) + value
    lengths = struct.pack(">II", _OVERHEAD + len(block) + len(payload), len(block))
    message = lengths + _CHECKSUM.pack(crc32(lengths)) + block + payload
    return message + _CHECKSUM.pack(crc32(message))


def whole_frames(data: bytes | bytearray) -> Iterator[tuple[Mapping[str, str], bytes, int]]:
    """The headers, payload and end of each complete frame. Raises ValueError at a damaged one."""
    size = len(data)
    start = 0
    while start + _PRELUDE.size <= size:
        length, headers_length, checksum = _PRELUDE.unpack_from(data, start)
        if crc32(data[start : start + 8]) != checksum:
            raise ValueError(_WRONG_CHECKSUM)
        if headers_length > length - _OVERHEAD or headers_length > _MAX_HEADERS:
            raise ValueError("a frame of the event stream has impossible lengths")
        end = start + length
        if end > size:
            return
        message = bytes(data[start : end - 4])
        if crc32(message) != _CHECKSUM.unpack_from(data, end - 4)[0]:
            raise ValueError(_WRONG_CHECKSUM)
        payload_at = _PRELUDE.size + headers_length
        yield _headers(message[_PRELUDE.size : payload_at]), message[payload_at:], end
        start = end


class AwsFrameParser:
    """Feed it chunks; the `raw` of all frames, joined, is the input. Nothing after a damaged frame is read."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._problem = ""

    @property
    def pending(self) -> int:
        return len(self._buffer)

    def would_end_evenly(self, chunk: bytes) -> bool:
        """Whether a chunk is whole frames, going by their lengths alone. Such a chunk need not be fed."""
        if self._buffer or self._problem:
            return False
        at = 0
        while at + _OVERHEAD <= len(chunk):
            at += max(_OVERHEAD, int.from_bytes(chunk[at : at + 4]))
        return at == len(chunk)

    def feed(self, chunk: bytes) -> list[AwsFrame]:
        self._buffer += chunk
        if self._problem:
            return self._rest(self._problem)
        frames = []
        start = 0
        try:
            for headers, payload, end in whole_frames(self._buffer):
                frames.append(AwsFrame(headers, payload, bytes(self._buffer[start:end])))
                start = end
        except ValueError as error:
            self._problem = str(error)
        del self._buffer[:start]
        if self._problem:
            frames += self._rest(self._problem)
        return frames

    def close(self) -> list[AwsFrame]:
        return self._rest("the event stream ends inside a frame")

    def _rest(self, problem: str) -> list[AwsFrame]:
        raw = bytes(self._buffer)
        self._buffer.clear()
        return [AwsFrame({}, b"", raw, problem)] if raw else []


@lru_cache(maxsize=16)  # a stream repeats a few sets of headers
def _headers(block: bytes) -> Mapping[str, str]:
    headers: dict[str, str] = {}
    at = 0
    while at < len(block):
        type_at = at + 1 + block[at]
        name = block[at + 1 : type_at].decode(errors="replace")
        type_ = block[type_at] if type_at < len(block) else -1
        start = type_at + 1
        size = _VALUE_SIZES.get(type_, len(block))  # an unknown type runs past the end
        if type_ in (_BYTES, _STRING):
            size = int.from_bytes(block[start : start + 2])
            start += 2
        at = start + size
        if at > len(block) or name in headers:  # clients differ on which of two has the say
            raise ValueError("a frame of the event stream has malformed headers")
        headers[name] = block[start:at].decode(errors="replace") if type_ == _STRING else ""
    return headers
