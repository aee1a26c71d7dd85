"""Files that commands write, and terminals that they write to."""

import os
import stat
import subprocess
import sys

import pytest

from gateway.cli import output
from tests.support import ROOT, cli

WRITERS = pytest.mark.parametrize("words", [["report", "--html"], ["export", "-o"]], ids=["page", "export"])


@pytest.fixture(autouse=True)
def recorded(home):
    assert cli("import", ROOT / "recordings/demo-anthropic.jsonl").returncode == 0


@WRITERS
@pytest.mark.parametrize("name", ["gateway.db", "gateway.db-wal"])
def test_the_store_is_never_written_over(home, words, name):
    assert "is the store itself" in cli(*words, home / name).stderr
    assert "demo-anthropic" in cli("sessions").stdout


@WRITERS
def test_a_folder_is_refused_and_nothing_is_left_behind(tmp_path, words):
    (tmp_path / "out/folder").mkdir(parents=True)
    for name in (".", "folder"):
        assert cli(*words, name, cwd=tmp_path / "out").stderr == f"Error: Cannot write {name}: Is a directory.\n"
    assert os.listdir(tmp_path / "out") == ["folder"]


def test_a_page_goes_into_a_pipe_and_through_a_link(tmp_path):
    pipe, link, page = (tmp_path / name for name in ("pipe", "link", "page.html"))
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        cli("report", "--html", pipe)
        assert pipe.is_fifo() and reader.read(15) == b"<!doctype html>"
    link.symlink_to(page)
    cli("report", "--html", link)
    assert link.is_symlink() and stat.S_IMODE(page.stat().st_mode) == 0o600


@pytest.mark.parametrize("words", [["report"], ["compare", "last", "last"]])
def test_json_is_printed_beside_a_page(tmp_path, words):
    assert cli(*words, "--html", tmp_path / "p.html", "--json").stdout == cli(*words, "--json").stdout
    assert (tmp_path / "p.html").exists()


def test_a_terminal_that_lacks_a_character_still_gets_the_rest():
    latin = {"PYTHONIOENCODING": "latin-1"}
    assert "#####" in cli("report", "--by", "model", env=latin).stdout
    assert "/s/%E2%82%AC" in cli("env", "--port", "1", "--label", "€", env=latin).stdout
    assert "\\u20ac" in cli("policy", "check", "--policy", "builtin:default", "--shell", "ls €", env=latin).stdout


def test_output_that_cannot_be_written_is_one_clear_line(tmp_path):
    (tmp_path / "out").touch()
    with open(tmp_path / "out") as read_only:
        done = subprocess.run([sys.executable, "-m", "gateway", "calls"], stdout=read_only, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"Error: Bad file descriptor.\n")


def test_only_a_headings_first_character_is_a_sign():
    assert str(output.table([">=v2"], []).columns[0].header) == "=v2"
