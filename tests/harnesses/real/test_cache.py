"""On an ordinary run of a real harness, the gateway reports no cache break that the scripted cache did not have."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from gateway.lab.cache import PrefixCache
from gateway.lab.model import ScriptedModel
from gateway.lab.provider import GeneratedReply
from gateway.lab.script import Answer
from gateway.lab.shell import shell_call, shell_script
from gateway.wire.view import ToolCall
from tests.harnesses.real import rig
from tests.harnesses.real.test_recording import SETUPS

pytestmark = pytest.mark.harness

ERRAND = "Count to three in the shell and report back."
ERRAND_COMMANDS = ["echo errand one", "echo errand two"]
DEFERRED = "WebFetch"  # loaded and never called
CODEX_DETOUR = [
    ToolCall("", "spawn_agent", {"task_name": "count", "message": ERRAND, "fork_turns": "none"}, "collaboration"),
    ToolCall("", "wait_agent", {}, "collaboration"),
]
# What the main thread does after its second command.
DETOURS = {
    "claude-code": [
        ToolCall("", "ToolSearch", {"query": f"select:{DEFERRED}"}),
        ToolCall("", "Agent", {"description": "Count", "prompt": ERRAND, "run_in_background": False}),
    ],
    "codex-http": CODEX_DETOUR,
    "codex-websocket": CODEX_DETOUR,
    "gemini-cli": [ToolCall("", "invoke_agent", {"agent_name": "generalist", "prompt": ERRAND})],
    "opencode": [ToolCall("", "task", {"description": "Count", "prompt": ERRAND, "subagent_type": "general"})],
    "kilo": [ToolCall("", "task", {"description": "Count", "prompt": ERRAND, "subagent_type": "general"})],
    "qwen-code": [ToolCall("", "agent", {"description": "Count", "prompt": ERRAND, "run_in_background": False})],
    "copilot-cli": [
        ToolCall("", "task", {"description": "Count", "prompt": ERRAND, "agent_type": "task", "name": "count"})
    ],
}
# Long enough results that even the smallest preamble passes the cache's minimum.
COMMANDS = [f"seq {step}000 {step}150" for step in range(1, 7)]


def on_errand(prompt):
    """The main thread holds the errand too, but only after its first command."""
    said = "\n".join(block.text for block in prompt.blocks)
    return ERRAND in said and COMMANDS[0] not in said


def script_with(detour, cache):
    main = shell_script([*COMMANDS[:2], *[""] * len(detour), *COMMANDS[2:]])
    errand = shell_script(ERRAND_COMMANDS, "Counted.")

    def script(prompt):
        if on_errand(prompt):
            # Gemini CLI's sub-agents end by calling a tool.
            if prompt.step >= len(ERRAND_COMMANDS) and "complete_task" in {b.label for b in prompt.of_kind("tool")}:
                return ToolCall("", "complete_task", {"result": {"response": "Counted."}})
            return errand(prompt)
        if shell_call(prompt, "") and 0 <= prompt.step - 2 < len(detour):
            return Answer([detour[prompt.step - 2]])
        # One real loss, at the very end, shows that the gateway was looking.
        if prompt.step == len(COMMANDS) + len(detour):
            cache.evict()
        return main(prompt)

    return script


@dataclass
class Run:
    name: str
    threads: dict[
        str, list[tuple[GeneratedReply, dict]]
    ]  # by the kind that the script knows: each call, and its record


@pytest.fixture(scope="module", params=SETUPS)
def run(request):
    setup, cache = rig.SETUPS[request.param], PrefixCache()
    script = script_with(DETOURS.get(request.param, []), cache)
    with tempfile.TemporaryDirectory() as temporary:
        with ScriptedModel(script, cache=cache, tools_overhead=True) as model:
            finished = rig.run(setup, model.url, Path(temporary), gateway=[])
        print(finished.output)
        assert finished.status == 0
        records = [call for call in rig.recorded(Path(temporary)) if call["output_tokens"]]
    threads = {"main": [], "subagent": [], "side": []}
    for served in (call for call in model.calls if call.prompt.operation == "generate"):
        usage = served.reply.usage
        # Threads race, so the order of the two logs may differ.
        record = next(r for r in records if (r["input_tokens"], r["output_tokens"]) == (usage.input, usage.output))
        records.remove(record)
        kind = "side" if not served.prompt.of_kind("tool") else "subagent" if on_errand(served.prompt) else "main"
        threads[kind].append((served, record))
        print(kind, record["kind"], record["thread"], usage.input, served.cache, record["cache_break"])
    assert not records
    return Run(request.param, threads)


def test_the_cache_is_read(run):
    main = run.threads["main"]
    assert len(main) > len(COMMANDS)
    assert all(served.cache.read for served, _ in main[2:-1])
    assert [record["cache_read_tokens"] or 0 for _, record in main] == [served.cache.read for served, _ in main]


def test_no_break_is_reported_without_a_loss(run):
    for kind, calls in run.threads.items():
        stored = 0  # what the thread's last call left in the cache
        for served, record in calls:
            if kind == "side" or served.cache.read >= stored:
                assert record["cache_break"] is None
            stored = served.cache.read + served.cache.written


def test_the_one_eviction_is_reported(run):
    served, record = run.threads["main"][-1]
    assert record["cache_break"]["tokens"] == pytest.approx(served.cache.expired, rel=0.02)


def test_every_call_is_in_its_thread(run):
    main = run.threads["main"][0][1]
    for kind, calls in run.threads.items():
        assert all((record["kind"], record["session"]) == (kind, main["session"]) for _, record in calls)
    assert {record["thread"] for _, record in run.threads["main"]} == {main["thread"]}
    errand = [(record["thread"], record["parent_thread"]) for _, record in run.threads["subagent"]]
    if run.name in DETOURS:
        assert errand == [(errand[0][0], main["thread"])] * (len(ERRAND_COMMANDS) + 1)


def test_only_claude_code_loads_a_deferred_tool_on_the_way(run):
    offered = [{block.label for block in served.prompt.of_kind("tool")} for served, _ in run.threads["main"]]
    assert (DEFERRED in offered[-1] - offered[0]) == (run.name == "claude-code")
