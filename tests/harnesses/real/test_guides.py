"""The steps of the guides that need a real harness but no key."""

from pathlib import Path

import pytest

from benchmarks.experiments import RUNS
from scripts import isolation
from tests.docs import manual
from tests.harnesses.real.test_recording import CHOSEN

pytestmark = pytest.mark.harness


def needed(page):
    return {name for block in manual.blocks(page) for name in block.harnesses}


PAGES = [page for page in manual.PAGES if needed(page) and (not CHOSEN or needed(page) <= set(CHOSEN))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_output_shown_is_the_real_output(page, tmp_path):
    isolation.require_loopback_only()
    programs = [isolation.tool_command(name, RUNS[name].program) for name in needed(page)]
    folders = [str(Path(program).parent) for program in [*programs, isolation.GATEWAY]]
    env = isolation.empty_environment(tmp_path) | {"GATEWAY_OFFLINE": "1", "PYTHONPATH": str(isolation.ROOT)}
    env["PATH"] = ":".join([*folders, env["PATH"]])
    terminal = manual.Terminal(tmp_path, env)
    for block in manual.blocks(page):
        terminal.follow(block, manual.nearly_same_line if block.harnesses else manual.same_line)
