import asyncio
import random
import sqlite3
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.base.errors import UserError
from gateway.store import contents, packing, prune, queries
from gateway.store.database import open_store, scalar
from tests.support import MESSAGES, answer, ask, on_disk


def turns(count, name="s"):
    """A growing session whose first block changes on every call and whose cache mark moves."""
    chance, messages = random.Random(name), []
    for turn in range(count):
        text = chance.randbytes(500).hex()
        marked = {"role": "user", "content": [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]}
        yield ask(
            system=f"stamp {turn}", messages=[*messages, marked], metadata={"user_id": f'{{"session_id":"{name}"}}'}
        )
        messages += [{"role": "user", "content": text}, {"role": "assistant", "content": f"reply {turn}"}]


async def test_each_block_is_stored_once_and_every_request_comes_back(gateway, upstream):
    running = await gateway(upstream.url)
    requests = list(turns(130))
    for request in requests:
        await running.send(MESSAGES, request)
    calls = await running.calls(130)
    assert [contents.request_of(running.db, call["id"]) for call in calls] == requests
    assert scalar(running.db, "SELECT count(*) FROM blocks") == 130 + 130 + 129
    assert scalar(running.db, "SELECT sum(length(blocks) + length(frame)) FROM contents") < 130 * 250


@given(st.lists(st.integers(1, 6)), st.lists(st.integers(1, 6)))
def test_a_difference_expands_to_its_list(ids, base):
    assert packing.expand(packing.difference(ids, base), base) == ids


async def test_keys_in_bodies_are_redacted_and_files_are_private(gateway, upstream):
    key = "sk-ant-api03-" + "Zq7" * 20
    upstream.reply = answer() | {
        "content": [{"type": "tool_use", "id": "t", "name": "run", "input": {"a": "x " * 70 + key}}]
    }
    running = await gateway(upstream.url)
    await running.send(f"/s/{key}{MESSAGES}", ask(f"env:\n{key}", metadata={"k": key}))
    call = await running.last()
    assert key.encode() in upstream.seen[0].body and b"sk-ant" not in on_disk(running.home)
    assert contents.request_of(running.db, call["id"]) == ask("env:\n[redacted]", metadata={"k": "[redacted]"})
    assert not [path for path in (running.home, *running.home.iterdir()) if stat.S_IMODE(path.stat().st_mode) & 0o77]


async def test_no_bodies_keeps_counts_only_until_bodies_are_kept_again(gateway, upstream):
    upstream.reply = answer("private reply")
    running = await gateway(upstream.url, bodies=False)
    await running.send(MESSAGES, ask("private prompt"))
    call = await running.last()
    assert call["parts"]["user"] == 20 and b"private" not in on_disk(running.home)
    keeping = await gateway(upstream.url)
    await keeping.send(MESSAGES, ask("private prompt"))
    assert contents.request_of(keeping.db, (await keeping.last())["id"]) == ask("private prompt")
    assert contents.request_of(keeping.db, call["id"]) is None


async def test_two_gateways_share_a_store_and_a_session_while_it_is_pruned(gateway, upstream):
    pair = [await gateway(upstream.url), await gateway(upstream.url)]
    kept, dropped = list(turns(12, "kept")), list(turns(12, "dropped"))
    for turn in range(12):
        await asyncio.gather(
            pair[turn % 2].send(MESSAGES, kept[turn]), pair[1 - turn % 2].send(MESSAGES, dropped[turn])
        )
        for one in pair:
            await one.calls()
        if turn == 7:
            before = scalar(pair[0].db, "SELECT count(*) FROM blocks")
            assert prune.prune(pair[0].db, queries.find_sessions(pair[0].db, "dropped"))["calls"] == 8
            assert scalar(pair[0].db, "SELECT count(*) FROM blocks") == before - 8
    db = pair[0].db
    for name, requests in (("kept", kept), ("dropped", dropped[8:])):
        calls = queries.calls(db, queries.find_sessions(db, name))
        assert [contents.request_of(db, call["id"]) for call in calls] == requests


async def test_a_locked_store_delays_the_record_and_not_the_call(gateway, upstream):
    running = await gateway(upstream.url)
    running.db.execute("BEGIN IMMEDIATE")
    assert (await running.send(MESSAGES, ask())).status == 200
    assert running.gateway.recorder.recorded == 0
    running.db.execute("COMMIT")
    assert len(await running.calls(1)) == 1


def test_a_newer_store_is_refused_untouched(home):
    home.mkdir()
    with sqlite3.connect(home / "gateway.db") as db:
        db.execute("PRAGMA user_version=999")
    before = (home / "gateway.db").read_bytes()
    with pytest.raises(UserError, match="newer gateway"):
        open_store(home)
    assert (home / "gateway.db").read_bytes() == before
