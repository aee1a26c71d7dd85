"""Model calls cross a real gateway; MCP rows are written as a wrapper in another process writes them."""

import asyncio
import json
import secrets
import time
from contextlib import closing

import pytest

from gateway.analysis.report import session_report
from gateway.analysis.timeline import mcp_calls, timeline
from gateway.cli.summary import run_summary
from gateway.lab.client import ask
from gateway.lab.model import ScriptedModel
from gateway.lab.script import Answer
from gateway.store import pins, prune, queries
from gateway.store.database import insert, open_store, rows
from gateway.store.mcp import arguments_hash
from gateway.store.mcp_links import tie_run
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.view import ToolCall
from tests.support import cli

TOOLS = [Tool(name, "Does a thing well. " * 50) for name in ("exec", "mcp__docs__find", "mcp__docs__get")]
FIND = ToolCall("", "mcp__docs__find", {"q": "a"})
SCRIPT = ToolCall("", "exec", {"code": "go()"})


def record(db, tool="find", arguments=None, meta=None, **more):
    arguments = arguments or {"q": "a"}
    row = {"uid": secrets.token_hex(8), "started_at": time.time(), "duration_ms": 0.01, "server": "docs", "tool": tool}
    row |= {"arguments": json.dumps(arguments), "arguments_hash": arguments_hash(arguments), "result_tokens": 100}
    insert(db, "mcp_calls", row | {"meta": json.dumps(meta or {})} | more)


def connect(db, session, **more):
    row = {"uid": secrets.token_hex(8), "session": session, "started_at": time.time(), "host": "docs.test", "port": 443}
    insert(db, "egress", row | {"kind": "tunnel", "verdict": "allow", "bytes_out": 1, "bytes_in": 2} | more)


@pytest.fixture
def play(gateway):
    """The model makes `steps` of tool calls, and `act(db, tool_calls)` runs them. Returns the store and the session."""

    async def play(steps, act, words=100, label="job", **config):
        async with ScriptedModel(lambda prompt: [*steps, "Done."][min(prompt.step, len(steps))]) as provider:
            running = await gateway(provider.url, **config)
            talk = Conversation("claude-sonnet-4-5", "Be careful.", TOOLS, [User("Look it up.")], 4000)
            while (reply := await ask(running.http, f"{running.url}/s/{label}", "anthropic", talk)).tool_calls:
                await running.calls(len(provider.requests))
                await asyncio.sleep(0.003)
                act(running.db, reply.tool_calls)
                await asyncio.sleep(0.003)
                talk.turns += [Assistant(reply.items), *(Result(one, "line " * words) for one in reply.tool_calls)]
            await running.calls(len(provider.requests))
        return running.db, queries.find_sessions(running.db, label)

    return play


def links(db, sessions):
    tools = [tool for event in timeline(db, sessions) for tool in event.get("tool_calls", ())]
    return [[(one["id"], one["link"]) for one in tool["mcp_calls"]] for tool in tools]


async def test_equal_calls_link_one_to_one_and_an_id_comes_first(play):
    def act(db, asked):
        record(db)
        record(db, meta={"any/key": asked[0].id})
        record(db)

    db, sessions = await play([Answer([FIND, FIND])], act)
    assert links(db, sessions) == [[(2, "id")], [(1, "arguments")]]
    assert [(one["link"], one["session"]) for one in mcp_calls(db)][2] == (None, None)
    assert session_report(db, sessions)["servers"][0]["uses"] == 2


async def test_a_server_recorded_under_another_name_is_one_server(play):
    db, sessions = await play([FIND] * 2, lambda db, _: record(db, server="manuals"))
    report = session_report(db, sessions)
    (server,) = report["servers"]
    assert (server["name"], server["uses"], server["mcp_calls"]) == ("docs", 2, 2)
    assert server["result_cost"] == pytest.approx(report["results_by_tool"][0]["cost"])
    assert server["cost"] == pytest.approx(server["schema_cost"] + server["result_cost"])


async def test_a_scripts_calls_are_uses(play):
    def act(db, _):
        record(db, run="r1")
        record(db, "get", run="r1", error="no such page")
        record(db, run="another")
        record(db)

    db, sessions = await play([SCRIPT] * 3, act, run="r1")
    assert links(db, sessions) == [[(at, "timing"), (at + 1, "timing")] for at in (1, 5, 9)]
    report = session_report(db, sessions)
    assert not [one for one in report["findings"] if one["kind"].startswith("unused")]
    assert [report["servers"][0][key] for key in ("uses", "errors", "unused_tools")] == [6, 3, 0]
    assert "  MCP calls: docs 6; 3 failed (`gateway timeline`)" in run_summary(db, "r1", [])
    tie_run(db, "r1")
    assert [row["id"] for row in rows(db, "SELECT id FROM mcp_calls WHERE session = ?", *sessions)] == [
        1,
        2,
        5,
        6,
        9,
        10,
    ]


async def test_two_scripts_at_once_leave_the_call_in_its_session_unlinked(play):
    db, sessions = await play([Answer([SCRIPT, SCRIPT])], lambda db, _: record(db, run="r1"), run="r1")
    assert [event["type"] for event in timeline(db, sessions)] == ["model_call", "mcp_call", "model_call"]


async def test_egress_goes_under_the_mcp_call_that_was_under_way(play):
    def act(db, _):
        (session,), now = queries.find_sessions(db, "job"), time.time()
        record(db, started_at=now, duration_ms=2)
        connect(db, session, started_at=now + 0.001)
        connect(db, session, started_at=now + 0.005, host="late.test", verdict="deny", rule="egress")
        time.sleep(0.006)

    db, sessions = await play([FIND], act)
    (tool,) = timeline(db, sessions)[0]["tool_calls"]
    assert [[one["host"] for one in owner["egress"]] for owner in (tool["mcp_calls"][0], tool)] == [
        ["docs.test"],
        ["late.test"],
    ]
    assert mcp_calls(db) == tool["mcp_calls"]
    assert session_report(db, sessions)["guard"][0]["targets"] == ["late.test"]


async def test_sub_agents_nest_and_side_calls_do_not(play):
    db, sessions = await play([SCRIPT] * 4, lambda *_: None)
    main = queries.calls(db)[0]["thread"]
    for call, id_, kind, parent in ((2, "a", "subagent", main), (3, "s", "side", None), (4, "b", "subagent", "a")):
        insert(db, "threads", {"id": id_, "session": sessions[0], "kind": kind, "parent": parent})
        db.execute("UPDATE calls SET thread = ? WHERE id = ?", [id_, call])
    order = [(one["id"], one["depth"], one["parent_call"]) for one in timeline(db, sessions)]
    assert order == [(1, 0, None), (2, 1, 1), (4, 2, 2), (3, 0, None), (5, 0, None)]
    assert "#3  [side: other]" in cli("timeline").stdout


async def test_the_report_shows_oversized_results_rules_and_changed_pins(play):
    def act(db, _):
        record(db, result_tokens=12_000, capped_from=50_000, verdict="warn", rule="look", run="r1")
        db.execute("UPDATE tool_calls SET verdict = 'warn', rule = 'look'")

    db, sessions = await play([FIND], act, words=12_000, run="r1")
    for server in ("docs", "elsewhere"):
        for text in ('"one"', '"two"'):
            pins.observe(db, server, "tool", {"find": text})
    report = session_report(db, sessions)
    (finding,) = [one for one in report["findings"] if one["kind"] == "oversized_results"]
    assert (finding["calls"], finding["cost"] > 0) == ([1], True)
    assert [(one["rule"], one["count"]) for one in report["guard"]] == [("look", 1)]
    text = cli("report").stdout
    assert "docs: 1 oversized result, 1 capped result." in text
    assert "Guard rules" in text
    for shown in (text, "\n".join(run_summary(db, "r1", []))):
        assert "MCP server docs has 1 unaccepted change" in shown
        assert "elsewhere" not in shown


async def test_export_and_prune_carry_calls_whose_session_is_not_stored(play, tmp_path):
    db, sessions = await play([FIND], lambda db, _: record(db, error="private words"))
    record(db, "stray")
    (tmp_path / "out.jsonl").write_text(exported := cli("export", "--session", "job").stdout)
    assert "private words" not in exported
    other = {"GATEWAY_HOME": str(tmp_path / "other")}
    for _ in range(2):
        assert cli("import", tmp_path / "out.jsonl", env=other).returncode == 0
    (copy,) = json.loads(cli("timeline", "--mcp", "--json", env=other).stdout)
    assert (copy["session"], copy["link"], copy["arguments"]) == (sessions[0], "arguments", None)
    prune.prune(db, sessions)
    assert [one["tool"] for one in mcp_calls(db)] == ["stray"]
    prune.prune(db, [], before=time.time())
    assert mcp_calls(db) == []


def test_calls_with_no_model_call_show_as_text_in_80_columns(home):
    with closing(open_store(home)) as db:
        record(db, "\x1b[2Jfind", error="漢" * 200, meta=["not", "an", "object"])
    text = cli("timeline").stdout
    assert "not linked" in text
    assert "\x1b" not in text
    assert max(len(line) + line.count("漢") for line in text.splitlines()) == 80


async def test_a_server_has_no_cost_without_prices(gateway):
    async with ScriptedModel(lambda prompt: "Done.") as provider:
        running = await gateway(provider.url)
        talk = Conversation("a-model-of-no-known-price", "Be careful.", TOOLS, [User("Look it up.")], 4000)
        await ask(running.http, running.url, "anthropic", talk)
        [call] = await running.calls(1)
    (server,) = session_report(running.db, [call["session"]])["servers"]
    assert (server["cost"], server["unpriced_calls"]) == (None, 1)
