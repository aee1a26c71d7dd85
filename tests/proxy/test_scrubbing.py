"""Keys that an upstream repeats: in AWS's binary frames, and in errors."""

import base64
import json

import pytest
from botocore.eventstream import EventStreamBuffer

from gateway.proxy.scrubbing import BodyScrubber, Scrubber
from gateway.wire import aws_frames
from tests.support import MESSAGES, ask, on_disk

KEY = "made-up-Zq81x7Kp0123"
PLAIN = aws_frames.encode({":message-type": "event", ":event-type": "messageStart"}, b'{"role":"assistant"}')
QUOTING = [
    aws_frames.encode({":message-type": "exception"}, json.dumps({"message": f"Bad {KEY}"}).encode()),
    aws_frames.encode({":message-type": "error", ":error-message": f"Bad {KEY}"}, b""),
    aws_frames.encode({":message-type": "event"}, b'{"bytes":"%s"}' % base64.b64encode(f'"Bad {KEY}"'.encode())),
]


def scrubbed(body, size):
    scrubber = BodyScrubber(Scrubber({KEY: "X"}))
    chunks = [scrubber.feed(body[at : at + size], is_last=False) for at in range(0, len(body), size)]
    return b"".join(chunks) + scrubber.feed(b"", is_last=True)


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_frames_that_quote_a_key_are_still_read_by_botocore(size):
    body = scrubbed(PLAIN + b"".join(QUOTING), size)
    frames = EventStreamBuffer()
    frames.add_data(body)
    _, exception, error, chunk = frames
    assert body.startswith(PLAIN)
    assert json.loads(exception.payload) == {"message": "Bad X"}
    assert error.headers[":error-message"] == "Bad X"
    assert base64.b64decode(json.loads(chunk.payload)["bytes"]) == b'"Bad X"'


@pytest.mark.parametrize("size", [1, 10_000])
@pytest.mark.parametrize(
    "body", [b"\0asm, then " + KEY.encode(), PLAIN + QUOTING[0][:-1], PLAIN + QUOTING[0][:-1] + b"?"]
)
def test_what_is_not_a_whole_frame_is_scrubbed_as_bytes(body, size):
    assert scrubbed(body, size) == body.replace(KEY.encode(), b"X")


@pytest.mark.parametrize("header", ["x-portkey-virtual-key", "helicone-auth", "cf-aig-authorization", "x-litellm-key"])
async def test_a_key_in_a_routers_own_header_is_masked_in_an_error(gateway, upstream, header):
    upstream.answers(json.dumps({"error": {"message": f"Bad {KEY} in request-12345"}}).encode(), 401)
    running = await gateway(upstream.url)
    await running.send(MESSAGES, ask(), {header: KEY, "idempotency-key": "request-12345"})
    assert "Bad [redacted] in request-12345" in (await running.last())["error"]
    assert KEY.encode() not in on_disk(running.home)
