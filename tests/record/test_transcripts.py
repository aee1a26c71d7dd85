"""Importing transcripts. tests/harnesses/real/test_history.py holds each format against its real harness."""

import json
import random
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from gateway.cli import main
from gateway.harnesses.history import message_tables
from gateway.harnesses.history.events import Skipped
from gateway.meter.threads import Client, Thread
from gateway.store import batches, twins
from gateway.store.database import open_store, rows
from gateway.store.merge import merge
from gateway.store.writer import Entry, Writer

REAL = Path(__file__).parents[3] / "shared" / "data" / "claude-code-history.tar.gz"
KEY = "sk-ant-" + "a1B2c3D4" * 4


@pytest.fixture
def gateway(tmp_path):
    def run(*arguments, home="store"):
        env = {"GATEWAY_HOME": str(tmp_path / home), "HOME": str(tmp_path), "GATEWAY_USER": "tester"}
        env |= dict.fromkeys(["CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_DATA_HOME"])
        result = CliRunner().invoke(main, [*map(str, arguments), "--json"], env=env, catch_exceptions=False)
        assert result.stdout, result.output
        return json.loads(result.stdout)

    return run


def line(kind, minute, session="s1", **fields):
    common = {"sessionId": session, "cwd": "/srv/shop", "gitBranch": "cart", "parentUuid": None}
    return {"type": kind, "timestamp": f"2026-03-01T10:{minute:02}:00Z", **common, **fields}


def user(minute, content, **fields):
    return line("user", minute, message={"role": "user", "content": content}, **fields)


def reply(minute, part, read, written, output=20, **fields):
    usage = {"input_tokens": 2, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    message = {"id": f"msg_{minute}", "model": "claude-sonnet-4-5", "content": [part]}
    return line("assistant", minute, message=message | {"usage": usage | {"output_tokens": output}}, **fields)


def text(words):
    return {"type": "text", "text": words}


def session(name="s1"):
    command = {"type": "tool_use", "id": "toolu_0123456789", "name": "Bash", "input": {"command": "git push --force"}}
    result = {"type": "tool_result", "tool_use_id": command["id"], "content": f"{KEY} " + "word " * 2000}
    return [
        user(0, "Mend the basket", session=name),
        reply(1, text("Looking."), 0, 10_000, output=1, session=name),
        reply(1, command, 0, 10_000, session=name),
        user(2, [result], session=name),
        reply(3, text("Done."), 10_000, 3000, session=name),
        user(30, "Thanks", session=name),
        reply(31, text("Welcome."), 0, 13_010, session=name),
    ]


def save(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in lines))
    return path


def stored(tmp_path, sql, home="store"):
    with closing(open_store(tmp_path / home)) as db:
        return rows(db, sql)


@pytest.mark.skipif(not REAL.exists(), reason=f"the real transcripts are not at {REAL}")
def test_real_transcripts_import_to_their_totals(gateway, tmp_path):
    with tarfile.open(REAL) as archive:
        archive.extractall(tmp_path / ".claude", filter="data")
    result = gateway("import", "--history")
    assert (result["calls"], result["sessions"], result["skipped_lines"]) == (312, 3, 0)
    calls = stored(tmp_path, "SELECT * FROM calls")
    totals = [
        sum(call[f"{name}_tokens"] for call in calls) for name in ("input", "cache_write", "cache_read", "output")
    ]
    assert totals == [485 + 971_308 + 27_448_318, 971_308, 27_448_318, 68_019]
    kinds = [thread["kind"] for thread in stored(tmp_path, "SELECT kind FROM threads ORDER BY kind")]
    assert kinds == ["main"] * 3 + ["side"] * 2 + ["subagent"] * 2


def test_a_session_has_its_parts_its_cache_break_and_its_owner(gateway, tmp_path):
    gateway("import", save(tmp_path / "s1.jsonl", session()))
    first, second, third = gateway("calls")
    assert (first["output_tokens"], first["preamble_tokens"], first["unseen_parts"]) == (20, None, ["system", "tools"])
    assert second["parts"]["unseen"] == pytest.approx(first["parts"]["unseen"], abs=5)
    assert second["parts"]["tool_results"] == pytest.approx(3000, abs=40)
    assert (third["cache_break"]["cause"], third["cache_break"]["previous_call"]) == ("expired", second["id"])
    assert gateway("report", first["session"])["total"]["unseen_preambles"] == 3
    owner = stored(tmp_path, "SELECT project, branch, user, title FROM sessions")
    assert owner == [{"project": "shop", "branch": "cart", "user": "tester", "title": "Mend the basket"}]
    (match,) = gateway("policy", "replay", "--policy", "builtin:default")["matches"]
    assert (match["tool"], match["workspace"]) == ("Bash", "/srv/shop")


def test_a_break_that_a_transcript_cannot_explain_advises_recording(gateway, tmp_path):
    lines = [*session()[:5], user(4, "Thanks"), reply(5, text("Welcome."), 0, 13_010)]
    gateway("import", save(tmp_path / "s1.jsonl", lines))
    (finding,) = [finding for finding in gateway("report")["findings"] if finding["kind"] == "cache_break"]
    assert "unexplained" in finding["title"] and finding["saving"] is None
    assert "`gateway run`" in finding["action"] and "router" not in finding["action"]


def test_the_note_that_a_tool_started_is_not_reported_as_skipped(gateway, tmp_path):
    started = {"type": "call-started", "sessionId": "s1", "name": "Bash"}
    result = gateway("import", save(tmp_path / "s1.jsonl", [*session(), started]))
    assert (result["calls"], result["skipped_lines"]) == (3, 0)


def test_counts_written_as_text_are_skipped_and_not_priced_at_zero(gateway, tmp_path):
    result = gateway("import", save(tmp_path / "s1.jsonl", [*session(), reply(32, text("More."), "13010", 5)]))
    assert (result["calls"], result["skipped_lines"]) == (3, 1)


def test_a_file_imported_as_it_grows_gives_what_the_whole_file_does(gateway, tmp_path):
    path = save(tmp_path / "s1.jsonl", session())
    whole = path.read_bytes()
    gateway("import", path, home="whole")
    for end in [*range(400, 2000, 450), len(whole) - 30, len(whole)]:
        path.write_bytes(whole[:end])
        assert gateway("import", path)["skipped_lines"] == (end != len(whole))
    for sql in ("SELECT * FROM calls", "SELECT * FROM tool_calls", "SELECT * FROM contents"):
        assert stored(tmp_path, sql) == stored(tmp_path, sql, "whole")
    assert gateway("import", path)["unchanged"] == 1


def test_a_fork_adds_only_its_own_calls(gateway, tmp_path):
    gateway("import", save(tmp_path / "s1.jsonl", session()))
    fork = [*session("s2"), user(32, "More", session="s2"), reply(33, text("Yes."), 13_010, 9, session="s2")]
    result = gateway("import", save(tmp_path / "s2.jsonl", fork))
    assert (result["calls"], result["already_present"]) == (1, 3)
    assert gateway("calls")[-1]["parts"]["tool_results"] > 2500


@pytest.mark.parametrize(
    "middle",
    [
        [line("system", 4, subtype="compact_boundary"), user(4, "A summary")],
        [user(4, "Try another way", parentUuid="start")],
    ],
    ids=["compaction", "rewind"],
)
def test_what_left_the_conversation_is_not_counted_on(gateway, tmp_path, middle):
    lines = [user(0, "Mend the basket", parentUuid="start"), *session()[1:5], *middle, reply(5, text("Ok."), 0, 10_000)]
    gateway("import", save(tmp_path / "s1.jsonl", lines))
    last = gateway("calls")[-1]
    assert (last["parts"]["tool_results"], last["cache_break"]) == (0, None)


@pytest.mark.parametrize("options", [[], ["--no-bodies"]])
def test_keys_and_unwanted_text_stay_off_the_disk(gateway, tmp_path, options):
    lines = [user(0, f"Use {KEY} for the basket"), reply(1, text(KEY), 0, 10_000)]
    gateway("import", *options, save(tmp_path / "s1.jsonl", lines))
    disk = b"".join(file.read_bytes() for file in (tmp_path / "store").glob("gateway.db*"))
    assert KEY.encode() not in disk
    assert (b"basket" in disk) == (not options)


def test_a_call_recorded_after_its_import_takes_its_place(gateway, tmp_path):
    gateway("import", save(tmp_path / "s1.jsonl", session()))
    row = stored(tmp_path, "SELECT * FROM calls")[1] | {"uid": "recorded", "transport": "http"}
    with closing(open_store(tmp_path / "store")) as db:
        Writer(db).write(Entry(row, Thread(row["thread"], row["session"], Client())))
    assert sorted(call["transport"] for call in gateway("calls")) == ["http", "transcript", "transcript"]
    assert gateway("show", 3)["blocks"][0]["text"] == "Mend the basket"


def test_an_interrupted_import_of_a_store_leaves_no_twin_once_it_is_finished(gateway, tmp_path, monkeypatch):
    gateway("import", save(tmp_path / "s1.jsonl", session()))
    row = stored(tmp_path, "SELECT * FROM calls")[1] | {"uid": "recorded", "transport": "http"}
    with closing(open_store(tmp_path / "other")) as db:
        Writer(db).write(Entry(row, Thread(row["thread"], row["session"], Client())))
    with closing(open_store(tmp_path / "store")) as db, monkeypatch.context() as patch:
        patch.setattr(batches, "HOLD_SECONDS", 0)
        patch.setattr(twins, "drop_among", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            merge(db, [tmp_path / "other"])
    assert len(gateway("calls")) == 4
    gateway("import", tmp_path / "other")
    assert sorted(call["transport"] for call in gateway("calls")) == ["http", "transcript", "transcript"]


def rollout():
    def entry(kind, **payload):
        return {"timestamp": "2026-03-01T10:00:00Z", "type": kind, "payload": payload}

    def counts(total):
        last = {"input_tokens": 500, "cached_input_tokens": 0, "output_tokens": 5}
        return entry(
            "event_msg", type="token_count", info={"total_token_usage": {"n": total}, "last_token_usage": last}
        )

    said = entry("response_item", type="message", role="assistant", content=[{"type": "output_text", "text": "Hi"}])
    header = entry("session_meta", id="r1", cwd="/srv/shop")
    return [header, entry("turn_context", model="gpt-5"), said, counts(1), counts(1), said, counts(2)]


def chat_log():
    answer = {"id": "b", "type": "gemini", "timestamp": "2026-03-01T10:00:00Z", "model": "gemini-2.5-pro"}
    answer |= {
        "tokens": {"input": 900, "output": 5, "thoughts": 7},
        "toolCalls": [{"id": "t", "name": "ls", "args": {}}],
    }
    asked = {"id": "a", "type": "user", "content": "Hello"}
    edits = [{"$rewindTo": "b"}, {"$patch": {"removeIds": ["a"]}}, {"$set": {"messages": [asked, answer]}}]
    return [{"sessionId": "g1", "projectHash": "0"}, asked, answer, answer, *edits]


def test_running_totals_and_repeated_messages_count_once(gateway, tmp_path):
    save(tmp_path / ".codex/sessions/r.jsonl", rollout())
    save(tmp_path / ".gemini/tmp/shop/chats/g.jsonl", chat_log())
    gateway("import", "--history")
    counts = [(call["harness"], call["input_tokens"], call["output_tokens"]) for call in gateway("calls")]
    assert sorted(counts) == [("codex", 500, 5), ("codex", 500, 5), ("gemini-cli", 900, 12)]


def test_a_transcript_with_sorted_keys_is_recognised(gateway, tmp_path):
    file = tmp_path / "sorted.jsonl"
    file.write_text("".join(json.dumps(line, sort_keys=True) + "\n" for line in chat_log()))
    gateway("import", file)
    assert {call["harness"] for call in gateway("calls")} == {"gemini-cli"}


@pytest.mark.parametrize(("make", "count"), [(chat_log, '"input": 900'), (rollout, '"input_tokens": 500')])
def test_a_call_whose_input_count_is_null_is_reported_as_skipped(gateway, tmp_path, make, count):
    file = tmp_path / "null.jsonl"
    whole = "".join(json.dumps(line) + "\n" for line in make())
    file.write_text(whole + whole.replace(count, count[:-3] + "null").replace('"b"', '"c"'))
    assert gateway("import", file)["skipped_lines"] == 2


@pytest.mark.parametrize("count", ["500", None])
def test_damaged_counts_in_a_database_are_skipped_too(count):
    message = {"role": "assistant", "time": {"created": 1772359200000}, "tokens": {"input": count}}
    assert list(message_tables.read([(message, [])])) == [Skipped()]


def test_a_damaged_database_is_named_and_the_rest_is_imported(gateway, tmp_path):
    save(tmp_path / ".codex/sessions/r.jsonl", rollout())
    path = tmp_path / ".local/share/opencode/opencode.db"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE other (id)")
    result = gateway("import", "--history")
    assert result["calls"] == 2
    assert str(path) in result["problems"][0]


def mutated(value, chance):
    if chance.random() < 0.04:
        return chance.choice([None, [], {}, -1, 10**30, 1.5, "", "\ud800", [[]], True])
    if isinstance(value, dict):
        return {key: mutated(inner, chance) for key, inner in value.items()}
    if isinstance(value, list):
        return [mutated(inner, chance) for inner in value]
    return value


def test_no_shape_of_line_stops_an_import(gateway, tmp_path):
    chance = random.Random(1)
    places = {".claude/projects/p": session, ".codex/sessions": rollout, ".gemini/tmp/p/chats": chat_log}
    for folder, lines in places.items():
        for number in range(150):
            save(tmp_path / folder / f"{number}.jsonl", [mutated(each, chance) for each in lines()])
    result = gateway("import", "--history")
    assert (result["transcripts"], result["problems"]) == (450, [])
    assert result["skipped_lines"]
    assert len(gateway("calls")) == result["calls"]
