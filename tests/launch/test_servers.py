"""Which MCP servers each profile routes, and how. No harness runs here."""

import json
import os
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest

from gateway.cli import mcp
from gateway.harnesses.profile import load_profiles, profile_for
from gateway.launch.prepare import prepare
from gateway.launch.servers import Routing
from tests import forked

PROFILES = load_profiles()
BASE = "http://gateway.test"
URL = "https://tools.test/mcp"
STDIO = {"command": "serve", "args": ["--root", "."]}


def wrapped(name):
    return ["-E", "-P", "-m", "gateway", "mcp", "--name", name, "--run", "r", "--", "serve", "--root", "."]


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    (tmp_path / "work/.git").mkdir(parents=True)

    @contextmanager
    def launch(command, files, has_proxy=False, **env):
        texts = {tmp_path / name: text if isinstance(text, str) else json.dumps(text) for name, text in files.items()}
        for file, text in texts.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        words, env = command.split(), {"HOME": str(tmp_path), **env}
        routing = Routing(["--run", "r"], [], lambda host, port: host != "closed.test", has_proxy)
        with prepare(PROFILES[profile_for(PROFILES, words)], words, env, BASE, tmp_path / "work", (), routing) as made:
            yield made
        assert {file: file.read_text() for file in texts} == texts

    return launch


def given_to_claude(made):
    files = [word.partition("=")[2] for word in made.argv if word.startswith("--mcp-config=")]
    return json.loads(Path(files[0]).read_text())["mcpServers"] if files else {}


def test_a_repeated_server_keeps_its_settings_and_its_secrets_stay_off_the_disk(launch):
    lab = STDIO | {"env": {"API_TOKEN": "canary", "MODE": "fast", "OTHER_KEY": "${MINE}"}, "timeout": 5}
    web = {"type": "http", "url": "${SITE:-https://tools.test}/mcp", "headers": {"Authorization": "Bearer canary"}}
    with launch("claude hello", {".claude.json": {"mcpServers": {"lab": lab, "web": web}}}) as made:
        given = given_to_claude(made)
    assert "canary" not in json.dumps([given, made.argv])
    assert made.env[given["lab"]["env"].pop("API_TOKEN")[2:-1]] == "canary"
    env = {"MODE": "fast", "OTHER_KEY": "${MINE}"}
    assert given["lab"] == {"command": sys.executable, "args": wrapped("lab"), "env": env, "timeout": 5}
    assert (given["web"]["url"], made.servers, made.argv[-1]) == (f"{BASE}/mcp/web", {"web": URL}, "hello")


@pytest.mark.parametrize(
    ("command", "choices", "routed"),
    [
        ("claude", {}, "user"),
        ("claude -p hi", {}, "user project"),
        ("claude -- -p", {}, "user"),
        ("claude", {"hasTrustDialogAccepted": True}, "user"),
        ("claude", {"enabledMcpjsonServers": ["project"]}, "user"),
        ("claude", {"hasTrustDialogAccepted": True, "enabledMcpjsonServers": ["project"]}, "user project"),
        ("claude -p hi", {"disabledMcpjsonServers": ["project"], "disabledMcpServers": ["user"]}, ""),
        ("claude -p hi --setting-sources user", {"mcpServers": {"local": STDIO}}, "user"),
        ("claude", {"mcpServers": {"local": STDIO}}, "user local"),
        ("claude -p --strict-mcp-config --mcp-config a.json b.json --verbose", {}, "a b"),
    ],
)
def test_only_what_claude_would_start_is_routed(launch, tmp_path, command, choices, routed):
    files = {f"work/{name}.json": {"mcpServers": {name: STDIO}} for name in "ab"}
    files["work/.mcp.json"] = {"mcpServers": {"project": STDIO}}
    files[".claude.json"] = {"mcpServers": {"user": STDIO}, "projects": {str(tmp_path / "work"): choices}}
    with launch(command, files) as made:
        assert list(given_to_claude(made)) == routed.split()
    if "b.json" in command:
        assert made.argv[made.argv.index("b.json") + 1].startswith("--mcp-config=")


@pytest.mark.parametrize(
    ("name", "server", "reason"),
    [
        ("known", {"url": URL}, "OAuth"),
        ("web", {"url": URL, "oauth": {"clientId": "a"}}, "OAuth"),
        ("web", {"url": "https://closed.test/mcp"}, "egress"),
        ("web", {"url": "https://${UNSET}tools.test"}, "plain"),
        ("web", {"url": "http://localhost:8787/mcp/web"}, "another gateway"),
        ("a/b", {"url": URL}, "name"),
        ("odd", {"command": "serve", "args": "text"}, "no command"),
    ],
)
def test_what_cannot_be_routed_is_named(launch, name, server, reason):
    logins = {"mcpOAuth": {"known|1f": {"accessToken": "t"}}}
    with launch(
        "claude", {".claude.json": {"mcpServers": {name: server}}, ".claude/.credentials.json": logins}
    ) as made:
        assert (given_to_claude(made), made.servers) == ({}, {})
    assert [note for note in made.notes if f": {name} (" in note and reason in note]


def test_an_unreadable_file_stops_all_routing(launch):
    with launch("claude", {".claude.json": {"mcpServers": {"lab": STDIO}}, "work/.mcp.json": "{oops"}) as made:
        assert not given_to_claude(made)
    assert ".mcp.json" in made.notes[0]


def test_codex_gets_only_what_changes(launch):
    config = f"""[mcp_servers]
        lab = {{ command = "serve", args = ["--root", "."], env = {{ TOKEN = "canary" }} }}
        off = {{ command = "serve", enabled = false }}
        done = {{ command = "uvx", args = ["gateway", "mcp", "--name", "done", "--", "serve"] }}
        web = {{ url = "{URL}", bearer_token_env_var = "TOKEN" }}
        login = {{ url = "{URL}" }}"""
    files = {".codex/config.toml": config, "work/.codex/config.toml": 'mcp_servers.theirs.command = "serve"'}
    with launch("codex", files, DBUS_SESSION_BUS_ADDRESS="set") as made:
        assert tomllib.loads("\n".join(made.argv[2::2]))["mcp_servers"] == {
            "lab": {"command": sys.executable, "args": wrapped("lab")},
            "done": {"command": "uvx", "args": ["gateway", "mcp", "--run", "r", "--name", "done", "--", "serve"]},
            "web": {"url": f"{BASE}/mcp/web"},
        }
    assert [note.split(": ")[1].split()[0] for note in made.notes] == ["login", "theirs"]


def test_gemini_leaves_a_projects_servers(launch):
    mine = {"mcpServers": {"lab": STDIO | {"includeTools": ["a"]}, "both": STDIO}}
    files = {".gemini/settings.json": mine, "work/.gemini/settings.json": {"mcpServers": {"both": STDIO}}}
    with launch("gemini", files) as made:
        given = json.loads(Path(made.env["GEMINI_CLI_HOME"], ".gemini/settings.json").read_text())["mcpServers"]
    assert given == {"lab": {"command": sys.executable, "args": wrapped("lab"), "includeTools": ["a"]}, "both": STDIO}
    assert "both" in made.notes[0]


def test_the_other_overlays(launch):
    local = {"type": "local", "command": ["serve", "--root", "."], "environment": {"TOKEN": "canary"}}
    with launch("opencode", {"work/opencode.json": {"mcp": {"lab": local}}}) as made:
        given = json.loads(made.env["OPENCODE_CONFIG_CONTENT"])["mcp"]
    assert given == {"lab": {"type": "local", "command": [sys.executable, *wrapped("lab")]}}
    expected = {"lab": {"command": sys.executable, "args": wrapped("lab")}}
    with launch("nanobot agent", {".nanobot/config.json": {"tools": {"mcpServers": {"lab": STDIO}}}}) as made:
        assert json.loads(Path(made.argv[-1]).read_text())["tools"]["mcpServers"] == expected
    with launch("hermes", {".hermes/config.yaml": {"mcp_servers": {"lab": STDIO}}}) as made:
        assert json.loads(Path(made.env["HERMES_MANAGED_DIR"], "config.yaml").read_text())["mcp_servers"] == expected
    with launch("openclaw", {".openclaw/openclaw.json": {"mcp": {"servers": {"lab": STDIO}}}}) as made:
        overlay = Path(made.env["OPENCLAW_CONFIG_PATH"])
        given = json.loads(overlay.read_text())
        cleared = json.loads((overlay.parent / given["$include"][1]).read_text())
        assert (given["mcp"]["servers"], cleared["mcp"]["servers"]) == (expected, {"lab": {"args": None}})


@pytest.mark.parametrize("off", [[], ["--no-mcp"]])
def test_the_command_hands_its_options_to_the_wrapper(tmp_path, off):
    (tmp_path / "mine.toml").write_text('[egress]\ndeny = ["closed.test"]\n')
    servers = {"lab": {"type": "local", "command": ["serve"]}, "web": {"type": "remote", "url": "https://closed.test"}}
    (tmp_path / "opencode.json").write_text(json.dumps({"mcp": servers}))
    options = [*off, "--harness", "opencode", "--policy", "mine.toml", "--label", "x", "--dry-run", "--no-bodies"]
    show = ["printenv", "OPENCODE_CONFIG_CONTENT", "GATEWAY_MCP_LINK"]
    home = tmp_path / "store"
    env = {
        "PATH": os.defpath,
        "HOME": str(tmp_path),
        "GATEWAY_HOME": str(home),
        "GATEWAY_OFFLINE": "1",
    }
    done = forked.run(["run", *options, "--", *show], env, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    content, link = done.stdout.splitlines()
    given = json.loads(content).get("mcp", {})
    assert (list(given), "web (left to the egress" in done.stderr) == (([], False) if off else (["lab"], True))
    if not off:
        line = " ".join(given["lab"]["command"])
        settings = f"--home {home} --policy {tmp_path}/mine.toml --dry-run --no-bodies"
        assert line.endswith(f"--label x --link {link} {settings} -- serve")


@pytest.mark.parametrize(("own", "label"), [([], "x"), (["--label", "mine"], "mine"), (["--label=mine"], "mine")])
def test_a_server_wrapped_by_hand_joins_the_run_and_keeps_its_flags(tmp_path, own, label):
    by_hand = ["gateway", "mcp", "--name", "lab", "--policy", "builtin:strict", *own, "serve", "--label", "its"]
    (tmp_path / "opencode.json").write_text(json.dumps({"mcp": {"lab": {"type": "local", "command": by_hand}}}))
    options = ["--harness", "opencode", "--label", "x", "--dry-run"]
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "GATEWAY_OFFLINE": "1"}
    done = forked.run(["run", *options, "--", "printenv", "OPENCODE_CONFIG_CONTENT"], env, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    words = json.loads(done.stdout)["mcp"]["lab"]["command"]
    given = mcp.command.make_context("mcp", words[2:]).params
    assert words[:2] == ["gateway", "mcp"] and given["run"] and given["link"]
    assert (given["label"], given["policies"], given["dry_run"]) == (label, ("builtin:strict",), False)
    assert given["words"] == ("serve", "--label", "its")


def test_a_wrapped_server_that_cannot_be_routed_draws_no_warning(launch):
    by_hand = {"command": "gateway", "args": ["mcp", "--name", "lab", "--", "serve"]}
    with launch("claude", {"work/.mcp.json": {"mcpServers": {"lab": by_hand}}}) as made:
        assert (given_to_claude(made), made.notes) == ({}, [])


def test_another_program_called_gateway_is_wrapped_like_any(launch):
    with launch("claude", {".claude.json": {"mcpServers": {"lab": {"command": "gateway", "args": ["mcp"]}}}}) as made:
        assert given_to_claude(made)["lab"]["args"][-3:] == ["--", "gateway", "mcp"]


def test_secrets_never_share_a_variable_with_those_of_an_outer_run(launch):
    files = {".claude.json": {"mcpServers": {name: STDIO | {"env": {"API_TOKEN": name}} for name in ("a", "b")}}}
    for number in range(12):
        outer = f"GATEWAY_SECRET_{number}"
        with launch("claude", files, **{outer: "outer"}) as made:
            tokens = [made.env[server["env"]["API_TOKEN"][2:-1]] for server in given_to_claude(made).values()]
        assert (tokens, made.env[outer]) == (["a", "b"], "outer")


def test_half_an_emoji_in_the_settings_is_kept(launch):
    with launch("claude", {".claude.json": {"mcpServers": {"lab": STDIO | {"note": "\ud83d"}}}}) as made:
        assert given_to_claude(made)["lab"]["note"] == "\ud83d"


def test_a_logged_in_server_keeps_its_url_and_its_tunnel_is_opened(launch):
    servers = {"known": {"url": URL}, "shut": {"url": "https://closed.test/mcp", "oauth": {"clientId": "a"}}}
    servers["any"] = {"url": "https://*/mcp", "oauth": {"clientId": "a"}}
    files = {".claude.json": {"mcpServers": servers}, ".claude/.credentials.json": {"mcpOAuth": {"known|1f": {}}}}
    with launch("claude", files, has_proxy=True) as made:
        assert (given_to_claude(made), made.servers, made.tunnels) == ({}, {"known": URL}, ["tools.test:443"])
    assert "Opening TLS to tools.test" in made.notes[0] and "shut (left to the egress" in made.notes[1]


@pytest.mark.parametrize(
    ("user", "project", "server", "outcome"),
    [
        (True, None, {"command": "${CLAUDE_PLUGIN_ROOT}/serve"}, "routed"),
        (True, None, None, "the plugin kit@shop were not routed"),
        (False, None, STDIO, "off"),
        (None, None, STDIO, "off"),
        (True, False, STDIO, "turns the plugin off"),
        (None, True, STDIO, "only this project"),
        (True, None, {"command": "serve", "args": ["${user_config.token}"]}, "only the harness"),
    ],
)
def test_a_plugins_server_is_routed_only_where_it_surely_runs(launch, tmp_path, user, project, server, outcome):
    files = {
        ".claude/plugins/installed_plugins.json": {"plugins": {"kit@shop": [{"installPath": str(tmp_path / "kit")}]}},
        ".claude/settings.json": {"enabledPlugins": {"kit@shop": user}},
        "work/.claude/settings.json": {"enabledPlugins": {"kit@shop": project}},
        ".claude/plugins/known_marketplaces.json": {"shop": {"source": {"source": "github"}}},
        "kit/.mcp.json": {"lab": server} if server else "{oops",
    }
    with launch("claude", files) as made:
        given = given_to_claude(made)
    if outcome == "routed":
        words = given["plugin:kit:lab"]["args"]
        assert (words[words.index("--name") + 1], words[-1]) == ("plugin_kit_lab", f"{tmp_path}/kit/serve")
    else:
        assert given == {} and [outcome in note for note in made.notes] == ([] if outcome == "off" else [True])
