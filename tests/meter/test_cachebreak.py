"""Planted causes in every protocol, against the scripted cache."""

import copy
import time

import pytest

from gateway import wire
from gateway.lab.cache import PrefixCache
from gateway.lab.client import ask as converse
from gateway.lab.demo import MODELS
from gateway.lab.model import ScriptedModel
from gateway.meter import cachebreak
from gateway.meter.parts import Counted, Segment
from gateway.proxy import server
from gateway.record.exchange import Exchange
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.view import ToolCall
from tests.support import MESSAGES, answer, ask

MARK = {"cache_control": {"type": "ephemeral"}}


def prose(name, count=1200):
    return f"{name}:" + " word" * count


class Session:
    def __init__(self, running, model, protocol):
        self.running, self.model, self.protocol = running, model, protocol
        tools = [Tool(name, prose(name, 500)) for name in ("alpha", "beta", "gamma")]
        self.talk = Conversation(MODELS[protocol], prose("Today is Monday"), tools, [User("Do the long task.")], 999)

    async def step(self):
        reply = await converse(self.running.http, self.running.url, self.protocol, self.talk)
        result = Result(reply.tool_calls[0], prose(f"result {len(self.talk.turns)}", 800))
        self.talk.turns += [Assistant(reply.items), result]
        return await self.running.last()


@pytest.fixture(params=wire.PROTOCOLS)
async def session(request, gateway, monkeypatch):
    """Three calls in. `skip` moves the gateway's clock and the cache's."""
    ahead = [0]

    def clock():
        return time.time() + ahead[0]

    monkeypatch.setattr(server, "Exchange", lambda *values: Exchange(*values, started_at=clock()))
    cache = PrefixCache(clock=clock)
    async with ScriptedModel(lambda prompt: ToolCall("", "alpha", {"n": prompt.step}), cache=cache) as model:
        found = Session(await gateway(model.url), model, request.param)
        found.skip, found.cache = lambda seconds: ahead.__setitem__(0, ahead[0] + seconds), cache
        assert [(await found.step())["cache_break"] for _ in range(3)] == [None] * 3
        yield found


def change_system(session):
    session.talk.system = session.talk.system.replace("Monday", "Tuesday")


def change_tool(session):
    session.talk.tools[1].description += " Now with more."


def edit_result(session):
    session.talk.turns[2].text += " (edited)"


def change_model(session):
    session.talk.model += "-latest"


PLANTS = [
    (change_system, "system", "system text at ", "+ Today is Tuesday"),
    (change_tool, "tools", "tool beta at ", "Now with more"),
    (lambda session: session.talk.tools.append(Tool("delta", "New.")), "tools", "tool delta at ", "New."),
    (lambda session: session.talk.tools.pop(1), "tools", "tool beta at ", "- "),
    (lambda session: session.talk.tools.reverse(), "tools", "moved ahead of alpha", None),
    (edit_result, "history", "the result of alpha at ", "(edited)"),
    (change_model, "model", "-latest", None),
    (lambda session: session.skip(700), "expired", "12 min since", None),
    (lambda session: session.cache.evict(), "unexplained", "repeats the previous", None),
]


@pytest.mark.parametrize(("plant", "cause", "place", "diff"), PLANTS)
async def test_each_planted_cause_is_found_with_its_place(session, plant, cause, place, diff):
    before = session.model.calls[-1].reply.usage.input
    plant(session)
    call = await session.step()
    found = call["cache_break"]
    assert found["cause"] == cause and place in found["where"], found
    assert diff in found["diff"] if diff else found["diff"] is None
    dropped = 540 if "removed" in found["where"] else 0
    assert found["tokens"] == pytest.approx(before - dropped - call["cache_read_tokens"], rel=0.03)
    if call["rates"]:
        fresh, read, write = call["rates"][:3]
        paid = write if call["cache_write_tokens"] else fresh
        assert found["cost_usd"] == pytest.approx(found["tokens"] * (paid - read) / 1e6)
    assert (await session.step())["cache_break"] is None


async def test_a_side_call_a_fork_and_a_restart_are_no_break(session, gateway):
    title = Conversation(session.talk.model, prose("Name it"), [], [User("Name: Do the long task.")], 99)
    await converse(session.running.http, session.running.url, session.protocol, title)
    kept = copy.deepcopy(session.talk)
    session.talk.turns.append(User(prose("Suggest the next prompt", 2000)))
    await session.step()
    await session.running.stop()
    session.talk, session.running = kept, await gateway(session.model.url)
    await session.step()
    calls = await session.running.calls()
    assert len({call["session"] for call in calls}) == 1 and not any(call["cache_break"] for call in calls)


@pytest.fixture
def pair(gateway, upstream):
    """Two Messages calls; the first writes 5,000 tokens and the second reads `read` of them."""

    async def send(first, second, read=0, name="", **reply):
        running = await gateway(f"{name}={upstream.url}" if name else upstream.url)
        for body, cached in ((first, 0), (second, read)):
            usage = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": 5000 - cached}
            upstream.reply = answer(**usage) | reply
            await running.send(MESSAGES, body, {"x-session-id": "s"})
        return (await running.calls(2))[-1]["cache_break"]

    return send


def marked(text, **more):
    return ask([{"type": "text", "text": text, **MARK}], **more)


@pytest.mark.parametrize(("name", "cause"), [("anthropic", "unexplained"), ("", "system")])
async def test_the_billing_header_is_blamed_only_away_from_anthropic(pair, upstream, name, cause):
    first, second = (marked(prose("task"), system=f"x-anthropic-billing-header: cch={value};") for value in "ab")
    found = await pair(first, second, name=name)
    assert [seen.json for seen in upstream.seen] == [first, second]
    assert found["cause"] == cause and ("billing header" in found["where"]) == (cause == "system")


@pytest.mark.parametrize("read", [0, 5000])
async def test_a_list_turned_string_is_named_only_when_the_cache_missed(pair, read):
    found = await pair(marked(prose("task")), ask(prose("task"), **MARK), read)
    assert (
        found is None
        if read
        else found["where"].startswith("messages[0].content changed shape from a list to a string")
    )


async def test_settings_marks_and_the_providers_own_diagnosis(pair):
    diagnosis = {"type": "messages_changed", "cache_missed_input_tokens": 5000}
    changed = marked(prose("task"), thinking={"type": "adaptive"})
    found = await pair(marked(prose("task")), changed, diagnostics={"cache_miss_reason": diagnosis})
    assert (found["cause"], found["diagnosis"]) == ("settings", diagnosis) and "thinking changed" in found["where"]
    found = await pair(changed, ask([{"type": "text", "text": prose("task")}], thinking={"type": "adaptive"}))
    assert (found["cause"], found["where"]) == ("settings", "the request has no cache mark")


async def test_a_change_of_effort_is_named(pair):
    first, second = (marked(prose("task"), output_config={"effort": effort}) for effort in ("high", "low"))
    found = await pair(first, second)
    assert (found["cause"], found["where"]) == ("settings", 'output_config.effort changed from "high" to "low"')


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/chat/completions"])
async def test_a_change_of_tier_is_named(gateway, path):
    key = "input" if "responses" in path else "messages"
    async with ScriptedModel() as model:
        running = await gateway(model.url)
        for tier in ("default", "priority"):
            body = {"model": "gpt-5.5", key: [{"role": "user", "content": prose("task", 3000)}], "service_tier": tier}
            await running.send(path, body, {"x-session-id": "s"})
        found = (await running.calls(2))[-1]["cache_break"]
    assert (found["cause"], found["where"]) == ("settings", 'service_tier changed from "default" to "priority"')


async def test_the_providers_edit_of_the_context_is_named(pair):
    edits = {"applied_edits": [{"type": "clear_tool_uses_20250919", "cleared_tool_uses": 8}]}
    found = await pair(marked(prose("task")), marked(prose("task")), context_management=edits)
    assert found["cause"] == "context_edit" and "clear_tool_uses" in found["where"]


def counted(kind, name, label=""):
    return Counted(name.encode(), kind, label, "", (Segment("user", "", "", 1000),))


def prompt(blocks, at=0, model="m", ttl=None, written=None, read=0, **more):
    return cachebreak.CachedPrompt(at, model, "", 1000 * len(blocks), read, written, ttl, blocks, **more)


OPENING = [counted("system", "rules"), counted("user", "task")]


@pytest.mark.parametrize(
    ("kinds", "looks_back", "cause"),
    [
        (["tool_call"] * 12 + ["tool_result"] * 12, True, "unexplained"),
        (["tool_call", "tool_result"] * 10, True, "unexplained"),
        (["tool_call", "tool_result"] * 12, True, "settings"),
        (["tool_call", "tool_result"] * 12, False, "unexplained"),
    ],
)
def test_the_lookback_is_blamed_only_where_it_ran_out(kinds, looks_back, cause):
    blocks = OPENING + [counted(kind, str(position)) for position, kind in enumerate(kinds)]
    previous = prompt(OPENING, ttl=300, written=2000, marks=[1])
    current = prompt(blocks, ttl=300, written=2000, marks=[len(blocks) - 1], looks_back=looks_back)
    assert cachebreak.find(previous, current).cause == cause


@pytest.mark.parametrize(
    ("model", "minutes", "cause"),
    [
        ("gpt-5.5", 10, "expired"),
        ("gpt-35-turbo", 10, "expired"),
        ("gpt-5.6", 10, "unexplained"),
        ("openai/gpt-6-astra", 29, "unexplained"),
        ("gpt-5.6", 31, "expired"),
    ],
)
def test_an_automatic_cache_lasts_as_long_as_its_model_keeps_it(model, minutes, cause):
    assert cachebreak.find(prompt(OPENING, 0, model), prompt(OPENING, minutes * 60, model)).cause == cause


@pytest.mark.parametrize(("read", "cause"), [(0, "expired"), (2000, "history")])
def test_after_a_pause_an_edit_is_blamed_only_if_the_cache_was_read_up_to_it(read, cause):
    previous = prompt([*OPENING, counted("tool_result", "old")])
    current = prompt([*OPENING, counted("tool_result", "new")], at=86_400, read=read)
    assert cachebreak.find(previous, current).cause == cause


@pytest.mark.parametrize(("held_thoughts", "sent_thoughts"), [(0, 0), (0, 1), (1, 1), (1, 3)])
def test_held_history_that_is_sent_again_has_not_changed(held_thoughts, sent_thoughts):
    def history(form, thoughts, result_label):
        reasoning = [counted("reasoning", f"{form} {number}") for number in range(thoughts)]
        return [*OPENING, *reasoning, counted("tool_call", form, "run"), counted("tool_result", form, result_label)]

    previous = prompt(history("held", held_thoughts, ""), chained=True)
    current = prompt(history("sent", sent_thoughts, "run"))
    assert cachebreak.comparable(previous, current).blocks == current.blocks
