"""Planted causes in every protocol, against the scripted cache."""

import copy
import time

import pytest

from gateway import wire
from gateway.lab.cache import PrefixCache
from gateway.lab.client import ask as converse
from gateway.lab.demo import MODELS
from gateway.lab.model import ScriptedModel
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
