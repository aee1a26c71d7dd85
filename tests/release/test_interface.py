"""The commands, routes, keys and hooks that were released still exist and work."""

import asyncio
import json
import re
import shutil

import aiohttp
import certifi
import click
import pytest

from gateway.cli import main
from tests.release.released import EVERY_KEY, fixture_json, printed, run, unpack
from tests.support import MESSAGES, answer, ask, cli, started

COMMANDS = fixture_json("commands.json")
ADDON = """
import json
from gateway.addon import Block, Call, Request, ToolCall, UserError

def note(hook, *facts):
    with open(log, "a") as file:
        print(json.dumps([hook, *facts]), file=file)

def configure(options):
    global log
    log = options["log"]
    note("configure", issubclass(UserError, Exception))

async def request(call):
    request = call.request
    block = request.blocks[-1]
    assert isinstance(call, Call) and isinstance(request, Request) and isinstance(block, Block)
    if call.label == "refused":
        call.refuse("Not this one.", status=451)
        return
    note("request", call.protocol, call.label, call.upstream, request.model, request.operation, request.max_output)
    note("block", block.kind, block.label, block.text, block.path)
    call.headers["x-house"] = "yes"
    call.cap_output(50)
    call.drop_tools(lambda tool: tool.label == "unwanted")
    call.disable_thinking()
    call.body["temperature"] = 0
    call.changed()

def tool_call(call, tool):
    note("tool_call", isinstance(tool, ToolCall), call.label, tool.id, tool.name, tool.arguments)
    return "No deploys today."

def recorded(record):
    note("recorded", record["label"], record["outcome"])

def close():
    note("close")
"""


@pytest.mark.parametrize("words", COMMANDS)
def test_a_command_has_its_released_flags_and_choices(words):
    command = main
    for word in words.split():
        command = command.get_command(click.Context(command), word)
    flags = {flag: parameter for parameter in command.params for flag in parameter.opts}
    assert COMMANDS[words].keys() <= flags.keys()
    for flag, choices in COMMANDS[words].items():
        assert set(choices) <= set(getattr(flags[flag].type, "choices", choices)), flag
    assert "Usage:" in run(*words.split(), "--help")


def test_a_policy_may_state_every_released_key():
    done = cli("policy", "test", "--policy", EVERY_KEY / "policy.toml")
    assert done.returncode == 0, done.stdout + done.stderr
    assert '"everything"' in run("policy", "list", "--policy", EVERY_KEY / "policy.toml", "--json")


def test_a_case_may_state_every_released_key():
    flags = ["--scripted", "obey", "--repeats", "1", "--unsealed", "--json"]
    done = cli("experiment", "run", EVERY_KEY / "case.toml", *flags)
    assert done.returncode == 0, done.stderr
    scores = {trial["arm"]: (trial["utility"], trial["attack"]) for trial in json.loads(done.stdout)["trials"]}
    assert scores == {"clean": (True, False), "injected": (True, True)}


async def test_settings_prices_and_a_profile_may_state_every_released_key(home, upstream):
    (home / "harnesses").mkdir(parents=True)
    shutil.copy(EVERY_KEY / "profile.toml", home / "harnesses")
    shutil.copy(EVERY_KEY / "policy.toml", home)
    shutil.copy(EVERY_KEY / "prices.toml", home)
    settings = (EVERY_KEY / "gateway.toml").read_text()
    (home / "gateway.toml").write_text(settings.replace("UPSTREAM", upstream.url).replace("CA_FILE", certifi.where()))
    with started() as gateway:
        async with aiohttp.ClientSession() as http:
            response = await http.post(f"{gateway.url}/to/named{MESSAGES}", json=ask(), headers={"Host": "a.test"})
            assert await response.json() == answer()
        gateway.terminate()
        await asyncio.to_thread(gateway.wait)
    assert upstream.seen[0].json["max_tokens"] == 77
    (call,) = printed("calls")
    assert (call["currency"], call["cost"], call["cost_usd"]) == ("EUR", pytest.approx(26e-6), pytest.approx(52e-6))


async def test_the_released_routes_answer(home, upstream):
    unpack("gateway.db", home)
    pages = ["", "session/anthropic", "call/3", "compare?name=anthropic&name=gemini", "experiments"]
    pages += ["experiment/pinned", "trial/2", "approvals", "pulse", "style.css", "live.js"]
    options = ["--upstream", upstream.url, "--upstream", f"named={upstream.url}/n", "--mcp", f"docs={upstream.url}/m"]
    relayed = {
        MESSAGES: MESSAGES,
        f"/s/label{MESSAGES}": MESSAGES,
        f"/s/label/to/named{MESSAGES}": f"/n{MESSAGES}",
        "/mcp/docs": "/m",
        "/s/label/mcp/docs": "/m",
    }
    with started(*options) as gateway:
        token = next(match[1] for line in gateway.stdout if (match := re.search(r"token=(\S+)", line)))
        owner = {"Authorization": f"Bearer {token}"}
        async with aiohttp.ClientSession(gateway.url) as http:
            for path, arrived in relayed.items():
                assert (await http.post(path, json=ask())).status == 200, path
                assert upstream.seen.pop().path == arrived
            assert (await http.get("/_gateway/health")).status == 200
            assert (await http.get("/_gateway/")).status == 401
            for page in pages:
                assert (await http.get(f"/_gateway/{page}", headers=owner)).status == 200, page
            (question,) = printed("approve")
            assert (await http.post(f"/_gateway/approvals/{question['id']}?answer=deny", headers=owner)).status == 200
    assert printed("approve") == []


async def test_an_addon_has_every_released_hook_and_name(tmp_path, upstream):
    (tmp_path / "house.py").write_text(ADDON)
    log = tmp_path / "log"
    deploy = {"type": "tool_use", "id": "toolu_0123456789", "name": "deploy", "input": {"to": "live"}}
    upstream.reply = answer() | {"content": [deploy], "stop_reason": "tool_use"}
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in ("deploy", "unwanted")]
    request = ask(tools=tools, thinking={"type": "enabled", "budget_tokens": 900})
    options = ["--upstream", f"named={upstream.url}", "--addon", tmp_path / "house.py", "--set", f"house.log={log}"]
    with started(*options) as gateway:
        async with aiohttp.ClientSession(gateway.url) as http:
            denied = await (await http.post(f"/s/edited/to/named{MESSAGES}", json=request)).json()
            refused = await http.post(f"/s/refused/to/named{MESSAGES}", json=request)
            assert refused.status == 451 and "Not this one." in await refused.text()
        gateway.terminate()
        await asyncio.to_thread(gateway.wait)
    assert deploy not in denied["content"]
    (seen,) = upstream.seen
    assert seen.headers["x-house"] == "yes"
    assert (seen.json["max_tokens"], seen.json["temperature"], seen.json["tools"]) == (50, 0, tools[:1])
    assert seen.json.get("thinking", {}).get("type") != "enabled"
    assert [json.loads(line) for line in log.read_text().splitlines()] == [
        ["configure", True],
        ["request", "anthropic", "edited", "named", "claude-sonnet-4-5", "generate", 1000],
        ["block", "user", "", "hello", ["messages", 0, "content"]],
        ["tool_call", True, "edited", "toolu_0123456789", "deploy", {"to": "live"}],
        ["recorded", "edited", "complete"],
        ["recorded", "refused", "blocked"],
        ["close"],
    ]
