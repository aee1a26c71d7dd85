"""AWS's binary event stream. A frame is its two lengths, their checksum, headers, a payload and a checksum of all."""

import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

_PRELUDE = struct.Struct(">III")
_CHECKSUM = struct.Struct(">I")
_OVERHEAD = _PRELUDE.size + _CHECKSUM.size
_MAX_HEADERS = 128 << 10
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


class AwsFrameParser:
    """Feed it chunks; the `raw` of all frames, joined, is the input. Nothing after a damaged frame is read."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._problem = ""

    @property
    def pending(self) -> int:
        return len(self._buffer)

    def feed(self, chunk: bytes) -> list[AwsFrame]:
        self._buffer += chunk
        frames = []
        try:
            while not self._problem and (frame := self._next()):
                frames.append(frame)
        except ValueError as error:
            self._problem = str(error)
        return frames + self._rest(self._problem) if self._problem else frames

    def close(self) -> list[AwsFrame]:
        return self._rest("the event stream ends inside a frame")

    def _next(self) -> AwsFrame | None:
        buffer = self._buffer
        if len(buffer) < _PRELUDE.size:
            return None
        length, headers_length, checksum = _PRELUDE.unpack_from(buffer)
        if crc32(buffer[:8]) != checksum:
            raise ValueError("a frame of the event stream has a wrong checksum")
        if headers_length > min(_MAX_HEADERS, length - _OVERHEAD):
            raise ValueError("a frame of the event stream has impossible lengths")
        if len(buffer) < length:
            return None
        raw = bytes(buffer[:length])
        if crc32(raw[:-4]) != int.from_bytes(raw[-4:]):
            raise ValueError("a frame of the event stream has a wrong checksum")
        payload_at = _PRELUDE.size + headers_length
        headers = _headers(raw[_PRELUDE.size : payload_at])
        del buffer[:length]
        return AwsFrame(headers, raw[payload_at:-4], raw)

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
