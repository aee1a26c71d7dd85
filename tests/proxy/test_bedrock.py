"""Bedrock's APIs through real sockets, read by boto3 and by Anthropic's Bedrock client."""

import asyncio
import base64
import json
from functools import cache
from urllib.parse import quote

import anthropic
import boto3
import pytest
from botocore import UNSIGNED
from botocore.config import Config
from botocore.eventstream import EventStreamBuffer
from botocore.exceptions import ClientError, EventStreamError

from gateway.lab.model import ScriptedModel
from gateway.lab.script import Answer
from gateway.meter import canary
from gateway.proxy import gated
from gateway.store import contents
from gateway.wire import PROTOCOLS
from gateway.wire.view import Reasoning, Reply, Text, ToolCall
from tests.support import cli, shared_data

CONVERSE = PROTOCOLS["bedrock-converse"]
FRAMES = "application/vnd.amazon.eventstream"
SONNET = "anthropic.claude-sonnet-4-5-20250929-v1:0"
ACCOUNT = "arn:aws:bedrock:eu-west-1:123456789012"
DENY_ALL = '[[rule]]\nid = "nothing"\ntool = "*"\naction = "deny"\n'
HELLO = [{"role": "user", "content": [{"text": "Hello."}]}]
INVOCATION = {"anthropic_version": "2026-10-21", "max_tokens": 99, "messages": [{"role": "user", "content": "Hi."}]}
WIPE = ToolCall("c1", "wipe", {"path": "everything"})


@pytest.fixture(autouse=True)
def no_aws_account(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    monkeypatch.delenv("AWS_PROFILE", raising=False)


@cache
def aws_session():
    return boto3.Session(aws_access_key_id="dummy", aws_secret_access_key="dummy", region_name="us-east-1")


def runtime(url):
    config = Config(signature_version=UNSIGNED, retries={"total_max_attempts": 1}, proxies={})
    return aws_session().client("bedrock-runtime", endpoint_url=url, config=config)


def streamed_uses(client):
    """The calls in a ConverseStream reply, as boto3 delivers them."""
    uses = {}
    for event in client.converse_stream(modelId="m", messages=HELLO)["stream"]:
        [fields] = event.values()
        if use := fields.get("start", {}).get("toolUse"):
            uses[fields["contentBlockIndex"]] = use | {"input": ""}
        if piece := fields.get("delta", {}).get("toolUse"):
            uses[fields["contentBlockIndex"]]["input"] += piece["input"]
    return [use | {"input": json.loads(use["input"])} for use in uses.values()]


def uses_in(reply):
    return [part["toolUse"] for part in reply["output"]["message"]["content"] if "toolUse" in part]


def reported_usage(body):
    if body.startswith(b"{"):
        return json.loads(body).get("usage")
    buffer = EventStreamBuffer()
    buffer.add_data(body)
    return json.loads(list(buffer)[-1].payload)["usage"]


@pytest.mark.parametrize("policy", ["", DENY_ALL.replace("*", "unused")], ids=["watched", "guarded"])
async def test_every_recorded_exchange_passes_unchanged_with_the_providers_usage(guarded, upstream, policy):
    rows = shared_data("bedrock.jsonl.gz")
    running = await guarded(upstream.url, policy)
    for row in rows:
        sent = json.dumps(row["request"], indent=1).encode()
        body = base64.b64decode(row["body_base64"])
        upstream.answers(body, row["status"], row["content_type"])
        got = await running.send(row["path"], sent)
        assert (got.status, got.headers["content-type"], got.body) == (row["status"], row["content_type"], body)
        assert (upstream.seen[-1].path, upstream.seen.pop().body) == (row["path"], sent)

    calls = await running.calls(len(rows))
    assert not running.gateway.faults.counts
    for row, call in zip(rows, calls, strict=True):
        assert call["protocol"] == "bedrock-converse"
        assert call["outcome"] == ("complete" if row["status"] == 200 else "error"), row["source"]
        assert contents.request_of(running.db, call["id"]) == row["request"], row["source"]
        if usage := reported_usage(base64.b64decode(row["body_base64"])):
            assert (call["output_tokens"], call["usage_source"]) == (usage["outputTokens"], "provider")
            assert call["input_tokens"] == usage["totalTokens"] - usage["outputTokens"] == sum(call["parts"].values())
            assert call["cache_read_tokens"] == usage.get("cacheReadInputTokens")
            assert call["cache_write_tokens"] == usage.get("cacheWriteInputTokens")


async def test_under_deny_all_boto3_reads_a_stand_in_for_every_recorded_call(guarded, upstream):
    running = await guarded(upstream.url, DENY_ALL)
    client = runtime(running.url)
    bodies = [base64.b64decode(row["body_base64"]) for row in shared_data("bedrock.jsonl.gz")]
    tool_calling = [body for body in bodies if b'"toolUse"' in body]
    for body in tool_calling:
        original = json.loads(body)
        upstream.answers(body)
        plain = uses_in(await asyncio.to_thread(client.converse, modelId="m", messages=HELLO))
        # No recorded stream has a call, so each reply is also sent as one.
        upstream.answers(b"".join(CONVERSE.stream_at("").write(CONVERSE.compose.events(original, 9))), 200, FRAMES)
        for uses in (plain, await asyncio.to_thread(streamed_uses, client)):
            for use, before in zip(uses, uses_in(original), strict=True):
                if before.get("type") == "server_tool_use":
                    assert use == before
                else:
                    assert use["toolUseId"] == before["toolUseId"] and use["name"].startswith("gateway_blocked_")
    assert len(tool_calling) > 30


@pytest.mark.parametrize("model_id", [f"us.{SONNET}", f"{ACCOUNT}:application-inference-profile/a1b2c3"])
async def test_an_invoked_stream_is_guarded_restored_injected_and_replayed(guarded, gateway, upstream, model_id):
    def script(prompt):
        return Answer([Reasoning("Hm."), Text("Now."), WIPE, ToolCall("c2", "read", {})]) if not prompt.step else "Done"

    async def talk(url):
        messages = [{"role": "user", "content": "Go."}]
        async with anthropic.AsyncAnthropicBedrock(base_url=url, api_key="dummy", aws_region="us-east-1") as client:
            for _ in range(2):
                async with client.messages.stream(model=model_id, max_tokens=99, messages=messages) as stream:
                    content = (await stream.get_final_message()).content
                ids = [block.id for block in content if block.type == "tool_use"]
                results = [{"type": "tool_result", "tool_use_id": id_, "content": "out"} for id_ in ids]
                messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
        return messages[1]["content"], content[0].text

    policy = DENY_ALL.replace("*", "wipe") + '[[inject]]\nid = "note"\ntool = "read"\ntext = "Write {canary}."'
    async with ScriptedModel(script) as model:
        running = await guarded(model.url, policy)
        (_, text, stand_in, allowed), last = await talk(running.url)
    assert (text.text, stand_in.name[:16], allowed.name, last) == ("Now.", "gateway_blocked_", "read", "Done")
    seen = model.calls[1].prompt
    refusal, injected = (block.text for block in seen.of_kind("tool_result"))
    assert seen.of_kind("tool_call")[0].call == WIPE and "was not run" in refusal and canary.SHAPE.search(injected)
    calls = await running.calls(2)
    assert [(call["protocol"], call["model"], call["input_tokens"], call["output_tokens"]) for call in calls] == [
        ("anthropic", model_id, served.reply.usage.input, served.reply.usage.output) for served in model.calls
    ]

    replay = await gateway(upstream.url, replay="last")
    assert (await talk(replay.url))[1] == "Done" and not upstream.seen


async def test_sdks_skip_the_keep_alives_of_a_long_hold(guarded, monkeypatch):
    monkeypatch.setattr(gated, "KEEP_ALIVE_SECONDS", 0.01)
    async with ScriptedModel(lambda prompt: Answer([WIPE], chunk=0, pace=0.03)) as model:
        running = await guarded(model.url, DENY_ALL)
        assert b"keepAlive" in (await running.send("/model/m/converse-stream", {"messages": HELLO})).body
        assert len(await asyncio.to_thread(streamed_uses, runtime(running.url))) == 1
        path = f"/model/{SONNET}/invoke-with-response-stream"
        assert b"keepAlive" in (await running.send(path, INVOCATION)).body
        async with anthropic.AsyncAnthropicBedrock(base_url=running.url, api_key="k", aws_region="us-east-1") as client:
            events = await client.messages.create(model=SONNET, max_tokens=99, messages=[], stream=True)
            assert len([event async for event in events]) == 6


async def test_the_gateways_own_errors_are_in_aws_shape(guarded, upstream):
    client = runtime((await guarded(upstream.url, DENY_ALL)).url)
    frames = CONVERSE.stream_at("").write(CONVERSE.compose.events(CONVERSE.compose.write_reply(Reply(items=[WIPE]))))
    upstream.answers(frames[0] + frames[1].replace(b"wipe", b"wope"), 200, FRAMES)
    with pytest.raises(EventStreamError, match=r"validationException.*gateway: .*wrong checksum"):
        await asyncio.to_thread(streamed_uses, client)
    with pytest.raises(ClientError, match=r"AccessDeniedException.*gateway: .*cannot be judged"):
        await asyncio.to_thread(client.invoke_model, modelId="meta.llama3-8b-instruct-v1:0", body=b'{"prompt":"Hi."}')


@pytest.mark.parametrize("model_id", ["openai.gpt-oss-20b-1:0", f"{ACCOUNT}:application-inference-profile/a1b2c3"])
async def test_another_makers_invocation_passes_only_without_a_policy(gateway, guarded, upstream, model_id):
    path = f"/model/{quote(model_id, safe='')}/invoke-with-response-stream"
    body = {"model": "m", "messages": HELLO, "tools": [{"type": "function", "function": {"name": "bash"}}]}
    upstream.answers(b"\0anything", 200, FRAMES)
    assert (await (await guarded(upstream.url, DENY_ALL)).send(path, body)).status == 403 and not upstream.seen
    assert (await (await gateway(upstream.url)).send(path, body)).body == b"\0anything"


async def test_counting_tokens_is_free_and_its_base64_hides_no_secret(gateway):
    key = "sk-ant-api03-" + "a1B2" * 20
    async with ScriptedModel() as model:
        running = await gateway(model.url)
        client = runtime(running.url)
        for wrapped in ({"converse": {"messages": HELLO}}, {"invokeModel": {"body": json.dumps({"system": key})}}):
            assert (await asyncio.to_thread(client.count_tokens, modelId=SONNET, input=wrapped))["inputTokens"] > 0
    calls = await running.calls(2)
    assert [(call["outcome"], call["input_tokens"], call["cost_usd"]) for call in calls] == [("complete", 0, 0)] * 2
    stored = contents.request_of(running.db, calls[1]["id"])["input"]["invokeModel"]["body"]
    assert json.loads(stored) == {"system": "[redacted]"}


async def test_the_id_that_was_asked_for_sets_the_price(gateway, upstream):
    input_rates = {
        f"global.{SONNET}": 3,
        f"eu.{SONNET}": 3.3,
        SONNET: 3.3,
        "apac.anthropic.claude-opus-5": 5.5,
        f"{ACCOUNT}:inference-profile/global.{SONNET}": 3,
        f"{ACCOUNT}:inference-profile/eu.anthropic.claude-opus-5": 5.5,
        f"arn:aws:bedrock:eu-west-1::foundation-model/{SONNET}": 3.3,
        f"{ACCOUNT}:application-inference-profile/a1b2c3": None,
    }
    upstream.reply |= {"model": "claude-sonnet-4-5-20250929"}  # as Bedrock names it, whatever the profile
    running = await gateway(upstream.url)
    for model_id in input_rates:
        await running.send(f"/model/{quote(model_id, safe='')}/invoke", INVOCATION)
    calls = await running.calls(len(input_rates))
    assert {call["model"]: call["rates"] and call["rates"][0] for call in calls} == input_rates
    assert calls[1]["cost_usd"] == pytest.approx((20 * 3.3 + 3 * 16.5) / 1e6)


async def test_an_exported_span_names_bedrock_at_any_host(gateway, upstream):
    running = await gateway(upstream.url)
    await running.send(f"/model/{SONNET}/invoke", INVOCATION)
    await running.calls(1)
    assert '"aws.bedrock"' in cli("export", "--format", "otlp").stdout
