"""`gateway run`, with small programs standing where a harness would."""

import asyncio
import json
import os
import pty
import select
import signal
import socket
import subprocess
import sys

import pytest

from gateway.launch.seal import Seal, SealError
from tests.support import ask, cli

RUN = [sys.executable, "-m", "gateway", "run"]
CALL = f"""
import os, urllib.request
urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {json.dumps(ask()).encode()!r}).read()
"""
# A user namespace in which we are uid 1000 with no capability: as unprivileged as any user.
UNPRIVILEGED = ["unshare", "--map-user=1000", "--map-group=1000"]


@pytest.fixture
def can_seal():
    try:
        with Seal([]):
            pass
    except SealError as error:
        pytest.skip(f"no sealing here: {error}")


async def test_the_command_keeps_its_streams_and_status_and_reaches_its_own_upstream(upstream):
    script = CALL + "print(input().upper()); raise SystemExit(7)"
    words = ["run", "--label", "a/b c", "--", sys.executable, "-c", script]
    result = await asyncio.to_thread(cli, *words, env={"ANTHROPIC_BASE_URL": upstream.url}, input="typed\n")
    assert (result.returncode, result.stdout) == (7, "TYPED\n")
    assert "1 call, preamble 0 tokens" in result.stderr and "0 truncations" in result.stderr
    assert [seen.path for seen in upstream.seen] == ["/v1/messages"]
    assert [call["label"] for call in json.loads(cli("calls", "--json").stdout)] == ["a/b c"]


def test_a_run_with_no_call_says_so_and_a_missing_command_is_127():
    assert "no model call was recorded" in cli("run", "--", "true").stderr
    result = cli("run", "--", "no-such-harness")
    assert (result.returncode, result.stderr) == (
        127,
        "Error: Cannot run 'no-such-harness': there is no such command.\n",
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_gateway_reaches_the_command(number):
    script = "import signal; signal.signal(2, signal.SIG_DFL); print(flush=True); signal.pause()"
    command = ["env", "--default-signal=INT"] * (sys.platform == "linux") + [*RUN, "--", sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert b"no model call" in process.communicate(timeout=60)[1] and process.returncode == 128 + number


@pytest.mark.skipif(sys.platform != "linux", reason="uses util-linux's setsid")
def test_ctrl_c_reaches_the_command_once_and_the_gateway_stays_up():
    script = """
import os, signal, time, urllib.request
presses = []
signal.signal(2, lambda *_: presses.append(1))
print("ready", os.isatty(0), flush=True)
while not presses: time.sleep(0.01)
status = urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/_gateway/health").status
print("presses", len(presses), status)
"""
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *RUN, "--", sys.executable, "-c", script]

    def read_until(text, screen=b""):
        while text not in screen:
            assert select.select([ours], [], [], 60)[0], screen
            screen += os.read(ours, 4096)
        return screen

    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        read_until(b"ready True")
        os.write(ours, b"\x03")
        assert b"presses 1 200" in read_until(b"no model call")
    assert process.returncode == 0


@pytest.mark.usefixtures("can_seal")
async def test_sealed_as_an_ordinary_user_only_the_model_and_the_allowed_are_reachable(upstream, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as outside:
        port = outside.getsockname()[1]
        (tmp_path / "p.toml").write_text(f'[egress]\nallow = ["127.0.0.1:{upstream.port}"]')
        script = f"""{CALL}
import socket
def status(url):
    try: return urllib.request.urlopen(url).status
    except urllib.error.HTTPError as error: return error.code
print(os.getuid(), socket.socket().connect_ex(("127.0.0.1", {port})) != 0, [name for _, name in socket.if_nameindex()])
print(status("http://127.0.0.1:{port}/"), status("{upstream.url}/allowed"), status("http://denied.test/"))
print(status(os.environ["ANTHROPIC_BASE_URL"] + "/to/other/x"))
"""
        options = ["--sealed", "--upstream", upstream.url, "--policy", tmp_path / "p.toml"]
        command = [*UNPRIVILEGED, *RUN, *options, "--", sys.executable, "-c", script]
        result = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=120)
        assert result.stdout.splitlines() == ["1000 True ['lo']", "403 200 403", "404"], result.stderr
        assert not select.select([outside], [], [], 0)[0]
    assert "1 call" in result.stderr and "denied.test (denied)" in result.stderr


@pytest.mark.usefixtures("can_seal")
def test_where_sealing_is_impossible_nothing_runs(tmp_path):
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'  # holds only inside the new namespace
    command = [
        "unshare",
        "--map-root-user",
        "sh",
        "-c",
        forbid,
        "sh",
        *RUN,
        "--sealed",
        "--",
        "touch",
        tmp_path / "ran",
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and "--sealed is not possible here" in result.stderr
    assert not (tmp_path / "ran").exists()
