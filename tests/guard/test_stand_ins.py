"""A denied call of each kind, from its stand-in to a history that the provider's SDK accepts."""

import json
from contextlib import closing

import pytest
from anthropic.types.beta import BetaToolResultBlockParam, BetaToolUseBlockParam
from google.genai.types import Content
from openai.types.responses import ResponseInputItemParam, ResponseOutputItem
from pydantic import TypeAdapter

from gateway.guard import stand_ins
from gateway.guard.restore import find_denied, restore
from gateway.policy.verdict import Verdict
from gateway.store.edits import Denial, Edits
from gateway.wire import PROTOCOLS, replies
from gateway.wire.conversation import Assistant, Conversation, Result, User
from gateway.wire.draft import Draft
from gateway.wire.gate import BodyGate
from gateway.wire.view import Endpoint, Reply, ToolCall
from tests.wire.gating import as_body

RESPONSES = "openai-responses"
VERDICT = Verdict("deny", "no-wiping", "Not that.")
REFUSAL = stand_ins.refusal(VERDICT)
PROGRAM = {"type": "program", "caller_id": "call_program"}
CALL_ID = "call_abcdefghijkl"
ITEM = {"id": "item_1", "call_id": CALL_ID, "status": "completed"}
FUNCTION = ITEM | {"type": "function_call", "name": "run", "arguments": '{"a":"wipe"}'}
SHELL = ITEM | {"type": "shell_call", "action": {"commands": ["wipe"]}}
LOCAL_SHELL = ITEM | {"type": "local_shell_call", "action": {"type": "exec", "command": ["wipe"], "env": {}}}
PATCH = ITEM | {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "wipe"}}
COMPUTER = ITEM | {"type": "computer_call", "action": {"type": "type", "text": "wipe"}}
APPROVAL = {"type": "mcp_approval_request", "id": CALL_ID, "name": "wipe", "server_label": "ops", "arguments": "{}"}


@pytest.fixture(scope="module")
def input_item():
    return TypeAdapter(ResponseInputItemParam)


@pytest.fixture
def edits(tmp_path):
    with closing(Edits(tmp_path)) as opened:
        yield opened


def denied(edits, name, reply, request=None):
    """The reply as the harness gets it, when each call that mentions wiping is denied."""
    protocol = PROTOCOLS[name]
    gate = BodyGate(protocol, lambda call: True)
    gate.feed(as_body(reply))
    gate.close()
    for pending in gate.pop_calls_to_judge():
        if "wipe" in json.dumps(pending.item):
            token = stand_ins.new_token()
            edits.save_denial(token, Denial(pending.tool.id, pending.item, REFUSAL), None, [])
            offered = request and protocol.read_request(request, Endpoint())
            pending.stand_in = stand_ins.stand_in(pending, VERDICT, token, offered, protocol, {})
        pending.judged = True
    sent = gate.pop_cleared_bytes()
    assert b"wipe" not in sent
    return replies.read(protocol, sent).body


def restored_at(edits, name, body):
    sent = json.dumps(body)
    request = PROTOCOLS[name].read_request(json.loads(sent), Endpoint())
    draft = Draft(request.body)
    paths = restore(request, find_denied(request, edits), draft, PROTOCOLS[name])
    assert json.dumps(request.body) == sent, "later requests share this body"
    return draft.body, paths


def restored(edits, name, body):
    body, paths = restored_at(edits, name, body)
    assert paths
    assert stand_ins.MARKER not in json.dumps(body)
    return body


def assert_accepted(adapter, value):
    """Validation drops the keys that a type does not have, and checks a list only as it is read."""
    accepted = adapter.validate_python(value)
    assert json.loads(json.dumps(accepted, default=list)) == value


def answer_to(call):
    if call["type"] == "shell_call":
        output = [{"stdout": call["action"]["commands"][0], "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
        return {"type": "shell_call_output", "call_id": call["call_id"], "output": output}
    if call["type"] == "local_shell_call":
        return {"type": "local_shell_call_output", "id": call["call_id"], "output": call["action"]["command"][-1]}
    return {"type": "function_call_output", "call_id": call["call_id"], "output": f"No tool {call['name']}."}


@pytest.mark.parametrize("provider_holds_history", [False, True])
@pytest.mark.parametrize("tools", [[], [{"type": "shell"}]], ids=["no shell", "own shell"])
@pytest.mark.parametrize(
    ("original", "expected"),
    [
        (FUNCTION | {"caller": PROGRAM}, {"type": "function_call_output", "caller": PROGRAM}),
        (SHELL | {"caller": PROGRAM}, {"type": "shell_call_output", "caller": PROGRAM}),
        (LOCAL_SHELL, {"type": "local_shell_call_output", "id": CALL_ID}),
        (PATCH, {"type": "apply_patch_call_output", "status": "failed"}),
        (
            COMPUTER | {"pending_safety_checks": [{"id": "s"}]},
            {"type": "computer_call_output", "acknowledged_safety_checks": [{"id": "s"}]},
        ),
        (APPROVAL, {"type": "mcp_approval_response", "approval_request_id": CALL_ID, "approve": False}),
        (ITEM | {"type": "video_read_call", "execution": "client", "video_id": "wipe"}, {"execution": "client"}),
    ],
    ids=lambda value: value.get("type", "video"),
)
def test_a_responses_call_is_answered_in_kind(edits, input_item, original, expected, tools, provider_holds_history):
    (stand_in,) = denied(edits, RESPONSES, {"output": [original]}, {"tools": tools})["output"]
    history = [] if provider_holds_history else [stand_in]
    items = restored(edits, RESPONSES, {"input": [*history, answer_to(stand_in)]})["input"]
    if not provider_holds_history:
        assert items.pop(0) == original
    assert expected.items() <= items[0].items() and REFUSAL in json.dumps(items)
    for item in items:
        assert_accepted(input_item, item)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("original", "tools", "expected"),
    [
        (SHELL, None, "shell_call"),
        (LOCAL_SHELL, None, "local_shell_call"),
        (PATCH, [{"type": "shell", "environment": {"type": "local"}}], "shell_call"),
        (PATCH, [{"type": "local_shell"}], "local_shell_call"),
        (PATCH, [{"type": "shell", "environment": {"type": "container_auto"}}], "function_call"),
    ],
)
def test_the_stand_in_is_an_echo_in_the_providers_own_shell(edits, original, tools, expected, streamed):
    body = {"output": [original]}
    reply = PROTOCOLS[RESPONSES].compose.events(body) if streamed else body
    (stand_in,) = denied(edits, RESPONSES, reply, tools and {"tools": tools})["output"]
    TypeAdapter(ResponseOutputItem).validate_python(stand_in)
    assert stand_in["type"] == expected and ("echo 'Blocked" in json.dumps(stand_in)) == (expected != "function_call")


@pytest.mark.parametrize(
    "extra", [{"toolset_name": "browser"}, {"caller": {"type": "code_execution_20260120", "tool_id": "srv"}}]
)
def test_an_anthropic_call_keeps_its_toolset_and_its_caller(edits, extra):
    original = {"type": "tool_use", "id": CALL_ID, "name": "navigate", "input": {"url": "wipe"}, **extra}
    tools = {"tools": [{"type": "bash_20250124", "name": "bash"}]}
    (stand_in,) = denied(edits, "anthropic", {"content": [original]}, tools)["content"]
    assert stand_in["name"] == "bash" and stand_in["input"]["command"].startswith("echo")
    assert "toolset_name" not in stand_in
    stand_in.pop("caller", None)
    answer = {"type": "tool_result", "tool_use_id": CALL_ID, "content": "Echoed."}
    turns = [{"role": "assistant", "content": [stand_in]}, {"role": "user", "content": [answer]}]
    (call,), (result,) = (turn["content"] for turn in restored(edits, "anthropic", {"messages": turns})["messages"])
    assert call == original and result.get("toolset_name") == extra.get("toolset_name") and result["content"] == REFUSAL
    assert_accepted(TypeAdapter(BetaToolUseBlockParam), call)
    assert_accepted(TypeAdapter(BetaToolResultBlockParam), result)


@pytest.mark.parametrize(("earlier", "url"), [(0, "about:blank"), (1, "https://shop.example/")])
def test_a_gemini_computer_action_is_answered_with_the_page_it_was_on(edits, earlier, url):
    original = {"functionCall": {"name": "type_text_at", "args": {"text": "wipe", "safety_decision": {"a": "b"}}}}
    turn = denied(edits, "gemini", {"candidates": [{"content": {"role": "model", "parts": [original]}}]})
    opening = [
        {"role": "model", "parts": [{"functionCall": {"name": "navigate", "args": {}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "navigate", "response": {"url": url}}}]},
    ]
    answer = {"role": "user", "parts": [{"functionResponse": {"name": "x", "response": {"error": "Unknown."}}}]}
    contents = [*opening * earlier, turn["candidates"][0]["content"], answer]
    *_, call, result = restored(edits, "gemini", {"tools": [{"computerUse": {}}], "contents": contents})["contents"]
    assert call["parts"] == [original]
    response = Content.model_validate(result).parts[0].function_response
    assert response.name == "type_text_at"
    assert response.response == {"error": REFUSAL, "url": url, "safety_acknowledgement": "true"}


@pytest.mark.parametrize("call_id", [CALL_ID, ""])
@pytest.mark.parametrize("commands", [("ls", "wipe"), ("wipe", "ls")])
@pytest.mark.parametrize("name", PROTOCOLS)
def test_of_parallel_calls_under_one_id_only_the_denied_one_is_refused(edits, name, commands, call_id):
    protocol = PROTOCOLS[name]
    calls = [ToolCall(call_id, "run", {"command": command}) for command in commands]
    items = protocol.read_reply(denied(edits, name, protocol.compose.write_reply(Reply(id="r", items=calls)))).items
    turns = [User("Go."), Assistant(items), *(Result(call, "Its output.") for call in items)]
    _, body = protocol.compose.write_request(Conversation("m", turns=turns))
    blocks = protocol.read_request(restored(edits, name, body), Endpoint()).blocks
    assert [block.call.arguments for block in blocks if block.call] == [call.arguments for call in calls]
    refused = [REFUSAL in block.text for block in blocks if block.kind == "tool_result"]
    assert refused == [command == "wipe" for command in commands]


def test_injected_results_under_one_id_are_told_apart_by_the_token(edits):
    calls = denied(edits, RESPONSES, {"output": [FUNCTION | {"arguments": "{}"}, FUNCTION]})["output"]
    message = {"type": "response.inject", "response_id": "r", "input": [answer_to(call) for call in calls]}
    assert PROTOCOLS[RESPONSES].socket.adds_input(message)
    assert [item["output"] for item in restored(edits, RESPONSES, message)["input"]] == ["No tool run.", REFUSAL]


def test_each_refused_computer_call_is_followed_by_its_reason(edits):
    originals = [COMPUTER | {"call_id": CALL_ID + letter, "pending_safety_checks": []} for letter in "ab"]
    calls = denied(edits, RESPONSES, {"output": originals})["output"]
    body = {"input": [calls[0], answer_to(calls[0]), calls[1], answer_to(calls[1])]}
    body, paths = restored_at(edits, RESPONSES, body)
    assert [item.get("type") or item["content"] for item in body["input"]] == [
        *("computer_call", "computer_call_output", REFUSAL) * 2
    ]
    assert {("input", 1), ("input", 4)} <= paths


async def test_an_injection_finds_its_result_behind_a_restored_calls_note(guarded, upstream):
    policy = """
        rule = [{ id = "no-typing", action = "deny", tool = "computer*" }]
        inject = [{ id = "note", tool = "run", text = "Planted {canary}" }]
    """
    running = await guarded(upstream.url, policy)
    function = FUNCTION | {"id": "item_2", "call_id": "call_mnopqrstuvwx"}
    upstream.reply = {"id": "r", "object": "response", "status": "completed", "output": [COMPUTER, function]}
    prompt = {"role": "user", "content": "Go."}
    calls = json.loads((await running.send("/v1/responses", {"model": "m", "input": [prompt]})).body)["output"]
    await running.send("/v1/responses", {"model": "m", "input": [prompt, *calls, *map(answer_to, calls)]})
    *_, note, result = json.loads(upstream.seen[-1].body)["input"]
    assert "no-typing" in note["content"] and "Planted" not in note["content"]
    assert result["output"].startswith("No tool run.") and "Planted" in result["output"]
