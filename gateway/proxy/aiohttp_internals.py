"""All that the gateway needs of aiohttp and cannot have through its public interface.

pyproject.toml pins aiohttp to one minor version for this file's sake, and a test fails when one of these members moves.
"""

from typing import Any

import aiohttp
from aiohttp import http_writer, web
from multidict import CIMultiDict, CIMultiDictProxy

_ADDED_BY_AIOHTTP = ("Server", "Date", "Content-Type")
_serialize_as_utf8 = http_writer._serialize_headers


class BareResponse(web.StreamResponse):
    """Has only the headers that it was given, and those that frame its body."""

    async def _prepare_headers(self) -> None:
        absent = [name for name in _ADDED_BY_AIOHTTP if name not in self.headers]
        await super()._prepare_headers()
        for name in absent:
            self.headers.popall(name, None)


class _Unchunked(aiohttp.StreamReader):
    """aiohttp notes where each HTTP chunk ends, and re-enters its parser for each one that it hands out. A relay
    wants only the bytes, and a reply can have hundreds of chunks waiting. This changes the cost and not the result."""

    __slots__ = ()

    def begin_http_chunk_receiving(self) -> None:
        pass

    def end_http_chunk_receiving(self) -> None:
        pass

    def _read_nowait(self, n: int) -> bytes:
        if len(self._buffer) > 1:
            joined = b"".join(self._buffer)
            self._buffer.clear()
            self._buffer.append(joined)
        return super()._read_nowait(n)


def body_of(response: aiohttp.ClientResponse) -> aiohttp.StreamReader:
    """For `readany` alone."""
    if type(response.content) is aiohttp.StreamReader:
        response.content.__class__ = _Unchunked
    return response.content


def replace_headers(response: aiohttp.ClientResponse, headers: CIMultiDict[str]) -> None:
    response._headers = CIMultiDictProxy(headers)
    response._cache.pop("headers", None)


def keep_header_bytes() -> None:
    """aiohttp reads a byte that is not UTF-8 as a surrogate, and drops it on writing. From now on it is written."""
    writer: Any = http_writer
    writer._serialize_headers = _serialize_exactly


def _serialize_exactly(status_line: str, headers: CIMultiDict[str]) -> bytes:
    if status_line.isascii() and all(map(str.isascii, headers.values())):
        return _serialize_as_utf8(status_line, headers)
    # Each byte goes through aiohttp's checks as the Latin-1 character of its value, and is then turned back.
    spelled = CIMultiDict((name, _as_latin1(value)) for name, value in headers.items())
    return _serialize_as_utf8(_as_latin1(status_line), spelled).decode().encode("latin-1")


def _as_latin1(text: str) -> str:
    return text.encode(errors="surrogateescape").decode("latin-1")
