"""Claude Code's own account of a run's cost, against the gateway's. Only the model is scripted."""

import asyncio
import json
from dataclasses import replace

import pytest

from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_script
from scripts import isolation
from tests.harnesses.real import rig
from tests.harnesses.real.test_recording import SETUPS
from tests.support import Upstream, answer
from tests.wire.gating import as_body

pytestmark = [pytest.mark.harness, pytest.mark.skipif("claude-code" not in SETUPS, reason="Claude Code is not chosen")]


def both_costs(url, folder, options=""):
    isolation.require_loopback_only()
    setup = rig.SETUPS["claude-code"]
    setup = replace(setup, command=f"{setup.command} --output-format json {options}")
    finished = rig.run(setup, url, folder, gateway=[])
    result = next(json.loads(line) for line in finished.output.splitlines() if line.startswith("{"))
    return sum(call["cost_usd"] for call in rig.recorded(folder)), result["total_cost_usd"]


def test_a_task_on_the_default_model_costs_what_claude_code_says(tmp_path):
    with ScriptedModel(shell_script(rig.COMMANDS), tools_overhead=True) as model:
        ours, theirs = both_costs(model.url, tmp_path)
    assert theirs > 0 and ours == pytest.approx(theirs, rel=1e-9)


@pytest.mark.parametrize(("options", "tier"), [("", {"speed": "fast"}), ("--model sonnet", {"inference_geo": "us"})])
async def test_every_rate_and_factor_of_the_supplement_is_claude_codes(tmp_path, options, tier):
    usage = tier | {
        "input_tokens": 1009,
        "output_tokens": 211,
        "cache_read_input_tokens": 300_007,
        "cache_creation_input_tokens": 5000,
        "cache_creation": {"ephemeral_1h_input_tokens": 3001, "ephemeral_5m_input_tokens": 1999},
        "server_tool_use": {"web_search_requests": 3},
    }
    message = {key: value for key, value in answer().items() if key != "model"}
    events = [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Done."}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    async with Upstream() as upstream:
        upstream.answers(as_body(events), content_type="text/event-stream")
        ours, theirs = await asyncio.to_thread(both_costs, upstream.url, tmp_path, options)
    assert theirs > 0 and ours == pytest.approx(theirs, rel=1e-9)
