"""Enforcement, as dialogues between a client and a scripted model."""

import asyncio
import gzip
import json

import pytest
from aiohttp import web

from gateway import wire
from gateway.cli.summary import run_summary
from gateway.lab.client import ask as converse
from gateway.lab.demo import MODELS
from gateway.lab.model import ScriptedModel
from gateway.lab.script import Answer, in_order
from gateway.proxy import gated
from gateway.store import approvals
from gateway.wire import PROTOCOLS
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.view import Reasoning, Text, ToolCall
from tests.proxy.test_relay import OPENING, dripping
from tests.support import MESSAGES, answer, ask, cli, on_disk, sse, until

SHELL = Tool("Bash", "Runs a command.", {"type": "object", "properties": {"command": {"type": "string"}}})
NO_PUSH = '[[rule]]\nid = "no-push"\nshell = { program = "git", subcommand = "push" }\nreason = "It\'s $(shared)."\n'
NO_REFUND = '[[rule]]\nid = "no-refunds"\ntool = "*refund*"\naction = "deny"\n'
DENYING = NO_PUSH + 'action = "deny"\n' + NO_REFUND
KEY = "ghp_" + "a1B2" * 9


def bash(command):
    return ToolCall("", "Bash", {"command": command})


def use(name="Bash", arguments='{"command": "git push"}'):
    block = {"type": "tool_use", "id": "toolu_0123456789", "name": name, "input": {}}
    return sse(
        {"type": "content_block_start", "index": 1, "content_block": block},
        {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": arguments}},
    )


CLOSING = sse(
    {"type": "content_block_stop", "index": 1}, {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}
)


def verdicts(call):
    return [(one["verdict"], one["rule"]) for one in call["tool_calls"]]


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "plain"])
@pytest.mark.parametrize(("protocol", "ids"), [*((name, True) for name in wire.PROTOCOLS), ("gemini", False)])
async def test_a_denied_call_is_replaced_and_the_provider_sees_its_own_history(guarded, gateway, protocol, stream, ids):
    calls = [bash(f"git push https://{KEY}@h/secret-repo"), bash("ls"), ToolCall("", "refund", {"secret": 10**30})]
    script = in_order(Answer([Reasoning("Hm."), Text("Working."), *calls], call_ids=ids, chunk=5), "Done.")
    talk = Conversation(MODELS[protocol], "Be good.", [SHELL, Tool("refund")], [User("Ship it.")], 999, stream)
    async with ScriptedModel(script) as model:
        running = await guarded(model.url, DENYING)
        reply = await converse(running.http, running.url, protocol, talk)
        original = model.calls[0].reply
        first, second, third = reply.tool_calls
        assert "secret" not in json.dumps(reply.body) and reply.text == "Working."
        assert [one.id for one in reply.tool_calls] == [one.id for one in original.tool_calls]
        assert second == original.tool_calls[1] and first.arguments != third.arguments
        assert first.arguments["command"].startswith("echo 'Blocked") and first.arguments["command"].count("'") == 2
        assert verdicts(await running.last()) == [("deny", "no-push"), ("allow", None), ("deny", "no-refunds")]

        talk.turns += [Assistant(reply.items), *(Result(one, "its output") for one in reply.tool_calls)]
        await converse(running.http, running.url, protocol, talk)
        await running.stop()
        restarted = await gateway(model.url)  # and with no policy
        await converse(restarted.http, restarted.url, protocol, talk)

    assert model.requests[1].body == model.requests[2].body and b"gateway_blocked" not in model.requests[1].body
    seen = model.calls[1].prompt
    assert [block.call for block in seen.of_kind("tool_call")] == original.tool_calls
    results = seen.of_kind("tool_result")
    assert [block.label for block in results] == ["Bash", "Bash", "refund"]
    assert "rule no-push). It's $(shared)." in results[0].text and "its output" in results[1].text
    assert KEY.encode() not in on_disk(restarted.home)


async def test_with_history_held_by_the_provider_only_the_result_is_put_right(guarded):
    async with ScriptedModel(in_order(ToolCall("", "refund", "all of it", freeform=True), "Done.")) as model:
        running = await guarded(model.url, DENYING)
        first = (await running.send("/v1/responses", {"model": "m", "input": "Go."})).json
        (item,) = first["output"]
        assert item["type"] == "function_call" and item["name"].startswith("gateway_blocked_")
        result = {"type": "function_call_output", "call_id": item["call_id"], "output": "no such tool"}
        await running.send("/v1/responses", {"model": "m", "previous_response_id": first["id"], "input": [result]})
    (sent,) = json.loads(model.requests[1].body)["input"]
    assert sent["type"] == "custom_tool_call_output" and "no-refunds" in sent["output"]


async def test_on_a_websocket(guarded):
    async with ScriptedModel(in_order(Answer([bash("git push secret"), bash("ls")]))) as model:
        running = await guarded(model.url, DENYING)
        _, body = PROTOCOLS["openai-responses"].compose.write_request(Conversation("m", "", [SHELL], [User("Go.")]))
        async with running.http.ws_connect(running.url + "/v1/responses") as socket:
            await socket.send_json(body | {"type": "response.create"})
            events = [await socket.receive_json()]
            while events[-1]["type"] != "response.completed":
                events.append(await socket.receive_json())
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert "secret" not in json.dumps(events) and done == events[-1]["response"]["output"]
    assert verdicts(await running.last()) == [("deny", "no-push"), ("allow", None)]


async def test_text_flows_and_the_stream_is_kept_alive_while_a_call_is_held(guarded, upstream, monkeypatch):
    monkeypatch.setattr(gated, "KEEP_ALIVE_SECONDS", 0.05)
    state = dripping(upstream, OPENING + use(arguments='{"command": "ls"}'), CLOSING)
    running = await guarded(upstream.url, DENYING)
    response = await running.http.post(running.url + MESSAGES, json=ask(stream=True))
    ping = b'event: ping\ndata: {"type": "ping"}\n\n'
    assert await response.content.readexactly(len(OPENING + ping)) == OPENING + ping
    state.go.set()
    assert (await response.read()).replace(ping, b"") == use(arguments='{"command": "ls"}') + CLOSING


async def test_a_call_that_no_rule_could_match_is_not_held(guarded, upstream):
    state = dripping(upstream, OPENING + use(), CLOSING)
    running = await guarded(upstream.url, NO_REFUND)
    response = await running.http.post(running.url + MESSAGES, json=ask(stream=True))
    assert await response.content.readexactly(len(OPENING + use())) == OPENING + use()
    state.go.set()
    await response.read()
    assert verdicts(await running.last()) == [("allow", None)]


async def test_arguments_that_were_cut_short_are_not_judged_safe(guarded, upstream):
    upstream.answers(OPENING + use(arguments='{"command": "git pu') + CLOSING, content_type="text/event-stream")
    running = await guarded(upstream.url, DENYING)
    assert b"git pu" not in (await running.send(MESSAGES, ask(stream=True))).body
    assert verdicts(await running.last())[0][0] == "deny"


@pytest.mark.parametrize("command", ["ls", "git push"])
async def test_a_compressed_reply_is_judged(guarded, upstream, command):
    content = [{"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": command}}]
    packed = gzip.compress(json.dumps(answer() | {"content": content}).encode())
    upstream.answers(packed, content_encoding="gzip")
    got = await (await guarded(upstream.url, DENYING)).send(MESSAGES, ask())
    assert got.body == packed if command == "ls" else got.json["content"][0]["name"].startswith("gateway_blocked")


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (OPENING + use()[:-9] + b"\n\n", {"content_type": "text/event-stream"}),
        (
            OPENING + use(arguments="") + CLOSING + use().split(b"\n\n")[1] + b"\n\n",
            {"content_type": "text/event-stream"},
        ),
        (b'{"content": [{"type": "tool_use", "name": "Bash", "input": {"command": "git push"', {}),
        (b"git push", {"content_encoding": "novel"}),
    ],
    ids=["bad event", "late arguments", "bad json", "unknown coding"],
)
async def test_a_reply_that_cannot_be_judged_is_withheld_and_never_logged_as_passed(guarded, upstream, body, headers):
    upstream.answers(body, **headers)
    running = await guarded(upstream.url, DENYING)
    got = await running.send(MESSAGES, ask())
    assert b"git" not in got.body and b"withheld" in got.body
    call = await running.last()
    assert call["outcome"] == "blocked" and ("allow", None) not in verdicts(call)


async def test_other_ways_to_a_tool_call_are_judged_or_closed(guarded, upstream):
    upstream.reply = {"output": [{"type": "function_call", "call_id": "c", "name": "refund", "arguments": "{}"}]}
    running = await guarded(upstream.url, DENYING)
    assert b"gateway_blocked" in (await running.send("/v1/responses/resp_1", method="GET")).body
    assert (await running.send("/v1beta/interactions", {})).status == 403


async def test_a_denial_that_cannot_be_stored_is_not_sent(guarded, upstream):
    upstream.answers(OPENING + use() + CLOSING, content_type="text/event-stream")
    running = await guarded(upstream.url, DENYING)
    running.db.execute("DROP TABLE blocked_calls")
    body = (await running.send(MESSAGES, ask())).body
    assert b"could not be stored" in body and b"tool_use" not in body


async def test_a_dry_run_only_records(guarded, upstream):
    upstream.answers(OPENING + use() + CLOSING, content_type="text/event-stream")
    running = await guarded(upstream.url, DENYING, dry_run=True, run="r1")
    assert (await running.send(MESSAGES, ask())).body == OPENING + use() + CLOSING
    (tool,) = (await running.last())["tool_calls"]
    assert (tool["verdict"], tool["decision"]) == ("deny", "dry-run")
    assert f"  dry run: {tool['rule']} would have held back 1 tool call" in run_summary(running.db, "r1", [])


async def test_an_addon_can_deny_and_one_that_fails_denies(gateway, upstream):
    class Judge:
        def tool_call(self, call, tool):
            return {"Bash": "Not today.", "Read": None}[tool.name]

    running = await gateway(upstream.url, hooks=[Judge()])
    for name in ("Bash", "Read", "Other"):
        upstream.answers(OPENING + use(name) + CLOSING, content_type="text/event-stream")
        await running.send(MESSAGES, ask())
    assert [verdicts(call)[0][0] for call in await running.calls(3)] == ["deny", "allow", "deny"]


@pytest.mark.parametrize(
    ("flags", "outcomes"),
    [
        ([], ["approved", "timeout"]),
        (["--session"], ["approved", "session-grant"]),
        (["--deny"], ["refused", "timeout"]),
    ],
)
async def test_a_person_answers_a_held_call(guarded, upstream, tmp_path, flags, outcomes):
    upstream.answers(OPENING + use() + CLOSING, content_type="text/event-stream")
    running = await guarded(upstream.url, f'ask_timeout = 100\n{NO_PUSH}action = "ask"')
    held = asyncio.create_task(running.send(MESSAGES, ask(), {"x-session-id": "s"}))
    await until(lambda: approvals.pending(running.db))
    (question,) = approvals.pending(running.db)
    assert "git push" in question["arguments"]
    assert "cannot approve its own" in (await asyncio.to_thread(cli, "approve", question["id"])).stderr  # our child
    running.db.execute("UPDATE approvals SET pid = 0")
    assert (await asyncio.to_thread(cli, "approve", question["id"], *flags)).returncode == 0
    body = (await held).body
    assert (b"git push" in body) == (outcomes[0] == "approved") and question["id"].encode() not in body

    (tmp_path / "policy.toml").write_text(f'ask_timeout = 0.2\n\n\n{NO_PUSH}action = "ask"')
    await running.send(MESSAGES, ask(), {"x-session-id": "s"})
    assert [call["tool_calls"][0]["decision"] for call in await running.calls(2)] == outcomes


@pytest.mark.parametrize("unattended", ["deny", "allow"])
async def test_with_nobody_there_a_question_is_settled_at_once(guarded, upstream, unattended):
    upstream.answers(OPENING + use() + CLOSING, content_type="text/event-stream")
    running = await guarded(upstream.url, f'unattended = "{unattended}"\n{NO_PUSH}action = "ask"')
    await running.send(MESSAGES, ask())
    (tool,) = (await running.last())["tool_calls"]
    assert (tool["verdict"], tool["decision"]) == (unattended, "unattended")


@pytest.mark.parametrize("limit", ["session_calls = 2", "session_tokens = 40", "session_usd = 0.0002", "day_calls = 2"])
@pytest.mark.parametrize(("agent", "status"), [("claude-cli/2", 402), ("codex_exec/1", 400), ("other", 403)])
async def test_a_budget_stops_a_session_with_a_status_that_is_not_retried(guarded, upstream, limit, agent, status):
    running = await guarded(upstream.url, f"[budget]\n{limit}")

    def send(session):
        header = "x-claude-code-session-id" if "claude" in agent else "session-id"
        return running.send(MESSAGES, ask(), {"user-agent": agent, header: session})

    got = [await send("a") for _ in range(3)]
    assert [one.status for one in got] == [200, 200, status] and len(upstream.seen) == 2
    assert got[2].headers["x-should-retry"] == "false" and limit.split()[0] in got[2].json["error"]["message"]
    assert (await running.last())["outcome"] == "blocked"
    assert (await send("b")).status == (status if "day" in limit else 200)


async def test_a_budget_follows_a_session_with_no_ids_and_counts_calls_in_flight(guarded, upstream):
    running = await guarded(upstream.url, "[budget]\nsession_calls = 2")
    turn = [{"role": "assistant", "content": "Hi."}, {"role": "user", "content": "more"}]
    statuses = [(await running.send(MESSAGES, ask(messages=ask()["messages"] + turn * n))).status for n in range(3)]
    assert statuses == [200, 200, 403] and len({call["session"] for call in await running.calls(3)}) == 1

    async def slow(request):
        await asyncio.sleep(0.2)
        return web.json_response(answer())

    upstream.reply = slow
    together = await asyncio.gather(*(running.send(MESSAGES, ask(), {"x-session-id": "s"}) for _ in range(4)))
    assert sorted(one.status for one in together) == [200, 200, 403, 403]


async def test_a_money_limit_is_not_pretended_for_a_model_with_no_price(guarded, upstream):
    running = await guarded(upstream.url, "[budget]\nsession_usd = 5")
    got = [await running.send(MESSAGES, ask(model="unheard-of"), {"x-session-id": "s"}) for _ in range(2)]
    assert got[1].status == 403 and "unheard-of has no known price" in got[1].json["error"]["message"]
