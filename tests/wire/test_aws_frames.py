"""The binary event stream, against botocore's parser, and the gate on Bedrock's two streams."""

import base64
import json
import struct
from zlib import crc32

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.wire import PROTOCOLS, aws_frames, replies
from gateway.wire.view import Reasoning, Reply, Text, ToolCall, Usage
from tests.wire.gating import through

CONVERSE = "bedrock-converse"
PATHS = {"anthropic": "/model/us.anthropic.claude-opus-5/invoke-with-response-stream", CONVERSE: "/model/m/converse"}
WIPE = ToolCall("c1", "bash", {"command": "wipe"})
REPLY = Reply(
    id="r",
    items=[Reasoning("Hm."), Text("First, café."), WIPE, ToolCall("c2", "read", {"path": "a"})],
    usage=Usage(input=90, cache_read=50, cache_write=30, cache_write_long=10, output=9),
)
FRAMES = st.lists(
    st.tuples(
        st.dictionaries(st.text("abc:-", min_size=1, max_size=9), st.text(max_size=9), max_size=3),
        st.binary(max_size=40),
    ),
    min_size=1,
    max_size=4,
)
both_streams = pytest.mark.parametrize("protocol", PATHS)
any_split = pytest.mark.parametrize("size", [None, 1])


def parsed(data, size):
    parser = aws_frames.AwsFrameParser()
    frames = [frame for at in range(0, len(data), size) for frame in parser.feed(data[at : at + size])]
    return frames + parser.close()


def by_botocore(data):
    buffer = EventStreamBuffer()
    buffer.add_data(data)
    return [(message.headers, message.payload) for message in buffer]


def with_raw_headers(block, payload=b"{}"):
    lengths = struct.pack(">II", 16 + len(block) + len(payload), len(block))
    message = lengths + struct.pack(">I", crc32(lengths)) + block + payload
    return message + struct.pack(">I", crc32(message))


def frame(name, payload):
    data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    return aws_frames.encode({":event-type": name, ":message-type": "event"}, data)


def stream(protocol):
    compose = PROTOCOLS[protocol].compose
    return compose.frames(compose.events(compose.write_reply(REPLY), 5), PATHS[protocol], {})[1]


def read(protocol, body):
    return replies.read(PROTOCOLS[protocol], body, PATHS[protocol])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(FRAMES, st.integers(1, 200), st.integers(0, 10_000))
def test_frames_read_as_botocore_reads_them_and_any_flipped_bit_is_noticed(written, size, bit):
    data = b"".join(aws_frames.encode(headers, payload) for headers, payload in written)
    assert [(one.headers, one.payload) for one in parsed(data, size)] == by_botocore(data) == written
    damaged = bytearray(data)
    damaged[bit // 8 % len(data)] ^= 1 << bit % 8
    frames = parsed(bytes(damaged), size)
    intact = [(one.headers, one.payload) for one in frames if not one.problem]
    assert frames[-1].problem and intact == written[: len(intact)] != written
    assert b"".join(one.raw for one in frames) == damaged


def test_headers_of_every_type_are_stepped_over():
    values = [b"", b"", b"1", b"22", b"4444", b"8" * 8, b"\0\2bb", b"\0\2ss", b"8" * 8, b"u" * 16]
    data = with_raw_headers(b"".join(b"\1%d%c%b" % (type_, type_, value) for type_, value in enumerate(values)))
    [(headers, payload)] = by_botocore(data)
    [ours] = parsed(data, 1)
    assert (ours.headers.keys(), ours.headers["7"], ours.payload) == (headers.keys(), "ss", payload)


@pytest.mark.parametrize("block", [b"\1a", b"\1a\x0a", b"\1a\7\0\5x", b"\1a\0\1a\0"])
def test_malformed_or_repeated_headers_are_damage(block):
    assert "malformed headers" in parsed(with_raw_headers(block), 99)[0].problem


@both_streams
@any_split
def test_allowed_frames_keep_their_bytes_and_a_denied_call_is_replaced(protocol, size):
    frames = stream(protocol)
    body = b"".join(frames)
    allowed = through(protocol, body, size=size, path=PATHS[protocol])
    assert (allowed.sent, allowed.verdicts) == (body, ["allow", "allow"])
    assert (read(protocol, body).items, read(protocol, body).usage) == (REPLY.items, REPLY.usage)

    denied = through(protocol, body, lambda call: call.name == "bash", size, path=PATHS[protocol])
    assert read(protocol, denied.sent).items == [*REPLY.items[:2], ToolCall("c1", "stand_in", {}), REPLY.items[3]]
    assert len([one for one in parsed(denied.sent, 999) if one.raw not in frames]) == 2  # its start and its arguments


@both_streams
@any_split
def test_a_wrong_checksum_or_a_cut_withholds_the_rest_but_not_the_text_before(protocol, size):
    frames = stream(protocol)
    at = next(n for n in range(1, len(frames)) if read(protocol, b"".join(frames[: n + 1])).tool_calls)
    text = b"".join(frames[:at])
    flipped = text + frames[at] + frames[at + 1][:-1] + bytes([frames[at + 1][-1] ^ 1]) + b"".join(frames[at + 2 :])
    for body, cause in ((flipped, "wrong checksum"), (text + frames[at] + frames[at + 1][:-1], "ends inside")):
        outcome = through(protocol, body, size=size, path=PATHS[protocol])
        assert outcome.sent == text and cause in outcome.withheld
    assert "wrong checksum" in read(protocol, flipped).error


@both_streams
@pytest.mark.parametrize(
    ("headers", "payload"),
    [
        ({":message-type": "exception", ":exception-type": "throttlingException"}, b'{"message":"Slow down."}'),
        ({":message-type": "error", ":error-code": "throttlingException", ":error-message": "Slow down."}, b""),
    ],
)
def test_an_exception_passes_and_is_the_replys_error(protocol, headers, payload):
    body = b"".join(stream(protocol)[:3]) + aws_frames.encode(headers, payload)
    assert through(protocol, body, path=PATHS[protocol]).sent == body
    assert read(protocol, body).error == "throttlingException: Slow down."


def start(**use):
    return frame("contentBlockStart", {"contentBlockIndex": 0, "start": {"toolUse": {"toolUseId": "c", **use}}})


def delta(index=0, **use):
    return frame("contentBlockDelta", {"contentBlockIndex": index, "delta": {"toolUse": use}})


def chunk(event):
    return frame("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})


STOP = frame("contentBlockStop", {"contentBlockIndex": 0})
USE = {"toolUseId": "c", "name": "bash", "input": WIPE.arguments}
UNREADABLE = {
    "arguments at the start": (CONVERSE, start(name="bash", input=WIPE.arguments)),
    "a name in a delta": (CONVERSE, start(name="read") + delta(name="bash", input="{}")),
    "arguments after the stop": (CONVERSE, start(name="bash") + STOP + delta(input="wipe")),
    "arguments under another index": (CONVERSE, start(name="bash") + delta(1, input="wipe")),
    "a call in an unknown event": (CONVERSE, frame("new", {"toolUse": USE})),
    "a payload that is not JSON": (CONVERSE, start(name="bash") + frame("contentBlockDelta", b'{},"x":{}')),
    "Converse's call in a chunk": ("anthropic", chunk({"contentBlockStart": {"start": {"toolUse": USE}}})),
    "a chunk that is not base64": ("anthropic", frame("chunk", {"bytes": "e3 0="})),
    "an event outside a chunk": (
        "anthropic",
        frame("other", {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use"}}),
    ),
}


@any_split
@pytest.mark.parametrize("case", UNREADABLE)
def test_what_clients_could_read_differently_is_withheld(case, size):
    protocol, body = UNREADABLE[case]
    outcome = through(protocol, body, size=size, path=PATHS[protocol])
    assert outcome.withheld and b"wipe" not in outcome.sent and not body.endswith(outcome.sent or b"none")


@pytest.mark.parametrize(("name", "verdicts"), [("nova_code_interpreter", []), ("bash", ["allow"])])
def test_only_the_providers_own_tools_pass_unjudged(name, verdicts):
    body = start(name=name, type="server_tool_use") + delta(input='{"a":1}') + STOP
    outcome = through(CONVERSE, body)
    assert (outcome.sent, outcome.verdicts) == (body, verdicts)
