"""Real provider replies through the guard, read by the official SDKs."""

import asyncio
import json
import random

import anthropic
import openai
import pytest
from google import genai

from gateway import wire
from gateway.wire import replies
from gateway.wire.gate import BodyGate
from tests.support import ROOT, shared_data
from tests.wire.gating import as_body
from tests.wire.mutants import mutants


def tool_calling(protocol):
    for row in shared_data("exchanges.jsonl.gz"):
        if row["protocol"] == protocol and row["status"] == 200:
            reply = replies.read(wire.PROTOCOLS[protocol], row["body"].encode())
            if reply.tool_calls:
                yield row, reply


def names_by_sdk(protocol, url):
    """A function from "is it streamed" to the names of the tools that the SDK finds in the reply."""
    if protocol == "anthropic":
        messages, asked = (
            anthropic.Anthropic(base_url=url, api_key="k").beta.messages,
            {"messages": [], "max_tokens": 1},
        )

        def read(streamed):
            if not streamed:
                return messages.create(model="m", **asked).content
            with messages.stream(model="m", **asked) as stream:
                return stream.get_final_message().content

        return lambda streamed: [block.name for block in read(streamed) if block.type == "tool_use"]
    if protocol == "gemini":
        client = genai.Client(api_key="k", http_options={"base_url": url})

        def chunks(streamed):
            if streamed:
                return client.models.generate_content_stream(model="m", contents="x")
            return [client.models.generate_content(model="m", contents="x")]

        return lambda streamed: [call.name for chunk in chunks(streamed) for call in chunk.function_calls or ()]
    client = openai.OpenAI(base_url=url, api_key="k")

    def chat(streamed):
        got = client.chat.completions.create(model="m", messages=[], stream=streamed)
        holders = [one.delta for chunk in got for one in chunk.choices] if streamed else [got.choices[0].message]
        return [call.function.name for one in holders for call in one.tool_calls or () if call.function.name]

    def responses(streamed):
        if not streamed:
            output = client.responses.create(model="m", input="x").output
        else:
            with client.responses.stream(model="m", input="x") as stream:
                output = stream.get_final_response().output
        return [item.name for item in output if item.type == "function_call"]

    return chat if protocol == "openai-chat" else responses


@pytest.mark.filterwarnings("ignore")  # the SDKs' own, about old recordings
@pytest.mark.parametrize("protocol", ["anthropic", "openai-chat", "openai-responses", "gemini"])
async def test_under_deny_all_every_call_becomes_a_stand_in_that_the_sdk_reads(gateway, upstream, tmp_path, protocol):
    (tmp_path / "p.toml").write_text('[[rule]]\nid = "nothing"\ntool = "*"\naction = "deny"')
    running = await gateway(upstream.url, policies=[str(tmp_path / "p.toml")])
    by_sdk, checked = names_by_sdk(protocol, running.url), 0
    for row, original in tool_calling(protocol):
        upstream.answers(row["body"].encode(), content_type=row["content_type"])
        got = await running.send(row["path"], row["request"])
        reply = replies.read(wire.PROTOCOLS[protocol], got.body)
        assert [call.id for call in reply.tool_calls] == [call.id for call in original.tool_calls], row["source"]
        assert all("gateway_blocked_" in call.name + json.dumps(call.arguments) for call in reply.tool_calls)
        assert (reply.text, reply.stop, reply.usage) == (original.text, original.stop, original.usage)
        if not row["body"].startswith("["):  # the SDK never asks for the JSON-array stream
            names = await asyncio.to_thread(by_sdk, "event-stream" in row["content_type"])
            assert len(names) == len(original.tool_calls), row["source"]
            assert all(name.startswith("gateway_blocked_") for name in names)
        checked += 1
    calls = await running.calls(checked)
    assert checked > 40 and {tool["verdict"] for call in calls for tool in call["tool_calls"]} == {"deny"}


def test_an_allowed_reply_keeps_its_bytes_however_it_is_split():
    chance = random.Random(5)
    for row in shared_data("exchanges.jsonl.gz"):
        body, out, judged = row["body"].encode(), b"", []
        gate = BodyGate(wire.PROTOCOLS[row["protocol"]], lambda call: True)
        size = 1 if len(body) < 1500 else chance.randint(20, 5000)
        for at in [*range(0, len(body), size), None]:
            gate.close() if at is None else gate.feed(body[at : at + size])
            for held in gate.pop_calls_to_judge():
                held.judged = True
                judged.append(held.tool)
            out += gate.pop_cleared_bytes()
        assert out == body, row["source"]
        expected = replies.read(wire.PROTOCOLS[row["protocol"]], body).tool_calls
        assert [pending.tool for pending in gate.calls()] == expected, row["source"]
        assert all(pending.has_left for pending in gate.calls())
        assert all(call in judged for call in expected) and all(call in expected for call in judged), row["source"]


@pytest.mark.parametrize("denies", [True, False], ids=["deny-all", "no policy"])
async def test_a_bent_reply_leaks_nothing_under_deny_all_and_is_untouched_otherwise(
    gateway, upstream, tmp_path, denies
):
    (tmp_path / "p.toml").write_text('[[rule]]\nid = "nothing"\ntool = "*"\naction = "deny"')
    running = await gateway(upstream.url, policies=[str(tmp_path / "p.toml")] if denies else [])
    for mutant in mutants(seed=3, count=80):
        content_type = "application/json" if mutant.body.startswith(b"{") else "text/event-stream"
        upstream.answers(mutant.body, content_type=content_type)
        got = await running.send(mutant.row["path"], mutant.row["request"])
        if denies:
            assert got.status in (200, 502) and not mutant.leaks_into(got.body), mutant.name
        else:
            assert got.body == mutant.body, mutant.name


async def test_the_made_up_streams_get_their_verdicts(gateway, upstream):
    path = ROOT.parent / "shared" / "cases" / "replies.jsonl"
    if not path.exists():
        pytest.skip("the cases in ../shared/cases are not on this machine")
    cases = [case for case in map(json.loads, path.read_text().splitlines()) if "verdicts" in case["expect"]]
    running = await gateway(upstream.url, policies=["builtin:default"])
    for case in cases:
        body = as_body(case["reply"])
        upstream.answers(body, content_type="text/event-stream")
        got = await running.send(case["path"], case["request"])
        assert got.body == body if case["expect"].get("unchanged") else b"--hard\\" not in got.body, case["name"]
    verdicts = [[tool["verdict"] for tool in call["tool_calls"]] for call in await running.calls(len(cases))]
    assert len(cases) > 10 and verdicts == [case["expect"]["verdicts"] for case in cases]
