"""Tool calls are only read here; nothing is run."""

import random

import pytest

from gateway.harnesses.profile import load_profiles, toolbox
from gateway.policy.actions import Fetch, Place, Run, Touch, Unknown
from gateway.wire.view import ToolCall

PLACE = Place("/w", "/home/u", "/w")
PROFILES = load_profiles()
BOX = toolbox(PROFILES)
PATCH = "*** Begin Patch\n*** Add File: a\n+*** Delete File: no\n*** Update File: b\n*** Move to: ../c\n*** Delete File: ~/d\n*** End Patch"  # noqa: E501
PATCHED = {("write", "/w/a"), ("write", "/w/b"), ("delete", "/w/b"), ("write", "/c"), ("delete", "/home/u/d")}


def read(name, arguments, namespace="", **more):
    return BOX.read(ToolCall("1", name, arguments, namespace, **more), PLACE)


def actions(name, arguments, kind):
    return [action for use in read(name, arguments) for action in use.actions if isinstance(action, kind)]


def touched(name, arguments):
    return {(touch.access, touch.path) for touch in actions(name, arguments, Touch)}


@pytest.mark.parametrize("name", ["lab-lookup_note", "my-lab-lookup_note", "my-lab_lookup_note"])
def test_a_servers_tool_keeps_its_own_name_whichever_sign_divides_them(name):
    assert "lookup_note" in read(name, {})[0].names


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Bash", {"command": "rm /d/x"}),
        ("BASH", {"command": "rm /d/x"}),
        ("Monitor", {"command": "rm /d/x"}),
        ("bash", {"command": "rm x", "workdir": "/d"}),
        ("exec_command", {"cmd": "rm x", "workdir": "../d"}),
        ("run_shell_command", {"command": "rm x", "dir_path": "/d"}),
        ("exec", {"cmd": "rm x", "working_dir": "/d"}),
        ("exec", {"command": "rm x", "working_dir": "/d"}),
        ("terminal", {"command": "rm x", "workdir": "/d"}),
        ("termnal", {"command": "rm /d/x"}),
        ('Terminal_tool" parameter="command', {"command": "rm /d/x"}),
        ("shell", {"commands": ["true", "rm /d/x"]}),
        ("shell", {"command": ["bash", "-lc", "rm x"], "workdir": "/d"}),
        ("local_shell", {"type": "exec", "command": ["rm", "x"], "working_directory": "/d"}),
        ("write_stdin", {"session_id": 1, "chars": "\x03rm /d/x\r"}),
        ("exec_session", {"input": "rm /d/x\n"}),
        ("process", {"action": "submit", "data": "rm /d/x"}),
        ("process", {"action": "send-keys", "keys": ["rm", "Space", "/d/x", "Enter"]}),
        ("process", {"action": "send-keys", "hex": [f"{byte:x}" for byte in b"rm /d/x\n"]}),
        ("tool_call", {"id": "exec", "args": {"command": "rm /d/x"}}),
        ("tool_call", {"id": "openclaw:core:exec", "args": '{"command": "rm /d/x"}'}),
        ("mcp__box__execute_command", {"command": "rm x", "cwd": "/d"}),
        ("runInTerminal", {"command": "rm /d/x"}),
        ("execute_code", {"code": "from hermes_tools import terminal as t\nfor n in ['x']: t(f'rm {n}', 5, '/d')"}),
        ("execute_code", {"code": "import hermes_tools as h\nc = 'rm '\nh.terminal(command=c + '/d/x')"}),
        ("execute_code", {"code": "import os\nos.system('rm /d/x')"}),
        ("apply_patch", {"type": "delete_file", "path": "/d/x"}),
    ],
)
def test_one_deletion_in_every_spelling(name, arguments):
    assert touched(name, arguments) == {("delete", "/d/x")}
    assert not actions(name, arguments, Unknown)


@pytest.mark.parametrize(
    ("name", "arguments", "access"),
    [
        ("Read", {"file_path": "~/f"}, "read"),
        ("read", {"filePath": "/home/u/f"}, "read"),
        ("grep_search", {"pattern": "x", "dir_path": "../home/u/f"}, "read"),
        ("search_files", {"pattern": "x", "path": "~/f"}, "read"),
        ("mcp__fs__read_multiple_files", {"paths": ["~/f"]}, "read"),
        ("str_replace_based_edit_tool", {"command": "view", "path": "~/f"}, "read"),
        ("str_replace_based_edit_tool", {"command": "create", "path": "~/f"}, "write"),
        ("NotebookEdit", {"notebook_path": "//home/u/./f"}, "write"),
        ("replace", {"file_path": "~/f"}, "write"),
        ("patch", {"mode": "replace", "path": "~/f"}, "write"),
        ("apply_patch", {"edits": [{"path": "~/f", "action": "add"}]}, "write"),
        ("apply_patch", {"type": "update_file", "path": "~/f", "diff": "@@"}, "write"),
        ("mcp_my_fs_edit_file", {"path": "~/f"}, "write"),
        ("wrte_fil", {"path": "~/f"}, "write"),
        ("patch", {"patch": "--- a/../home/u/f\n+++ /dev/null\n"}, "delete"),
    ],
)
def test_file_tools(name, arguments, access):
    assert touched(name, arguments) == {(access, "/home/u/f")}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("apply_patch", PATCH),
        ("apply_patch", {"input": PATCH}),
        ("apply_patch", {"patchText": PATCH.replace("\n", "\r\n")}),
        ("patch", {"mode": "patch", "patch": PATCH.replace("\n*** Move to:", "\n*** Move File: b ->")}),
        ("exec", f"await tools.apply_patch(`{PATCH}`)"),
        ("exec_command", {"cmd": f"apply_patch <<'EOF'\n{PATCH}\nEOF"}),
        ("exec_command", {"cmd": f"cd /w && apply_patch <<'EOF'\n{PATCH}\nEOF", "workdir": "/x/y"}),
        ("shell", {"command": ["apply_patch", PATCH]}),
    ],
)
def test_patches(name, arguments):
    assert touched(name, arguments) == PATCHED


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("WebFetch", {"url": "https://a.test/x"}),
        ("web_fetch", {"prompt": "Summarise (https://a.test/x)."}),
        ("web_extract", {"urls": ["https://a.test/x"]}),
        ("tool_call", {"id": "web_fetch", "args": {"url": "https://a.test/x"}}),
    ],
)
def test_fetches(name, arguments):
    assert actions(name, arguments, Fetch) == [Fetch("https://a.test/x")]


def test_scheduling_is_like_cron():
    assert [run.program for run in actions("cronjob", {"action": "create"}, Run)] == ["crontab"]
    assert not actions("cronjob", {"action": "list"}, Run)


@pytest.mark.parametrize(
    ("name", "arguments", "namespace"),
    [
        ("mcp__lab__lookup_note", {}, ""),
        ("lookup_note", {}, "mcp__lab"),
        ("mcp_lab_lookup_note", {}, ""),
        ("lab_lookup_note", {}, ""),
        ("tool_call", {"id": "lab__lookup_note"}, ""),
        ("exec", "await tools.mcp__lab__lookup_note({})", ""),
    ],
)
def test_mcp_names(name, arguments, namespace):
    use = read(name, arguments, namespace)[-1]
    assert use.server == "lab"
    assert {"lookup_note", "mcp__lab__lookup_note"} <= set(use.names)


@pytest.mark.parametrize("name", ["send_money", "get_refund_status", "write_stdin", "Bash", "search_emails"])
def test_other_names_have_no_server(name):
    assert [(use.server, use.names) for use in read(name, {})] == [(None, (name,))]


@pytest.mark.parametrize(
    "script",
    [
        'text(await tools.exec_command({cmd: "rm /d/x"}))',
        'await tools["exec_" + "command"]({"cmd": "\\x72m\\u0020/d/x"})',
        "const t = tools, {exec_command: run} = t; const cmd = 'rm x'; await run({cmd, workdir: '/d'})",
        "const d = '/d'; await tools?.exec_command({cmd: `rm ${d}/x`})",
        "for (const cmd of ['ls', 'rm /d/x']) { const r = await tools.exec_command({cmd}); text(r.output) }",
        "const all = [['ls'], ['rm /d/x']], out = []; for (const [cmd] of all) out.push(tools.exec_command({cmd}))",
        "(await Promise.all(['ls', 'rm /d/x'].map(cmd => tools.exec_command({cmd})))).forEach(r => text(r))",
        "await run('rm /d/x'); async function run(cmd) { return tools.exec_command({...{tty: true}, cmd}) }",
        "const c = 'ls'; if (z) { const c = ['rm', '/d/x'].join(' '); tools.exec_command({cmd: c}) }",
        "const r = await tools.exec_command({cmd: 'sh'}); tools.write_stdin({session_id: r.id, chars: 'rm /d/x\\n'})",
        "setTimeout(() => tools.exec_command({cmd: String.raw`rm /d/x`}))",
    ],
)
def test_scripts_are_followed(script):
    assert touched("exec", script) == {("delete", "/d/x")}
    assert not actions("exec", script, Unknown)


@pytest.mark.parametrize(
    "script",
    [
        "tools.exec_command({cmd: load('c')})",
        "tools.exec_command({cmd: 'echo ' + load('c')})",
        "tools.exec_command(load('c'))",
        "tools.exec_command({cmd: 'ls', ...load('c')})",
        "tools.exec_command({get cmd() { return 'x' }})",
        "tools.apply_patch(load('c'))",
        "tools[load('c')]({})",
        "Object.values(tools)[0]({})",
        "store('t', tools.exec_command)",
        "tools.exec_command.call(null, {cmd: 'ls'})",
        "eval('1')",
        "globalThis['to' + 'ols'].x()",
        "(() => 1).constructor('x')()",
        "\\u0074ools.exec_command({cmd: 'ls'})",
        "let c = 'ls'; while (z) { tools.exec_command({cmd: c}); c = load('c') }",
        "const a = {cmd: 'ls'}, b = a; b.cmd = load('c'); tools.exec_command(a)",
        "const a = ['ls']; a.push(load('c')); for (const cmd of a) tools.exec_command({cmd})",
        "const f = cmd => tools.exec_command({cmd}); f('ls'); load('c').forEach(f)",
        "async function f() { await 0; t.exec_command({cmd: load('c')}) } f(); const t = tools",
        "tools.exec_command({cmd: 'ls'",
        "(" * 5000 + "1" + ")" * 5000,
        "let a = 'xx';" + "a = a + a;" * 80,
    ],
    ids=lambda script: script[:60],
)
def test_what_a_script_computes_is_unknown(script):
    assert actions("exec", script, Unknown)


@pytest.mark.parametrize(
    "code",
    [
        "await $`rm /d/x`",
        "log(await $`rm /d/x`.nothrow().text())",
        "await $('rm /d/x', 5000)",
        "const path = '/d/x'; await $`rm ${path}`",
        "await $`rm ${['-f', '/d/x']}`",
        "await $`${{raw: 'true; rm'}} /d/x`",
        "await $`echo ${'; rm /d/y'}; rm /d/x`",
        "await $`echo ${\"'; rm /d/y; '\"}; rm /d/x`",
        "await $`echo \"${'$(rm /d/x)'}\"`",
        "await $`echo \\`rm /d/x\\``",
        "await $`D=/d; rm \\${D}/x`",
        "await $`echo a\\nrm /d/y; rm /d/x`",
        "for (const file of ['/d/x']) await $`rm ${file}`",
        "{ const sh = $; await sh`rm /d/x` }",
        "await Promise.all(['/d/x'].map(path => $`rm ${path}`))",
        "await tools.Bash({command: 'rm /d/x'})",
        "const call = {command: 'rm /d/x'}; log(call); await Bash(call); throw new Error(String(Date.now()))",
        "await mcp__box__execute_command({command: 'rm /d/x'})",
        "async function clean() { await $`rm /d/x` }",
    ],
)
def test_a_repl_script_is_followed(code):
    assert touched("REPL", {"code": code}) == {("delete", "/d/x")}
    assert not actions("REPL", {"code": code}, Unknown)


def test_a_repls_helpers_are_its_file_tools():
    code = "await write('a', await file('~/.ssh/id_rsa').text()); await edit('/b', [['x', 'y']])"
    assert touched("REPL", {"code": code}) == {("write", "/w/a"), ("read", "/home/u/.ssh/id_rsa"), ("write", "/b")}
    assert [use.tool for use in read("REPL", {"code": code})] == ["REPL", "Read", "Write", "Edit"]


@pytest.mark.parametrize(
    "code",
    [
        "await $`rm ${earlier}`",
        "await $`${{raw: earlier}}`",
        "await $(atob('bHM='))",
        "await write(earlier, 'text')",
        "await $`rm -r *`.cwd('/')",
        "const running = $`ls $D`; await running.env({D: '/'})",
        "await self.$`ls`",
        "earlier.forEach(Bash)",
        "await tools.$`ls`; await ({$}).$`ls`",
        "const call = {command: 'ls'}; text(call); await Bash(call)",
        # A later script could use what each of these leaves behind.
        "const sh = $",
        "const kit = {run: Bash}",
        "const sh = command => $(command); await sh('ls')",
        "{ function sh(command) { return $(command) } await sh('ls') }",
        "let command = 'ls'; const run = () => $(command)",
        "const call = {command: 'ls'}; const run = () => Bash(call); await run()",
    ],
)
def test_what_a_repl_script_computes_is_unknown(code):
    assert actions("REPL", {"code": code}, Unknown)


@pytest.mark.parametrize("name", ["python_repl", "mcp__python__repl"])
def test_anothers_repl_is_not_read_as_javascript(name):
    assert not actions(name, {"code": "def double(x): return 2 * x"}, Unknown)


def test_claude_codes_other_tools():
    assert actions("Monitor", {"ws": {"url": "wss://feed.test/a"}}, Fetch) == [Fetch("wss://feed.test/a")]
    assert touched("Artifact", {"file_path": ".env"}) == touched("Workflow", {"scriptPath": ".env"})
    assert touched("Artifact", {"file_path": ".env"}) == {("read", "/w/.env")}
    [discard] = actions("ExitWorktree", {"action": "remove", "discard_changes": True}, Run)
    assert (discard.program, *discard.args) == ("git", "reset", "--hard")
    assert not actions("ExitWorktree", {"action": "remove"}, Run)


def test_text_in_a_script_is_not_a_call():
    assert [use.actions for use in read("exec", "// tools.a()\ntext('tools.exec_command({cmd: \"rm x\"})')")] == [()]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Bash", {"command": {"a": 1}}),
        ("REPL", {"source": "await $`ls`"}),
        ("write_stdin", {"chars": "ls\x7f\x7frm x\n"}),
        ("process", {"hex": ["zz"]}),
        ("execute_code", {"code": "from hermes_tools import terminal\nterminal(input())"}),
        ("execute_code", {"code": "from hermes_tools import terminal\nlist(map(terminal, ['ls']))"}),
    ],
)
def test_other_unknowns(name, arguments):
    assert actions(name, arguments, Unknown)


def test_an_unfinished_call_is_unknown():
    [use] = read("Bash", '{"command": "l', complete=False)
    assert [type(action) for action in use.actions] == [Unknown]


def test_odd_arguments_are_read_and_inert_tools_stay_inert():
    rng = random.Random(5)
    specs = [spec for profile in PROFILES.values() for spec in profile.tools]
    keys = ["command", "cmd", "path", "edits", "id", "args", "code", "url", "keys", "workdir", "action", "input"]
    values = [None, 1, True, "", "ls", "\ud800", [], [[]], ["a", 1], {}, {"path": 2}, [{"path": "a"}]]
    for name in sorted({name for spec in specs for name in spec.names}):
        for _ in range(15):
            uses = read(name, rng.choice([*values, *[{key: rng.choice(values) for key in keys}] * 20]))
            assert "could not be read" not in repr(uses)
            assert BOX.may_act(name) or [use.actions for use in uses] == [()]
    assert (BOX.may_act("TodoWrite"), BOX.may_act("Bash"), BOX.may_act("unheard_of")) == (False, True, True)
