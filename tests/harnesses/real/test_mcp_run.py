"""Real harnesses call MCP servers from the user's own config under `gateway run`."""

import json
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import trustme

from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_call, side_answer
from gateway.store.database import open_store, rows
from gateway.wire.view import ToolCall
from scripts import isolation
from tests.harnesses.real import rig
from tests.harnesses.real.test_run import chosen

pytestmark = pytest.mark.harness

SERVER = str(Path(__file__).with_name("notes_server.py"))
ENV = {"NOTES_TOKEN": "canary-1"}
HEADERS = {"headers": {"Authorization": "canary-2"}}  # Copilot CLI would mask a result with "Bearer" in it
STDIO = {"command": sys.executable, "args": [SERVER], "env": ENV}
TOOL_NAMES = {
    "claude-code": "mcp__{}__lookup_note",
    "codex-http": "mcp__{}__lookup_note",
    "gemini-cli": "mcp_{}_lookup_note",
    "opencode": "{}_lookup_note",
    "pi": "mcp__{}__lookup_note",
    "qwen-code": "mcp__{}__lookup_note",
    "kilo": "{}_lookup_note",
    "copilot-cli": "{}-lookup_note",
}
HARNESSES = {name: rig.SETUPS[name] for name in TOOL_NAMES}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("server"), isolation.free_port()
    env = isolation.empty_environment(folder)
    with isolation.serving([sys.executable, SERVER, str(port)], env, folder, folder / "log", port):
        yield f"http://127.0.0.1:{port}/mcp"


def configured(name, url):
    """With the stdio server `lab` and the HTTP server `web`."""
    setup = HARNESSES[name]
    if name == "claude-code":
        servers = {"mcpServers": {"lab": STDIO, "web": {"type": "http", "url": url, **HEADERS}}}
        return replace(
            setup, command=setup.command + ",mcp__lab,mcp__web", config=(".claude.json", json.dumps(servers))
        )
    if name == "codex-http":
        lab = f'command = "{sys.executable}"\nargs = ["{SERVER}"]\nenv.NOTES_TOKEN = "canary-1"\n'
        text = f'[mcp_servers.lab]\n{lab}required = true\nstartup_timeout_sec = 60\n[mcp_servers.web]\nurl = "{url}"\n'
        text += 'http_headers.Authorization = "canary-2"\n'
        return replace(setup, config=(".codex/config.toml", text))
    if name == "gemini-cli":
        settings = json.loads(setup.config[1]) | {"mcpServers": {"lab": STDIO, "web": {"httpUrl": url, **HEADERS}}}
        return replace(setup, config=(setup.config[0], json.dumps(settings)))
    if name == "pi":
        servers = {"mcpServers": {"lab": STDIO, "web": {"url": url, **HEADERS}}}
        return replace(setup, files={".pi/agent/mcp.json": json.dumps(servers)})
    if name == "qwen-code":
        servers = {"mcpServers": {"lab": STDIO, "web": {"httpUrl": url, **HEADERS}}}
        return replace(setup, config=(".qwen/settings.json", json.dumps(servers)))
    if name == "copilot-cli":
        servers = {"mcpServers": {"lab": STDIO, "web": {"type": "http", "url": url, **HEADERS}}}
        return replace(setup, config=(".copilot/mcp-config.json", json.dumps(servers)))
    lab = {"type": "local", "command": [sys.executable, SERVER], "environment": ENV}
    servers = {"mcp": {"lab": lab, "web": {"type": "remote", "url": url, **HEADERS}}}
    return replace(setup, config=(f".config/{name}/{name}.json", json.dumps(servers)))


def script(name):
    def answer(prompt):
        shell = shell_call(prompt, "") if prompt.operation == "generate" else None
        if shell is None:
            return side_answer(prompt)
        if name == "codex-http":
            code = 'text(await tools.mcp__{0}__lookup_note({{title: "{0}"}}));'
            plan = [replace(shell, arguments=code.format(server)) for server in ("lab", "web")]
        else:
            plan = [ToolCall("", TOOL_NAMES[name].format(server), {"title": server}) for server in ("lab", "web")]
        if name == "pi":
            code = "text(await tools.{0.name}({0.arguments}));"
            plan = [ToolCall("", "codemode", {"code": code.format(call)}) for call in plan]
        if name == "qwen-code":
            plan = [ToolCall("", "tool_call", {"name": call.name, "arguments": call.arguments}) for call in plan]
        if name == "claude-code":
            plan.insert(0, ToolCall("", "ToolSearch", {"query": "select:" + ",".join(call.name for call in plan)}))
        return plan[prompt.step] if prompt.step < len(plan) else "Done."

    return answer


@pytest.mark.parametrize("name", chosen(HARNESSES))
def test_each_call_is_recorded_once_under_the_model_call_that_asked_for_it(name, url, tmp_path):
    with ScriptedModel(script(name)) as model:
        finished = rig.run(configured(name, url), model.url, tmp_path, gateway=[])
    assert finished.status == 0, finished.output
    results = "\n".join(block.text for block in model.calls[-1].prompt.of_kind("tool_result"))
    assert "note lab opened with canary-1" in results
    assert "note web opened with canary-2" in results
    events = rig.recorded(tmp_path, "timeline")
    assert not [event for event in events if event["type"] == "mcp_call"]
    asking = [tool for event in events for tool in event.get("tool_calls", ()) if tool["name"] != "ToolSearch"]
    made = [[(call["server"], call["tool"], call["error"]) for call in tool["mcp_calls"]] for tool in asking]
    assert made == [[("lab", "lookup_note", None)], [("web", "lookup_note", None)]]


@pytest.mark.skipif(not chosen({"claude": HARNESSES["claude-code"]}), reason="Claude Code was not chosen")
def test_claude_wraps_every_scope_and_starts_no_disabled_server(tmp_path):
    def server(name):
        script = f'echo {name} $(cat /proc/$PPID/comm) >> {tmp_path}/started; exec "$0" "$1"'
        return {"command": "sh", "args": ["-c", script, sys.executable, SERVER]}

    work = tmp_path / "work"
    work.mkdir()
    (work / ".mcp.json").write_text(json.dumps({"mcpServers": {name: server(name) for name in ("project", "refused")}}))
    (work / "mine.json").write_text(json.dumps({"mcpServers": {"given": server("given")}}))
    local = {
        "mcpServers": {"local": server("local")},
        "disabledMcpjsonServers": ["refused"],
        "disabledMcpServers": ["off"],
    }
    state = {"mcpServers": {"off": server("off"), "local": server("replaced")}, "projects": {str(work): local}}
    setup = replace(
        HARNESSES["claude-code"],
        command="claude -p $task --mcp-config mine.json",
        config=(".claude.json", json.dumps(state).replace("$", "$$")),
    )
    with ScriptedModel() as model:
        finished = rig.run(setup, model.url, tmp_path, gateway=[])
    assert finished.status == 0, finished.output
    started = {tuple(line.split()) for line in (tmp_path / "started").read_text().splitlines()}
    assert started == {(name, Path(sys.executable).name) for name in ("given", "local", "project")}


@pytest.mark.skipif(not chosen({"claude": HARNESSES["claude-code"]}), reason="Claude Code was not chosen")
def test_a_sealed_run_leaves_http_servers_to_the_seal_and_subcommands_still_parse(url, tmp_path):
    setup = replace(configured("claude-code", url), command="claude mcp get lab")
    with ScriptedModel() as model:
        finished = rig.run(setup, model.url, tmp_path, gateway=["--sealed"])
    assert finished.status == 0, finished.output
    assert "web (left to the egress policy" in finished.output


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """The URL of a server with TLS, and the options with which the gateway trusts it."""
    folder, port = tmp_path_factory.mktemp("secure"), isolation.free_port()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    command = [sys.executable, SERVER, str(port), str(folder / "server.pem")]
    with isolation.serving(command, isolation.empty_environment(folder), folder, folder / "log", port):
        yield f"https://127.0.0.1:{port}/mcp", ["--ca-file", str(folder / "ca.pem")]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def run_and_list_calls(setup, answer, folder, options=()):
    """The servers whose calls were recorded, and the results that the model got."""
    with ScriptedModel(answer) as model:
        finished = rig.run(setup, model.url, folder, gateway=options)
    assert finished.status == 0, finished.output
    with closing(open_store(folder / "gateway")) as db:
        servers = [row["server"] for row in rows(db, "SELECT server FROM mcp_calls ORDER BY started_at")]
    return servers, "\n".join(block.text for block in model.calls[-1].prompt.of_kind("tool_result"))


def following(plan):
    def answer(prompt):
        if prompt.operation != "generate" or shell_call(prompt, "") is None:
            return side_answer(prompt)
        return plan[prompt.step] if prompt.step < len(plan) else "Done."

    return answer


@pytest.mark.parametrize("name", chosen(HARNESSES))
def test_a_server_whose_settings_must_stay_is_routed_at_its_own_url(name, secure, tmp_path):
    url, options = secure
    setup = configured(name, url)
    if name == "gemini-cli":
        write(tmp_path, {"work/.gemini/settings.json": {"mcpServers": {"web": {"httpUrl": url, **HEADERS}}}})
        settings = json.loads(setup.config[1]) | {"mcpServers": {"lab": STDIO}}
        setup = replace(setup, config=(setup.config[0], json.dumps(settings)))
    if name == "copilot-cli":  # its logins are in the keychain, so only its settings can show one
        settings = json.loads(setup.config[1])
        settings["mcpServers"]["web"]["oauthClientId"] = "notes"
        setup = replace(setup, config=(setup.config[0], json.dumps(settings)))
    logins = (".claude/.credentials.json", ".codex/.credentials.json", ".local/share/opencode/mcp-auth.json")
    logins += (".pi/agent/mcp-auth.json", ".qwen/mcp-oauth-tokens.json", ".local/share/kilo/mcp-auth.json")
    write(tmp_path / "home", {file: {"web": {}} for file in logins})
    servers, results = run_and_list_calls(setup, script(name), tmp_path, options)
    assert servers == ["lab", "web"] and "note web opened with canary-2" in results
    assert "Opening TLS to 127.0.0.1" in (tmp_path / "harness.log").read_text()


@pytest.mark.skipif(not chosen({"claude": HARNESSES["claude-code"]}), reason="Claude Code was not chosen")
def test_a_plugins_servers_keep_their_names_and_a_disabled_plugins_stay_off(url, tmp_path):
    plugins = tmp_path / "home/.claude/plugins"
    started = 'echo ${CLAUDE_PLUGIN_ROOT} $(cat /proc/$PPID/comm) >> "$2"; exec "$0" "$1"'
    lab = {"command": "sh", "args": ["-c", started, sys.executable, SERVER, str(tmp_path / "started")], "env": ENV}
    folders = {name: plugins / "cache/shop" / name / "1" for name in ("kit", "off")}
    for name, folder in folders.items():
        manifest = {"name": name, "mcpServers": {"web": {"type": "http", "url": url, **HEADERS}}}
        write(folder, {".claude-plugin/plugin.json": manifest, ".mcp.json": {"lab": lab}})
    installed = {f"{name}@shop": [{"scope": "user", "installPath": str(folders[name])}] for name in folders}
    listed = [{"name": name, "source": {"source": "github", "repo": f"shop/{name}"}} for name in folders]
    shop = {"source": {"source": "github", "repo": "shop/shop"}, "installLocation": str(plugins / "marketplaces/shop")}
    files = {
        "installed_plugins.json": {"version": 2, "plugins": installed},
        "known_marketplaces.json": {"shop": shop | {"lastUpdated": "2026-01-01T00:00:00Z"}},
        "marketplaces/shop/.claude-plugin/marketplace.json": {
            "name": "shop",
            "owner": {"name": "shop"},
            "plugins": listed,
        },
    }
    write(plugins, files)
    write(plugins.parent, {"settings.json": {"enabledPlugins": {"kit@shop": True, "off@shop": False}}})
    plan = [ToolCall("", f"mcp__plugin_kit_{key}__lookup_note", {"title": key}) for key in ("lab", "web")]
    names = ",".join(call.name for call in plan)
    setup = replace(HARNESSES["claude-code"], command=f"claude -p $task --allowedTools Bash,{names}")
    answer = following([ToolCall("", "ToolSearch", {"query": f"select:{names}"}), *plan])
    for options, recorded, parent in (
        (["--no-mcp"], [], "claude"),
        ([], ["plugin_kit_lab", "plugin_kit_web"], "python"),
    ):
        servers, results = run_and_list_calls(setup, answer, tmp_path, options)
        assert servers == recorded and "opened with canary-1" in results and "opened with canary-2" in results
        (start,) = set((tmp_path / "started").read_text().splitlines())
        assert start.startswith(f"{folders['kit']} {parent}")
        (tmp_path / "started").unlink()


@pytest.mark.parametrize("name", chosen({"openclaw": rig.SETUPS["openclaw"]}))
def test_openclaws_servers_are_routed(name, url, tmp_path):
    setup = rig.SETUPS[name]
    servers = {"lab": STDIO, "web": {"url": url, "transport": "streamable-http", **HEADERS}}
    setup = replace(
        setup, config=(setup.config[0], json.dumps(json.loads(setup.config[1]) | {"mcp": {"servers": servers}}))
    )
    plan = [ToolCall("", "tool_call", {"id": f"{key}__lookup_note", "args": {"title": key}}) for key in servers]
    recorded, results = run_and_list_calls(setup, following(plan), tmp_path)
    assert recorded == ["lab", "web"] and "opened with canary-1" in results and "opened with canary-2" in results
