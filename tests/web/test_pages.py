"""What pages say, without a browser."""

import json

import pytest

from gateway.meter.parts import PARTS
from gateway.web.worker import answer as draw
from tests.proxy.test_guard import CLOSING, DENYING, use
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
    timeline = page(home, "session/last").partition("<h2>Timeline")[2]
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
    assert "1 block" in page(home, "") and "Blocked" in page(home, "session/last")
    denied.execute("UPDATE tool_calls SET decision = 'undelivered', rule = ?", [rule])
    shown = [page(home, "session/last"), page(home, "call/1")]
    shown += [cli(*words).stdout for words in (["timeline"], ["show", "1"], ["report"])]
    for text in shown:
        assert "never delivered" in text.lower() and "deny" not in text.lower()
    assert "1 block" not in page(home, "") and "Blocked" not in page(home, "session/last")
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
    assert "2 blocks" in page(home, "")
    assert "? in, ? cached, ? out" in page(home, "session/last")
    assert "no request body" in page(home, "call/2") and "deny: " in page(home, "call/2")
    assert cli("timeline").stdout.count("DENY") == 2
    shown = cli("show", "2").stdout
    assert "DENY" in shown and "None" not in shown
    assert json.loads(cli("show", "2", "--json").stdout)["blocks"] == []
