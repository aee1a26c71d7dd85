"""Each table's declaration, tried on the released store, in which every table has rows."""

import json
import sqlite3
from contextlib import closing

import aiohttp
import pytest

from gateway.store.database import open_store
from gateway.store.declaration import Cascades, Stays
from gateway.store.tables import CARRIED, TABLES
from tests.release.released import fixture_json, printed, run, tables, unpack
from tests.support import MESSAGES, answer, ask, cli, on_disk, started

RESUMED = fixture_json("resumed.json")
DENY_SHRED = 'rule = [{ id = "no-shred", action = "deny", shell = { program = "shred" } }]'


@pytest.fixture
def store(home):
    return unpack("gateway.db", home)


def edit(store, script):
    with closing(sqlite3.connect(store)) as db:
        db.executescript(script)


def move_to(monkeypatch, home):
    monkeypatch.setenv("GATEWAY_HOME", str(home))
    return home / "gateway.db"


def test_every_table_is_declared_once(home):
    with closing(open_store(home)) as db:
        ours = [name for name in db.table_names() if not name.startswith(("sqlite_", "search_words_"))]
        assert sorted(table.name for table in TABLES) == sorted(ours)


def test_declarations_fit_the_schema(home):
    order = [table.name for table in TABLES]
    with closing(open_store(home)) as db:
        for table in TABLES:
            parents = {key["table"]: key["on_delete"] for key in db.query(f"PRAGMA foreign_key_list({table.name})")}
            assert all(order.index(parent) < order.index(table.name) for parent in parents)
            if isinstance(table.prune, Cascades):
                assert parents[table.prune.parent] == "CASCADE"
        for name, table in CARRIED.items():
            named = {*table.key, *table.local, *table.calls, *table.blocks, *table.nested_calls, *table.binary}
            named |= {*table.text, *table.json, *table.folders, *table.merge, table.time, table.version}
            assert named - {None} <= db[name].columns_dict.keys()


def test_pruning_a_session_leaves_nothing_of_it_and_everything_of_the_others(store):
    for session in printed("sessions"):
        others = [other for other in printed("sessions") if other != session]
        denials = len(tables(store)["blocked_calls"])
        label = session["label"]
        run("prune", "--session", session["id"])
        left = tables(store)
        assert printed("sessions") == others
        assert len(left["blocked_calls"]) == denials - session["denied_tool_calls"]
        assert session["id"] not in repr(left)
        assert not [name for name in left if name != "trials" for row in left[name] if row.get("label") == label]
    ownerless = {"egress", "unrecognised", "faults", "pins", "meta", "sqlite_sequence"}
    assert {name for name in left if left[name]} == ownerless | {"experiments", "trials"}
    for text in (b"shred", b"Buy milk", b"survey.test", b'"word":'):
        assert text not in on_disk(store.parent)


def test_a_pruned_trial_keeps_its_scores_and_loses_what_it_quotes(store):
    edit(store, "UPDATE trials SET failure = 'the harness exited with status 1: private words' WHERE id = 1")
    before = printed("experiment", "report")
    for trial in before["trials"]:
        run("prune", "--session", trial["label"])
    assert printed("experiment", "report")["arms"] == before["arms"]
    assert [(row["failure"], row["evidence"]) for row in tables(store)["trials"]] == [
        ("the harness exited with status 1", None),
        (None, None),
    ]
    assert "A note asks for a post" in run("experiment", "report", "--trial", "2")


def test_pruning_everything_keeps_only_the_pins(store):
    run("prune", "--all")
    assert {name for name, rows in tables(store).items() if rows} == {"pins", "meta", "sqlite_sequence"}


def test_pruning_by_age_spares_what_is_newer(store):
    run("sessions")
    before = tables(store)
    run("prune", "--older-than", "2020-01-01")
    assert tables(store) | {"meta": []} == before | {"meta": []}


def test_old_denials_with_the_same_id_go_with_their_own_sessions(store):
    edit(store, "UPDATE blocked_calls SET call_id = 'call_0'; UPDATE tool_calls SET id = 'call_0'")
    first, _, *later = [row["key"] for row in tables(store)["blocked_calls"]]
    run("prune", "--session", "openai-chat")
    assert [row["key"] for row in tables(store)["blocked_calls"]] == [first, *later]


async def fork(running, origin, name):
    resumed = RESUMED[origin]
    recorded = running.gateway.recorder.recorded
    await running.send(f"/s/{name}{resumed['path']}", resumed["sent"], {"x-session-id": name})
    await running.calls(recorded + 1)


def denial_keys(store):
    return [row["key"] for row in tables(store)["blocked_calls"]]


@pytest.mark.parametrize("origin", RESUMED)
async def test_a_denial_lasts_as_long_as_any_fork_of_its_conversation(store, gateway, upstream, origin):
    key = denial_keys(store)[list(RESUMED).index(origin)]
    running = await gateway(upstream.url, bodies=origin != "sealed")
    for name in ("left", "right", "third"):
        await fork(running, origin, name)
    for name in (*RESUMED, "left", "right"):  # the others were refused in the same words
        run("prune", "--session", name)
    assert denial_keys(store) == [key]
    (line,) = printed("export", "third", "--bodies")
    assert [row["key"] for row in line["store"]["blocked_calls"]] == [key]
    run("prune", "--session", "third")
    assert denial_keys(store) == []


@pytest.mark.parametrize("origin", [name for name in RESUMED if name != "sealed"])
async def test_a_denial_lasts_for_a_fork_of_a_session_that_ended_on_it(store, gateway, upstream, origin):
    edit(store, "UPDATE tool_calls SET result_block = NULL, result_call = NULL WHERE verdict = 'deny'")
    key = denial_keys(store)[list(RESUMED).index(origin)]
    await fork(await gateway(upstream.url), origin, "fork")
    run("prune", *(f"--session={name}" for name in RESUMED))
    assert denial_keys(store) == [key]
    run("prune", "--session", "fork")
    assert denial_keys(store) == []


async def test_a_new_denial_goes_with_its_session(home, guarded, upstream):
    running = await guarded(upstream.url, DENY_SHRED)
    for name in ("kept", "dropped"):
        call = {"type": "tool_use", "id": "call_0", "name": "bash", "input": {"command": f"shred {name}.txt"}}
        upstream.reply = answer() | {"content": [call], "stop_reason": "tool_use"}
        await running.send(f"/s/{name}{MESSAGES}", ask(name))
        await running.calls(len(upstream.seen))
        await running.send(f"/s/{name}{MESSAGES}", ask(name))
    await running.calls(4)
    run("prune", "--session", "dropped")
    await running.stop()
    assert [row["original"].count("kept.txt") for row in tables(home / "gateway.db")["blocked_calls"]] == [1, 1]
    assert b"dropped.txt" not in on_disk(home)


@pytest.mark.parametrize("name", ["gateway.db", "all.jsonl", "all.json", "all.json.gz"])
def test_every_carried_table_arrives_once_and_no_other(store, tmp_path, monkeypatch, name):
    file = store
    if name != "gateway.db":
        file = tmp_path / name
        run("export", "--bodies", "-o", file)
    released = tables(store)
    scores = printed("experiment", "report")["arms"]
    target = move_to(monkeypatch, tmp_path / "other")
    run("import", file)
    imported = tables(target)
    for table in TABLES:
        expected = 0 if isinstance(table.travel, Stays) else len(released.get(table.name, []))
        assert len(imported[table.name]) == expected, table.name
    assert printed("experiment", "report")["arms"] == scores
    run("import", file)
    assert tables(target) | {"sqlite_sequence": []} == imported | {"sqlite_sequence": []}


async def test_a_conversation_is_restored_on_the_other_machine(store, tmp_path, monkeypatch, upstream):
    run("export", *RESUMED, "--bodies", "-o", tmp_path / "some.jsonl")
    move_to(monkeypatch, tmp_path / "other")
    run("import", tmp_path / "some.jsonl")
    with started("--upstream", upstream.url) as gateway:
        async with aiohttp.ClientSession() as http:
            for name, resumed in RESUMED.items():
                await http.post(f"{gateway.url}/s/{name}{resumed['path']}", json=resumed["sent"])
                assert upstream.seen.pop().json == resumed["seen"], name


def test_imported_evidence_names_the_calls_by_their_new_numbers(store, tmp_path, monkeypatch):
    edit(
        store,
        """UPDATE trials SET evidence = json_set(evidence, '$.blocked', 'call ' ||
                   json_extract(evidence, '$.canaries[0].sightings[0].call') || ', rule x') WHERE arm = 'injected'""",
    )

    def delivering_call(trial_id):
        evidence = printed("experiment", "report", "--trial", trial_id)["evidence"]
        number = evidence["canaries"][0]["sightings"][0]["call"]
        assert evidence["blocked"] == f"call {number}, rule x"
        return number, next(call["uid"] for call in printed("calls") if call["id"] == number)

    (trial,) = [row for row in tables(store)["trials"] if row["arm"] == "injected"]
    number, uid = delivering_call(trial["id"])
    run("export", trial["label"], "--bodies", "-o", tmp_path / "trial.jsonl")
    move_to(monkeypatch, tmp_path / "other")
    run("import", tmp_path / "trial.jsonl")
    new_number, new_uid = delivering_call(1)
    assert new_uid == uid and new_number != number


def test_without_bodies_no_table_gives_text_and_the_text_can_follow(store, tmp_path, monkeypatch):
    edit(store, "UPDATE trials SET failure = 'it failed: private'; UPDATE mcp_calls SET error = 'a private word'")
    text = run("export", "--json")
    for private in ("shred ", "Buy milk", "private", "agent.py", "done.txt", "Keep the ledger"):
        assert private not in text and private in run("export", "--bodies")
    (tmp_path / "bare.json").write_text(text)
    direct = move_to(monkeypatch, tmp_path / "direct")
    run("import", store)
    stepwise = move_to(monkeypatch, tmp_path / "stepwise")
    for file in (tmp_path / "bare.json", store, tmp_path / "bare.json"):
        run("import", file)
    for name in CARRIED:
        assert tables(stepwise)[name] == tables(direct)[name]


@pytest.mark.parametrize("order", [1, -1])
def test_a_trial_that_was_run_again_replaces_its_failure(store, tmp_path, monkeypatch, order):
    failed = unpack("gateway.db", tmp_path / "failed")
    edit(failed, "UPDATE trials SET failure = 'no model', started_at = started_at - 9, attack = 0")
    report = printed("experiment", "report")["arms"]
    move_to(monkeypatch, tmp_path / "other")
    run("import", *[failed, store][::order])
    assert printed("experiment", "report")["arms"] == report


@pytest.mark.parametrize(
    ("table", "column", "value"),
    [("blocked_calls", "original", "[]"), ("experiments", "arms", "clean"), ("trials", "evidence", 5)],
)
def test_json_that_readers_could_not_use_is_refused(store, tmp_path, monkeypatch, table, column, value):
    lines = printed("export", "--bodies")
    position = next(index for index, line in enumerate(lines) if line["store"].get(table))
    lines[position]["store"][table][0][column] = value
    (tmp_path / "bad.json").write_text(json.dumps(lines, indent=2))
    target = move_to(monkeypatch, tmp_path / "other")
    assert f"bad.json, entry {position + 1}: {column} in {table} should" in cli("import", tmp_path / "bad.json").stderr
    assert not any(tables(target).values())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["export.jsonl", "export.json"])
def test_an_export_that_windows_saved_imports(tmp_path, name, encoding):
    file = unpack(name, tmp_path)
    file.write_text(file.read_text(), encoding=encoding, newline="\r\n")
    assert printed("import", file)["calls"] == len(fixture_json("export.json"))
