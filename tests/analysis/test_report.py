import asyncio
import json

import pytest

from gateway.analysis.report import session_report
from gateway.analysis.whatif import WhatIf
from gateway.lab.client import ask
from gateway.lab.model import ScriptedModel
from gateway.lab.script import Answer, HttpError, in_order
from gateway.store import queries
from gateway.wire import PROTOCOLS
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.view import Text, ToolCall
from tests.support import cli

MODEL = "claude-sonnet-4-5"
TOOLS = [
    Tool(name, "Does a thing well. " * 150) for name in ("read", "write", "draw", "mcp__docs__find", "mcp__docs__get")
]
CUT = Answer([Text("word " * 200)], cut_after=20)
every_protocol = pytest.mark.parametrize("protocol", list(PROTOCOLS))


def reader(prompt):
    return ToolCall("", "read", {"path": f"file{prompt.step}.py"}) if prompt.step < 6 else "Done."


async def work(send, talk):
    while (reply := await send()).tool_calls:
        size = 6000 if len(talk.turns) == 3 else 100
        talk.turns += [Assistant(reply.items), Result(reply.tool_calls[0], "line " * size)]


@pytest.fixture
def play(gateway, tmp_path_factory):
    """Run an agent against a script through a real gateway; returns a function that reports on it."""

    async def play(script=reader, agent=work, protocol="anthropic", model=MODEL, tools=TOOLS, **config):
        async with ScriptedModel(script) as provider:
            running = await gateway(provider.url, **config)
            talk = Conversation(model, "Be careful. " * 500, tools, [User("Fix the bug in the parser.")], 4000)
            await agent(lambda: ask(running.http, running.url + "/s/job", protocol, talk), talk)
            await running.calls(len(provider.requests))
        return lambda **change: session_report(running.db, queries.find_sessions(running.db, "job"), WhatIf(**change))

    return play


@every_protocol
async def test_the_bill_and_its_items_add_up(play, protocol):
    report = (await play(protocol=protocol))()
    lines = {line["line"]: line for line in report["bill"]}
    assert sum(line["cost"] for line in lines.values()) == report["total"]["cost"] > 0
    assert report["total"]["cost"] == pytest.approx(report["sessions"][0]["cost_usd"])
    assert report["total"]["cost_without_caching"] > report["total"]["cost"]
    assert all(sum(point["bill"].values()) == point["cost"] for point in report["series"])
    assert lines["other"]["cost"] == 0
    assert sum(one["cost"] for one in report["results_by_tool"]) == pytest.approx(lines["tool_results"]["cost"])
    assert {tool["name"]: tool["uses"] for tool in report["tools"] if tool["uses"]} == {"read": 6}
    dearest = report["tool_results"][0]
    assert (dearest["call"], dearest["calls"], "file1.py" in dearest["summary"]) == (2, 5, True)
    repeated = report["tool_results"][1]
    assert (repeated["copies"], repeated["tokens"] < 130) == (5, True)
    found = {one["kind"]: one for one in report["findings"]}
    assert found["unused_tools"]["tools"] == ["draw"]
    assert found["unused_server"]["flags"] == "--addon drop-tools --set 'drop-tools.names=mcp__docs__*'"
    assert json.loads(json.dumps(report)) == report


async def test_a_what_if_predicts_the_real_run(play, tmp_path):
    predicted = (await play())(without_servers=["docs"])["what_if"]
    real = (await play(tools=TOOLS[:3], home=tmp_path / "second"))()["total"]
    assert predicted["saving"] > 0.08 * real["cost"]
    assert predicted["cost"] == pytest.approx(real["cost"], rel=0.02)


@pytest.mark.parametrize("reaction", ["continued", "retried", "nudged", "ended"])
@every_protocol
async def test_reactions_to_a_truncation(play, protocol, reaction):
    async def agent(send, talk):
        reply = await send()
        talk.turns += {"continued": [Assistant(reply.items), User("Go on.")], "nudged": [User("Again.")]}.get(
            reaction, []
        )
        if reaction != "ended":
            await send()

    [cut] = (await play(in_order(CUT, "Done."), agent, protocol))()["truncations"]
    assert (cut["call"], cut["cut"], cut["reaction"]) == (1, "text", reaction.replace("nudged", "retried"))
    assert cut["cost"] > 0


async def test_a_retry_storm_and_an_overflow(play):
    async def agent(send, talk):
        for _ in range(6):
            await send()

    overflow = HttpError(400, "prompt is too long: 210000 tokens > 200000 maximum")
    report = (await play(in_order(*[HttpError(529)] * 3, CUT, HttpError(500), overflow), agent))()
    assert [(one["calls"], one["storm"], one["reaction"]) for one in report["errors"]] == [
        ([1, 2, 3], True, "recovered"),
        ([5], False, "retried"),
    ]
    assert [(one["call"], one["reaction"]) for one in report["overflows"]] == [(6, "ended")]
    assert {"retry_storm", "overflow"} <= {one["kind"] for one in report["findings"]}
    assert "3 failures (529)" in (await asyncio.to_thread(cli, "report")).stdout


async def test_without_a_price_it_ranks_by_tokens_and_can_be_priced_later(play, tmp_path):
    report = (await play(model="unheard-of"))()
    assert (report["ranked_by"], report["total"]["cost"], report["total"]["unpriced_calls"]) == ("tokens", None, 7)
    assert report["findings"][0]["kind"] == "large_results"
    text = cli("report").stdout
    assert "prices.toml" in text.replace("\n", "")
    assert "$" not in text
    (tmp_path / "p.toml").write_text('currency = "EUR"\n[models."unheard*"]\ninput = 1\noutput = 1\n')
    priced = json.loads(cli("report", "--prices", tmp_path / "p.toml", "--json").stdout)["what_if"]
    tokens = report["total"]["input_tokens"] + report["total"]["output_tokens"]
    assert (priced["cost"], priced["currency"], priced["saving"]) == (pytest.approx(tokens / 1e6), "EUR", None)


async def test_a_store_without_bodies_gives_the_same_figures(play, tmp_path):
    full, bare = (await play())(), (await play(home=tmp_path / "bare", bodies=False))()
    assert (bare["bill"], bare["tools"]) == (full["bill"], full["tools"])
    assert bare["tool_results"][0]["summary"] is None


async def test_a_cache_break_is_a_finding_and_can_be_undone(play):
    async def agent(send, talk):
        async def changing():
            talk.system += "It is noon." if len(talk.turns) == 9 else ""
            return await send()

        await work(changing, talk)

    report = (await play(agent=agent))(no_cache_breaks=True)
    [broken] = report["cache_breaks"]
    assert (broken["call"], broken["cause"]) == (5, "system")
    assert report["what_if"]["saving"] == pytest.approx(broken["cost"], rel=0.01)
    assert "cache_break" in [one["kind"] for one in report["findings"]]
    text = cli("report", "--without-server", "docs", "--no-cache-breaks").stdout
    print(text)
    assert max(map(len, text.splitlines())) <= 80
    assert all(words in text for words in ("2 tools of server docs were never called", "same steps", "█", "#5 system"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--without-tool", "nope"], "No tool matches 'nope'"),
        (["--as-model", "nope"], "No price is known"),
        (["--since", "2999-01-01"], "has a call that matches"),
        (["job", "--by", "day"], "takes only filters"),
    ],
)
async def test_bad_requests_name_their_cause(play, arguments, message):
    await play()
    result = cli("report", *arguments)
    assert result.returncode
    assert message in result.stderr


async def test_a_currency_without_a_dollar_rate_is_reported_in_itself(play, home):
    home.mkdir(exist_ok=True)
    (home / "prices.toml").write_text('currency = "EUR"\n[models."*"]\ninput = 4\noutput = 20\ncache_read = 0.4\n')
    report = (await play(prices=home / "prices.toml"))()
    assert (report["currency"], report["total"]["cost_usd"]) == ("EUR", None)
    assert sum(line["cost"] for line in report["bill"]) == pytest.approx(report["sessions"][0]["cost"])
    assert "$" not in cli("report").stdout


async def test_a_total_that_lacks_a_price_says_so(play):
    await play()
    report = (await play(model="unheard-of"))()
    assert (len(report["sessions"]), report["total"]["unpriced_calls"]) == (2, 7)
    assert sum(line["cost"] for line in report["bill"]) == report["total"]["cost"]
    assert "+? for 14 calls" in cli("report", "--since", "1h").stdout
    assert "unheard-of" in cli("report", "--by", "model").stdout


async def test_a_session_of_one_refusal_prints_as_plain_text(play):
    await play(in_order(HttpError(401, "no \x1b[2J [bold]key")))
    result = cli("report", env={"PYTHONIOENCODING": "ascii"})
    assert ("[bold]key" in result.stdout, "\x1b" in result.stdout, result.stderr) == (True, False, "")


async def test_a_cache_that_is_never_used_is_a_finding(play):
    async def agent(send, talk):
        talk.cache_ttl = None
        await work(send, talk)

    first = (await play(agent=agent))()["findings"][0]
    assert (first["kind"], first["share"] > 0.5) == ("no_caching", True)


async def test_history_that_the_provider_holds_is_attributed(gateway):
    async with ScriptedModel() as provider:
        running = await gateway(provider.url)
        body = {"model": "gpt-5", "input": "Long task. " * 2000}
        first = await running.send("/v1/responses", body)
        await running.calls(1)
        await running.send("/v1/responses", body | {"input": "More.", "previous_response_id": first.json["id"]})
        last = (await running.calls(2))[-1]
    point = session_report(running.db, [last["session"]])["series"][-1]
    assert last["parts"]["unseen"] > 4000
    assert point["bill"]["conversation"] > 20 * point["bill"]["other"]
