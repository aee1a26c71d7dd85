"""What people expect of any command: a version, completion, NO_COLOR and quiet closed pipes."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pytest

from gateway.cli import main
from tests.support import cli

GATEWAY = Path(sys.executable).with_name("gateway")  # completion goes by the program's name
RECORDING = Path(__file__).parents[2] / "recordings/demo-anthropic.jsonl"
COLOUR = re.compile(rb"\x1b\[(\d+;)*[349]\d[;m]")


def test_version():
    assert cli("--version").stdout == f"gateway, version {version('harness-proxy')}\n"


def complete(instruction, **env):
    env = os.environ | {"_GATEWAY_COMPLETE": instruction} | env
    return subprocess.run([GATEWAY], env=env, capture_output=True, text=True, check=True)


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_a_command_completes_without_loading_the_commands(shell):
    assert f"_GATEWAY_COMPLETE={shell}_complete" in complete(f"{shell}_source").stdout
    word = "e" if shell == "fish" else "1"
    done = complete(f"{shell}_complete", COMP_WORDS="gateway e", COMP_CWORD=word, PYTHONPROFILEIMPORTTIME="1")
    assert all(name in done.stdout for name in ("env", "egress", "export", "experiment"))
    assert "doctor" not in done.stdout and "rich" not in done.stderr and "aiohttp" not in done.stderr


@pytest.mark.parametrize(("typed", "offered"), [("gateway --v", "--version"), ("gateway calls --j", "--json")])
def test_an_option_completes(typed, offered):
    assert complete("bash_complete", COMP_WORDS=typed, COMP_CWORD=str(typed.count(" "))).stdout == f"plain,{offered}\n"


def in_terminal(*arguments, no_color):
    ours, theirs = pty.openpty()
    env = os.environ | {"NO_COLOR": no_color, "TERM": "xterm-256color"}
    shown = b""
    with subprocess.Popen([GATEWAY, *arguments], stdout=theirs, env=env):
        os.close(theirs)
        with suppress(OSError):  # how Linux ends a terminal's output
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    return shown


def test_no_color(tmp_path):
    (tmp_path / ".mcp.json").write_text('{"mcpServers": {"a": {"command": "npx", "args": ["some-server"]}}}')
    assert COLOUR.search(in_terminal("audit", tmp_path, no_color=""))
    shown = in_terminal("audit", tmp_path, no_color="1")
    assert b"unpinned" in shown and not COLOUR.search(shown)


@pytest.mark.parametrize("arguments", [["calls"], ["calls", "--json"], ["export"]])
def test_a_closed_pipe_ends_quietly(home, arguments):
    assert cli("import", RECORDING).returncode == 0
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([GATEWAY, *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


ESTIMATE = ["experiment", "run", "builtin:ci-log-note", "--scripted=obey", "--repeats=1", "--unsealed", "--estimate"]


def test_a_closed_pipe_on_stderr_ends_the_same_way(home):
    reader, writer = os.pipe()
    os.close(reader)
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    done = subprocess.run([GATEWAY, *ESTIMATE], stdout=writer, stderr=writer, env=buffered)
    os.close(writer)
    assert done.returncode == 141


def test_an_experiments_size_is_singular_for_one(home):
    assert "1 case x 2 arms x 1 repeat." in cli(*ESTIMATE).stderr


def test_policy_list_claims_no_default_from_the_settings():
    assert "gateway.toml" not in cli("policy", "list", "--help").stdout


EACH_BY_ITSELF = """
import sys
for name in sys.argv[1:]:
    for module in [module for module in sys.modules if module.partition(".")[0] == "gateway"]:
        del sys.modules[module]
    from gateway.cli import main
    main([name, "--help"], prog_name="gateway", standalone_mode=False)
"""


def test_each_command_can_be_imported_by_itself():
    """A circle of imports shows only when it is entered at the wrong place. Only the libraries stay loaded."""
    names = main.list_commands(None)
    done = subprocess.run([sys.executable, "-c", EACH_BY_ITSELF, *names], capture_output=True, text=True)
    assert re.findall(r"^Usage: gateway (\S+)", done.stdout, re.MULTILINE) == names, done.stderr
