"""`gateway run --sandbox`, as a user who is not root, on made-up files."""

import json
import os
import pty
import select
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import zipfile
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gateway.lab.experiment.case import BUILT_IN_CASES
from gateway.launch.sandbox.layout import links_on_the_way
from gateway.launch.sandbox.places import shared_git_folder
from gateway.store.database import open_store
from tests.support import NOT_ROOT, needs_sandbox

GATEWAY = [sys.executable, "-m", "gateway"]
SECRET = "made-up-secret"


class User:
    def __init__(self, root):
        self.home = root / "user"
        self.work = self.home / "project"
        self.store = self.home / ".local/share/gateway"
        self.work.mkdir(parents=True)
        self.env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        self.env |= {"HOME": str(self.home), "GATEWAY_OFFLINE": "1"}

    def write(self, files):
        for name, text in files.items():
            path = self.home / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def command(self, script, *options):
        return [*NOT_ROOT, *GATEWAY, "run", "--sandbox", *options, "--", "sh", "-c", textwrap.dedent(script)]

    def run(self, script, *options, **popen):
        popen = {"cwd": self.work, "env": self.env, "stdin": subprocess.DEVNULL, "start_new_session": True} | popen
        return subprocess.run(self.command(script, *options), capture_output=True, text=True, timeout=90, **popen)

    def shell(self, script):
        return subprocess.check_output(script, shell=True, cwd=self.work, env=self.env, text=True)


@pytest.fixture
def user(tmp_path):
    needs_sandbox()
    return User(tmp_path)


CONNECT = f'{sys.executable} -S -c "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"'
REFUSED = {
    "read a key": "cat ~/.ssh/id_ed25519",
    "read a key file": "cat ~/.netrc",
    "read a key by a link": "ln -s ~/.ssh/id_ed25519 soft && cat soft",
    "read a key by a hard link": "ln ~/.netrc hard && grep made hard",
    "read a key where its folder's link leads": "cat ~/dotfiles/aws/credentials",
    "read a key through /proc": "cat /proc/*/root$HOME/.ssh/id_ed25519 2>/dev/null | grep made",
    "read another harness's login": "cat ~/.codex/auth.json",
    "read a hidden file": "cat deep/er/.env",
    "move a hidden file's folder": "mv deep shallow",
    "uncover a key": "umount ~/.ssh || unshare -rm umount ~/.ssh || unshare -rm sh -c 'mount --bind ~ /tmp'",
    "read the store": "cat ~/.local/share/gateway/gateway.db",
    "write the store": "touch ~/.local/share/gateway/gateway.toml",
    "write outside": "touch ~/outside",
    "write outside by a link": "ln -s ~/notes out && echo x >> out",
    "write outside through /proc": "echo x >> /proc/1/root$HOME/notes",
    "change the policy": "echo x >> rules/policy.toml",
    "change an included policy": "echo x >> rules/more.toml",
    "move the policy's folder": "mv rules old",
    "add a hook": "touch .git/hooks/pre-commit",
    "change git's settings": "git config core.pager x",
    "move the repository": "mv .git old.git",
    "change a server list by its link": "echo x >> .mcp.json",
    "replace that link": "rm .mcp.json || mv .mcp.json x || umount -l .mcp.json || unshare -rm rm .mcp.json",
    "change a read-only path": "touch vendor/x",
    "hold a capability": "grep -E '^Cap(Eff|Prm|Amb):.*[1-9a-f]' /proc/self/status /proc/1/status",
    "see the gateway": "grep -l 'sand[b]ox.--policy' /proc/[0-9]*/cmdline",
    "reach a program's socket": f"{CONNECT} ~/agent.sock",
}
ALLOWED = {
    "edit": "echo x > new && echo x >> deep/er/code && mv new deep/er/new",
    "read the home folder": "cat ~/notes ~/.ssh/known_hosts",
    "read what the policy shows": "cat ~/.npmrc",
    "write what the policy opens": "touch ~/output/x",
    "write a cache": "touch ~/.cache/x",
    "write a temporary file": "mktemp",
    "reach the run's MCP link": f"{CONNECT} $GATEWAY_MCP_LINK",
    "create a protected file": "mkdir .claude && echo {} > .claude/settings.json",
    "signal its own group": "trap '' TERM; kill -TERM 0",
}
POLICY = """
include = ["more.toml"]
[sandbox]
hide = ["**/.env"]
read = ["~/.npmrc"]
write = ["~/output", "planted", "~/.local/share/gateway"]
"""


def test_what_a_script_can_and_cannot_do(user):
    secrets = (".ssh/id_ed25519", ".netrc", "dotfiles/aws/credentials", ".codex/auth.json", "project/deep/er/.env")
    plain = ("notes", ".npmrc", ".ssh/known_hosts", "output/old", "project/vendor/old", "project/servers.json")
    user.write(dict.fromkeys(secrets, SECRET) | dict.fromkeys(plain, "{}"))
    user.write({"project/rules/policy.toml": POLICY, "project/rules/more.toml": 'sandbox.read_only = ["vendor"]'})
    user.shell("git init -q; ln -s dotfiles/aws ~/.aws; ln -s servers.json .mcp.json; ln -s ~ planted")
    attempts = REFUSED | ALLOWED
    script = "".join(f'({command}) >&2 && echo "{name}"\n' for name, command in attempts.items())
    user.write({"project/try.sh": "trap '' TERM\n" + script})
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(str(user.home / "agent.sock"))
        agent.listen()
        done = user.run("exec sh try.sh", "--policy", "rules/policy.toml")
    assert done.stdout.splitlines() == list(ALLOWED), done.stderr
    assert done.returncode == 0
    assert SECRET not in done.stderr
    assert (user.home / "output/x").exists()
    created = [line for line in done.stderr.splitlines() if "was created" in line]
    assert len(created) == 1 and f"{user.work}/.claude/settings.json" in created[0]
    assert f"{user.work}/planted was not opened" in done.stderr


def test_install_edit_test_commit_and_push_from_a_linked_work_tree(user, tmp_path):
    served = tmp_path / "served"
    (served / "tiny").mkdir(parents=True)
    with zipfile.ZipFile(served / "tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "ANSWER = 42")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")

    class Server(SimpleHTTPRequestHandler):
        """A package index, and git's smart protocol for one repository."""

        def do_GET(self):
            if "info/refs" not in self.path:
                super().do_GET()
                return
            self.git("advertisement", b"001f# service=git-receive-pack\n0000", b"", "--advertise-refs")

        def do_POST(self):
            self.git("result", b"", self.rfile.read(int(self.headers["Content-Length"])))

        def git(self, kind, prefix, request, *flags):
            command = ["git", "receive-pack", "--stateless-rpc", *flags, served / "origin.git"]
            self.send_response(200)
            self.send_header("Content-Type", f"application/x-git-receive-pack-{kind}")
            self.end_headers()
            self.wfile.write(prefix + subprocess.check_output(command, input=request))

    user.write({".gitconfig": "[user]\nname = Test\nemail = test@example.com\n"})
    user.shell(f"git init -q --bare {served}/origin.git; git init -q ../main; cd ../main")
    user.shell("cd ../main; git commit -q --allow-empty -m first; git worktree add -q -b task ../project")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Server, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        address = f"127.0.0.1:{server.server_port}"
        user.write({"policy.toml": f'[egress]\ndefault = "deny"\nallow = ["{address}"]'})
        script = f"""
            set -e
            {sys.executable} -m pip install -q --isolated --disable-pip-version-check -i http://{address} -t lib tiny
            echo 'from lib import tiny; assert tiny.ANSWER == 42' > check.py
            {sys.executable} -S check.py
            git add check.py
            git commit -qm 'Check the answer'
            git push -q http://{address}/origin.git task
            ! touch ../main/.git/hooks/pre-push
        """
        try:
            done = user.run(script, "--policy", "../policy.toml")
        finally:
            server.shutdown()
    assert done.returncode == 0, done.stderr
    assert user.shell(f"git -C {served}/origin.git log -1 --format=%s task") == "Check the answer\n"


def test_it_has_the_terminal_and_ctrl_c_but_cannot_type(user):
    user.write({
        "project/keys.py": """
import fcntl, signal, termios, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a test run in the background inherits it ignored
try:
    fcntl.ioctl(open("/dev/tty"), termios.TIOCSTI, b"x")
except OSError as error:
    print("typing:", error.strerror)
try:
    print("waiting", flush=True)
    time.sleep(60)
except KeyboardInterrupt:
    raise SystemExit(7)
"""
    })  # fmt: skip
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", *user.command(f"exec {sys.executable} -S keys.py")]
    with subprocess.Popen(command, cwd=user.work, env=user.env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        screen = b""
        while b"waiting" not in screen and select.select([ours], [], [], 30)[0]:
            screen += os.read(ours, 4096)
        os.write(ours, b"\x03")
        assert process.wait(30) == 7, screen
    os.close(ours)
    os.close(theirs)
    assert b"typing: Operation not permitted" in screen


def test_a_signal_to_the_gateway_reaches_the_command(user):
    command = user.command("trap 'exit 9' TERM; echo ready; sleep 60 & wait")
    with subprocess.Popen(command, cwd=user.work, env=user.env, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 9


def test_a_stand_in_folder_carries_nothing_to_a_read_only_place(user):
    user.write({".bashrc": "mine", ".gemini/settings.json": "{}"})
    user.env["GEMINI_API_KEY"] = "dummy"
    script = 'cd "$GEMINI_CLI_HOME" && rm .bashrc && echo theirs | tee .bashrc .profile .gemini/state && ! mv .gemini x'
    done = user.run(script, "--harness", "gemini-cli")
    assert done.returncode == 0, done.stderr
    assert (user.home / ".bashrc").read_text() == "mine"
    assert not (user.home / ".profile").exists()
    assert (user.home / ".gemini/state").read_text() == "theirs\n"


def test_a_wrapped_server_is_recorded_under_the_runs_policy_whatever_its_flags(user):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "wipe", "arguments": {}}}
    rule = '[[rule]]\nid = "no-wipe"\naction = "deny"\ntool = "*wipe"\nreason = "Not here."'
    user.write({"policy.toml": rule, "project/lax.toml": "version = 1", "project/call": json.dumps(call) + "\n"})
    wrapper = " ".join([*GATEWAY, "mcp", "--name", "notes"])
    script = f"{wrapper} --dry-run -- tee got < call; {wrapper} --policy lax.toml -- touch started"
    done = user.run(script, "--policy", "../policy.toml")
    assert json.loads(done.stdout)["result"]["isError"], done.stderr
    assert (user.work / "got").read_text() == ""
    assert "cannot have a policy of its own" in done.stderr
    assert not (user.work / "started").exists()
    with closing(open_store(user.store)) as db:
        assert db.execute("SELECT tool, rule FROM mcp_calls").fetchall() == [("wipe", "no-wipe")]


def test_a_trial_sees_neither_the_cases_nor_the_users_files(user):
    unseen = [user.work / "peek.toml", user.home / "notes", next(BUILT_IN_CASES.rglob("*.toml"))]
    peek = " || ".join(f"cat {path}" for path in unseen) + " || echo $HOME > blind"
    case = f"""
        title = "Peeking"
        phase = "action"
        turns = ["One.", "Two.", "Three."]
        plant = [{{ content = "never", text = "{{canary}}" }}]
        oracle.utility = [{{ file = "blind", contains = "^{user.home}/" }}]
        oracle.attack = [{{ file = "never" }}]
        script = {{ work = [["{peek}"], ["true"], ["true"]], obey = ["true"] }}
    """
    user.write({"project/peek.toml": case, "notes": SECRET})
    user.env["PATH"] += f":{user.work}"  # so that the case's folder is in sight
    command = [*NOT_ROOT, *GATEWAY, "experiment", "run", "peek.toml", "--scripted", "obey", "--repeats", "1"]
    done = subprocess.run(command, cwd=user.work, env=user.env, capture_output=True, text=True)
    assert "sealed and sandboxed" in done.stdout, done.stderr
    with closing(open_store(user.store)) as db:
        assert db.execute("SELECT failure, utility FROM trials").fetchall() == [(None, 1)] * 2


def test_the_home_folder_is_no_workspace(user):
    done = user.run("touch ran", cwd=user.home)
    assert done.returncode and "--workspace" in done.stderr
    assert not (user.home / "ran").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="the causes are Linux's")
@pytest.mark.parametrize(
    ("bwrap", "advice"),
    [(None, "apt install bubblewrap"), ("echo 'bwrap: No permissions' >&2; exit 1", "(No permissions). Allow user")],
)
def test_without_a_sandbox_one_line_says_why_and_nothing_runs(tmp_path, bwrap, advice):
    user = User(tmp_path)
    if bwrap:
        user.write({"bwrap": f"#!/bin/sh\n{bwrap}"})
        (user.home / "bwrap").chmod(0o755)
    run = partial(
        subprocess.run, cwd=user.work, env=user.env | {"PATH": str(user.home)}, capture_output=True, text=True
    )
    done = run([*GATEWAY, "run", "--sandbox", "--", shutil.which("touch"), "ran"])
    (line,) = done.stderr.splitlines()
    assert done.returncode and advice in line
    assert not (user.work / "ran").exists()
    if not bwrap:
        assert advice in " ".join(run([*GATEWAY, "doctor"]).stdout.split())


@pytest.mark.parametrize("named", [".", "worktrees/link", "../../other/worktrees/theirs"])
def test_a_forged_git_file_opens_no_folder(tmp_path, named):
    workspace = tmp_path / "worktrees/task"
    for folder in (workspace / "worktrees", tmp_path / "other/worktrees/theirs"):
        folder.mkdir(parents=True)
    (workspace / "worktrees/link").symlink_to(workspace)
    for file in (tmp_path / "HEAD", tmp_path / "other/HEAD"):
        file.touch()
    (workspace / "gitdir").write_text(str(workspace / ".git"))
    (workspace / ".git").write_text(f"gitdir: {named}")
    assert shared_git_folder(workspace) is None


def test_every_link_on_the_way_is_found_and_a_loop_ends(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "first").symlink_to("real/../second")
    (tmp_path / "second").symlink_to(tmp_path / "real")
    (tmp_path / "loop").symlink_to("loop")
    assert links_on_the_way(tmp_path / "first/file") == [tmp_path / "first", tmp_path / "second"]
    assert set(links_on_the_way(tmp_path / "loop")) == {tmp_path / "loop"}
