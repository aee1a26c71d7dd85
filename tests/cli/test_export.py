"""Out of one store and into another, with the real commands."""

import asyncio
import csv
import io
import json
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from gateway.lab.demo import MODELS, Agent, demo_model
from gateway.store import batches, contents, queries
from gateway.store.database import open_store, rows, writing
from gateway.store.merge import merge
from tests.support import MESSAGES, Running, Upstream, ask, cli

PROMPT_TEXT = "subtotal"
CALLS = 5 * len(MODELS)  # the demo's agent makes five, in each protocol


async def record(home, protocols):
    for protocol in protocols:
        async with demo_model() as model, Running(home, [model.url]) as running:
            await Agent().work(f"{running.url}/s/={protocol}", protocol)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    home = tmp_path_factory.mktemp("source")
    asyncio.run(record(home, MODELS))
    with closing(open_store(home)) as db:
        broke = {"cause": "system", "where": "system", "tokens": 5, "previous_call": 2, "diff": PROMPT_TEXT}
        db.execute("UPDATE calls SET cache_break = ? WHERE id = 3", [json.dumps(broke)])
        db.execute("INSERT INTO tool_urls VALUES (1, 0, 'a.test', ?, NULL)", [f"https://a.test/{PROMPT_TEXT}"])
        for uid, session in (("a", queries.call(db, "1")["session"]), ("b", None)):
            row = {"uid": uid, "session": session, "started_at": 1, "host": "a.test", "port": 443, "kind": "tunnel"}
            db["egress"].insert(row | {"verdict": "allow", "bytes_out": 1, "bytes_in": 2})
        edit = {"uid": "i", "key": "k", "at": 1, "scope": "s", "trial": 0, "layer": "model", "rule": "note"}
        db["injections"].insert(edit | {"position": "after", "anchor": PROMPT_TEXT, "workspace": str(home)})
    return home


def export(source, *arguments):
    done = cli("export", *arguments, env={"GATEWAY_HOME": str(source)})
    assert done.returncode == 0, done.stderr
    return done.stdout


def everything(home):
    """By uid, with no local id in it."""
    with closing(open_store(home)) as db:
        calls = queries.calls(db)
        uids = {call["id"]: call["uid"] for call in calls}
        for call in calls:
            id_ = call.pop("id")
            call["held"] = [read(db, id_) for read in (contents.request_of, contents.reply_of, contents.blocks_of)]
            sql = "SELECT result_call, hash, summary FROM tool_calls LEFT JOIN blocks b ON b.id = result_block"
            call["results"] = [(uids.get(a), b, c) for a, b, c in db.execute(sql + " WHERE call = ?", [id_])]
            call["urls"] = rows(db, "SELECT host, url FROM tool_urls WHERE call = ?", id_)
            if call["cache_break"]:
                call["cache_break"]["previous_call"] = uids[call["cache_break"]["previous_call"]]
        egress = {row["uid"]: row["session"] for row in rows(db, "SELECT * FROM egress")}
        anchors = {row["uid"]: row["anchor"] for row in rows(db, "SELECT * FROM injections")}
        sessions = {one["id"]: one for one in queries.sessions(db)}
        return {call["uid"]: call for call in calls} | sessions | egress | anchors


@pytest.mark.parametrize("form", ["store", "export"])
async def test_an_import_into_a_used_store_gives_the_same_calls_once(source, home, tmp_path, form):
    await record(home, ["gemini"])
    own, file = everything(home), source / "gateway.db"
    if form == "export":
        export(source, "--bodies", "-o", file := tmp_path / "all.jsonl.gz")
        assert file.stat().st_mode & 0o777 == 0o600
    before = file.read_bytes()
    counts = {"calls": CALLS, "already_present": 0, "sessions": len(MODELS)}
    assert json.loads(cli("import", file, "--json").stdout) == counts
    assert json.loads(cli("import", file, "--json").stdout)["calls"] == 0
    assert file.read_bytes() == before
    assert everything(home) == own | everything(source)


@pytest.mark.parametrize("form", ["store", "export"])
def test_an_imported_injection_names_no_folder_for_a_report_to_search(source, home, tmp_path, form):
    file = source / "gateway.db"
    if form == "export":
        export(source, "--bodies", "-o", file := tmp_path / "all.jsonl")
    assert cli("import", file).returncode == 0
    with closing(open_store(home)) as db:
        assert rows(db, "SELECT uid, workspace FROM injections") == [{"uid": "i", "workspace": None}]


def test_an_export_has_no_text_and_bodies_can_follow_later(source, home, tmp_path):
    text = export(source)
    assert PROMPT_TEXT not in text and PROMPT_TEXT in export(source, "--bodies")
    (tmp_path / "a").write_text(text)
    assert cli("import", tmp_path / "a").returncode == 0
    original = json.loads(cli("sessions", "--json", env={"GATEWAY_HOME": str(source)}).stdout)
    assert json.loads(cli("sessions", "--json").stdout) == [session | {"title": None} for session in original]
    assert "no stored reply" in cli("start", "--port", "0", "--replay", "last").stderr
    assert cli("import", source).returncode == 0
    assert everything(home) == everything(source)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda lines: lines[1][:50], "not a line of JSON"),
        (lambda lines: lines[3], "earlier line that is missing"),
        (lambda lines: json.dumps(json.loads(lines[1]) | {"input_tokens": "many"}), "input_tokens in calls should be"),
        (lambda lines: lines[1].replace('"call":{', '"call":{"held_parts":"",', 1), "held_parts"),
        (lambda lines: lines[1].replace('"layout":{', '"layout":{"odd":1,', 1).replace(",}", "}"), "'odd'"),
        (lambda lines: lines[1].replace('"layout":{', '"layout":{"held":"ab",', 1).replace(",}", "}"), "whole numbers"),
        (lambda lines: '{"store": {"format": 999}}', "newer gateway"),
        (lambda lines: '{"store": {"format": "5"}}', "format should be a whole number"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_imported(source, home, tmp_path, spoil, cause):
    lines = export(source).splitlines()
    (tmp_path / "bad").write_text(f"{lines[0]}\n{spoil(lines)}\n")
    error = cli("import", tmp_path / "bad").stderr
    assert "bad:2: " in error and cause in error
    assert everything(home) == {}


def interrupt_after(monkeypatch, pauses):
    """Makes every step of an import a transaction of its own, and stops the import in one of the pauses."""
    left = iter(range(pauses, -1, -1))

    def pause(seconds):
        if not next(left):
            raise KeyboardInterrupt

    monkeypatch.setattr(batches, "HOLD_SECONDS", 0)
    monkeypatch.setattr(batches, "time", SimpleNamespace(monotonic=time.monotonic, sleep=pause))


@pytest.mark.parametrize("share", [0.1, 0.5, 0.7, 0.95])
def test_an_interrupted_import_is_finished_by_the_next(source, home, tmp_path, monkeypatch, share):
    with closing(open_store(tmp_path)) as other, closing(open_store(home)) as db:
        statements = []
        other.conn.set_trace_callback(statements.append)
        interrupt_after(monkeypatch, 10_000)
        total = merge(other, [source])["calls"]
        interrupt_after(monkeypatch, int(share * statements.count("COMMIT")))
        with pytest.raises(KeyboardInterrupt):
            merge(db, [source])
        whole = everything(source)
        for call in queries.calls(db):
            assert call["tool_calls"] == whole[call["uid"]]["tool_calls"]
            assert contents.request_of(db, call["id"]) == whole[call["uid"]]["held"][0]
        kept = len(queries.calls(db))
        monkeypatch.setattr(batches, "time", time)
        monkeypatch.setattr(batches, "PAUSE_SECONDS", 0)
        finished = merge(db, [source])
        assert (finished["calls"], finished["already_present"]) == (total - kept, kept)
        assert rows(db, "SELECT key FROM meta WHERE key LIKE 'import%'") == []
    assert everything(home) == whole


def test_another_writer_gets_the_lock_between_the_calls_of_an_import(source, home, monkeypatch):
    seen = set()
    with closing(open_store(home)) as db, closing(open_store(home)) as gateway:
        gateway.execute("PRAGMA busy_timeout=0")

        def pause(seconds):
            with writing(gateway):
                seen.add(len(queries.calls(gateway)))

        monkeypatch.setattr(batches, "HOLD_SECONDS", 0)
        monkeypatch.setattr(batches, "time", SimpleNamespace(monotonic=time.monotonic, sleep=pause))
        total = merge(db, [source])["calls"]
    assert seen == set(range(total + 1))


@pytest.mark.parametrize("cut", ["each second call stands alone", "the first call is left out"])
def test_requests_arrive_whole_where_an_export_builds_on_other_calls_than_the_store(home, tmp_path, monkeypatch, cut):
    options = []
    if cut == "each second call stands alone":
        monkeypatch.setattr("gateway.store.writer.MAX_CHAIN", 2)
    asyncio.run(record(tmp_path / "source", ["anthropic"]))
    with closing(open_store(tmp_path / "source")) as db:
        requests = [contents.request_of(db, call["id"]) for call in queries.calls(db)]
        if cut == "the first call is left out":
            db.execute("UPDATE calls SET started_at = 1 WHERE id = 1")
            options = ["--since", "1d"]
            del requests[0]
    export(tmp_path / "source", "--bodies", "-o", tmp_path / "calls.jsonl", *options)
    with closing(open_store(home)) as db:
        merge(db, [tmp_path / "calls.jsonl"])
        assert [contents.request_of(db, call["id"]) for call in queries.calls(db)] == requests


def test_an_export_can_be_imported_in_two_halves(source, home, tmp_path):
    lines = export(source, "--bodies").splitlines(keepends=True)
    with closing(open_store(home)) as db:
        for half in (lines[:2], lines[2:], lines):  # a result is tied to its call only by a file that has both
            (tmp_path / "half").write_text("".join(half))
            merge(db, [tmp_path / "half"])
    assert everything(home) == everything(source)


def test_a_newer_store_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "new.db")) as db:
        db.execute("PRAGMA user_version=999")
    assert "new.db: it is from a newer gateway" in cli("import", tmp_path / "new.db").stderr


def test_csv_holds_no_formula(source):
    table = list(csv.DictReader(io.StringIO(export(source, "--format", "csv"))))
    assert len(table) == CALLS and table[0]["label"] == "'=anthropic"


def test_har_has_bodies_only_when_asked(source):
    assert PROMPT_TEXT not in export(source, "--format", "har")
    entry = json.loads(export(source, "--format", "har", "--bodies"))["log"]["entries"][0]
    with closing(open_store(source)) as db:
        assert json.loads(entry["request"]["postData"]["text"]) == contents.request_of(db, 1)
    assert entry["time"] == pytest.approx(sum(entry["timings"].values()))


async def test_a_collector_gets_the_same_span_live_and_exported(gateway, upstream, home):
    async def accept(request):
        return web.Response(content_type="application/x-protobuf")

    async with Upstream() as collector:
        collector.reply = accept
        running = await gateway(upstream.url, addons=["otlp"], options={"otlp": {"endpoint": collector.url}})
        await running.send(MESSAGES, ask())
        await running.stop()
        assert await asyncio.to_thread(export, home, "--endpoint", collector.url) == "Sent 1 span.\n"
    assert [seen.path for seen in collector.seen] == ["/v1/traces"] * 2
    live, later = (
        ExportTraceServiceRequest.FromString(seen.body).resource_spans[0].scope_spans[0].spans[0]
        for seen in collector.seen
    )
    assert live == later and live.name == "chat claude-sonnet-4-5"
    assert {one.key: one.value.int_value for one in live.attributes}["gen_ai.usage.input_tokens"] == 20
    written = json.loads(export(home, "--format", "otlp"))["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
    assert written["spanId"] == live.span_id.hex()
