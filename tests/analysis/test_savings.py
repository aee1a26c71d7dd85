"""Each saving is held against a second run of the same agent with the change made."""

import itertools
import json
import time
import tomllib
from dataclasses import dataclass, field, replace

import pytest

from gateway.analysis.report import session_report
from gateway.analysis.whatif import WhatIf
from gateway.harnesses.levers import fill
from gateway.harnesses.profile import load_profiles
from gateway.lab.cache import PrefixCache
from gateway.lab.client import ask
from gateway.lab.model import ScriptedModel
from gateway.meter.counting import split
from gateway.record.exchange import Exchange
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.view import Block, ToolCall
from tests.support import cli

NAMES = ("read", "Bash", "Edit", "Write", "draw", "mcp__docs__find")
STEPS = 16
HOUR = 3600


@dataclass
class Agent:
    pauses: dict[int, int] = field(default_factory=dict)  # seconds, before these steps
    lifetime: int = 300
    characters: int = 24_000  # of each result
    compact_at: int = 10**9  # characters of results
    afresh: bool = False
    tool: str = "read"
    evicted_at: int | None = None


@pytest.fixture
def run(gateway, tmp_path, monkeypatch):
    """Returns a function that reports on the agents' sessions."""
    homes = (tmp_path / f"home{number}" for number in itertools.count())

    ahead = 0
    begin = Exchange.__init__

    def begin_later(exchange, *arguments, **named):
        begin(exchange, *arguments, **named)
        exchange.started_at += ahead

    monkeypatch.setattr(Exchange, "__init__", begin_later)

    async def run(*agents, home=None):
        nonlocal ahead
        answers = []
        cache = PrefixCache(clock=lambda: time.monotonic() + ahead)
        async with ScriptedModel(lambda prompt: answers.pop(), cache=cache) as provider:
            running = await gateway(provider.url, home=home or next(homes))
            for number, agent in enumerate(agents):
                tools = [Tool(name, "Does a thing well. " * 150) for name in NAMES]
                talk = Conversation("claude-sonnet-4-5", "Be careful. " * 500, tools, [User(f"Task {number}.")], 4000)
                talk.cache_ttl = agent.lifetime

                async def send(answer, talk=talk, number=number):
                    running.http.headers["x-claude-code-session-id"] = f"session{number}"
                    answers.append(answer)
                    return await ask(running.http, f"{running.url}/s/job{number}", "anthropic", talk)

                for step in range(STEPS):
                    if step == agent.evicted_at:
                        cache.evict()
                    if step in agent.pauses:
                        talk.turns += [Assistant((await send("Paused.")).items), User("Go on.")]
                        ahead += agent.pauses[step]
                        if agent.afresh:
                            talk.turns = [User("note " * 1000)]
                    if sum(isinstance(turn, Result) for turn in talk.turns) * agent.characters > agent.compact_at:
                        talk.turns = [User(f"Summary of {step} steps.")]
                    reply = await send(ToolCall("", agent.tool, {"path": f"file{step}"}))
                    text = (f"{step:02} a line " * 3000)[: agent.characters]
                    talk.turns += [Assistant(reply.items), Result(reply.tool_calls[0], text)]
            calls = await running.calls(len(provider.requests))
        sessions = list(dict.fromkeys(call["session"] for call in calls))
        return lambda **change: session_report(running.db, sessions, WhatIf(**change))

    return run


def by_kind(report):
    return {finding["kind"]: finding for finding in report["findings"]}


def saved(before, after):
    return pytest.approx(before()["total"]["cost"] - after()["total"]["cost"], rel=0.05)


async def test_a_change_that_touches_nothing_replays_to_the_real_bill(run):
    report = (await run(Agent({5: 900}, compact_at=200_000)))(compact_at=10**8, cap_results={"*": 10**8})
    assert report["context"]["compactions"]
    assert report["what_if"]["cost"] == pytest.approx(report["total"]["cost"])


async def test_a_longer_lifetime_is_no_cure_for_a_day_away(run):
    agent = Agent({8: 24 * HOUR})
    before = await run(agent)
    assert not {"cache_lifetime", "cache_break"} & by_kind(before()).keys()
    dearer = before(cache_lifetime=HOUR)["what_if"]["saving"]
    assert 0 > dearer == saved(before, await run(replace(agent, lifetime=HOUR)))
    assert by_kind(before())["fresh_start"]["saving"] == saved(before, await run(replace(agent, afresh=True)))


@pytest.mark.parametrize(("pauses", "lifetime", "better"), [((4, 8, 12, 14), 300, HOUR), ((2,), HOUR, 300)])
async def test_the_lifetime_is_advised_either_way(run, pauses, lifetime, better):
    agent = Agent(dict.fromkeys(pauses, 900), lifetime)
    before = await run(agent)
    after = await run(replace(agent, lifetime=better))
    finding = by_kind(before())["cache_lifetime"]
    assert (finding["saving"], finding["what_if"]) == (saved(before, after), f"--cache-lifetime {better // 60}")
    assert "cache_lifetime" not in by_kind(after())


async def test_capping_results(run):
    before = await run(Agent())
    assert by_kind(before())["large_results"]["saving"] == saved(before, await run(Agent(characters=8000)))


async def test_a_cap_puts_off_a_compaction_that_came_of_a_full_window(run):
    agent = Agent(compact_at=150_000)
    before = await run(agent)
    predicted = before(cap_results={"read": 2000})["what_if"]["saving"]
    assert predicted == saved(before, await run(replace(agent, characters=8000)))


async def test_an_eviction_is_shown_and_promises_nothing(run):
    finding = by_kind((await run(Agent(evicted_at=8)))())["cache_break"]
    assert (finding["cost"] > 0, finding["saving"]) == (True, None)


async def test_core_tools_are_never_advised_away(run):
    assert by_kind((await run(Agent()))())["unused_tools"]["tools"] == ["draw"]


async def test_a_server_is_unused_only_if_no_session_of_the_period_used_it(run):
    quiet = Agent(characters=100)
    assert by_kind((await run(quiet, quiet))())["unused_server"]["title"].endswith("never called in 2 sessions")
    assert "unused_server" not in by_kind((await run(quiet, replace(quiet, tool="mcp__docs__find")))())


async def test_a_findings_flags_give_its_saving(run, home):
    findings = (await run(Agent({8: 24 * HOUR}), home=home))()["findings"]
    assert {"compact_earlier", "fresh_start", "large_results"} <= {finding["kind"] for finding in findings}
    for finding in findings[:2]:
        result = json.loads(cli("report", *finding["what_if"].split(), "--json").stdout)["what_if"]
        assert result["saving"] == pytest.approx(finding["saving"])
    assert "'lots' is not a valid integer" in cli("report", "--cap-results", "read=lots").stderr
    assert "No listed skill matches 'x'" in cli("report", "--without-skill", "x").stderr


@pytest.mark.parametrize("listed", ["", "mcp__my_docs__find\nmcp__wiki__find\n\n"])
def test_a_servers_instructions_may_have_headings(listed):
    text = (
        f"{listed}# MCP Server Instructions\n\nIntro.\n\n## my_docs\nOne.\n# Rules\nTwo.\n\n## wiki\nThree.\n"
        + ("## Searching\nFour." if listed else "Four.")
        + "\n\nToday's date is Monday."
    )
    pieces = split(Block("system", (), text), load_profiles()["claude-code"].prompt)
    notes = {label: text for (_, source, label), text in pieces if source == "server"}
    assert list(notes) == ["my_docs", "wiki"]
    assert (notes["my_docs"].split()[-1], notes["wiki"].split()[-1]) == ("Two.", "Four.")


@pytest.mark.parametrize("harness", ["claude-code", "codex", "opencode"])
def test_every_setting_can_be_pasted_whatever_the_name(harness):
    levers = load_profiles()[harness].levers
    parse = tomllib.loads if levers.file.endswith(".toml") else json.loads
    odd = 'a "b" \\ $tokens'
    for lever in filter(None, (levers.servers_off, levers.tools_off, levers.skills_off)):
        assert json.dumps(odd) in json.dumps(parse(lever.text([odd, "other"])))
    for lever in (levers.compaction, *levers.caps):
        assert "1234" in json.dumps(parse(fill(lever.setting, tokens=1234, characters=1234, model=odd)))
