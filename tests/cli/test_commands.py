"""The commands as a user runs them."""

import asyncio
import json
import signal
import socket

import aiohttp
import pytest

from tests.support import MESSAGES, answer, ask, cli, started


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
async def test_start_records_and_the_other_commands_read(upstream, home, ending):
    home.mkdir()
    (home / "gateway.toml").write_text(f'\ufeff[upstreams]\r\nlab = "{upstream.url}"\r\n')
    request = ask("see \x1b[2J [bold]this[/bold]", system="Be brief.")
    upstream.reply = answer(input_tokens=200, cache_read_input_tokens=800) | {"stop_reason": "max_tokens"}
    with started() as process:
        async with aiohttp.ClientSession() as http:
            await http.post(f"{process.url}/s/my%1Brun/to/lab{MESSAGES}", json=request)
        process.send_signal(ending)
        printed = process.stdout.read()
        assert "Traceback" not in process.stderr.read() and process.wait() == 0
    assert f"ANTHROPIC_BASE_URL={process.url} claude" in printed
    assert "in 1,000" in printed and "cache 80%" in printed and "$0.0009" in printed and "TRUNCATED" in printed

    (call,) = json.loads(cli("calls", "--json", "--session", "my\x1brun").stdout)
    (session,) = json.loads(cli("sessions", "--json").stdout)
    assert (session["id"], session["cache_hit_rate"], session["truncations"]) == (call["session"], 0.8, 1)
    assert json.loads(cli("show", call["id"], "--request").stdout) == request
    readable = "".join(cli(*words).stdout for words in (["show", "last"], ["sessions"], ["calls"]))
    assert "[bold]this[/bold]" in readable and "my\\x1brun" in readable and "\x1b" not in readable
    assert "Deleted 0 sessions" in cli("prune", "--older-than", "1d").stdout
    assert "Deleted 1 session with 1 call" in cli("prune", "--session", session["id"][:5]).stdout


async def test_output_that_nobody_reads_does_not_stall_recording(upstream):
    with started("--upstream", upstream.url) as process:
        async with aiohttp.ClientSession() as http:
            for _ in range(400):
                await (await http.post(process.url + MESSAGES, json=ask(model="m" * 200))).read()
        process.terminate()
        assert await asyncio.to_thread(process.wait) == 0
    assert len(json.loads(cli("calls", "--json").stdout)) == 400


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        (["start", "--upstream", "htp:/x"], "", "'htp:/x' is not an http:// or https:// URL"),
        (["start", "--upstream", "http://x:port"], "", "not a valid URL"),
        (["start"], "port = 1\nupstrem = 'x'", "gateway.toml:2: upstrem: unknown key. Did you mean 'upstream'?"),
        (["start"], "\n\nport = ", "gateway.toml:3: not valid TOML"),
        (["start"], "port =\u00a01", "Column 7 holds a no-break space"),
        (["start"], "[upstreams]\na = 'http://a'\nb = 'nope'", "gateway.toml:3: upstreams.b: 'nope' is not"),
        (["start"], "port = 'x'", "gateway.toml:1: port: should be a valid integer"),
        (["start", "--addon", "cap-outpt"], "", "Did you mean 'cap-output'?"),
        (["start", "--addon", "cap-output", "--set", "cap-output.tokens=many"], "", "should be a whole number"),
        (["start", "--port", "0", "--prices", "/no/file.toml"], "", "Cannot read /no/file.toml"),
        (["start"], "policies = ['~policy.toml']", "home/~policy.toml"),
        (["start"], "port = 0\nprices = '~prices.toml'", "home/~prices.toml"),
        (["start"], "port = 0\nca_file = '~ca.pem'", "home/~ca.pem"),
        (["start"], "addons = ['~addon.py']", "home/~addon.py"),
        (["start", "--workspace", "~nobody-at-all", "--addon", "~addon.py"], "", "No addon '~addon.py'"),
        (["show", "7"], "", "No call '7'"),
        (["calls", "--session", "zz"], "", "No session or label 'zz'"),
        (["prune", "--older-than", "soon"], "", "neither an age"),
        (["report", "--since", "999999999w"], "", "No session has a call that matches"),
        (["show", "\udcff"], "", "The argument '\\udcff' is not valid UTF-8"),
        (["env", "--port", "1", "--label=a\udcff"], "", "The argument '--label=a\\udcff' is not valid UTF-8"),
        (["experiment", "run", "~nobody-at-all/x", "--scripted", "obey"], "", "Cannot read ~nobody-at-all/x"),
        (["experiment", "run", "x" * 300, "--scripted", "obey"], "", "x: File name too long"),
    ],
)
def test_bad_input_gets_one_clear_line(home, arguments, config, message):
    home.mkdir()
    (home / "gateway.toml").write_text(config)
    result = cli(*arguments)
    assert result.returncode == 1 and message in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("name", ["calls", "sessions"])
def test_a_count_beyond_any_store_means_all(name):
    assert cli(name, "--json", "--last", 10**30).stdout == "[]\n"


def test_a_busy_port_and_a_damaged_store(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in cli("start", "--port", taken.getsockname()[1]).stderr
    assert cli("calls", "--json").stdout == "[]\n" and not home.exists()
    home.mkdir()
    (home / "gateway.db").write_text("not a database" * 100)
    assert "move it aside" in cli("calls").stderr


@pytest.mark.parametrize("command", ["report --by project", "report", "sessions", "calls", "timeline"])
def test_an_empty_store_says_how_to_record(command):
    result = cli(*command.split())
    assert "No call has been recorded yet. Try `gateway run -- claude`" in result.stdout + result.stderr


def test_a_timeout_must_be_a_number():
    result = cli("run", "--timeout", "nan", "--", "no-such-command")
    assert result.returncode == 2 and "'nan' is not a number" in result.stderr
