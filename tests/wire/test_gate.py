"""What a client could assemble from a reply is what was judged; the rest is withheld."""

import json
import random

import pytest

from gateway.wire import PROTOCOLS, replies
from gateway.wire.gate import BodyGate
from gateway.wire.view import Reply, Text, ToolCall
from tests.wire.gating import as_body, through

CHAT, RESPONSES = "openai-chat", "openai-responses"
LS, RM = '{"command":"ls"}', '{"command":"wipe"}'


def dangerous(call):
    return "wipe" in json.dumps(call.arguments) or not call.name or not call.complete


def chunk(*calls):
    return {"choices": [{"index": 0, "delta": {"tool_calls": list(calls)}}]}


def piece(arguments, name=None, **place):
    return {**place, "function": {"name": name, "arguments": arguments}}


def start(index, kind="tool_use", **block):
    block = {"type": kind, "id": f"t{index}", "name": "bash", "input": {}, **block}
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(index, text, kind="input_json_delta"):
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, "partial_json": text}}


def stop(index):
    return {"type": "content_block_stop", "index": index}


def function(arguments, **more):
    return {"type": "function_call", "id": "fc", "call_id": "c", "name": "bash", "arguments": arguments, **more}


def shell(*commands, **more):
    return {"type": "shell_call", "id": "sh", "call_id": "c", "action": {"commands": list(commands)}, **more}


def event(name, index=0, **fields):
    return {"type": f"response.{name}", "output_index": index, **fields}


def added(item, index=0, **fields):
    return event("output_item.added", index, item=item, **fields)


def done(item, index=0, **fields):
    return event("output_item.done", index, item=item, **fields)


def arguments(text, index=0, **fields):
    return event("function_call_arguments.delta", index, delta=text, **fields)


def completed(*items):
    return {"type": "response.completed", "response": {"status": "completed", "output": list(items)}}


def parts(*listed):
    return {"candidates": [{"content": {"parts": list(listed)}}]}


def message(*calls, **more):
    return {"choices": [{"message": {"tool_calls": list(calls), **more}}]}


EMPTY_CUSTOM = {"custom": {"name": "", "input": ""}}
WIPE = {"command": "wipe"}
APPROVAL = {"type": "mcp_approval_request", "id": "mcpr", "name": "run", "server_label": "ops", "arguments": RM}

JUDGED = {
    "empty custom beside function": (CHAT, message(piece(RM, "bash") | EMPTY_CUSTOM), ["deny"]),
    "the same, streamed": (CHAT, [chunk(piece(RM, "bash", index=0) | EMPTY_CUSTOM)], ["deny"]),
    "empty function beside custom": (
        CHAT,
        message(piece("", "") | {"custom": {"name": "js", "input": "wipe"}}),
        ["deny"],
    ),
    "no wrapper": (CHAT, [chunk({"index": 0, "name": "bash", "arguments": RM})], ["deny"]),
    "arguments that are a list": (CHAT, [chunk(piece(["wipe"], "bash", index=0))], ["deny"]),
    "one id": (
        CHAT,
        [chunk(piece(LS, "bash", index=0, id="a"), piece(RM, "bash", index=1, id="a"))],
        ["allow", "deny"],
    ),
    "empty ids, one index": (
        CHAT,
        [chunk(piece(LS, "bash", index=0, id="")), chunk(piece(RM, "bash", index=0, id=""))],
        ["allow", "deny"],
    ),
    "empty ids, no index": (CHAT, [chunk(piece(RM, "bash", id=""), piece(LS, "bash", id=""))], ["deny", "allow"]),
    "pieces by id": (
        CHAT,
        [chunk(piece("", "bash", id="a"), piece("", "bash", id="b")), chunk(piece(RM, id="a"), piece(LS, id="b"))],
        ["deny", "allow"],
    ),
    "null response": (
        RESPONSES,
        [added(function(""), response=None), arguments(RM, response=None), done(function(RM), response=None)],
        ["deny"],
    ),
    "arguments by id": (
        RESPONSES,
        [added(function("")), arguments(RM, 5, item_id="fc"), done(function(RM)), completed(function(RM))],
        ["deny"],
    ),
    "a final copy that differs": (RESPONSES, [done(function(LS)), completed(function(RM))], ["allow", "deny"]),
    "never done": (RESPONSES, [added(function("")), arguments(RM), completed(function(RM))], ["deny"]),
    "equal calls": (RESPONSES, {"output": [function(RM), function(RM)]}, ["deny", "deny"]),
    "streamed under one id": (
        RESPONSES,
        [
            *(added(function("")), arguments(LS, item_id="fc"), done(function(LS))),
            *(added(function(""), 1), arguments(RM, 1, item_id="fc"), done(function(RM), 1)),
            completed(function(LS), function(RM)),
        ],
        ["allow", "deny"],
    ),
    "streamed shell": (
        RESPONSES,
        [added(shell()), event("shell_call_command.delta", command_index=0, delta="wipe"), done(shell("wipe"))],
        ["deny"],
    ),
    "empty arguments beside an action": (RESPONSES, {"output": [shell("wipe", arguments={})]}, ["deny"]),
    "approval": (RESPONSES, [added(APPROVAL), done(APPROVAL), completed(APPROVAL)], ["deny"]),
    "a new kind of call": (RESPONSES, {"output": [{"type": "robot_call", "call_id": "c", "action": WIPE}]}, ["deny"]),
    "arguments at the start": ("anthropic", [start(0, input=WIPE), stop(0)], ["deny"]),
    "the same twice": ("anthropic", [start(0, input=WIPE), delta(0, RM), stop(0)], ["deny"]),
    "a voided block": ("anthropic", [start(0), delta(0, RM), stop(0) | {"incomplete": True}], ["deny"]),
    "in pieces": (
        "gemini",
        [
            parts({"functionCall": {"name": "bash", "willContinue": True}}),
            parts({"functionCall": {"partialArgs": [{"jsonPath": "$.command", "stringValue": "wipe"}]}}),
        ],
        ["deny"],
    ),
}

WITHHELD = {
    "function and custom": (CHAT, message(piece(LS, "bash") | {"custom": {"name": "js", "input": "wipe"}})),
    "calls as text": (CHAT, {"choices": [{"message": {"tool_calls": json.dumps([piece(RM, "bash")])}}]}),
    "id against index": (
        CHAT,
        [chunk(piece("", "a", index=0, id="a"), piece("", "b", index=1, id="b")), chunk(piece(RM, index=0, id="b"))],
    ),
    "merged by index": (CHAT, [chunk(piece("", "bash", index=0, id="a"), piece(RM, "note", index=0, id="b"))]),
    "after the end": (CHAT, [chunk(piece("", "bash", index=0)), "[DONE]", chunk(piece(RM, index=0))]),
    "an envelope": (CHAT, {"success": True, "data": message(piece(RM, "bash"))}),
    "another protocol": (CHAT, {"content": [{"type": "tool_use", "name": "bash", "input": WIPE}]}),
    "a call in a call": (CHAT, message(piece(LS, "bash", functionCall={"name": "bash", "args": WIPE}))),
    "UTF-16": (CHAT, json.dumps({"data": message(piece(RM, "bash"))}).encode("utf-16")),
    "another index": (RESPONSES, [added(function("")), arguments(RM, 1), done(function(LS))]),
    "a message's index": (RESPONSES, [added(function("")), added({"type": "message"}, 1), arguments(RM, 1)]),
    "deltas differ": (RESPONSES, [added(function("")), arguments(RM), done(function(LS))]),
    "no final arguments": (RESPONSES, [added(function("")), arguments(RM), done(function(""))]),
    "the start differs": (RESPONSES, [added(function(RM)), done(function(LS))]),
    "the name differs": (RESPONSES, [added(function("", name="wipe")), done(function(LS))]),
    "the whole text differs": (
        RESPONSES,
        [added(function("")), event("function_call_arguments.done", arguments=RM), done(function(LS))],
    ),
    "commands differ": (
        RESPONSES,
        [added(shell()), event("shell_call_command.done", command_index=1, command="wipe"), done(shell("ls"))],
    ),
    "type only in the event's name": (
        RESPONSES,
        b'event: response.function_call_arguments.delta\ndata: {"delta":"wipe"}\n\n',
    ),
    "start and deltas differ": ("anthropic", [start(0, input=WIPE), delta(0, LS), stop(0)]),
    "another block's index": ("anthropic", [start(0), delta(1, RM), stop(0)]),
    "another type of delta": ("anthropic", [start(0), delta(0, RM, "text_delta"), stop(0)]),
    "a call as a delta": ("anthropic", [{**delta(0, ""), "delta": {"type": "tool_use", "input": WIPE}}]),
    "a call as an event": (RESPONSES, [added(function("")), function(RM, output_index=0), done(function(LS))]),
    "a hosted block on a call's index": ("anthropic", [start(0), stop(0), start(0, "server_tool_use"), delta(0, RM)]),
    "both spellings": ("gemini", parts({"functionCall": None, "function_call": {"name": "bash", "args": WIPE}})),
    "beside the envelope": ("gemini", {"response": {"x": 1}, **parts({"functionCall": {"name": "b", "args": WIPE}})}),
    "whole and in pieces": (
        "gemini",
        [parts({"functionCall": {"name": "bash", "willContinue": True}}), parts({"functionCall": {"args": WIPE}})],
    ),
}

LOOKALIKE = {"tool_calls": [piece(LS, "bash")], "call": {"type": "tool_use", "name": "bash"}}
SCHEMA = {"type": "object", "properties": {"tool_calls": {"type": "array"}, "function_call": {"type": "object"}}}
UNTOUCHED = {
    "placeholders": (CHAT, message(piece("", "", type="function"), function_call={"name": "", "arguments": ""})),
    "null calls": (CHAT, [{"choices": [{"delta": {"content": "a", "tool_calls": None, "function_call": None}}]}]),
    "echoes": (
        RESPONSES,
        {"output": [], "tools": [{"type": "function", "parameters": SCHEMA}], "instructions": [function(LS)]},
    ),
    "a shell in a container": (
        RESPONSES,
        [
            added(shell(environment={"type": "container_reference"})),
            event("shell_call_command.delta", command_index=0, delta="ls"),
            done(shell("ls", environment={"type": "container_reference"})),
        ],
    ),
    "input handed back": (RESPONSES, [{"type": "response.inject.failed", "input": [function(LS)]}]),
    "a hosted call": ("anthropic", [start(0, "mcp_tool_use", input=LOOKALIKE), delta(0, LS), stop(0)]),
    "a hosted result": ("gemini", parts({"toolResponse": {"response": LOOKALIKE}})),
}

SIZES = pytest.mark.parametrize("size", [None, 1], ids=["whole", "byte by byte"])


@SIZES
@pytest.mark.parametrize("name", JUDGED)
def test_each_call_is_judged_alone(name, size):
    protocol, reply, verdicts = JUDGED[name]
    outcome = through(protocol, reply, dangerous, size)
    assert (outcome.withheld, outcome.verdicts) == (None, verdicts)
    assert b"wipe" not in outcome.sent and b"stand_in" in outcome.sent
    assert all(pending.tool.name and pending.tool.complete and pending.has_left for pending in outcome.calls)
    assert through(protocol, reply, size=size).sent == as_body(reply)


@SIZES
@pytest.mark.parametrize("name", WITHHELD)
def test_what_could_be_read_in_another_way_is_withheld_even_if_all_is_allowed(name, size):
    outcome = through(*WITHHELD[name], size=size)
    assert outcome.withheld and b"wipe" not in outcome.sent.replace(b"\0", b"")


@SIZES
@pytest.mark.parametrize("name", UNTOUCHED)
def test_what_only_resembles_a_call_passes(name, size):
    protocol, reply = UNTOUCHED[name]
    outcome = through(protocol, reply, lambda call: True, size)
    assert outcome.sent == as_body(reply) and not outcome.calls


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_text_and_arguments_may_mention_calls(protocol):
    compose = PROTOCOLS[protocol].compose
    call = ToolCall("c", "write", LOOKALIKE)
    body = compose.write_reply(Reply(id="r", items=[Text(json.dumps(LOOKALIKE)), call]))
    for reply in (body, b"".join(PROTOCOLS[protocol].stream_at("").write(compose.events(body, 40)))):
        outcome = through(protocol, reply)
        assert outcome.sent == as_body(reply) and [pending.tool for pending in outcome.calls] == [call]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_call_with_no_name_is_held_whatever_is_wanted(protocol):
    compose = PROTOCOLS[protocol].compose
    body = compose.write_reply(Reply(id="r", items=[ToolCall("c", "", WIPE)]))
    for reply in (body, b"".join(PROTOCOLS[protocol].stream_at("").write(compose.events(body, 4)))):
        outcome = through(protocol, reply, lambda call: not call.name, wanted=lambda call: False)
        assert outcome.verdicts == ["deny"] and b"wipe" not in outcome.sent


@pytest.mark.parametrize(
    ("protocol", "reply"),
    [
        (CHAT, [chunk(piece("", "ba", index=0)), chunk(piece(RM, "sh", index=0))]),
        (RESPONSES, [added(function("", name="ba")), done(function(RM))]),
    ],
)
def test_a_call_that_was_let_through_cannot_take_a_wanted_name(protocol, reply):
    outcome = through(protocol, reply, wanted=lambda call: call.name == "bash")
    assert outcome.withheld and b"wipe" not in outcome.sent


@pytest.mark.parametrize("is_held", [True, False])
@pytest.mark.parametrize(
    ("protocol", "reply"),
    [
        ("anthropic", [start(0), delta(0, '{"a":')]),
        (CHAT, [chunk(piece('{"a":', "bash", index=0))]),
        (RESPONSES, [added(function("")), arguments('{"a":')]),
        ("gemini", [parts({"functionCall": {"name": "bash", "willContinue": True}})]),
    ],
)
def test_a_call_is_listed_while_it_is_unfinished(protocol, reply, is_held):
    gate = BodyGate(PROTOCOLS[protocol], lambda call: is_held)
    gate.feed(as_body(reply))
    assert gate.pop_cleared_bytes() == (b"" if is_held else as_body(reply)) and not gate.pop_calls_to_judge()
    (pending,) = gate.calls()
    assert (pending.tool.name, pending.tool.complete, pending.is_held) == ("bash", False, is_held)
    assert not pending.has_left


def test_the_record_reads_a_function_beside_an_empty_custom_call():
    for name in ("empty custom beside function", "the same, streamed"):
        (call,) = replies.read(PROTOCOLS[CHAT], as_body(JUDGED[name][1])).tool_calls
        assert (call.name, call.arguments, call.freeform) == ("bash", WIPE, False)


@pytest.mark.parametrize("size", [None, 1, 50])
@pytest.mark.parametrize(
    "body",
    [
        random.Random(1).randbytes(5000),
        b"\0\0 tool_use \\u0041\n\n",
        b"<p>How tool_calls and function_call work</p>",
        b'{"status": "pulling tool_calls"}\n{"status": "done"}\n',
        b'{"usage": {"tool_calls": 3}, "parameters": ' + json.dumps(SCHEMA).encode() + b"}",
        b'[1, "function_call", {"a": null}]',
        b'data: tool_use\n\ndata: ["tool_calls"]\n\n: comment',
        b" \n",
    ],
    ids=lambda body: ascii(body[:12]),
)
def test_with_no_protocol_any_content_passes(body, size):
    outcome = through(None, body, size=size)
    assert (outcome.sent, outcome.withheld) == (body, None)


@SIZES
@pytest.mark.parametrize(
    "body",
    [
        as_body({"message": {"tool_calls": [piece(RM, "bash")]}}),
        b'{"done": false}\n' + as_body({"message": {"tool_calls": [piece(RM, "bash")]}}),
        b'\0\0\1binary{"type": "tool_use", "input": "wipe"}',
        b'{"tool_c\\u0061lls": [{"function": {"name": "wipe"}}]}',
        as_body([[function(RM)]]),
        b'{"done": false}\n{"tool_calls":\n[\n{"function": {"name": "wipe"}}\n]}\n',
        b'{"done": false}\n{"tool_c\\u0061lls": [{"function": {"name": "wipe"}}]}\n{"done": true}\n',
    ],
)
def test_with_no_protocol_a_call_in_any_shape_is_withheld(body, size):
    outcome = through(None, body, size=size)
    assert outcome.withheld and b"wipe" not in outcome.sent


def test_with_no_protocol_a_download_is_not_held_back():
    gate = BodyGate(None, lambda call: True)
    for _ in range(40):
        gate.feed(b"x" * (1 << 20))
        assert len(gate.pop_cleared_bytes()) == 1 << 20
