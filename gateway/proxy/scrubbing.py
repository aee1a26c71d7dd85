"""Taking real keys out of a reply as it streams, before the guard, the record or the harness sees it."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, cast

import aiohttp
from multidict import CIMultiDict

from gateway.proxy.aiohttp_internals import body_of, replace_headers
from gateway.wire import aws_streams, encoding
from gateway.wire.aws_frames import AwsFrame, AwsFrameParser

_MAX_DECODED_CHUNK = 64 << 20


class Scrubber:
    def __init__(self, replacements: Mapping[str, str]) -> None:
        """`replacements` maps each secret to what takes its place."""
        longest_first = sorted(replacements, key=len, reverse=True)  # one may contain another
        self._replacements = {_raw(secret): _raw(replacements[secret]) for secret in longest_first}
        self._waiting = b""

    def whole(self, data: bytes) -> bytes:
        for secret, replacement in self._replacements.items():
            data = data.replace(secret, replacement)
        return data

    def text(self, text: str) -> str:
        return self.whole(_raw(text)).decode(errors="surrogateescape")

    def feed(self, chunk: bytes, is_last: bool) -> bytes:
        """An ending that could be the start of a secret waits for the next chunk. Nothing else is delayed."""
        data = self.whole(self._waiting + chunk)
        cut = len(data)
        if not is_last:
            cut = min((_unfinished_at(secret, data) for secret in self._replacements), default=cut)
        self._waiting = data[cut:]
        return data[:cut]


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _unfinished_at(secret: bytes, data: bytes) -> int:
    """Where the longest ending of `data` that begins `secret` starts."""
    start = max(0, len(data) - len(secret) + 1)
    while (start := data.find(secret[:1], start)) >= 0:
        if secret.startswith(data[start:]):
            return start
        start += 1
    return len(data)


class BodyScrubber:
    """Scrubs AWS's binary stream by frames, since each states its length and checksum, and any other as bytes."""

    def __init__(self, scrubber: Scrubber, only_errors: bool = False) -> None:
        """With `only_errors`, the frames of the model's own events are not searched."""
        self._scrubber = scrubber
        self._only_errors = only_errors
        self._frames: AwsFrameParser | None = None
        self._has_begun = False

    def feed(self, chunk: bytes, is_last: bool) -> bytes:
        if chunk and not self._has_begun:
            self._has_begun = True
            if chunk[0] == 0:  # the first byte of a length; content types are not to be relied on
                self._frames = AwsFrameParser()
        if not self._frames:
            return self._scrubber.feed(chunk, is_last)
        if self._only_errors and self._frames.would_end_evenly(chunk) and self._scrubber.whole(chunk) == chunk:
            return chunk
        frames = self._frames.feed(chunk)
        if is_last:
            frames += self._frames.close()
        scrubbed = b"".join(self._scrubbed(frame) for frame in frames if not frame.problem)
        unframed = b"".join(frame.raw for frame in frames if frame.problem)  # it follows all the frames
        return scrubbed + self._scrubber.feed(unframed, is_last)

    def _scrubbed(self, frame: AwsFrame) -> bytes:
        if self._only_errors and frame.headers.get(":message-type") == "event":
            return frame.raw
        return aws_streams.rewritten(frame, self._scrubber.whole)


class _ScrubbedBody:
    """Stands in for a response's StreamReader. It has only the ways of reading that scrub."""

    def __init__(self, source: aiohttp.StreamReader, decoder: encoding.Decoder, scrubber: BodyScrubber) -> None:
        self._source = source
        self._decoder = decoder
        self._scrubber = scrubber
        self._has_ended = source.at_eof()
        self.exception = source.exception
        self.set_exception = source.set_exception

    def at_eof(self) -> bool:
        return self._has_ended

    async def readany(self) -> bytes:
        data = b""
        while not (data or self._has_ended):
            chunk = await self._source.readany()
            self._has_ended = self._source.at_eof()
            self._decoder.renew_limit()
            data = self._scrubber.feed(self._decoder.feed(chunk), self._has_ended)
        return data

    async def iter_any(self) -> AsyncIterator[bytes]:
        while chunk := await self.readany():
            yield chunk

    async def read(self) -> bytes:
        return b"".join([chunk async for chunk in self.iter_any()])


def could_quote_request(response: aiohttp.ClientResponse) -> bool:
    """AWS quotes a request that it rejects, in an error or in a frame of a stream that began well."""
    return response.status >= 400 or response.content_type == aws_streams.NamedFrames.content_type


def scrub_response(response: aiohttp.ClientResponse, scrubber: Scrubber, only_errors: bool = False) -> None:
    """Its body comes decoded, and of unknown length. Raises Undecodable if it could not be searched."""
    headers = CIMultiDict((scrubber.text(name), scrubber.text(value)) for name, value in response.headers.items())
    if response.status != 101 and response.method != "HEAD":
        headers.popall("content-length", None)
        try:
            decoder = encoding.Decoder(",".join(headers.popall("content-encoding", ())), _MAX_DECODED_CHUNK)
        except encoding.Undecodable:
            response.close()
            raise
        response.content = cast(Any, _ScrubbedBody(body_of(response), decoder, BodyScrubber(scrubber, only_errors)))
    response.reason = scrubber.text(response.reason or "")
    replace_headers(response, headers)
