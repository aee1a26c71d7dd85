import gzip
import json
import sys

import pytest

from gateway import wire
from gateway.base.errors import UserError
from gateway.guard.addons import load_addons
from tests.support import MESSAGES, ask

USER = [{"role": "user", "content": "hi"}]
REQUESTS = {
    "/v1/messages": {
        "max_tokens": 32000,
        "thinking": {"type": "enabled", "budget_tokens": 20000},
        "messages": USER,
        "tools": [{"name": name, "input_schema": {}} for name in ("keep", "mcp__x__a")],
    },
    "/v1/chat/completions": {
        "model": "gpt-5.5",
        "reasoning_effort": "high",
        "messages": USER,
        "tools": [{"type": "function", "function": {"name": name}} for name in ("mcp__x__a", "keep")],
    },
    "/v1/responses": {
        "model": "gpt-5.5",
        "reasoning": {"effort": "high"},
        "input": USER,
        "tools": [
            {"type": "function", "name": "keep"},
            {"type": "namespace", "name": "mcp__x", "tools": [{"type": "function", "name": "a"}]},
        ],
    },
    "/v1internal:generateContent": {
        "request": {
            "contents": [{"role": "user", "parts": [{"text": "hi"}]}],
            "generation_config": {"thinkingConfig": {"thinkingBudget": 20000}},
            "tools": [{"functionDeclarations": [{"name": "keep"}]}, {"functionDeclarations": [{"name": "mcp__x__a"}]}],
        }
    },
}


@pytest.mark.parametrize("path", REQUESTS)
async def test_the_built_in_addons_work_in_every_protocol(gateway, upstream, path):
    options = {"cap-output": {"tokens": 2000}, "drop-tools": {"names": "mcp__x__*"}}
    running = await gateway(upstream.url, addons=["cap-output", "drop_tools", "no-thinking"], options=options)
    await running.send(path, gzip.compress(json.dumps(REQUESTS[path]).encode()), {"content-encoding": "gzip"})
    seen = upstream.seen[0]
    protocol, endpoint = wire.detect(path)
    request = protocol.read_request(seen.json, endpoint)
    assert request.max_output == 2000 and "content-encoding" not in seen.headers
    assert [block.label for block in request.blocks if block.kind == "tool"] == ["keep"]
    assert not any(word in seen.body for word in (b"mcp__x", b"high", b"20000", b"enabled", b"[]"))
    assert (await running.last())["note"] == "edited by cap-output, drop-tools, no-thinking"


async def test_a_cap_keeps_the_thinking_budget_valid_and_other_values_exact(gateway, upstream):
    running = await gateway(upstream.url, addons=["cap-output"])
    body = REQUESTS[MESSAGES] | {"big": 10**30, "cut": "\ud83d"}
    await running.send(MESSAGES, body)
    assert upstream.seen[0].json == body | {"max_tokens": 8192, "thinking": {"type": "enabled", "budget_tokens": 4096}}
    under = json.dumps(ask(), indent=3).encode()
    await running.send(MESSAGES, under)
    assert upstream.seen[1].body == under


@pytest.mark.parametrize("fail", [lambda: 1 / 0, sys.exit])
async def test_an_addon_that_raises_is_reported_and_its_edit_undone(gateway, upstream, caplog, fail):
    class Clumsy:
        async def request(self, call):
            call.body["model"], call.headers["x-half"] = "half-done", "1"
            call.changed()
            fail()

        def recorded(self, record):
            fail()

    running = await gateway(upstream.url, hooks=[Clumsy()])
    for _ in range(2):
        assert (await running.send(MESSAGES, ask())).status == 200
    assert upstream.seen[1].json == ask() and "x-half" not in upstream.seen[1].headers
    assert len(await running.calls(2)) == 2 and running.gateway.faults.counts == {"addon": 4}
    assert "Addon Clumsy failed in request() at " in caplog.text


async def test_a_script_can_refuse_and_sees_what_calls_json_shows(gateway, upstream, tmp_path):
    script = tmp_path / "mine.py"
    script.write_text("seen = []\nrecorded = seen.append\ndef request(call):\n    call.refuse('closed', 402)\n")
    running = await gateway(upstream.url, addons=[str(script)])
    got = await running.send(MESSAGES, ask())
    assert (got.status, got.json["error"]["message"], upstream.seen) == (402, "gateway: closed", [])
    calls = await running.calls(1)
    assert calls[0]["outcome"] == "blocked" and running.gateway.addons[0].hooks.seen == calls


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\ndef (", r"bad\.py:2: SyntaxError"),
        ("\n\nimport nothing_here", r"bad\.py:3: ModuleNot"),
        ("", "defines none"),
    ],
)
def test_a_bad_script_is_refused_with_its_line(tmp_path, source, message):
    (tmp_path / "bad.py").write_text(source)
    with pytest.raises(UserError, match=message):
        load_addons([str(tmp_path / "bad.py")], {})


async def test_a_chatgpt_login_gets_no_output_limit(gateway, upstream):
    running = await gateway(upstream.url, addons=["cap-output"])
    body = {"model": "gpt-5.5", "input": "hello"}
    await running.send("/v1/responses", body, {"chatgpt-account-id": "made-up"})
    assert "output not capped" in (await running.last())["note"]
    await running.send("/v1/responses", body)
    assert [seen.json for seen in upstream.seen] == [body, body | {"max_output_tokens": 8192}]


async def test_an_addon_that_changes_only_a_header_leaves_the_body_whole(gateway, upstream):
    class Tag:
        def request(self, call):
            call.headers["x-team"] = "blue"
            call.changed()

    running = await gateway(upstream.url, hooks=[Tag()])
    await running.send(MESSAGES, ask())
    assert upstream.seen[0].headers["x-team"] == "blue"
    assert upstream.seen[0].json == ask()
