"""Roundabout ways to a denied call, to a changed history, or to a credential on disk."""

import json

import pytest
from aiohttp import web

from gateway.lab.model import ScriptedModel
from gateway.lab.script import in_order
from gateway.store.edits import is_unique
from gateway.wire.view import ToolCall
from tests.proxy.test_guard import DENYING, verdicts
from tests.support import on_disk

CHAT = "/v1/chat/completions"
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}
SECRET = "Zq8xw7Kp3Lm9Vb5nT2cR6yH4dF1gJ0sA"
AFTER_FETCH = '[[rule]]\nid = "tainted"\ntool = "send"\nsession = { after_tool = "fetch" }\naction = "deny"\n'


def chat(arguments="{}", **extra):
    call = {"id": "call_abcdefghijkl", "type": "function", "function": {"name": "refund", "arguments": arguments}}
    message = {"role": "assistant", "tool_calls": [call | extra]}
    return {"id": "c", "choices": [{"index": 0, "finish_reason": "tool_calls", "message": message}]}


@pytest.mark.parametrize(("policy", "status"), [(DENYING, 502), ("", 307)])
async def test_a_redirect_is_passed_on_only_if_nothing_is_judged(guarded, upstream, policy, status):
    async def redirect(request):
        return web.Response(status=307, headers={"Location": upstream.url + "/new" + CHAT})

    upstream.reply = redirect
    running = await guarded(upstream.url, policy)
    async with running.http.post(running.url + CHAT, json=HELLO, allow_redirects=False) as response:
        assert response.status == status


async def test_a_stray_name_beside_the_function_hides_nothing(guarded, upstream):
    upstream.reply = chat(name=None)
    running = await guarded(upstream.url, DENYING)
    (call,) = (await running.send(CHAT, HELLO)).json["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"].startswith("gateway_blocked")


async def test_stored_completions_are_judged_and_batch_results_closed(guarded, upstream):
    upstream.reply = chat()
    running = await guarded(upstream.url, DENYING)
    assert b"gateway_blocked" in (await running.send(CHAT + "/c", method="GET")).body
    assert (await running.send("/v1/messages/batches/b/results", method="GET")).status == 403


async def test_an_addon_judges_a_fetched_reply_and_its_reason_holds_no_key(gateway, upstream):
    class Judge:
        def tool_call(self, call, tool):
            return "Not with " + call.headers["api-key"]

    upstream.reply = chat()
    running = await gateway(upstream.url, hooks=[Judge()])
    assert b"gateway_blocked" in (await running.send(CHAT + "/c", method="GET", headers={"api-key": SECRET})).body
    await running.stop()
    assert b"Not with" in on_disk(running.home) and SECRET.encode() not in on_disk(running.home)


@pytest.mark.parametrize("headers", [{"api-key": SECRET}, {"cookie": f"sid={SECRET}; theme=dark"}])
async def test_no_part_of_a_credential_is_kept_where_text_is_cut(gateway, upstream, headers):
    upstream.reply = chat(json.dumps({"c": "x" * 125 + " " + SECRET}))
    running = await gateway(upstream.url)
    await running.send(CHAT, HELLO, headers=headers)
    await running.stop()
    assert b"x" * 125 in on_disk(running.home) and SECRET[:12].encode() not in on_disk(running.home)


@pytest.mark.parametrize(
    ("first", "bodies", "expected"),
    [("fetch", True, ("deny", "tainted")), ("look", True, ("allow", None)), ("look", False, ("deny", "guard-fault"))],
)
async def test_history_held_by_the_provider_counts_after_a_restart(guarded, first, bodies, expected):
    calls = [ToolCall("", name, {}) for name in (first, "look", "send")]
    async with ScriptedModel(in_order(*calls)) as model:
        body = {"model": "m", "input": "Go."}
        for _ in calls:
            running = await guarded(model.url, AFTER_FETCH, bodies=bodies)
            reply = (await running.send("/v1/responses", body)).json
            result = {"type": "function_call_output", "call_id": reply["output"][0]["call_id"], "output": "Text."}
            body = {"model": "m", "previous_response_id": reply["id"], "input": [result]}
            await running.stop()
        running = await guarded(model.url, AFTER_FETCH)
        assert verdicts((await running.calls(0))[-1]) == [expected]


@pytest.mark.parametrize(("named", "expected"), [(None, ("allow", None)), ("c", ("deny", "guard-fault"))])
async def test_history_held_under_a_name_is_never_taken_for_none(guarded, upstream, named, expected):
    running = await guarded(upstream.url, AFTER_FETCH)
    call = {"type": "function_call", "call_id": "call_abcdefghijkl", "name": "send", "arguments": "{}"}
    upstream.reply = {"id": "r", "status": "completed", "output": [call]}
    await running.send("/v1/responses", {"model": "m", "conversation": named, "input": "Go on."})
    part = {"functionCall": {"name": "send", "args": {}}}
    upstream.reply = {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    await running.send(
        "/v1beta/models/m:generateContent", {"cachedContent": named, "contents": {"parts": [{"text": "Go."}]}}
    )
    assert [verdicts(one) for one in await running.calls(2)] == [[expected]] * 2


def test_numbered_call_ids_are_not_taken_for_unique():
    assert not any(map(is_unique, ["", "call_0", "functions.Bash:0", "run_shell_command-12"]))
    assert all(map(is_unique, ["toolu_01A09q90qw90lq917835lq9", "read_file_1766000000000_0", "call_abcdefghijkl"]))
