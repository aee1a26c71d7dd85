"""The overview, the list of sessions, the guard's page and the period's report."""

import asyncio
import html
import json
import re
import time
from contextlib import closing
from datetime import date, timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.async_api import expect

from gateway.analysis import periods
from gateway.analysis.overview import overview
from gateway.analysis.report import session_report
from gateway.base import units
from gateway.store.database import open_store
from gateway.store.filters import EVERY_CALL
from gateway.store.queries import session_labels
from gateway.web.worker import answer as draw
from tests.proxy.test_guard import CLOSING, DENYING, use
from tests.proxy.test_relay import OPENING
from tests.support import MESSAGES, ROOT, ask, cli
from tests.web.test_pages import page as drawn

WORK = [  # title, project, days ago, model, output tokens
    ("Rewrite the checkout", "shop", 0, "claude-opus-5", 90_000),
    ("Fix a typo", "shop", 2, "claude-sonnet-4-5", 2_000),
    ("Tidy the feed", "blog", 2, "claude-sonnet-4-5", 7_000),
    ("Plan the move", "blog", 9, "claude-opus-5", 40_000),
]


def import_work(folder, work=WORK):
    """Each piece of work is a transcript in Claude Code's format, with one call."""
    for number, (title, project, days_ago, model, tokens) in enumerate(work):
        at = periods.midnight(date.today() - timedelta(days_ago)) + 1 + number / 1000
        line = {"sessionId": f"s{number}", "cwd": f"/home/owner/{project}", "gitBranch": "main"}
        line["timestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))
        reply = {
            "id": f"msg_{number}",
            "role": "assistant",
            "model": model,
            "content": [{"type": "text", "text": "Ok"}],
        }
        reply["usage"] = {"input_tokens": 1000 + number, "output_tokens": tokens}
        lines = [
            line | {"type": "user", "uuid": "u", "parentUuid": None, "message": {"role": "user", "content": title}},
            line | {"type": "assistant", "uuid": "a", "parentUuid": "u", "message": reply},
        ]
        (folder / f"s{number}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    result = cli("import", *folder.glob("s*.jsonl"))
    assert result.returncode == 0, result.stderr


def cost(*flags):
    return json.loads(cli("report", "--by", "day", "--json", *flags).stdout)["total"]["cost_usd"]


def follow(home, address):
    parts = urlsplit(html.unescape(address))
    return drawn(home, parts.path.removeprefix("/_gateway/"), **dict(parse_qsl(parts.query)))


def titles(listing):
    return re.findall(r'class="name title"><a [^>]*>([^<]*)', listing)


async def test_learning_what_the_week_cost_and_which_session_was_dearest(served, page, tmp_path):
    await page.goto(served.address)
    await expect(page.get_by_text("gateway import --history")).to_be_visible()
    await asyncio.to_thread(import_work, tmp_path)
    week = await asyncio.to_thread(cost, "--since", "7d")
    await expect(page.locator(".headline dd").first).to_contain_text(units.money(week))
    await expect(page.locator(".headline dd").first).to_contain_text(re.compile(r"up \d+% from \$1\.\d\d"))
    await page.locator("#project").select_option("blog")
    await expect(page).to_have_url(re.compile("project=blog"))
    await expect(page.locator("#dearest a")).to_have_text(["Tidy the feed"])
    await page.go_back()
    await page.locator("#dearest a").first.click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text("Rewrite the checkout")


@pytest.mark.parametrize("stack", ["project", "model", "harness"])
def test_each_bar_leads_to_sessions_that_add_up_to_it(home, tmp_path, stack):
    import_work(tmp_path)
    with closing(open_store(home)) as db:
        db.execute("UPDATE sessions SET project = NULL, project_path = NULL WHERE title = 'Fix a typo'")
    bars = re.findall(r'<a href="([^"]+)"><title>[^<]*: (\S+) of', drawn(home, "", period="30d", by=stack))
    assert len(bars) == (4 if stack == "project" else 3)
    for address, amount in bars:
        assert f"<b>{amount}</b> in " in follow(home, address)


def test_sessions_are_filtered_sorted_and_paged(home, tmp_path):
    import_work(tmp_path, WORK + [(f"Chore {number}", "chores", 20, "unknown-model", 5) for number in range(50)])
    by_cost = ["Rewrite the checkout", "Plan the move", "Tidy the feed", "Fix a typo"]
    assert titles(drawn(home, "sessions", sort="-cost"))[:4] == by_cost
    assert titles(drawn(home, "sessions", sort="cost"))[:4] == by_cost[::-1]  # unknown is not cheapest
    assert titles(drawn(home, "sessions", sort="-output"))[:4] == by_cost
    assert titles(drawn(home, "sessions", model="*opus*", period="7d")) == by_cost[:1]
    assert len(titles(drawn(home, "", page="99"))) == 4
    assert f"<b>{units.money(cost())}+?</b> in 54 sessions" in drawn(home, "sessions", page="1")
    for address in re.findall(r'<th class[^>]*><a href="([^"]+)"', drawn(home, "sessions", project="blog")):
        assert sorted(titles(follow(home, address))) == ["Plan the move", "Tidy the feed"]


@pytest.mark.parametrize("path", ["", "sessions", "guard"])
def test_a_bad_address_gets_its_reason_and_an_odd_one_a_page(home, tmp_path, path):
    import_work(tmp_path)
    for query, reason in [({"period": "soon"}, "soon"), ({"since": "2026-02-02", "until": "2026-02-01"}, "its end")]:
        status, _, text = draw(home, {"method": "GET", "path": path, "query": list(query.items())})
        assert status == 404 and reason in text
    for query in ({"since": "999999999w"}, {"until": "9999-12-30"}, {"since": "9000-01-01"}, {"period": "dates"}):
        assert "<h1>" in drawn(home, path, **query)


def test_the_split_adds_up_and_is_close_to_the_reports(home):
    cli("import", *ROOT.glob("recordings/*.jsonl"))
    with closing(open_store(home)) as db:
        report = session_report(db, list(session_labels(db)))
        shown = overview(db, EVERY_CALL, periods.named("all"))
    assert shown.total["cost"] == pytest.approx(report["total"]["cost"])
    assert sum(line["cost"] for line in shown.lines) == pytest.approx(shown.total["cost"])
    for line, exact in zip(shown.lines, report["bill"], strict=True):
        assert line["tokens"] == exact["tokens"]
        assert line["share"] == pytest.approx(exact["share"], abs=0.03)
    assert html.escape(report["findings"][0]["title"]) in drawn(home, "findings", period="all")


@pytest.mark.parametrize(
    ("name", "since", "until", "earlier"),
    [
        ("7d", (2026, 2, 26), None, (2026, 2, 19)),
        ("week", (2026, 3, 2), None, (2026, 2, 23)),
        ("last-week", (2026, 2, 23), (2026, 3, 2), (2026, 2, 16)),
        ("last-month", (2026, 2, 1), (2026, 3, 1), (2026, 1, 1)),
    ],
)
def test_periods(name, since, until, earlier):
    expected = [day and periods.midnight(date(*day)) for day in (since, until, earlier)]
    assert list(periods.named(name, today=date(2026, 3, 4))) == expected


def test_a_periods_report_has_no_title_or_path_unless_asked(home, tmp_path):
    import_work(tmp_path)
    file = tmp_path / "week.html"
    cli("report", "--since", "7d", "--project", "/home/owner/shop", "--html", file)
    text = file.read_text()
    assert units.money(cost("--project", "shop")) in text and "Project: shop" in text
    assert not re.search('checkout|typo|/home/owner|href="/|<script', text)
    cli("report", "--since", "7d", "--html", file, "--bodies")
    assert "Rewrite the checkout" in file.read_text()


@pytest.mark.parametrize(("dry_run", "outcome"), [(False, "Stopped: 1"), (True, "Would be stopped: 1")])
async def test_the_guards_page_counts_verdicts_and_hosts(guarded, upstream, home, dry_run, outcome):
    upstream.answers(OPENING + use() + CLOSING, content_type="text/event-stream")
    running = await guarded(upstream.url, DENYING, dry_run=dry_run)
    await running.send(MESSAGES, ask())
    [call] = await running.calls(1)
    connection = {"uid": "u", "session": call["session"], "started_at": time.time(), "host": "example.test", "port": 1}
    running.db["egress"].insert(connection | {"kind": "tunnel", "verdict": "allow", "bytes_out": 1, "bytes_in": 2})
    shown = drawn(home, "guard")
    assert outcome in shown and "git push" in shown
    addresses = re.findall(r'href="(/_gateway/sessions\?[^"]+)"', shown)
    assert [len(titles(follow(home, address))) for address in addresses] == [1, 1]
    assert ("rule=no-push" in drawn(home, "")) != dry_run
    other_project = drawn(home, "guard", project="other")
    assert "no-push" not in other_project and "example.test" not in other_project


async def test_a_period_in_which_every_call_failed_is_drawn(gateway, upstream, home):
    upstream.answers(b'{"type": "error", "error": {"type": "authentication_error", "message": "No"}}', status=401)
    running = await gateway(upstream.url)
    await running.send(MESSAGES, ask())
    [call] = await running.calls(1)
    assert "1 call" in drawn(home, "")
    assert "1 error" in drawn(home, "sessions")
    assert "Call #1" in drawn(home, "call/1")
    assert "#1" in drawn(home, f"session/{call['session']}")


async def test_a_sessions_page_names_an_ipv6_host_and_a_missing_model_plainly(gateway, upstream, home):
    upstream.answers(OPENING + use() + CLOSING, content_type="text/event-stream")
    running = await gateway(upstream.url)
    await running.send(MESSAGES, ask())
    [call] = await running.calls(1)
    running.db.execute("UPDATE calls SET model = NULL, served_model = NULL, cost = NULL, cost_usd = NULL")
    connection = {"uid": "u", "session": call["session"], "started_at": time.time(), "host": "2001:db8::1", "port": 443}
    running.db["egress"].insert(connection | {"kind": "tunnel", "verdict": "allow", "bytes_out": 1, "bytes_in": 2})
    shown = drawn(home, f"session/{call['session']}")
    assert "[2001:db8::1]:443" in shown
    assert "no known price (no model named)" in shown
