"""`gateway prices`, and prices that arrive after the calls."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from gateway.analysis.compare import compare
from gateway.analysis.export_otlp import as_otlp
from gateway.cli import main
from gateway.meter import catalogue
from gateway.record.priced_store import priced_store
from gateway.store import queries
from tests.support import MESSAGES, answer, ask, cli

OWN = '[models."acme-1"]\ninput = {}\noutput = 0\n'


def feed(model="acme-1", maker="acme"):
    listed = {"id": model, "match": {"equals": model}, "prices": {"input_mtok": 7, "output_mtok": 0}}
    provider = {"id": maker, "name": maker, "api_pattern": "https://acme.test", "model_match": {"equals": model}}
    return json.dumps([provider | {"models": [listed]}]).encode()


async def command(*arguments):
    done = await asyncio.to_thread(cli, *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def call(running, upstream, model="acme-1", label="a", tokens=1_000_000):
    before = len(await running.calls())
    upstream.reply = answer(input_tokens=tokens, output_tokens=1) | {"model": model}
    got = await running.send(f"/s/{label}{MESSAGES}", ask(model=model))
    await running.calls(before + 1)
    return got


@pytest.fixture
async def unpriced(gateway, upstream):
    running = await gateway(upstream.url)
    await call(running, upstream)
    return running


async def test_a_list_added_later_prices_recorded_calls_and_apply_corrects_them(unpriced, upstream, home):
    assert (await command("prices"))["missing"] == ["acme-1"]
    (home / "prices.toml").write_text(OWN.format(30))
    assert (await command("sessions"))[0]["cost_usd"] == 30
    (home / "prices.toml").write_text(OWN.format(3))
    await call(unpriced, upstream)
    assert [row["cost_usd"] for row in await command("calls")] == [30, 3]
    assert await command("prices", "apply") == {"changed_calls": 1}
    assert [row["cost_usd"] for row in await unpriced.calls()] == [3, 3]


async def test_a_bad_list_is_named_and_reading_goes_on(unpriced, home):
    (home / "prices.toml").write_text("[models")
    done = await asyncio.to_thread(cli, "sessions")
    assert done.returncode == 0 and "prices.toml" in done.stderr and "Traceback" not in done.stderr


async def test_a_store_that_cannot_be_written_is_priced_in_a_copy(unpriced, home):
    (home / "prices.toml").write_text(OWN.format(3))
    with closing(sqlite3.connect(home / "gateway.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with priced_store(home) as db:
            assert queries.calls(db)[0]["cost_usd"] == 3
    assert (await unpriced.last())["cost_usd"] is None


async def test_a_budget_takes_up_a_price_with_no_restart(guarded, upstream, home):
    running = await guarded(upstream.url, "[budget]\nday_usd = 5\n")
    await call(running, upstream)
    assert b"no known price" in (await call(running, upstream)).body
    (home / "prices.toml").write_text(OWN.format(3))
    assert (await call(running, upstream)).status == 200
    assert b"used up ($6" in (await call(running, upstream)).body


async def test_update_downloads_once_and_a_bad_feed_changes_nothing(unpriced, upstream):
    upstream.answers(feed())
    asked = len(upstream.seen)
    sheet = await command("prices", "update", "--url", upstream.url)
    assert sheet["missing"] == [] and sheet["genai_prices"]["downloaded_at"]
    assert (await command("calls"))[0]["cost_usd"] == 7
    assert len(upstream.seen) == asked + 1
    for body, status in ((b"<html>", 200), (b"[]", 200), (b'[{"id": 1}]', 200), (feed(), 503)):
        upstream.answers(body, status)
        done = await asyncio.to_thread(cli, "prices", "update", "--url", upstream.url)
        assert done.returncode == 1 and "Cannot update prices from" in done.stderr
    assert catalogue.download_path().read_bytes() == feed()


async def test_the_supplement_gives_way_and_a_damaged_download_is_passed_over(home):
    home.mkdir(exist_ok=True)
    catalogue.download_path().write_bytes(feed("claude-opus-5-6", "anthropic"))
    assert (await command("prices", "--model", "claude-opus-5-6"))["models"][0]["rates"]["input"] == 7
    catalogue.download_path().write_bytes(b"{")
    sheet = await command("prices", "--model", "claude-opus-5-6")
    assert sheet["models"][0]["source"] == "supplement" and "cannot be used" in sheet["genai_prices"]["problem"]


async def test_a_few_unpriced_calls_do_not_blank_a_comparison(gateway, upstream):
    running = await gateway(upstream.url)
    await call(running, upstream, "claude-opus-5-6", "a")
    await call(running, upstream, "claude-opus-5-6", "b")
    await call(running, upstream, "acme-1", "b", tokens=500)
    await call(running, upstream, "acme-1", "c")
    result = compare(running.db, ["a", "b", "c"])
    assert [group["cost"] is None for group in result["groups"]] == [False, False, True]
    assert any(note.startswith("b: no price") for note in result["notes"])


@pytest.mark.parametrize(
    ("url", "model", "provider"),
    [
        ("https://api.x.ai/v1/chat/completions", "grok-4", "x_ai"),
        ("http://127.0.0.1:1/v1/chat/completions", "grok-4", "x_ai"),
        ("https://api.groq.com/openai/v1/chat/completions", "openai/gpt-oss-120b", "groq"),
        ("https://us-east5-aiplatform.googleapis.com/v1/x", "claude-opus-5-6", "gcp.vertex_ai"),
    ],
)
async def test_a_span_names_the_real_provider(unpriced, url, model, provider):
    row = await unpriced.last() | {"url": url, "model": model, "served_model": model, "protocol": "openai-chat"}
    span = json.loads(next(as_otlp([row])))["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
    assert {"key": "gen_ai.provider.name", "value": {"stringValue": provider}} in span["attributes"]


async def test_a_trial_gets_a_cost_once_all_of_its_calls_have_a_price(unpriced, upstream, home):
    await call(unpriced, upstream)
    await call(unpriced, upstream, label="b")
    await call(unpriced, upstream, model="acme-2", label="b")
    unpriced.db.execute("PRAGMA foreign_keys=OFF")
    trial = {"experiment": "e", "case_name": "c", "title": "", "phase": "", "repeat": 0, "started_at": 1, "calls": 2}
    for label in "ab":
        unpriced.db["trials"].insert(trial | {"arm": label, "label": label})
    (home / "prices.toml").write_text(OWN.format(30))
    await command("prices", "apply")
    assert dict(unpriced.db.execute("SELECT label, cost_usd FROM trials").fetchall()) == {"a": 60, "b": None}


@pytest.mark.parametrize("value", ["1", "true"])
def test_no_update_is_downloaded_when_offline(monkeypatch, value):
    downloads = []
    monkeypatch.setattr(catalogue, "update", downloads.append)
    result = CliRunner().invoke(main, ["prices", "update"], env={"GATEWAY_OFFLINE": value})
    assert result.exit_code == 1 and "GATEWAY_OFFLINE forbids" in result.output and not downloads
