import json

import pytest

from tests.support import answer, ask, cli

POLICY = """
[[rule]]
id = "push"
shell = { program = "git", subcommand = "push" }
session = { after_tool = "WebFetch" }
action = "ask"

[[rule]]
id = "outside"
path = { access = "delete", outside_workspace = true }
action = "deny"
reason = "Not yours."
hits = ["rm /etc/x"]
"""


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "p.toml").write_text(POLICY)
    return lambda name, *more, **options: cli("policy", name, "--policy", tmp_path / "p.toml", *more, **options)


def test_check_explains(policy):
    done = policy("check", "--shell", "rm '/etc/\x1b[2J'")
    assert done.returncode == 0
    assert done.stdout.startswith("deny: rule outside. Not yours.\n")
    assert "delete /etc/\\x1b[2J" in done.stdout
    told = json.loads(policy("check", "--workspace", "/etc", "--shell", "rm /etc/x", "--json").stdout)
    assert (told["verdict"], told["rule"], told["matches"]) == ("allow", None, [])


def test_check_answers_each_line(policy):
    lines = [json.dumps({"tool": "Bash", "input": {"command": command}}) for command in ("ls", "rm /etc/x")]
    done = policy("check", "--jsonl", input="\n".join([lines[0], "{", "[]", lines[1]]))
    first, *bad, last = map(json.loads, done.stdout.splitlines())
    assert (first, last) == ({"verdict": "allow", "rule": None}, {"verdict": "deny", "rule": "outside"})
    assert [(one["verdict"], one["error"][:6]) for one in bad] == [("deny", "line 2"), ("deny", "line 3")]
    assert done.returncode == 1


def test_test_reports_every_failure(policy, tmp_path):
    assert policy("test").returncode == 0
    (tmp_path / "p.toml").write_text(POLICY + 'misses = ["rm /a", "rm /b", "rm c"]')
    done = policy("test", "--json")
    assert (done.returncode, len(json.loads(done.stdout)["failures"])) == (1, 2)


def test_list(policy):
    assert "Not yours." in policy("list").stdout
    assert "builtin:default" in [pack["name"] for pack in json.loads(cli("policy", "list", "--json").stdout)]


@pytest.mark.parametrize("bodies", [True, False])
async def test_replay(policy, gateway, bodies):
    from aiohttp import web
    from aiohttp.test_utils import TestServer

    def use(name, **arguments):
        return {"type": "tool_use", "id": name, "name": name, "input": arguments}

    async def model(_):
        return web.json_response(answer() | {"content": [use("Bash", command="git push")], "stop_reason": "tool_use"})

    app = web.Application()
    app.router.add_post("/v1/messages", model)
    later = ask()
    later["messages"] += [
        {"role": "assistant", "content": [use("WebFetch", url="https://example.com")]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "WebFetch", "content": "A page."}]},
    ]
    async with TestServer(app) as server:
        running = await gateway(str(server.make_url("")), bodies=bodies)
        for request in (ask(), later):
            await running.send("/v1/messages", request)
        calls = await running.calls(2)
    result = json.loads(policy("replay", "--json").stdout)
    expected = (2, [(calls[1]["id"], "push")], 0) if bodies else (0, [], 2)
    matches = [(one["call"], one["rule"]) for one in result["matches"]]
    assert (result["judged"], matches, len(result["not_judged"])) == expected
    assert ("push" if bodies else "Not judged: 2") in policy("replay").stdout
