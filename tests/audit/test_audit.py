import json
import shlex
from contextlib import closing

import pytest
from click.testing import CliRunner

from gateway.audit.scan import scan
from gateway.cli import main
from gateway.store.database import insert, open_store

RANDOM = "q7Zp2LmX9vKd4RtB" + "8wNc3YhJ6sFg1AeU5oPi"
TOKEN = "ghp_" + RANDOM
CLAUDE, GEMINI, CODEX, OPENCODE = (
    ".claude/settings.json",
    ".gemini/settings.json",
    ".codex/config.toml",
    "opencode.json",
)
FORMATS = {
    ".mcp.json": ("mcpServers", {}),
    GEMINI: ("mcpServers", {"url": "httpUrl"}),
    CODEX: ("mcp_servers", {"headers": "http_headers"}),
    OPENCODE: ("mcp", {"env": "environment"}),
}
every_format = pytest.mark.parametrize("file", FORMATS)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME", "GEMINI_CLI_HOME", "OPENCODE_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(inner)}" for key, inner in value.items()) + "}"
    return json.dumps(value)


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(data, dict) and path.suffix == ".toml":
        data = "".join(f"{key} = {toml(value)}\n" for key, value in data.items())
    path.write_bytes((data if isinstance(data, str) else json.dumps(data, indent=1)).encode())
    return path


def server(file, run="", **keys):
    table, renamed = FORMATS[file]
    if words := shlex.split(run):
        keys |= {"command": words} if file == OPENCODE else {"command": words[0], "args": words[1:]}
    return {table: {"lab": {renamed.get(key, key): value for key, value in keys.items()}}}


def checks(path, data, low=False):
    found = scan([write(path, data)])
    assert not found.problems
    return [finding.check for finding in found.ranked() if (finding.severity == "low") == low]


def audit(*arguments):
    return CliRunner().invoke(main, ["audit", *arguments], catch_exceptions=False)


@every_format
def test_unpinned(project, file):
    for template, faulty, safe in [
        ("npx -y @lab/notes{}", "", "@1.2.3"),
        ("npx --registry https://r.test notes@{}", "latest", "1.2.3-rc.1"),
        ("npx notes@{} other@1.2.3", "^1.2.3", "1.2.3"),
        ("bunx notes@{}", "1.2", "1.2.0"),
        ("pnpm --silent dlx notes@{}", "next", "2025.1.4"),
        ("npx -p a@1.0.0 --package=b{} tool", "", "@1.0.0"),
        ("npm exec -- {}", "notes", "./notes"),
        ("npx github:lab/notes#{}", "main", "ab12" * 10),
        ("uvx --python 3.12 notes{}", ">=1.0", "==1.0"),
        ("uvx --from 'notes[cli]=={}' tool", "1.*", "1.4.0"),
        ("uvx --from git+https://g.test/a/b@{} tool", "v1.2.3", "ab12" * 10),
        ("uv run --with mcp{} server.py", "", "==1.2.0"),
        ("pipx run --spec notes{} tool", "", "==1.0"),
        ("go run g.test/a/b@{}", "latest", "v1.2.3"),
        ("docker run -i --rm -e A -v /a:/b --name x r.test:5000/notes{}", "", ":1.2.3"),
        ("docker --context c run -p 80:80 --network=host notes{}", ":latest", "@sha256:" + "ab12" * 16),
        ("cmd /c npx.cmd -y notes{}", "", "@1.2.3"),
        ("bash -lc 'cd /srv && A=1 exec npx notes{}'", "", "@1.2.3"),
        ("/usr/bin/env -u B A=1 uvx notes{}", "@latest", "@1.2.3"),
        ("gateway mcp --name lab -- /opt/bin/npx notes{}", "", "@1.2.3"),
        ("'/usr/bin/npx -y @lab/notes{}'", "", "@1.2.3"),
        ("'/opt/My Tools/npx' notes{}", "", "@1.2.3"),
        ("docker run r.test/mcp-auth:{}", "latest", "v1.22.333"),
        ("{} notes", "npx", "node npx"),
    ]:
        assert checks(project / file, server(file, template.format(faulty))) == ["unpinned"], template
        assert checks(project / file, server(file, template.format(safe))) == [], template


@every_format
def test_secret(project, file):
    url = "https://lab.test/mcp"
    for make, faulty, safe in [
        (lambda v: {"env": {"GITHUB_TOKEN": v}}, TOKEN, ["${T}", "$T", "{env:T}", "${T:-}", "ghp_" + "x" * 36]),
        (lambda v: {"env": {"API_KEY": v}}, "${K:-" + RANDOM + "}", ["your-api-key-here", "<key>", "${A:-${B}}", ""]),
        (lambda v: {"env": {"AUTH": v}}, RANDOM[:12], ["oauth2", "true", "/run/secrets/key1", "~/.key", "3600"]),
        (lambda v: {"env": {"SSH_KEY": v}}, RANDOM, ["keys/id_ed25519"]),
        (lambda v: {"headers": {"Cookie": f"session={v}; a=b"}}, RANDOM[:12], ["${S}"]),
        (lambda v: {"env": {"DB_PASSWORD": v}}, "hunter2!", ["changeme", "${P}"]),
        (lambda v: {"env": {"NOTE": v}}, TOKEN, ["ab12" * 10, "Qwen/Qwen3-Coder-480B-A35B-Instruct-FP8"]),
        (lambda v: {"env": {"SETTING": v}}, RANDOM, ["123e4567-e89b-12d3-a456-426614174000"]),
        (lambda v: {"headers": {"Authorization": f"Bearer {v}"}}, RANDOM[:14], ["${T}", "YOUR_TOKEN"]),
        (lambda v: {"url": f"{url}?a=1&api_key={v}"}, RANDOM[:14], ["${K}"]),
        (lambda v: {"run": f"notes postgres://app:{v}@db.test/app"}, RANDOM[:9], ["${P}", "password"]),
        (lambda v: {"run": f"notes --api-key {v}"}, RANDOM[:14], ["${K}", "--verbose-output-2"]),
        (lambda v: {"run": f"sh -c 'notes --token {v}'"}, RANDOM[:14], ["$TOKEN"]),
        (lambda v: {"run": f"notes --header 'X-Api-Key: {v}'"}, RANDOM[:14], ["${K}"]),
        (lambda v: {"url": url, "bearer_token_env_var": v}, TOKEN, ["LAB_2_TOKEN"]),
    ]:
        assert checks(project / file, server(file, **make(faulty))) == ["secret"], make(faulty)
        for value in safe:
            assert checks(project / file, server(file, **make(value))) == [], make(value)


@every_format
def test_plaintext(project, file):
    remote = ["lab.test", "localhost.lab.test", "127.0.0.1.lab.test", "localhost@lab.test", "10.0.0.1", "${H:-a.test}"]
    local = ["localhost", "LOCALHOST.", "a.localhost", "127.9.0.1", "127.1", "2130706433", "[::1]", "[::ffff:7f00:1]"]
    for host in remote + local:
        url = f"http://{host}:81/mcp"
        for keys in ({"url": url}, {"run": f"npx mcp-remote@0.1.2 {url}"}):
            assert checks(project / file, server(file, **keys)) == ["plaintext"] * (host in remote), keys
    assert checks(project / file, server(file, url="https://lab.test")) == []


def allow(*rules):
    return {"permissions": {"allow": list(rules)}}


NEVER, FULL = {"approval_policy": "never"}, {"sandbox_mode": "danger-full-access"}
APPROVED = {"default_tools_approval_mode": "approve"}


@pytest.mark.parametrize(
    ("check", "file", "faulty", "safe"),
    [
        ("bypass", CLAUDE, {"enableAllProjectMcpServers": True}, {"enableAllProjectMcpServers": False}),
        ("bypass", CLAUDE, *({"permissions": {"defaultMode": mode}} for mode in ("bypassPermissions", "plan"))),
        ("bypass", GEMINI, server(GEMINI, trust=True), server(GEMINI, trust=False)),
        ("bypass", CODEX, NEVER | FULL | {"profiles": {"a": {"model": "m"}}}, NEVER),
        ("bypass", CODEX, NEVER | {"profiles": {"a": FULL}}, {"profiles": {"a": FULL, "b": NEVER}}),
        ("broad", CLAUDE, allow("Bash"), allow("Bash(npm test:*)")),
        ("broad", CLAUDE, allow("Bash(*)"), {"permissions": {"allow": ["Bash"], "deny": ["Bash"]}}),
        ("broad", CLAUDE, allow("WebFetch"), allow("WebFetch(domain:lab.test)")),
        ("broad", CLAUDE, allow("Bash(curl:*)"), allow("Bash(curl https://lab.test/health)", "Bash(curlie:*)")),
        ("broad", CLAUDE, allow("Bash(wget -q *)"), allow("Bash(wget --version)")),
        ("broad", CLAUDE, allow("mcp__my_lab"), allow("mcp__my_lab__note")),
        ("broad", CLAUDE, allow("mcp__lab__*"), allow("mcp__lab__get_*")),
        ("broad", GEMINI, *({"tools": {"allowed": [f"run_shell_command{rest}"]}} for rest in ("", "(git)"))),
        ("broad", GEMINI, *({"tools": {"allowed": [f"run_shell_command({name})"]}} for name in ("curl", "ls"))),
        ("broad", GEMINI, *({"tools": {"allowed": [f"mcp_lab_{name}"]}} for name in ("*", "note"))),
        ("broad", CODEX, server(CODEX, **APPROVED), server(CODEX, enabled_tools=["a"], **APPROVED)),
        ("broad", OPENCODE, {"permission": "allow"}, {"permission": "ask"}),
        ("broad", OPENCODE, *({"permission": {"bash": {rule: "allow"}}} for rule in ("curl *", "git *"))),
        ("broad", OPENCODE, {"permission": {"webfetch": "allow"}}, {"permission": {"webfetch": "allow", "*": "ask"}}),
        ("broad", OPENCODE, *({"agent": {"a": {"permission": {name: "allow"}}}} for name in ("lab_*", "lab_note"))),
        ("env-readable", CLAUDE, *({"permissions": {"deny": [f"Read(./{f})"]}} for f in (".env.*", ".env"))),
        ("env-readable", OPENCODE, {}, {"permission": {"read": {"*.env": "deny"}}}),
        ("all-tools", GEMINI, server(GEMINI, "a"), server(GEMINI, "a", includeTools=["b"])),
        ("all-tools", CODEX, server(CODEX, "a"), server(CODEX, "a", enabled_tools=["b"])),
    ],
)
def test_permissions(project, check, file, faulty, safe):
    low = check in ("env-readable", "all-tools")
    for path in (project / file, project / f"renamed.{file.rpartition('.')[2]}")[: 1 if low else 2]:
        assert checks(path, faulty, low) == [check]
        assert checks(path, safe, low) == []


def test_status_and_places(project):
    assert (audit().exit_code, json.loads(audit("--json").stdout)) == (0, [])
    write(project / CLAUDE, '\ufeff{// a "note"\r\n"permissions": {"allow": [\r\n"Read",\r\n"Bash",],}}')
    result = audit("--json")
    first = json.loads(result.stdout)[0]
    assert (result.exit_code, first["file"], first["where"], first["line"]) == (1, CLAUDE, "permissions.allow[1]", 4)
    write(project / ".mcp.json", server(".mcp.json", "npx notes"))
    result = audit("--sarif")
    levels = [found["level"] for found in json.loads(result.stdout)["runs"][0]["results"]]
    assert (result.exit_code, levels) == (2, ["error", "warning", "note"])


@pytest.mark.parametrize("bad", ["{", "[]", {"mcpServers": []}, {"mcpServers": {"a": {"args": "b"}}}, {"tools": 1}])
def test_unreadable_hides_nothing(project, bad):
    write(project / OPENCODE, server(OPENCODE, "npx notes"))
    write(project / GEMINI, bad)
    result = audit("absent", ".", "--json")
    assert (result.exit_code, json.loads(result.stdout)[0]["check"]) == (3, "unpinned")
    assert GEMINI in result.stderr and "absent" in result.stderr


@pytest.mark.parametrize("form", ["text", "json", "sarif"])
def test_no_secret_is_printed(project, form):
    write(project / CODEX, f"[{RANDOM}]\n[{RANDOM}]\n")
    write(project / ".mcp.json", {"mcpServers": {TOKEN: {"url": f"http://a:{RANDOM}@lab.test", "env": TOKEN}}})
    write(project / OPENCODE, {"permission": {"bash": {f"curl --token {RANDOM[:12]} *": "allow"}}})
    output = audit("--format", form).output
    assert "config.toml:2 is not valid TOML." in output and "permission.bash.curl" in output
    assert not any(RANDOM[at : at + 5] in output for at in range(len(RANDOM) - 4))


def test_user_files(project, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(project / "elsewhere"))
    write(project / "elsewhere/config.toml", NEVER | FULL)
    write(project / "me/.claude.json", {"projects": {"/shop": server(".mcp.json", "npx notes")}})
    assert audit().exit_code == 0
    found = {finding["where"] for finding in json.loads(audit("--user", "--json").stdout)}
    assert found == {"approval_policy", "projects./shop.mcpServers.lab"}


def test_recordings(project, home):
    write(project / CLAUDE, allow("Bash(ls)", "WebSearch", "mcp__lab__note", "mcp__lab__drop"))
    write(project / ".mcp.json", {"mcpServers": {"lab": {"command": "a"}, "idle": {"command": "b"}}})
    write(project / CODEX, {"mcp_servers": {"other": {"command": "c", "enabled_tools": ["d"]}}})

    def idle():
        return {each["where"] for each in json.loads(audit("--json").stdout) if each["check"] in ("unused", "unrouted")}

    assert idle() == set()
    with closing(open_store(home)) as db:
        insert(db, "sessions", {"id": "s", "harness": "claude-code", "started_at": 1, "last_at": 1})
        row = {"uid": "u", "session": "s", "started_at": 1}
        call = insert(db, "calls", row | dict.fromkeys(("thread", "protocol", "transport", "outcome"), "x"))
        insert(db, "tool_calls", {"call": call, "position": 0, "name": "Bash", "hosted": 0, "complete": 1})
        insert(db, "mcp_calls", row | {"server": "lab", "tool": "note", "arguments_hash": "h"})
    assert idle() == {"permissions.allow[1]", "permissions.allow[3]", "mcpServers.idle"}


def test_a_settings_folder_under_an_unknown_user_is_absent(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    audit = scan([], {"CODEX_HOME": "~no-such-user/codex"})
    assert (audit.files, audit.problems) == ([], [])


@pytest.fixture
def profiles(project, monkeypatch):
    monkeypatch.setenv("GATEWAY_HOME", str(project / "home"))
    return project / "home/harnesses"


MY_AGENT = """title = "My agent"
tools = [{ names = "run", shell = "command" }]
[launch]
values = { home = ["{env:MY_HOME}", "~"] }
mcp.urls = ["address"]
[audit]
format = "toml"
project = [".my-agent.toml"]
user = ["{home}/mine.toml"]
servers.at = ["servers"]
rules.allow = ["allow"]
switches = [{ within = [""], when = { yolo = true }, message = "Nothing is asked.", fix = "Remove yolo." }]
"""


def test_a_users_profile_adds_a_harness_to_the_audit(project, profiles):
    write(profiles / "my-agent.toml", MY_AGENT)
    write(project / ".my-agent.toml", {"allow": ["run"], "servers": {"web": {"address": "http://tools.test"}}})
    write(project / "elsewhere/mine.toml", {"yolo": True})
    audit = scan([project], {"HOME": str(project / "me"), "MY_HOME": str(project / "elsewhere")})
    assert {(finding.check, finding.where) for finding in audit.findings} == {
        ("broad", "allow[0]"),
        ("plaintext", "servers.web.address"),
        ("bypass", "yolo"),
    }


def test_a_replacement_profile_with_no_audit_table_changes_no_finding(project, profiles):
    write(project / GEMINI, {"tools": {"allowed": ["ShellTool"]}, "mcpServers": {"a": {"httpUrl": "http://a.test"}}})
    before = scan([project])
    write(profiles / "gemini-cli.toml", 'title = "My Gemini"')
    assert scan([project]) == before
    assert {finding.check for finding in before.findings} == {"broad", "plaintext", "all-tools"}


@pytest.mark.parametrize(
    "line", ["rules.read = 'Read'", "rules.mcp_name = '{name}'", "rules.whole_server = '('", "mark = []"]
)
def test_a_bad_audit_table_is_a_problem_and_the_rest_is_audited(project, profiles, line):
    write(profiles / "mine.toml", f'title = "Mine"\n[audit]\n{line}\n')
    write(project / ".mcp.json", {"enableAllProjectMcpServers": True})
    audit = scan([project])
    assert "mine.toml:3: audit." in audit.problems[0]
    assert ([finding.check for finding in audit.findings], audit.status()) == (["bypass"], 3)


def test_lines_are_found_beside_a_deeply_nested_value(project):
    nested = '{"a":' * 600 + "1" + "}" * 600
    write(project / CLAUDE, f'{{"other": {nested},\n"permissions": {{\n"deny": []}}}}')
    assert [(finding.check, finding.line) for finding in scan([project]).findings] == [("env-readable", 3)]
