"""A full disk, a read-only mount, a deleted home, a wrong clock and an old SQLite."""

import asyncio
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest

from gateway.base.errors import UserError
from gateway.store import approvals, migrations, prune, spare_room
from gateway.store.database import FILE_NAME, open_store, scalar
from tests.proxy.test_faults import health_after, post
from tests.support import MESSAGES, ROOT, ask, cli, until

MOUNT = "mount -t tmpfs -o size=6m none $0 && echo mounted && read _ && mount -o remount,bind,ro $0; echo $?; read _"


class Disk(NamedTuple):
    path: Path
    keeper: subprocess.Popen

    def fill(self):
        with (self.path / "filler").open("ab", 0) as file, pytest.raises(OSError, match="No space"):
            while True:
                file.write(bytes(4096))

    def make_read_only(self):
        print(file=self.keeper.stdin, flush=True)
        assert self.keeper.stdout.readline() == "0\n"

    def gateway(self, *arguments):
        """The command, with its home on this disk."""
        enter = ["nsenter", f"--target={self.keeper.pid}", "--user", "--mount", "--preserve-credentials"]
        home = f"GATEWAY_HOME={self.keeper.args[-1]}/home"
        return [*enter, "env", home, f"PYTHONPATH={ROOT}", sys.executable, "-m", "gateway", *map(str, arguments)]

    def run(self, *arguments):
        return subprocess.run(self.gateway(*arguments), capture_output=True, text=True, timeout=120)


@pytest.fixture
def disk(tmp_path):
    """A small file system. Only a namespace of its own has it, so code that opens the store must run in there."""
    (tmp_path / "disk").mkdir()
    if not shutil.which("unshare"):
        pytest.skip("a file system of its own needs unshare")
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, tmp_path / "disk"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as keeper:
        if keeper.stdout.readline() != "mounted\n":
            pytest.skip("no file system can be mounted here")
        yield Disk(Path(f"/proc/{keeper.pid}/root{tmp_path}/disk"), keeper)


async def test_a_budget_counts_the_calls_that_a_full_disk_lost_and_pruning_makes_room(disk, upstream, tmp_path):
    (tmp_path / "p.toml").write_text("[budget]\nday_tokens = 160")  # a call uses 23
    command = disk.gateway("start", "--port", 0, "--upstream", upstream.url, "--policy", tmp_path / "p.toml")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            process.url = process.stdout.readline().split()[-1]

            async def call(size=10):
                return (await post(process.url + MESSAGES, ask(os.urandom(size).hex())))[0]

            await until((disk.path / "home" / spare_room.FILE_NAME).exists)
            assert [await call(400_000) for _ in range(3)] == [200] * 3
            await health_after(process, 3)
            disk.fill()
            assert [await call(500_000) for _ in range(2)] == [200] * 2
            assert (await health_after(process, 5))["lost"] == 2

            pruned = await asyncio.to_thread(disk.run, "prune", "--all", "--json")
            assert json.loads(pruned.stdout)["calls"] == 3, pruned.stderr
            assert shutil.disk_usage(disk.path).free > 1 << 20  # with the spare room set aside again
            assert [await call() for _ in range(6)] == [200] * 5 + [403]
            assert (await health_after(process, 11))["lost"] == 2
        finally:
            process.kill()
    disk.fill()
    assert json.loads(disk.run("prune", "--all", "--json").stdout)["calls"] == 6


def test_pruning_by_a_copy_loses_nothing_that_is_written_meanwhile(home):
    with closing(open_store(home)) as db, closing(open_store(home)) as gateway:
        gateway.execute("BEGIN IMMEDIATE")
        gateway.execute("INSERT INTO meta VALUES ('meanwhile', 1)")
        commit = threading.Timer(0.3, gateway.execute, ["COMMIT"])  # while the copy waits to be written back
        commit.start()
        with pytest.raises(UserError, match="changed while it was pruned"):
            prune._replace_with_pruned_copy(db, [], None)
        commit.join()
        assert scalar(db, "SELECT value FROM meta WHERE key = 'meanwhile'") == 1


def test_a_prune_that_is_refused_gives_the_spare_room_back(disk):
    (disk.path / "home").mkdir()
    (disk.path / "home" / spare_room.FILE_NAME).touch()
    assert disk.run("prune", "--session", "misspelt").returncode == 1
    assert (disk.path / "home" / spare_room.FILE_NAME).exists()


def test_an_import_names_a_full_temporary_folder_and_does_not_blame_its_file(disk, tmp_path, monkeypatch):
    line = {"store": {"format": 5, "padding": "x" * (7 << 20)}}
    (tmp_path / "large.jsonl").write_text(json.dumps(line))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "disk"))
    error = disk.run("import", tmp_path / "large.jsonl").stderr
    assert f"The temporary folder {tmp_path / 'disk'} is full. Nothing was imported." in error


@pytest.mark.parametrize("trouble", [Disk.fill, Disk.make_read_only])
async def test_a_store_that_cannot_be_written_is_read_and_not_called_damaged(disk, gateway, upstream, home, trouble):
    running = await gateway(upstream.url)
    await running.send(MESSAGES, ask())
    await running.last()
    ignored = ["*-shm"]  # as a killed gateway, or a backup, leaves it: the call is still in the log
    if trouble is Disk.make_read_only:
        running.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        ignored.append("*-wal")
    shutil.copytree(home, disk.path / "home", ignore=shutil.ignore_patterns(*ignored))
    trouble(disk)
    assert len(json.loads(disk.run("calls", "--json").stdout)) == 1
    refused = disk.run("start", "--port", 0).stderr
    assert "read-only, or its disk full" in refused and "damaged" not in refused


def test_an_older_store_on_a_read_only_mount_is_read_from_a_copy(disk, home, monkeypatch):
    monkeypatch.setattr("gateway.store.database.MIGRATIONS", migrations.MIGRATIONS[:5])
    open_store(home).close()
    shutil.copytree(home, disk.path / "home")
    disk.make_read_only()
    assert json.loads(disk.run("sessions", "--json").stdout) == []
    assert "Its folder is read-only" in disk.run("prune", "--all").stderr


async def test_a_deleted_home_is_noticed_and_said_and_budgets_hold(guarded, upstream, home, caplog):
    running = await guarded(upstream.url, "[budget]\nday_calls = 3")
    await running.send(MESSAGES, ask())
    await running.last()
    shutil.rmtree(home)
    open_store(home).close()  # as any other command might
    assert [(await running.send(MESSAGES, ask(str(turn)))).status for turn in range(3)] == [200, 200, 403]
    await running.gateway.flush()
    shown = (await running.send("/_gateway/health", method="GET")).json
    assert (shown["calls"], shown["lost"]) == (1, 3)
    assert f"{home / FILE_NAME} was deleted or moved" in caplog.text


async def test_what_was_stored_while_the_clock_was_ahead_does_not_count_today(guarded, upstream):
    running = await guarded(upstream.url, "[budget]\nday_calls = 1")
    await running.send(MESSAGES, ask())
    await running.last()
    ahead = time.time() + 3 * 86_400
    approvals.watching(running.db)
    approvals.grant(running.db, "hash", "rule")
    for change in ("calls SET started_at = ?", "sessions SET last_at = ?", "grants SET at = ?"):
        running.db.execute(f"UPDATE {change}", [ahead])
    running.db.execute("UPDATE meta SET value = ? WHERE key = 'watched_at'", [ahead])
    assert [(await running.send(MESSAGES, ask(str(turn)))).status for turn in range(2)] == [200, 403]
    assert not approvals.is_watched(running.db) and not approvals.take_grant(running.db, "hash", "rule")
    await running.calls(3)
    assert cli("prune", "--all").returncode == 0
    assert scalar(running.db, "SELECT count(*) FROM calls") == 0


def test_an_old_sqlite_is_named(home, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    with pytest.raises(UserError, match=r"has SQLite 3\.31\.1, and the store needs 3\.32"), closing(open_store(home)):
        pass
    assert not home.exists()


def test_no_statement_needs_a_newer_sqlite_than_the_oldest_that_is_accepted():
    newer = re.compile(
        r"ON CONFLICT\s+DO UPDATE|UPDATE \w+ SET [^()\"]*\bFROM\b|RETURNING|->>|MATERIALIZED|DROP COLUMN"
    )
    assert [file.name for file in (ROOT / "gateway/store").glob("*.py") if newer.search(file.read_text())] == []
