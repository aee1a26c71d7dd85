import json
from dataclasses import replace

import pytest
from anthropic.types import Message
from google.genai.types import GenerateContentResponse
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from gateway.wire import PROTOCOLS, detect, replies, sse
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.jsonio import loads
from gateway.wire.view import Reasoning, Reply, Text, ToolCall, Usage
from tests.support import shared_data

CALL = ToolCall("call_1", "bash", {"command": "echo 'é\u2028😀'"})
SECOND = ToolCall("call_2", "read", {"path": "a.py"})
USAGE = Usage(input=1000, cache_read=600, output=50, reasoning=20)
REPLY = Reply(id="r1", model="m", items=[Reasoning("Let me think."), Text("Looking."), CALL, SECOND], usage=USAGE)

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def sse_objects(stream):
    return [loads(event.data) for event in sse.parse(stream) if event.data and event.data != b"[DONE]"]


def through_a_stream(protocol, body, chunk=3):
    target, request = PROTOCOLS[protocol].compose.write_request(Conversation("m", stream=True))
    _, chunks = PROTOCOLS[protocol].compose.frames(PROTOCOLS[protocol].compose.events(body, chunk), target, request)
    return replies.read(PROTOCOLS[protocol], b"".join(chunks))


def round_trip(protocol, reply, streamed, chunk=3):
    body = PROTOCOLS[protocol].compose.write_reply(reply, streamed=streamed)
    return through_a_stream(protocol, body, chunk) if streamed else PROTOCOLS[protocol].read_reply(body)


@every_protocol
@pytest.mark.parametrize("streamed", [False, True])
def test_a_reply_reads_back(protocol, streamed):
    back = round_trip(protocol, REPLY, streamed)
    assert (back.items, back.ended, back.limit) == (REPLY.items, True, None)
    assert (back.usage.input, back.usage.cache_read, back.usage.output) == (1000, 600, 50)
    stated = (None, None, None) if protocol == "bedrock-converse" else ("r1", "m", 20)
    assert (back.id, back.model, back.usage.reasoning) == stated


@every_protocol
@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    text=st.text(min_size=1), arguments=st.dictionaries(st.text(), st.text() | st.integers()), chunk=st.integers(0, 9)
)
def test_any_text_survives_any_chunk_size(protocol, text, arguments, chunk):
    items = [Text(text), ToolCall("c", "tool", arguments)]
    assert round_trip(protocol, Reply(id="r", items=items), True, chunk).items == items


@every_protocol
@pytest.mark.parametrize("streamed", [False, True])
def test_omitted_usage_stays_unknown(protocol, streamed):
    back = round_trip(protocol, replace(REPLY, usage=Usage()), streamed)
    assert (back.usage.input, back.usage.output, back.ended) == (None, None, True)


def test_cache_writes_keep_their_lifetimes():
    usage = replace(USAGE, cache_write=300, cache_write_long=100)
    assert round_trip("anthropic", replace(REPLY, usage=usage), True).usage == usage


@every_protocol
def test_cut_off_arguments(protocol):
    cut = ToolCall("c", "bash", '{"command": "ec', complete=False)
    back = round_trip(protocol, Reply(id="r", items=[cut], limit="output"), True)
    assert back.limit == "output"
    assert back.items == ([] if protocol == "gemini" else [cut])


def test_free_form_and_namespaced_calls():
    call = ToolCall("c", "exec", "text(1)", namespace="functions", freeform=True)
    back = {protocol: round_trip(protocol, Reply(id="r", items=[call]), True).items[0] for protocol in PROTOCOLS}
    assert back["openai-responses"] == call
    assert back["openai-chat"] == replace(call, namespace="")
    assert back["anthropic"].arguments == back["gemini"].arguments == {"input": "text(1)"}


def test_the_official_types_accept_what_is_written():
    bodies = {protocol: PROTOCOLS[protocol].compose.write_reply(REPLY) for protocol in PROTOCOLS}
    assert Message.model_validate(bodies["anthropic"]).stop_reason == "tool_use"
    assert ChatCompletion.model_validate(bodies["openai-chat"]).choices[0].finish_reason == "tool_calls"
    assert Response.model_validate(bodies["openai-responses"]).output_text == "Looking."
    assert len(GenerateContentResponse.model_validate(bodies["gemini"]).function_calls) == 2
    for event in PROTOCOLS["openai-chat"].compose.events(bodies["openai-chat"], 5):
        ChatCompletionChunk.model_validate(event)
    adapter = TypeAdapter(ResponseStreamEvent)
    events = [
        adapter.validate_python(e) for e in PROTOCOLS["openai-responses"].compose.events(bodies["openai-responses"], 5)
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))


@pytest.mark.parametrize(("protocol", "index"), [("anthropic", 3), ("openai-chat", 1), ("openai-responses", 3)])
def test_one_item_can_be_swapped_in_a_stream(protocol, index):
    body = PROTOCOLS[protocol].compose.write_reply(REPLY)
    events = [
        {k: v for k, v in event.items() if k != "sequence_number"} for event in PROTOCOLS[protocol].compose.events(body)
    ]
    stand_in = ToolCall("call_2", "bash", {"command": "echo refused"})
    old, new = (
        PROTOCOLS[protocol].compose.item_events(body, PROTOCOLS[protocol].compose.write_call(c), index, 0)
        for c in (SECOND, stand_in)
    )
    start = events.index(old[0])
    assert events[start : start + len(old)] == old
    events[start : start + len(old)] = new
    assert PROTOCOLS[protocol].read_reply(PROTOCOLS[protocol].assemble(events)).tool_calls == [CALL, stand_in]


@every_protocol
def test_a_stored_reply_that_was_cut_short_does_not_end(protocol):
    events = PROTOCOLS[protocol].compose.events(
        PROTOCOLS[protocol].compose.write_reply(Reply(id="r", items=[Text("abcdefghijkl")])), 1
    )
    partial = PROTOCOLS[protocol].assemble(events[:8])
    back = through_a_stream(protocol, partial)
    assert not back.ended
    assert back.text and back.text == PROTOCOLS[protocol].read_reply(partial).text


def test_chat_streams_usage_only_if_asked():
    events = PROTOCOLS["openai-chat"].compose.events(PROTOCOLS["openai-chat"].compose.write_reply(REPLY))
    _, chunks = PROTOCOLS["openai-chat"].compose.frames(events, "/v1/chat/completions", {"stream": True})
    assert b"prompt_tokens" not in b"".join(chunks)
    assert chunks[-1] == b"data: [DONE]\n\n"


def test_gemini_array_stream_and_code_assist_envelope():
    body = PROTOCOLS["gemini"].compose.write_reply(REPLY)
    events = PROTOCOLS["gemini"].compose.events(body, 4)
    content_type, chunks = PROTOCOLS["gemini"].compose.frames(events, "/v1beta/models/m:streamGenerateContent", {})
    assert (content_type, json.loads(b"".join(chunks))) == ("application/json", events)
    _, chunks = PROTOCOLS["gemini"].compose.frames(events, "/v1internal:streamGenerateContent?alt=sse", {})
    assert sse_objects(b"".join(chunks)) == [{"response": event} for event in events]
    assert json.loads(PROTOCOLS["gemini"].compose.plain(body, "/v1internal:generateContent", {})) == {"response": body}


@every_protocol
@pytest.mark.parametrize("stream", [False, True])
def test_a_request_reads_back(protocol, stream):
    schema = {"type": "object", "properties": {"command": {"type": "string"}}}
    turns = [User("Go."), Assistant([Text("On it."), CALL, SECOND]), Result(CALL, "one"), Result(SECOND, "two", True)]
    conversation = Conversation("m", "Be brief.", [Tool("bash", "Runs.", schema)], turns, 99, stream)
    target, body = PROTOCOLS[protocol].compose.write_request(conversation)
    found, endpoint = detect(target)
    request = found.read_request(body, endpoint)
    assert (found.name, request.model, request.stream, request.max_output) == (protocol, "m", stream, 99)
    kinds = {kind: [block for block in request.blocks if block.kind == kind] for kind in ("tool", "tool_result")}
    assert PROTOCOLS[protocol].compose.tool_schema(kinds["tool"][0].value) == schema
    assert [block.call for block in request.blocks if block.call] == [CALL, SECOND]
    assert [(block.call_id, block.label) for block in kinds["tool_result"]] == [("call_1", "bash"), ("call_2", "read")]
    prose = [block.text for block in request.blocks if block.kind in ("system", "user", "assistant")]
    assert prose == ["Be brief.", "Go.", "On it."]


@pytest.mark.parametrize(("ttl", "marks"), [(300, [300, None, 300]), (3600, [3600, None, 3600]), (None, [None] * 3)])
def test_cache_marks_end_the_preamble_and_the_conversation(ttl, marks):
    target, body = PROTOCOLS["anthropic"].compose.write_request(
        Conversation("m", "s", [], [User("a"), User("b")], cache_ttl=ttl)
    )
    protocol, endpoint = detect(target)
    assert [block.mark for block in protocol.read_request(body, endpoint).blocks] == marks


def test_recorded_replies_mean_the_same_when_streamed_again():
    checked = 0
    for row in shared_data("exchanges.jsonl.gz"):
        if row["status"] != 200 or detect(row["path"])[1].operation != "generate":
            continue
        protocol = PROTOCOLS[row["protocol"]]
        original = replies.read(protocol, row["body"].encode())
        if original.stop == "queued":  # the receipt for a background job, which no stream ends with
            continue
        body = original.body
        again = through_a_stream(protocol.name, body, chunk=40)
        assert meaning(again) == meaning(original), row["source"]
        if protocol.name in ("anthropic", "openai-responses"):
            assert [again.body.get(key) for key in ("content", "output")] == [
                body.get(key) for key in ("content", "output")
            ], row["source"]
        checked += 1
    assert checked > 800


def meaning(reply):
    """A stream may join neighbouring texts, so compare them joined."""
    reasoning = "".join(item.text for item in reply.items if isinstance(item, Reasoning))
    calls = [item for item in reply.items if isinstance(item, ToolCall)]
    return reply.id, reply.model, reply.text, reasoning, calls, reply.usage, reply.stop, reply.limit, reply.error


@pytest.mark.parametrize(("base", "prefix"), [("", "/v1"), ("/api/v4", "/api/v4"), ("/a/chat/completions", "/a")])
def test_a_calls_path_under_a_base_url(base, prefix):
    assert PROTOCOLS["openai-chat"].compose.path_under(base, "m") == prefix + "/chat/completions"
