"""A gateway that stays on: restarts, the service's files, finding its dashboard, and retention."""

import asyncio
import json
import os
import plistlib
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress

import aiohttp
import pytest
from aiohttp import web

from gateway.base.errors import UserError
from gateway.config.options import load_config
from gateway.service import running
from gateway.service.supervisor import Supervisor
from gateway.store.database import open_store
from gateway.store.queries import session_labels
from tests import forked
from tests.support import MESSAGES, ROOT, answer, ask, cli, started, until

# It keeps the unit's process id in a file, and does what the unit says.
SYSTEMCTL = """
import os, re, shlex, signal, subprocess, sys
from pathlib import Path
folder = Path(os.environ["XDG_CONFIG_HOME"])
pid_file = folder / "pid"
if sys.argv[2] == "is-active":
    sys.exit(not pid_file.exists())
if sys.argv[2] == "enable":
    unit = dict(re.findall(r"(\\w+)=(.*)", (folder / "systemd/user/gateway.service").read_text()))
    log = (folder / "log").open("w")
    process = subprocess.Popen(shlex.split(unit["ExecStart"]), stdout=log, stderr=log)
    pid_file.write_text(str(process.pid))
if sys.argv[2] == "reload":
    os.kill(int(pid_file.read_text()), signal.SIGHUP)
if sys.argv[2] == "disable":
    os.kill(int(pid_file.read_text()), signal.SIGTERM)
    pid_file.unlink()
"""


@pytest.fixture
def slow(upstream):
    """The upstream's first reply waits until this event is set."""
    release = asyncio.Event()

    async def reply(request):
        if len(upstream.seen) == 1:
            await release.wait()
        return web.json_response(answer() | {"id": os.urandom(4).hex()})

    upstream.reply = reply
    return release


@pytest.fixture
def systemctl(tmp_path):
    """The environment in which the stand-in is found."""
    (tmp_path / "systemctl").write_text(f"#!{sys.executable}\n{SYSTEMCTL}")
    (tmp_path / "systemctl").chmod(0o700)
    yield {"PATH": f"{tmp_path}:{os.environ['PATH']}", "XDG_CONFIG_HOME": tmp_path}
    with suppress(FileNotFoundError):
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)


def is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


async def status_of(url):
    async with aiohttp.ClientSession() as http, http.post(url + MESSAGES, json=ask()) as reply:
        await reply.read()
        return reply.status


def outcomes():
    return [call["outcome"] for call in json.loads(cli("calls", "--json").stdout)]


@pytest.mark.parametrize("is_patient", [True, False])
async def test_sigterm_frees_the_port_and_waits_for_a_call_until_another_signal(upstream, slow, is_patient):
    with started("--upstream", upstream.url) as process:
        call = asyncio.create_task(status_of(process.url))
        await until(lambda: upstream.seen)
        process.terminate()
        await until(lambda: is_free(int(process.url.rpartition(":")[2])))
        if is_patient:
            await asyncio.sleep(2.5)  # longer than a gateway that was not waiting would take
            slow.set()
        else:
            process.terminate()
        [result] = await asyncio.gather(call, return_exceptions=True)
        assert await asyncio.to_thread(process.wait) == 0
    assert (result == 200, outcomes()) == (is_patient, ["complete" if is_patient else "aborted"])


async def test_the_service_restarts_under_a_call_and_survives_bad_settings(upstream, slow, home, systemctl, tmp_path):
    async def service(*words):
        return await asyncio.to_thread(cli, "service", *words, env=systemctl)

    home.mkdir()
    settings = f'port = 0\nupstream = "{upstream.url}"\n'
    (home / "gateway.toml").write_text(settings)
    assert (await service("status")).returncode == 3
    url = re.search(r"running at (\S+)\.\n", (await service("install")).stdout)[1]
    first_call = asyncio.create_task(status_of(url))
    await until(lambda: upstream.seen)

    restart = asyncio.create_task(service("restart"))
    meanwhile = []
    while not restart.done():
        meanwhile.append(await status_of(url))
        await asyncio.sleep(0.05)
    assert f"Restarted at {url}" in restart.result().stdout and set(meanwhile) == {200}
    slow.set()
    assert await first_call == 200

    (home / "gateway.toml").write_text(settings + 'policies = ["missing.toml"]')
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGHUP)
    await until(lambda: "Not restarted" in (tmp_path / "log").read_text())
    status = await service("status", "--json")
    assert status.returncode == 0 and [gateway["url"] for gateway in json.loads(status.stdout)["gateways"]] == [url]

    assert "Removed" in (await service("remove")).stdout
    await until(lambda: (tmp_path / "log").read_text().count("Stopped:") == 2)
    assert outcomes() == ["complete"] * (len(meanwhile) + 1)
    assert "token" not in (tmp_path / "log").read_text() and not running.find(home)
    assert not (tmp_path / "systemd/user/gateway.service").exists()


async def test_a_restart_that_cannot_start_a_gateway_holds_no_new_port(home, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    home.mkdir()
    (home / "gateway.toml").write_text(f"port = {port}")
    monkeypatch.setattr(sys, "executable", str(home / "removed-python"))
    supervisor = Supervisor(home)
    with pytest.raises(UserError, match="removed-python"):
        await supervisor.replace_gateway()
    assert is_free(port)


@pytest.mark.parametrize("address", ["http://[", "http://127.0.0.1:port", "http://a b"])
def test_a_damaged_address_is_no_gateway(home, address):
    (home / "running").mkdir(parents=True)
    (home / "running" / "1").write_text(address)
    assert running.find(home) == []


def test_a_failed_install_leaves_no_file(systemctl, tmp_path, home):
    home.mkdir()
    (home / "gateway.toml").write_text("port = 0")
    (tmp_path / "systemctl").write_text("#!/bin/sh\necho Failed to connect to bus >&2; exit 1")
    result = cli("service", "install", env=systemctl)
    assert result.returncode == 1 and "Failed to connect to bus" in result.stderr
    assert not list(tmp_path.glob("systemd/user/*"))


def test_the_printed_files_are_valid_for_an_odd_folder(tmp_path):
    env = {"GATEWAY_HOME": str(tmp_path / '100% "mine" & <yours>')}
    agent = plistlib.loads(cli("service", "install", "--print", "--manager", "launchd", env=env).stdout.encode())
    assert agent["EnvironmentVariables"] == env and agent["ProgramArguments"][-2:] == ["service", "run"]
    unit = cli("service", "install", "--print", "--manager", "systemd", env=env).stdout
    assert f'Environment="GATEWAY_HOME={tmp_path}/100%% \\"mine\\" & <yours>"\n' in unit
    assert not list(tmp_path.glob("100*"))
    if shutil.which("systemd-analyze"):
        (tmp_path / "gateway.service").write_text(unit)
        checked = subprocess.run(["systemd-analyze", "verify", tmp_path / "gateway.service"], capture_output=True)
        assert checked.returncode == 0 and b"gateway.service" not in checked.stderr


def ui_in_a_terminal(**env):
    ours, theirs = pty.openpty()
    with open(os.devnull, "w") as nowhere:
        assert forked.Process(["ui", "--no-open"], os.environ | env, [theirs, theirs, nowhere.fileno()]).wait() == 0
    printed = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    return printed


async def test_ui_finds_the_gateway_and_lets_only_a_person_answer(home):
    async def rights(printed):
        """Whether the address reads, and whether anything that it yields can answer."""
        address = re.search(r"Dashboard: (\S+)", printed)[1]
        assert address.startswith(process.url)
        async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
            signed_in = await http.get(address, allow_redirects=False)
            reads = (await http.get(f"{process.url}/_gateway/style.css")).status == 200
            secrets = re.findall(r"[\w-]{32}", f"{address} {signed_in.headers}")
            answering = f"{process.url}/_gateway/approvals/a?answer=once"
            tries = [await http.post(answering, headers={"Authorization": f"Bearer {secret}"}) for secret in secrets]
            return reads, any(reply.status != 401 for reply in tries)

    with started() as process:
        assert await rights(cli("ui").stdout) == (True, False)
        assert await rights(ui_in_a_terminal(GATEWAY_RUN="1")) == (True, False)
        printed = ui_in_a_terminal()
        assert printed.split("token=")[1].strip() not in str(list(home.rglob("*")))
        assert await rights(printed) == (True, True)
        assert await rights(printed) == (False, False)
    assert not running.find(home)  # it was killed, and its file is still there


async def test_retention_deletes_only_what_is_older(gateway, upstream, home):
    cli("import", *ROOT.glob("recordings/demo-*.jsonl"))
    with closing(open_store(home)) as db:
        kept, *old = session_labels(db)
        db.execute("UPDATE sessions SET last_at = ? - iif(id = ?, 29, 31) * 86400", [time.time(), kept])
        (home / "gateway.toml").write_text('retention = "30d"')
        await gateway(upstream.url, retention=load_config(home).retention)
        await until(lambda: len(session_labels(db)) == 1)
        assert old and list(session_labels(db)) == [kept]


@pytest.mark.parametrize("value", ['"6m"', '"0d"', '"for ever"', "30"])
def test_a_retention_that_is_no_period_of_days_is_refused(home, value):
    home.mkdir()
    (home / "gateway.toml").write_text(f"port = 1\nretention = {value}")
    with pytest.raises(UserError, match=r"gateway\.toml.*2.*retention"):
        load_config(home)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
async def test_a_failed_restart_leaves_the_service_at_work_when_its_log_is_full(upstream, home):
    home.mkdir()
    (home / "gateway.toml").write_text(f'port = 0\nupstream = "{upstream.url}"\n')
    command = [sys.executable, "-m", "gateway", "service", "run"]
    with open("/dev/full", "w") as log, subprocess.Popen(command, stdout=log, stderr=log) as supervisor:
        try:
            await until(lambda: running.find(home), 60)
            await asyncio.sleep(0.2)  # for the supervisor to see that too
            (home / "gateway.toml").write_text("port = ")
            supervisor.send_signal(signal.SIGHUP)
            await asyncio.sleep(0.3)
            assert await status_of(running.find(home)[0].url) == 200 and supervisor.poll() is None
        finally:
            supervisor.terminate()
