"""Projects, filters, subscription windows and the status line, from relayed calls to the commands."""

import json
import subprocess
import sys
import time
from datetime import datetime

import aiohttp
import pytest
from aiohttp import web
from click.testing import CliRunner

from gateway.cli import main
from gateway.store import queries
from tests.support import MESSAGES, answer, ask, cli

KEY = "sk-ant-api03-" + "aB3dE5fG7h" * 5


def shown(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def listed(*arguments):
    return json.loads(shown(*arguments, "--json"))


def calls_by(group, *filters):
    return {row["name"]: row["calls"] for row in listed("report", "--by", group, *filters)["groups"]}


async def work(running, session, folder="/code/shop", prompt="Fix the tax", branch="main", **more):
    system = f"Primary working directory: {folder}\n\nCurrent branch: {branch}\n"
    content = [{"type": "text", "text": text} for text in ("<system-reminder>Be kind.</system-reminder>", prompt)]
    before = len(queries.calls(running.db))
    await running.send(MESSAGES, ask(content, system=system, **more), {"x-claude-code-session-id": session})
    await running.calls(before + 1)


@pytest.fixture
async def running(gateway, upstream, monkeypatch):
    monkeypatch.setenv("GATEWAY_USER", "first")
    return await gateway(upstream.url)


def whose(session):
    return [session[key] for key in ("project", "branch", "user", "title")]


async def test_a_session_keeps_its_first_typed_prompt_redacted(running):
    await work(running, "a", prompt="quota", max_tokens=1)
    await work(running, "a", prompt=f"Deploy\n with {KEY} " + "now " * 40)
    await work(running, "a", prompt="Something else", branch="other")
    (session,) = listed("sessions")
    assert whose(session)[:3] == ["shop", "main", "first"]
    assert session["title"].startswith("Deploy with [redacted] now") and len(session["title"]) <= 80
    assert "Deploy" not in shown("export") and "Deploy" in shown("sessions")


async def test_without_bodies_there_is_no_title_and_a_run_gives_the_folder(gateway, upstream, tmp_path):
    (tmp_path / "blog/.git").mkdir(parents=True)
    (tmp_path / "blog/.git/HEAD").write_text("ref: refs/heads/draft\n")
    running = await gateway(upstream.url, bodies=False, workspace=tmp_path / "blog")
    await running.send(MESSAGES, ask())
    await running.calls(1)
    (session,) = listed("sessions")
    assert (session["project"], session["branch"], session["title"]) == ("blog", "draft", None)


async def test_an_older_session_gets_what_its_request_states(running):
    await work(running, "a")
    running.db.execute("UPDATE sessions SET project = NULL, branch = NULL, user = NULL, title = NULL")
    assert whose(listed("sessions")[0]) == ["shop", "main", None, "Fix the tax"]


async def test_groups_and_filters_span_merged_stores(running, gateway, upstream, tmp_path, monkeypatch):
    await work(running, "a")
    await work(running, "b", "/code/blog", model="opus[1m]")
    monkeypatch.setenv("GATEWAY_USER", "second")
    await work(await gateway(upstream.url, home=tmp_path / "other"), "c", "/Users/second/shop", branch="fix/tax")
    shown("import", tmp_path / "other/gateway.db")
    assert calls_by("project") == {"shop": 2, "blog": 1}
    assert calls_by("user", "--project", "SHOP") == {"first": 1, "second": 1}
    assert calls_by("branch", "--project", "/Users/second/shop/") == {"fix/tax": 1}
    assert calls_by("project", "--model", "opus[1m]") == {"blog": 1}
    for command in ("sessions", "calls", "export"):
        assert len(listed(command, "--project", "shop", "--model", "*sonnet*")) == 2
        assert len(listed(command, "--branch", "fix/*", "--user", "first")) == 0
    assert [session["key"] for session in listed("report", "--user", "first")["sessions"]] == ["a", "b"]
    assert len(listed("timeline", "--project", "blog")) == 1 and listed("timeline", "--project", "none") == []
    for number, session in enumerate(listed("sessions")):
        row = {"uid": number, "session": session["id"], "started_at": time.time(), "host": session["key"], "port": 1}
        running.db["egress"].insert(row | {"kind": "tunnel", "verdict": "allow", "bytes_out": 1, "bytes_in": 2})
    assert [row["host"] for row in listed("egress", "--project", "shop")] == ["a", "c"]
    assert listed("egress", "--until", "1h") == []


async def test_periods_are_local_and_a_week_spans_the_new_year(running):
    for session, moment in enumerate(["2025-12-28T23:59", "2025-12-29T00:00", "2026-01-04T23:59"], 1):
        await work(running, str(session))
        started_at = datetime.fromisoformat(f"{moment}+09:00").timestamp()
        running.db.execute("UPDATE calls SET started_at = ? WHERE id = ?", [started_at, session])

    def groups(*arguments):
        done = cli("report", "--json", "--by", *arguments, env={"TZ": "JST-9"})
        return [(row["name"], row["calls"]) for row in json.loads(done.stdout)["groups"]]

    assert groups("week") == [("2025-12-22", 1), ("2025-12-29", 2)]
    assert groups("month", "--since", "2025-12-29", "--until", "2026-01-04") == [("2025-12", 1), ("2026-01", 1)]
    assert "is not before" in CliRunner().invoke(main, ["calls", "--since", "1d", "--until", "2d"]).output


def state_window(upstream, used, resets_in):
    stem = "anthropic_ratelimit_unified_5h"
    headers = {f"{stem}_utilization": str(used), f"{stem}_reset": str(int(time.time() + resets_in))}
    upstream.answers(json.dumps(answer(input_tokens=250, cache_read_input_tokens=750)), **headers)


async def test_a_window_lists_the_sessions_since_it_began(running, upstream):
    state_window(upstream, 0.9, -60)
    await work(running, "earlier")
    assert listed("limits")[0]["expired"] and "reset since" in shown("limits")
    assert "5h" not in cli("statusline", input="").stdout
    for session, used in [("a", 0.1), ("b", 0.2), ("b", 0.3), ("b", 0.42)]:
        state_window(upstream, used, 7200)
        await work(running, session, f"/code/{session}")
    (window,) = listed("limits")
    assert (window["used"], window["used_at_first"], window["expired"]) == (0.42, 0.1, False)
    assert [(row["project"], round(row["share"], 6)) for row in window["sessions"]] == [("b", 0.75), ("a", 0.25)]
    assert listed("limits", "--project", "a")[0]["sessions"] == window["sessions"][1:]
    assert "anthropic 5h: 42% used" in shown("limits")
    stated = {"session_id": "a", "cost": {"total_cost_usd": 99}, "context_window": {"context_window_size": 10_000}}
    line = cli("statusline", input=json.dumps(stated)).stdout
    assert line.startswith(f"${window['sessions'][1]['cost_usd']:.4f} | context 1,000 (10%) | cache 75% | 5h 42% (")


async def test_a_window_is_read_from_a_websocket(running, upstream):
    async def reply(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for _ in socket:
            windows = {"primary": {"used_percent": 12, "window_minutes": 300}}
            await socket.send_json({"type": "codex.rate_limits", "rate_limits": windows})
            await socket.send_json({"type": "response.completed", "response": {"id": "r", "status": "completed"}})
        return socket

    upstream.reply = reply
    async with aiohttp.ClientSession() as http, http.ws_connect(f"{running.url}/v1/responses") as socket:
        await socket.send_json({"type": "response.create", "model": "gpt-5.5", "input": "hello"})
        await running.calls(1)
    assert [(row["provider"], row["name"], row["used"]) for row in listed("limits")] == [("chatgpt", "5h", 0.12)]


def test_the_status_line_needs_no_store_and_imports_little(home):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 100}
    stated = {"session_id": "a", "cost": {"total_cost_usd": 1.5}, "context_window": {"current_usage": usage}}
    stated["rate_limits"] = {"seven_day": {"used_percentage": 18, "resets_at": time.time() + 91800}}
    done = cli("statusline", input=json.dumps(stated), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout == "$1.50 | context 1,000 | cache 80% | 7d 18% (1d1h left)\n"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sqlite3" in imported and not imported & {"rich", "pydantic", "sqlite_utils", "orjson"}
    assert not home.exists()


@pytest.mark.parametrize("stated", ["{", '{"session_id": "a", "cost": {"total_cost_usd": NaN}}', "[" * 9999])
def test_the_status_line_is_quiet_about_bad_input_and_a_damaged_store(home, stated):
    home.mkdir()
    (home / "gateway.db").write_text("not a store" * 99)
    done = cli("statusline", input=stated)
    assert (done.returncode, done.stdout, done.stderr) == (0, "gateway: no calls yet\n", "")


def test_the_status_line_does_not_wait_for_an_open_pipe():
    command = [sys.executable, "-m", "gateway", "statusline"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        assert process.wait(30) == 0


async def test_the_status_line_marks_an_estimated_cost(running, upstream):
    upstream.reply = answer() | {"usage": {}}
    await work(running, "a")
    assert cli("statusline", input="").stdout.startswith("~$")
