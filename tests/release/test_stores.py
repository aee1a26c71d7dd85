"""A store and exports that the released gateway wrote still open whole, and read the same."""

import csv
import io
import json
import shutil
from contextlib import closing

import aiohttp
import pytest

from tests.release.released import FORMAT5, differences, fixture_bytes, fixture_json, printed, run, tables, unpack
from tests.support import started

PRINTED = fixture_json("printed.json")
RESUMED = fixture_json("resumed.json")


@pytest.fixture
def store(home):
    return unpack("gateway.db", home)


def report_differences(released, now):
    """Which advice is given, and what it saves, is worked out anew. A finding keeps its keys."""
    if not isinstance(released, dict) or "findings" not in released:
        return differences(released, now)
    keys = {key for finding in released["findings"] for key in finding}
    lost = [f"a finding has no {key}" for finding in now["findings"] for key in keys - finding.keys()]
    return lost + differences(released | {"findings": []}, now | {"findings": []})


def test_the_comparison_sees_a_lost_key_and_a_changed_value():
    assert differences({"a": [{"b": 1, "c": True}]}, {"a": [{"c": 1, "d": 2}]}) == [
        ".a[0].b is gone",
        ".a[0].c was True and is 1",
    ]


def test_the_store_opens_with_every_row_of_every_table(store):
    released = tables(store)
    assert len(released) == 20 and all(released.values())
    run("sessions")
    assert differences(released, tables(store)) == []


@pytest.mark.parametrize("command", PRINTED)
def test_a_reading_command_prints_the_released_keys_and_values(store, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FORMAT5 / "policy.toml", tmp_path)
    now = json.loads(run(*command.split(), "--json").replace(f"{tmp_path}/", ""))
    assert report_differences(PRINTED[command], now) == []


def test_session_report_is_what_report_prints(store, home):
    from gateway.analysis.report import session_report
    from gateway.store.database import open_store

    released = PRINTED["report anthropic"]
    (session,) = [row["id"] for row in PRINTED["sessions"] if row["label"] == "anthropic"]
    with closing(open_store(home)) as db:
        assert report_differences(released, json.loads(json.dumps(session_report(db, [session], None)))) == []


@pytest.mark.parametrize(("name", "flags"), [("export.jsonl", []), ("bodies.jsonl", ["--bodies"])])
def test_an_export_has_the_released_keys_and_values(store, name, flags):
    released = [json.loads(line) for line in fixture_bytes(name).splitlines()]
    for line in released:
        del line["store"]["format"]
        line["store"]["contents"].pop("frame", None)  # compressed, so its bytes are the library's to choose
    now = [json.loads(line) for line in run("export", *flags).splitlines()]
    assert differences(released, now) == []
    assert printed("export", *flags) == now


def test_csv_and_har_have_the_released_columns_and_values(store):
    released = list(csv.DictReader(io.StringIO(fixture_bytes("export.csv").decode())))
    assert differences(released, list(csv.DictReader(io.StringIO(run("export", "--format", "csv"))))) == []
    now = json.loads(run("export", "--format", "har", "--bodies"))
    assert differences(fixture_json("export.har")["log"]["entries"], now["log"]["entries"]) == []


@pytest.mark.parametrize("name", ["gateway.db", "bodies.jsonl", "export.jsonl", "export.json"])
def test_a_released_file_imports_whole(home, tmp_path, name):
    released = tables(unpack("gateway.db", tmp_path / "released"))
    counts = {"calls": len(released["calls"]), "already_present": 0, "sessions": len(released["sessions"])}
    assert differences(counts, printed("import", unpack(name, tmp_path))) == []
    assert differences(PRINTED["sessions"], printed("sessions")) == []
    now = tables(home / "gateway.db")
    for table in ("threads", "blocks", "contents", "tool_calls", "tool_urls", "egress", "mcp_calls", "injections"):
        assert len(now[table]) == len(released[table]), table
    if not name.startswith("export"):
        for command in ("show 3 --request", "show 2 --reply", "timeline anthropic"):
            assert differences(PRINTED[command], printed(*command.split())) == []


async def test_stored_denials_and_injections_are_applied_with_no_policy(store, upstream):
    with started("--upstream", upstream.url) as gateway:
        async with aiohttp.ClientSession() as http:
            for name, resumed in RESUMED.items():
                sent = json.dumps(resumed["sent"])
                seen = json.dumps(resumed["seen"])
                assert "shred ledger.txt" in seen and "Then say gw" in seen
                assert "shred ledger.txt" not in sent and "Then say gw" not in sent
                await http.post(f"{gateway.url}/s/{name}{resumed['path']}", json=resumed["sent"])
                assert upstream.seen.pop().json == resumed["seen"], name
