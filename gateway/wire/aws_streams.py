"""Bedrock's two ways of putting a reply's JSON documents into frames.

In both, an exception is read as, and written from, `{"type": "error", "error": {"type": ..., "message": ...}}`.
"""

import base64
import re
from abc import abstractmethod
from binascii import a2b_base64
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate

from gateway.wire import aws_frames, sse
from gateway.wire.aws_frames import AwsFrame, AwsFrameParser
from gateway.wire.framing import Damaged, Framing, Splitter
from gateway.wire.jsonio import Json, Object, dig, dumps, loads_if_sparse, obj, string

_USUAL_CHUNK = re.compile(rb'\{"bytes":"([^"\\]*+)"(?:,"p":"\w*+")?\}')  # `p` is padding


def _frame(kind: str, name: str, payload: Json) -> bytes:
    headers = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    return aws_frames.encode(headers, dumps(payload))


def error_event(name: str, message: str) -> Object:
    return {"type": "error", "error": {"type": name, "message": message}}


def rewritten(frame: AwsFrame, change: Callable[[bytes], bytes]) -> bytes:
    """A frame with its headers and payload changed, the base64 of a chunk included, and checksums to match."""
    payload = change(frame.payload)
    if chunk := _USUAL_CHUNK.fullmatch(payload):
        with suppress(ValueError):
            event = a2b_base64(chunk[1], strict_mode=True)
            if change(event) != event:
                payload = dumps({"bytes": base64.b64encode(change(event)).decode()})
    if payload == frame.payload and change(frame.raw) == frame.raw:
        return frame.raw
    headers = {name: change(value.encode()).decode(errors="replace") for name, value in frame.headers.items()}
    return aws_frames.encode(headers, payload)


class _AwsStream(Framing):
    name = "frames"
    content_type = "application/vnd.amazon.eventstream"
    keep_alive = _frame("event", "keepAlive", {})  # SDKs skip an event of a type that they do not know

    @abstractmethod
    def _unpack(self, name: str, frame: AwsFrame) -> sse.Event:
        """The event in a frame that is neither damaged nor an exception."""

    @abstractmethod
    def _pack(self, document: Object) -> bytes:
        """The frame for a document that is not an error."""

    def _data(self, payload: bytes) -> bytes:
        """The JSON in an ordinary frame. Raises ValueError."""
        return payload

    def end_of_whole_events(self, chunk: bytes, limit_in: Callable[[bytes], int]) -> int:
        """The data of all the frames is searched at once, which is several times faster than one by one."""
        texts = []
        ends = [0]
        with suppress(ValueError):  # the splitter will meet it again, and say what is wrong
            for _, payload, end in aws_frames.whole_frames(chunk):
                data = self._data(payload)
                if not data.startswith(b'{"'):  # perhaps not UTF-8, so a search could miss a sign
                    break
                texts.append(data)
                ends.append(end)
        clear = limit_in(b"".join(texts))
        return ends[bisect_right(list(accumulate(map(len, texts))), clear)]

    def splitter(self) -> Splitter:
        return _FrameSplitter(self._event)

    def searched(self, event: sse.Event) -> bytes:
        return event.data or b""

    def read(self, body: bytes) -> list[Json]:
        documents: list[Json] = []
        for event in self.splitter().feed(body):
            if isinstance(event, Damaged):
                return [*documents, error_event("", event.name)]
            documents.append(self.named(event.name, loads_if_sparse(event.data or b"")))
        if not documents:
            raise ValueError("neither JSON nor an event stream")
        return documents

    def write(self, documents: list[Object]) -> list[bytes]:
        return [self._encode(document) for document in documents]

    def write_last(self, document: Object, has_begun: bool) -> bytes:
        return self._encode(document)

    def rewrite(self, original: sse.Event, document: Object) -> bytes:
        return self._encode(document)

    def _encode(self, document: Object) -> bytes:
        if document.get("type") != "error":
            return self._pack(document)
        # Of the exceptions that both streams define, this is the one that clients show and do not retry.
        return _frame("exception", "validationException", {"message": string(dig(document, "error", "message"))})

    def _event(self, frame: AwsFrame) -> sse.Event:
        if frame.problem:
            return Damaged(frame.problem, None, frame.raw)
        headers = frame.headers
        match headers.get(":message-type"):
            case "exception":
                fields = obj(loads_if_sparse(frame.payload))
                message = string(fields.get("message") or fields.get("Message"))
                error = error_event(headers.get(":exception-type", ""), message)
            case "error":
                error = error_event(headers.get(":error-code", ""), headers.get(":error-message", ""))
            case _:
                return self._unpack(headers.get(":event-type") or "unnamed", frame)
        return sse.Event("", dumps(error), frame.raw)


class _FrameSplitter:
    def __init__(self, event_of: Callable[[AwsFrame], sse.Event]) -> None:
        self._parser = AwsFrameParser()
        self._event_of = event_of

    @property
    def pending(self) -> int:
        return self._parser.pending

    def feed(self, chunk: bytes) -> list[sse.Event]:
        return [self._event_of(frame) for frame in self._parser.feed(chunk)]

    def close(self) -> list[sse.Event]:
        return [self._event_of(frame) for frame in self._parser.close()]


class NamedFrames(_AwsStream):
    """A document has one key, which is the frame's event type, and under it the payload."""

    def named(self, name: str, document: Json) -> Json:
        return {name: document} if name and isinstance(document, dict) else document

    def _unpack(self, name: str, frame: AwsFrame) -> sse.Event:
        return sse.Event(name, frame.payload, frame.raw)

    def _pack(self, document: Object) -> bytes:
        ((name, payload),) = document.items()
        return _frame("event", name, payload)


class ChunkFrames(_AwsStream):
    """InvokeModel's: each event of the model's own protocol is base64, in a frame of the type `chunk`."""

    def named(self, name: str, document: Json) -> Json:
        """Clients skip the other frames, so what is in one must not count as an event."""
        return {"skipped": document} if name else document

    def _unpack(self, name: str, frame: AwsFrame) -> sse.Event:
        if name != "chunk":
            return sse.Event(name, frame.payload, frame.raw)
        try:
            return sse.Event("", self._data(frame.payload), frame.raw)
        except ValueError:
            return Damaged("a chunk of the event stream is not base64 in JSON", None, frame.raw)

    def _pack(self, document: Object) -> bytes:
        return _frame("event", "chunk", {"bytes": base64.b64encode(dumps(document)).decode()})

    def _data(self, payload: bytes) -> bytes:
        if usual := _USUAL_CHUNK.fullmatch(payload):
            return a2b_base64(usual[1], strict_mode=True)
        encoded = obj(loads_if_sparse(payload)).get("bytes")
        if not isinstance(encoded, str):
            raise ValueError("no bytes")
        return a2b_base64(encoded, strict_mode=True)
