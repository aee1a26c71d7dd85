"""What pages say, without a browser."""

import json

import pytest

from gateway.cli.timeline import _verdict
from gateway.lab.client import ask as converse
from gateway.lab.model import ScriptedModel
from gateway.lab.script import Answer, in_order
from gateway.meter.parts import PARTS
from gateway.web.worker import answer as draw
from gateway.wire import PROTOCOLS
from gateway.wire.conversation import Assistant, Conversation, Result, User
from tests.proxy.test_guard import CLOSING, DENYING, SHELL, bash, use
from tests.proxy.test_relay import OPENING
from tests.support import MESSAGES, answer, ask, cli


def page(home, path, **query):
    status, _, html = draw(home, {"method": "GET", "path": path, "query": list(query.items())})
    assert status == 200, html
    return html


@pytest.mark.parametrize("dry_run", [False, True])
async def test_a_dry_run_blocks_nothing(guarded, upstream, home, dry_run):
    upstream.answers(OPENING + use() + CLOSING, content_type="text/event-stream")
    running = await guarded(upstream.url, DENYING, dry_run=dry_run)
    await running.send(MESSAGES, ask())
    await running.calls(1)
    assert ("No session fits" in page(home, "", flag="blocked")) == dry_run


async def test_the_timeline_marks_an_estimate(gateway, upstream, home):
    upstream.reply = answer() | {"usage": None}
    running = await gateway(upstream.url)
    await running.send(MESSAGES, ask())
    call = await running.last()
    timeline = page(home, "session/last").partition("<h2>Conversation")[2]
    assert f"~{call['input_tokens']} in" in timeline and f"~{call['output_tokens']} out, ~$" in timeline


@pytest.fixture
async def denied(guarded, upstream):
    """A store with one call, whose one tool call a rule denied."""
    upstream.answers(OPENING + use() + CLOSING, content_type="text/event-stream")
    running = await guarded(upstream.url, DENYING)
    await running.send(MESSAGES, ask())
    await running.calls(1)
    return running.db


@pytest.mark.parametrize("rule", [None, "some-rule"])
async def test_an_undelivered_call_is_neither_allowed_nor_a_rules_denial(denied, home, rule):
    assert "1 block" in page(home, "sessions") and "Blocked" in page(home, "session/last")
    denied.execute("UPDATE tool_calls SET decision = 'undelivered', rule = ?", [rule])
    shown = [page(home, "session/last"), page(home, "call/1")]
    shown += [cli(*words).stdout for words in (["timeline"], ["show", "1"], ["report"])]
    for text in shown:
        assert "never delivered" in text.lower() and "deny" not in text.lower()
    assert "1 block" not in page(home, "sessions") and "Blocked" not in page(home, "session/last")
    assert "No session fits" in page(home, "", flag="blocked")


@pytest.mark.parametrize("contents", ["UPDATE contents SET blocks = '[]', frame = NULL", "DELETE FROM contents"])
async def test_a_fetched_reply_has_no_request_and_no_tokens(denied, guarded, upstream, home, contents):
    running = await guarded(upstream.url, DENYING)
    await running.send(MESSAGES, ask())
    await running.calls(1)
    unknown = [name for name in denied.table("calls").columns_dict if name.endswith("_tokens")]
    unknown += [*(f"part_{part}" for part in PARTS), "usage_source", "model", "cost", "cost_usd", "currency", "rates"]
    denied.execute(f"UPDATE calls SET {', '.join(f'{name} = NULL' for name in unknown)} WHERE id = 2")
    denied.execute("UPDATE calls SET (session, thread) = (SELECT session, thread FROM calls WHERE id = 1)")
    denied.execute("DELETE FROM sessions WHERE id NOT IN (SELECT session FROM calls)")
    denied.execute(f"{contents} WHERE call = 2")
    assert "2 blocks" in page(home, "sessions")
    assert "? in, ? cached, ? out" in page(home, "session/last")
    assert "no request body" in page(home, "call/2") and "deny: " in page(home, "call/2")
    assert cli("timeline").stdout.count("DENY") == 2
    shown = cli("show", "2").stdout
    assert "DENY" in shown and "None" not in shown
    assert json.loads(cli("show", "2", "--json").stdout)["blocks"] == []


@pytest.mark.parametrize(("decision", "tone", "colour"), [(None, "bad", "red"), ("dry-run", "warn", "yellow")])
async def test_only_an_enforced_denial_looks_like_one(denied, home, decision, tone, colour):
    denied.execute("UPDATE tool_calls SET decision = ?", [decision])
    for path in ("session/last", "call/1"):
        assert f'class="tag {tone}">deny: no-push' in page(home, path)
    [judged] = denied.query("SELECT verdict, rule, decision FROM tool_calls")
    assert [shown for _, _, shown in _verdict(judged, 0)] == [colour]


@pytest.mark.parametrize("decision", [None, "dry-run"])
async def test_a_servers_error_shows_unless_the_call_was_stopped(denied, home, decision):
    [call] = denied.query("SELECT session, started_at FROM calls")
    row = {"uid": "u", "server": "shop", "tool": "refund", "arguments_hash": "h", "error": "It failed."}
    denied["mcp_calls"].insert(call | row | {"verdict": "deny", "rule": "no-refunds", "decision": decision})
    timeline = page(home, "session/last").partition("<h2>Conversation")[2]
    assert "deny: no-refunds" in timeline
    assert (">error<" in timeline) == (decision == "dry-run")


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_tool_that_prints_a_refusal_is_not_shown_as_denied(guarded, home, protocol):
    script = in_order(Answer([bash("git push"), bash("cat log")]), "Done.")
    talk = Conversation(PROTOCOLS[protocol].example_model, "Be good.", [SHELL], [User("Ship it.")], 999, False)
    async with ScriptedModel(script) as model:
        running = await guarded(model.url, DENYING)
        reply = await converse(running.http, running.url, protocol, talk)
        [(refusal,)] = running.db.execute("SELECT refusal FROM blocked_calls")
        talk.turns += [Assistant(reply.items), *(Result(call, refusal) for call in reply.tool_calls)]
        await converse(running.http, running.url, protocol, talk)
        await running.calls(2)
    assert page(home, "call/2").count(">denied call<") == 1
