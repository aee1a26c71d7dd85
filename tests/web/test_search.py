"""Search finds text as it is shown, and forgets what is pruned."""

import html
import random
import re
import sqlite3
from contextlib import closing

import pytest
from playwright.async_api import expect

from gateway.lab.client import ask as converse
from gateway.lab.model import ScriptedModel
from gateway.lab.script import in_order
from gateway.record import recorder
from gateway.store import search, search_index
from gateway.store.database import insert, open_store
from gateway.store.words import Needle
from gateway.web.worker import answer as draw
from gateway.wire import PROTOCOLS
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.view import ToolCall
from tests.release.released import run, unpack
from tests.support import MESSAGES, answer, ask, until

TRACEBACK = """Traceback (most recent call last):
  File "C:\\shop\\basket.py", line 7, in total
    return price / count
ZeroDivisionError: division by zero"""
COMMAND = 'grep "foo bar" notes.txt'


def hits(db, text):
    return [(hit.call, hit.place) for match in search.search(db, text).sessions for hit in match.hits]


def labels(db, text):
    return [match.session.label for match in search.search(db, text).sessions]


def drawn(home, path, **query):
    status, _, page = draw(home, {"method": "GET", "path": path, "query": list(query.items())})
    assert status == 200, page
    return page


async def say(running, **texts):
    recorded = running.gateway.recorder.recorded
    for label, text in texts.items():
        await running.send(f"/s/{label}{MESSAGES}", ask(text))
    await running.calls(recorded + len(texts))


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_text_is_found_as_shown_in_every_protocol(gateway, protocol):
    script = in_order(ToolCall("", "bash", {"command": COMMAND}), "Größe: 买牛奶吧 ✅")
    async with ScriptedModel(script) as model:
        running = await gateway(model.url)
        tools = [Tool("bash", "Runs things.")]
        talk = Conversation(PROTOCOLS[protocol].example_model, "Be brief.", tools, [User("Mend the basket.")], 99)
        reply = await converse(running.http, running.url, protocol, talk)
        talk.turns += [Assistant(reply.items), Result(reply.tool_calls[0], TRACEBACK)]
        await converse(running.http, running.url, protocol, talk)
        await running.calls(2)
    db = running.db
    assert hits(db, COMMAND) == [(1, "reply")]
    for pasted in (TRACEBACK, TRACEBACK.replace("\n", " "), TRACEBACK.replace("\n", ""), "zerodiv", "C:\\shop"):
        assert hits(db, pasted) == [(2, "tool_result")], pasted
    for typed in ("GRÖßE", "牛奶", "✅"):
        assert hits(db, typed) == [(2, "reply")]
    assert hits(db, "be brief") == [(1, "system")]
    for absent in ("error", "command", "role", "function", "tool_use", "bar foo", "奶牛", '" OR *', "\0", "\ud800 a"):
        assert hits(db, absent) == [], absent


async def test_errors_names_and_mcp_calls_are_found(gateway, upstream):
    upstream.reply = answer()
    running = await gateway(upstream.url)
    await say(running, nightly="hello")
    await upstream.__aexit__()
    await say(running, offline="anyone?")
    call = (await running.calls())[-1]
    assert hits(running.db, call["error"]) == [(2, "error")]
    assert labels(running.db, call["session"]) == labels(running.db, call["session"][:6]) == ["offline"]
    assert labels(running.db, "NIGHTLY") == ["nightly"]
    row = {"started_at": 1, "server": "s", "tool": "t", "arguments_hash": "", "error": "quota spent"}
    insert(running.db, "mcp_calls", row | {"uid": "a", "session": call["session"], "arguments": '{"k":"a \\"b\\""}'})
    insert(running.db, "mcp_calls", row | {"uid": "b", "arguments": "{}"})
    assert hits(running.db, 'a "b"') == [(None, "mcp_call")]
    owners = [match.session and match.session.id for match in search.search(running.db, "quota spent").sessions]
    assert owners == [call["session"], None]
    assert "MCP calls of no session" in drawn(running.home, "search", q="quota")


async def test_pruned_words_and_secrets_are_not_in_the_file(gateway, upstream, home):
    upstream.reply = answer()
    running = await gateway(upstream.url)
    filler = "lorem ipsum " * 50  # so that the text is compressed, and only the index spells the word
    await say(running, dropped=f"{filler} QWXZJKVBPF sk-ant-api03-{'zq7' * 20}", kept=f"{filler} marmalade")
    assert labels(running.db, "qwxzjkvbpf") == ["dropped"] and not labels(running.db, "zq7zq7")
    await running.stop()

    def stored():
        return b"".join(file.read_bytes() for file in home.glob("gateway.db*"))

    assert b"wxzjkvbpf" in stored()
    run("prune", "--session", "dropped")
    assert b"wxzjkvbpf" not in stored()
    assert not labels(running.db, "qwxzjkvbpf") and labels(running.db, "marmalade") == ["kept"]


async def test_nothing_is_indexed_without_bodies(gateway, upstream):
    upstream.reply = answer("marmalade")
    private = await gateway(upstream.url, bodies=False)
    await say(private, private="marmalade")
    assert not labels(private.db, "marmalade") and not private.db["search_words"].count
    await say(await gateway(upstream.url), open="marmalade")
    assert labels(private.db, "marmalade") == ["open"]


def test_a_released_store_and_text_that_a_later_merge_brings_are_found(home, tmp_path, monkeypatch):
    store = unpack("gateway.db", home)
    with closing(open_store(home)) as db:
        expected = {word: search.matching_sessions(db, word) for word in ("Buy milk", "shred")}
    assert all(matching.ids and matching.complete for matching in expected.values())
    run("export", "-o", tmp_path / "bare.jsonl")
    monkeypatch.setenv("GATEWAY_HOME", str(tmp_path / "other"))
    run("import", tmp_path / "bare.jsonl")
    with closing(open_store(tmp_path / "other")) as db:
        assert not hits(db, "Buy milk")
        run("import", store)
        assert {word: search.matching_sessions(db, word) for word in expected} == expected


@pytest.mark.parametrize("obstacle", ["locked", "read-only"])
async def test_a_store_that_cannot_be_written_answers(gateway, upstream, home, obstacle):
    upstream.reply = answer()
    running = await gateway(upstream.url)
    await say(running, indexed="marmalade one")
    assert labels(running.db, "marmalade")
    await say(running, later="marmalade two", other="jam")
    with closing(sqlite3.connect(home / "gateway.db")) as other:
        if obstacle == "locked":
            other.execute("BEGIN IMMEDIATE")
        else:
            running.db.execute("PRAGMA query_only=ON")
        assert labels(running.db, "marmalade") == ["later", "indexed"]
        assert search_index.backlog(running.db) == 2


async def test_an_idle_recorder_indexes(gateway, upstream, monkeypatch):
    monkeypatch.setattr(recorder, "_IDLE_SECONDS", 0.01)
    upstream.reply = answer()
    running = await gateway(upstream.url)
    await say(running, idle="marmalade")
    await until(lambda: not search_index.backlog(running.db))
    assert running.db["search_words"].count == 2


async def test_pages_hold_each_session_once_and_markup_stays_text(gateway, upstream, home):
    upstream.reply = answer()
    running = await gateway(upstream.url)
    await say(running, **{f"s{number}": f"<b id=x>marmalade {number}" for number in range(23)})
    first = drawn(home, "search", q="<b id=x>marm")
    older = drawn(home, "search", q="<b id=x>marm", start=re.search(r"start=(\d+)", first)[1])
    calls = re.findall(r"call/(\d+)\?find=%3Cb\+id%3Dx%3Emarm#match", html.unescape(first + older))
    assert calls == [str(number) for number in range(23, 0, -1)]
    assert "<b id=x>" not in first and "Search older" not in older


async def test_a_search_goes_on_indexing_and_its_snippet_opens_the_match(served, page, upstream, home, monkeypatch):
    upstream.reply = answer(f"It failed:\n{TRACEBACK}")
    await served.http.post(served.url + MESSAGES, json=ask("Run it."))
    with closing(open_store(home)) as db:
        await until(lambda: db["calls"].count)
        monkeypatch.setattr(search_index, "catch_up", lambda db, seconds: None)
        behind = drawn(home, "search", q=TRACEBACK)
    assert "Still indexing, with 1 call to go" in behind and "Nothing found" not in behind
    await page.goto(served.address)
    await page.goto(f"{served.url}/_gateway/search")
    await page.route("**/search?q=*", lambda route: route.fulfill(body=behind, content_type="text/html"), times=1)
    await page.get_by_label("Text to find").fill(TRACEBACK)
    await page.keyboard.press("Enter")
    await page.locator(".search-result li a").click()
    await expect(page.locator("#match")).to_contain_text("ZeroDivisionError")


def test_a_snippet_marks_any_part_of_a_text():
    chance = random.Random(0)
    for _ in range(500):
        text = "".join(chance.choices(["İ", "ΟΔΟΣ", "ß", "a", "Bc", " ", "\n", "\t ", "牛", "(", "\ud800"], k=80))
        start = chance.randrange(len(text))
        part = " ".join(text[start : start + chance.randrange(1, 40)].split())
        snippet = Needle(part).snippet(text)
        assert Needle(snippet.match).text == Needle(part).text
        assert "".join(snippet).strip("…") in " ".join(text.split())
