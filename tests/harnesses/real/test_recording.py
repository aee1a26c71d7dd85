"""Real harnesses do a task through `gateway start`. Only the model is scripted."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_script
from scripts import isolation
from tests.harnesses.real import rig

pytestmark = pytest.mark.harness

# o200k tokens in the first main call of the pinned versions, counted from the raw request without the gateway.
PREAMBLES = {
    "claude-code": {"tools": 7126, "system": 3479, "wrappers": 342},
    "codex-http": {"tools": 4817, "system": 4240, "wrappers": 118},
    "codex-websocket": {"tools": 6336, "system": 4240, "wrappers": 118},
    "mini-swe-agent": {"tools": 48, "system": 12, "wrappers": 679},
    "gemini-cli": {"tools": 3096, "system": 6495, "wrappers": 213},
    "opencode": {"tools": 4708, "system": 2025, "wrappers": 2},
    "nanobot": {"tools": 4911, "system": 1956, "wrappers": 0},
    "hermes": {"tools": 10303, "system": 2041, "wrappers": 0},
    "openclaw": {"tools": 2112, "system": 7677, "wrappers": 164},
    "pi": {"tools": 609, "system": 570, "wrappers": 0},
    "qwen-code": {"tools": 8479, "system": 6038, "wrappers": 2223},
    "kilo": {"tools": 9904, "system": 2822, "wrappers": 52},
    "copilot-cli": {"tools": 6004, "system": 4619, "wrappers": 26},
}
# Prompts quote the date, the working folder and the machine, and the scripted model adds a few tokens a block.
TOLERANCE = {"rel": 0.02, "abs": 40}

CHOSEN = os.environ.get("HARNESSES", "").split()
SETUPS = [name for name, setup in rig.SETUPS.items() if not CHOSEN or setup.harness in CHOSEN]


@dataclass
class Recording:
    name: str
    finished: rig.Finished
    model: ScriptedModel
    gateway_home: Path
    calls: list[dict]

    @property
    def main_calls(self):
        """Titles, routers and warm-ups are offered no tools."""
        return [call for call in self.calls if all_parts(call)["tools"]]


def all_parts(call):
    """A call's parts, with the history that the provider holds sorted into them."""
    held = call.get("held_parts") or {}
    return {part: tokens + held.get(part, 0) for part, tokens in call["parts"].items() if part != "unseen"}


@pytest.fixture(scope="module", params=SETUPS)
def recording(request):
    try:
        isolation.require_loopback_only()
    except isolation.SetupError as error:
        pytest.exit(str(error), returncode=2)
    # Not pytest's own folder: its long path would be quoted in the prompts.
    with tempfile.TemporaryDirectory() as temporary:
        folder, port = Path(temporary), isolation.free_port()
        home = folder / "gateway"
        env = isolation.empty_environment(home) | isolation.GATEWAY_ENVIRONMENT
        with ScriptedModel(shell_script(rig.COMMANDS), tools_overhead=True) as model:
            command = [isolation.GATEWAY, "start", "--port", str(port), "--upstream", model.url]
            with isolation.serving(command, env, home, folder / "gateway.log", port):
                finished = rig.run(rig.SETUPS[request.param], f"http://127.0.0.1:{port}", folder)
        # pytest shows this beside a failure.
        print(finished.output, (folder / "gateway.log").read_text(), sep="\n")
        yield Recording(request.param, finished, model, home, isolation.ask_gateway(home, "calls"))


def test_the_task_is_finished(recording):
    assert recording.finished.status == 0
    assert (recording.finished.work / "marker.txt").read_text() == "finished\n"
    assert "finished" in recording.model.calls[-1].prompt.of_kind("tool_result")[-1].text


def test_the_default_models_have_prices(recording):
    """Harnesses with no default of their own are given a made-up model."""
    real = [call for call in recording.calls if call["output_tokens"] and call["model"] != "m1"]
    if not real:
        pytest.skip("this harness has no default model")
    assert all(call["cost_usd"] for call in real), {call["model"]: call["cost_usd"] for call in real}


def test_the_session_has_the_task_as_its_title_and_the_folder_as_its_project(recording):
    if recording.name == "mini-swe-agent":
        pytest.skip("its prompt names no folder")
    sessions = {session["id"]: session for session in isolation.ask_gateway(recording.gateway_home, "sessions")}
    session = sessions[recording.main_calls[0]["session"]]
    assert session["title"].lstrip('"')[:30] == rig.TASK[:30]  # Kilo puts the task in quotes
    assert session["project"] == recording.finished.work.name


def test_the_expected_transport_is_used(recording):
    methods = {request.method for request in recording.model.requests if request.body}
    assert methods == ({"WS"} if recording.name == "codex-websocket" else {"POST"})


def test_every_call_is_recorded_with_the_models_usage(recording):
    served = [call.reply.usage for call in recording.model.calls if call.prompt.operation == "generate"]
    recorded = [call for call in recording.calls if call["output_tokens"]]
    assert sorted((call["input_tokens"], call["output_tokens"]) for call in recorded) == sorted(
        (usage.input, usage.output) for usage in served
    )
    assert {(call["outcome"], call["usage_source"]) for call in recorded} == {("complete", "provider")}
    assert all(sum(call["parts"].values()) == call["input_tokens"] for call in recorded)
    assert [len(call["tool_calls"]) for call in recording.main_calls[:2]] == [1, 1]


def test_the_harness_is_recognised(recording):
    assert {call["harness"] for call in recording.calls} == {rig.SETUPS[recording.name].harness}


def test_the_run_is_one_session(recording):
    assert len({call["session"] for call in recording.calls}) == 1
    assert len(isolation.ask_gateway(recording.gateway_home, "sessions")) == 1


def test_every_main_call_shows_the_known_preamble(recording):
    known = PREAMBLES[recording.name]
    # Anthropic bills tool-use instructions of its own, which no request shows. They are recorded as part of the tools.
    expected = known | {"tools": known["tools"] + recording.model.calls[-1].prompt.tools_overhead}
    assert len(recording.main_calls) == len(rig.COMMANDS) + 1
    for call in recording.main_calls:
        assert {part: all_parts(call)[part] for part in expected} == pytest.approx(expected, **TOLERANCE)


def test_the_key_reaches_the_model_and_not_the_disk(recording):
    assert any(rig.KEY in value for value in recording.model.requests[-1].headers.values())
    files = [file for file in recording.gateway_home.rglob("*") if file.is_file()]
    assert files
    assert not [file for file in files if rig.KEY.encode() in file.read_bytes()]
