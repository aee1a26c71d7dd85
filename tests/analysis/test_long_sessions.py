"""Reading a session back costs what its calls added, and gives what reading each call whole would give."""

import asyncio
import random
import sys
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from gateway.analysis import bill, policy_replay
from gateway.analysis.detail import context_parts
from gateway.analysis.items import Itemiser
from gateway.analysis.replayed_history import ReplayedHistory
from gateway.analysis.report import session_report
from gateway.analysis.whatif import WhatIf
from gateway.cli.policy import _load, _situation
from gateway.guard import stored_history
from gateway.guard.history import History
from gateway.harnesses.profile import load_profiles
from gateway.lab.client import ask
from gateway.lab.model import ScriptedModel
from gateway.meter.parts import add_up
from gateway.store import contents, queries
from gateway.store.database import open_store
from gateway.store.edits import refused_ids
from gateway.store.merge import merge
from gateway.store.portable import Exporter
from gateway.web import call_rows, worker
from gateway.web.pages import session as session_page
from gateway.wire import PROTOCOLS
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.view import ToolCall
from tests.support import Running

MODEL = "claude-sonnet-4-5"
TOOLS = [Tool(name, "Does a thing well. " * 90) for name in ("send_email", "draw", "write")]
SIZES = (8, 40, 96)
PROFILES = load_profiles()


def mailer(prompt):
    return ToolCall("", "send_email", {"to": f"reader{prompt.step}@example.org"})


async def converse(send, talk, steps, change):
    for step in range(steps):
        await change(talk, step)
        reply = await send(talk)
        text = "Sent." if step % 3 else f"Message {step} was queued. " * (1 + step % 7)
        talk.turns += [Assistant(reply.items), Result(reply.tool_calls[0], text)]


async def new_system_prompt(talk, step):
    talk.system = f"Be careful. It is minute {step // 4}."


def upheavals(send):
    chance = random.Random(0)

    async def change(talk, step):
        match step % 9:
            case 1 | 2:
                talk.system += " Noted."
            case 3:
                talk.turns.append(User("Go on."))
            case 4:
                task = Conversation(MODEL, "You help.", TOOLS[:2], [User(f"Part {step}.")], 99)
                await converse(send, task, 3, new_system_prompt)
            case 5:
                talk.tools = chance.sample(TOOLS, 2)
            case 7 if step < 9:
                talk.turns[2] = Result(talk.turns[2].call, "Cleared.")
            case 7:
                talk.turns = [talk.turns[0], User("The summary so far.")]

    return change


async def record(home, protocols, steps, changes):
    async with ScriptedModel(mailer, count=lambda text: len(text) // 4) as model, Running(home, [model.url]) as running:
        for protocol in protocols:
            send = partial(ask, running.http, f"{running.url}/s/{protocol}", protocol)
            talk = Conversation(MODEL, "Be careful.", TOOLS, [User("Mail the readers.")], 99)
            await converse(send, talk, steps, changes(send))
        await running.calls(len(model.requests))


@pytest.fixture(scope="module")
def growing(tmp_path_factory):
    homes = [tmp_path_factory.mktemp("growing") for _ in SIZES]
    for home, size in zip(homes, SIZES, strict=True):
        asyncio.run(record(home, ["anthropic"], size, lambda send: new_system_prompt))
    return homes


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    """With sub-agents, changes of the preamble, an edit of the history and a compaction."""
    home = tmp_path_factory.mktemp("eventful")
    asyncio.run(record(home, PROTOCOLS, 20, upheavals))
    with closing(open_store(home)) as db:
        yield db


def lines_run(work):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return count


def report(db, home, folder):
    session_report(db, queries.find_sessions(db, "last"), WhatIf(without_tools=["draw"], no_cache_breaks=True))


def page(db, home, folder):
    session_page.exported(db, queries.find_sessions(db, "last"), bodies=True)


def export(db, home, folder):
    list(Exporter(db, bodies=True).lines())


def import_(db, home, folder):
    with closing(open_store(folder)) as target:
        merge(target, [home])


def replayed_history(db, home, folder):
    calls = queries.calls(db)
    history = ReplayedHistory(db, PROFILES, calls)
    for call in calls:
        history.new_opening(call)
        history.at(call)


@pytest.mark.parametrize("work", [report, page, export, import_, replayed_history])
def test_a_late_call_takes_no_more_work_than_an_early_one(growing, tmp_path, work):
    counts = []
    for number, home in enumerate([growing[0], *growing]):  # the first fills the caches
        with closing(open_store(home)) as db:
            counts.append(lines_run(partial(work, db, home, tmp_path / str(number))))
    early = (counts[2] - counts[1]) / (SIZES[1] - SIZES[0])
    late = (counts[3] - counts[2]) / (SIZES[2] - SIZES[1])
    assert late < 1.1 * early


def test_a_policy_replay_reads_two_whole_requests_of_a_growing_thread(growing, monkeypatch):
    rebuilt = []
    original = contents.rebuilt
    monkeypatch.setattr(contents, "rebuilt", lambda db, call: rebuilt.append(call.call) or original(db, call))
    with closing(open_store(growing[1])) as db:
        result = policy_replay.replay(db, _load(("builtin:strict",)), _situation("."), None, PROFILES, False)
    assert result["judged"] == SIZES[1]
    assert rebuilt == [1, SIZES[1]]


@pytest.mark.parametrize("protocol", list(PROTOCOLS))
def test_a_replayed_history_is_that_of_reading_every_request(eventful, protocol):
    for session in queries.find_sessions(eventful, protocol):
        calls = queries.calls(eventful, [session])
        replayed = ReplayedHistory(eventful, PROFILES, calls)
        whole = History(partial(refused_ids, eventful))
        for call in calls:
            stored_history.add_call(whole, eventful, PROFILES, call)
            assert list(replayed.at(call)) == list(whole.passages)


def test_items_are_charged_as_if_every_call_were_priced_piece_by_piece(eventful):
    calls = queries.calls(eventful, queries.find_sessions(eventful, "anthropic"))
    assert any(call["cache_break"] for call in calls) and any(call["cache_read_tokens"] for call in calls)
    costs, carried, carriers = Counter(), Counter(), Counter()
    for call in calls:
        blocks = contents.blocks_of(eventful, call["id"])
        local = add_up(blocks)
        overhead = call["counted_tokens"] - sum(local.values())
        local["tools"] += overhead
        pieces = [(None, "tools", overhead)]
        pieces += [(block, segment.part, segment.tokens) for block in blocks for segment in block.segments]
        sizes = [tokens * context_parts(call)[part] / local[part] for _, part, tokens in pieces]
        names = [block and (block.label if block.kind == "tool" else block.hash) for block, _, _ in pieces]
        for name, size, cost in zip(names, sizes, bill.price_in_order(call, sizes), strict=True):
            carried[name] += size
            costs[name] += cost
        carriers.update(set(names))

    itemiser = Itemiser(eventful, calls, "USD")
    items = {item.name: item for item in itemiser.of_kind("tool")}
    items |= {itemiser.blocks[item.block].hash: item for item in itemiser.of_kind("result")}
    assert len(items) > 8
    for name, item in items.items():
        assert (item.cost, item.carried, item.calls) == pytest.approx((costs[name], carried[name], carriers[name]))


def test_a_calls_page_leaves_out_old_history_unless_it_is_asked_for(growing, monkeypatch):
    monkeypatch.setattr(call_rows, "_ROWS_OF_HISTORY", 10)

    def drawn(**query):
        asked = {"method": "GET", "path": f"call/{SIZES[1]}", "query": list(query.items()), "owner": True}
        return worker.answer(Path(growing[1]), asked)[2]

    assert "Message 36 was" in drawn() and "see them all" in drawn()
    assert "Message 3 was" not in drawn()
    assert "Message 3 was" in drawn(rows="all") and "see them all" not in drawn(rows="all")
    assert '<mark id="match">Message 3 was</mark>' in drawn(find="Message 3 was")
