"""A real harness's own transcript gives the tokens that the gateway recorded. Only the model is scripted."""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest

from gateway.lab.cache import PrefixCache
from gateway.lab.model import ScriptedModel
from scripts import isolation
from tests.harnesses.real import rig
from tests.harnesses.real.test_cache import DETOURS, script_with
from tests.harnesses.real.test_recording import SETUPS

pytestmark = pytest.mark.harness


def gateway(folder, store, *arguments):
    env = isolation.GATEWAY_ENVIRONMENT | {"HOME": str(folder / "home"), "GATEWAY_HOME": str(folder / store)}
    return json.loads(subprocess.check_output([isolation.GATEWAY, *arguments, "--json"], env=env))


def figures(calls):
    counts = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens")
    return sorted(
        (
            call["kind"],
            *(call[name] or 0 for name in counts),
            [tool["name"] for tool in call["tool_calls"]],
        )
        for call in calls
    )


def files_in(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*") if file.is_file() and file.name[-4:] != "-shm"}


@pytest.mark.parametrize("name", [name for name in SETUPS if name in DETOURS])
def test_a_run_with_a_sub_agent_imports_as_it_was_recorded_and_counts_once(name):
    cache = PrefixCache()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with ScriptedModel(script_with(DETOURS[name], cache), cache=cache, tools_overhead=True) as model:
            assert rig.run(rig.SETUPS[name], model.url, folder, gateway=[]).status == 0
        recorded = rig.recorded(folder)
        # No transcript has the calls that make a title, choose a model or warm a connection.
        working = [call for call in recorded if call["kind"] != "side" and call["output_tokens"]]
        before = files_in(folder / "home")

        result = gateway(folder, "imported", "import", "--history")
        assert (result["sessions"], result["skipped_lines"]) == (1, 0)
        imported = gateway(folder, "imported", "calls")
        assert figures(imported) == figures(working)
        assert {call["kind"] for call in imported} == {"main", "subagent"}
        assert imported[-1]["cache_break"]  # the script empties the cache before the last call
        assert imported[-1]["parts"]["tool_results"] == pytest.approx(results_of(working[-1]), rel=0.25)
        assert files_in(folder / "home") == before

        assert gateway(folder, "gateway", "import", str(folder / "home"))["calls"] == 0
        gateway(folder, "imported", "import", str(folder / "gateway"))
        assert figures(gateway(folder, "imported", "calls")) == figures(recorded)


def results_of(call):
    return call["parts"]["tool_results"] + (call["held_parts"] or {}).get("tool_results", 0)
