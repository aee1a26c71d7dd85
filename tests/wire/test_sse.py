from hypothesis import given
from hypothesis import strategies as st

from gateway.wire import sse

STREAM = (
    "\ufeffevent: a\r\ndata: one\u2028line \U0001f600\r\n\r\n: comment\n\n"
    "data:no space\ndata:  two\n\nevent:b\rdata: cr\r\r"
).encode()
EXPECTED = [("a", "one\u2028line \U0001f600".encode()), ("", b"no space\n two"), ("b", b"cr")]


def feed(pieces):
    parser = sse.Parser()
    events = [event for piece in pieces for event in parser.feed(piece)] + parser.close()
    assert b"".join(event.raw for event in events) == b"".join(pieces)
    return [(event.name, event.data) for event in events if event.data is not None]


def test_the_same_events_wherever_the_stream_is_split():
    for at in range(len(STREAM) + 1):
        assert feed([STREAM[:at], STREAM[at:]]) == EXPECTED
    assert feed([bytes([byte]) for byte in STREAM]) == EXPECTED


@given(st.lists(st.sampled_from([b"data:", b"event: e", b" ", b"x", b"\n", b"\r", b"\r\n", b":", b"\xe2\x80\xa8"])))
def test_whole_and_byte_by_byte_agree(tokens):
    stream = b"".join(tokens)
    assert feed([stream]) == feed([bytes([byte]) for byte in stream])


@given(st.text().map(lambda text: text.replace("\r", "").encode()), st.sampled_from([b"\n", b"\r\n"]))
def test_encoding_round_trips(data, newline):
    assert feed([sse.encode(data, "name", newline)]) == [("name", data)]
