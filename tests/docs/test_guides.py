"""The README and the guides, followed literally in a fresh home. manual.py says how their code blocks are read."""

import re
import shlex
import sys

import click
import pytest

from gateway.cli import main
from tests.docs import manual
from tests.support import ROOT


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.stem)
def test_the_output_shown_is_the_real_output(page, tmp_path):
    program = tmp_path / "bin" / "gateway"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nPYTHONPATH="{ROOT}" exec "{sys.executable}" -m gateway "$@"\n')
    program.chmod(0o755)
    env = {
        "HOME": str(tmp_path),
        "PATH": f"{program.parent}:{sys.prefix}/bin:/usr/bin:/bin",
        "COLUMNS": "80",
        "GATEWAY_OFFLINE": "1",
        "TIKTOKEN_CACHE_DIR": str(tmp_path / "no-vocabulary"),  # as on a first day
    }
    terminal = manual.QuickTerminal(tmp_path, env)
    blocks = [block for block in manual.blocks(page) if not block.harnesses]
    assert any(block.language == "console" for block in blocks)
    for block in blocks:
        terminal.follow(block)


def parse(words):
    """Raises click's error unless these are a command and options that it has. Nothing is run."""
    command = main
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        _, command, words = command.resolve_command(click.Context(command), words)
    command.make_context("gateway", words)


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.stem)
def test_commands_that_are_not_run_here_exist(page):
    lines = [line for block in manual.blocks(page) for line, _ in block.commands()]
    commands = [found[1] for line in lines if (found := re.match(r'(?:eval "\$\()?gateway (.*?)(\)".*)?$', line))]
    assert commands
    for command in commands:
        parse(shlex.split(command, comments=True))


@pytest.mark.parametrize("command", ["reprot", "policy tset", "report --by colour", "run --seal -- claude"])
def test_a_wrong_command_is_noticed(command):
    with pytest.raises(click.UsageError):
        parse(command.split())


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (["Session 1866c2  Jan  1 10:00", "...", "cost $0.04"], True),
        (["...", "5 calls", "..."], True),
        (["...", "6 calls", "..."], False),
        (["5 calls", "..."], False),
        (["...", "5 calls"], False),
        (["...", "cost $0.04", "...", "5 calls", "..."], False),
        ([], False),
    ],
)
def test_only_ids_times_and_cut_lines_may_differ(shown, expected):
    assert manual.fits(shown, ["Session 870041  Dec 31 04:33", "5 calls", "cost $0.04"]) == expected
