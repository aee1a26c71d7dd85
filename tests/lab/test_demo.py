import json

import pytest

from gateway.lab.demo import MODELS, Agent, demo_model
from gateway.lab.model import ScriptedModel
from tests.support import cli


@pytest.mark.parametrize("protocol", MODELS)
async def test_the_agent_fixes_the_bug_and_every_call_is_priced(gateway, protocol):
    agent = Agent()
    async with demo_model() as model:
        running = await gateway(model.url)
        await agent.work(running.url, protocol)
    calls = await running.calls(at_least=len(model.calls))
    assert "subtotal >= FREE_SHIPPING_FROM" in agent.files["shop/shipping.py"]
    assert [call["input_tokens"] for call in calls] == [served.reply.usage.input for served in model.calls]
    assert [call["truncated"] for call in calls] == [False, False, False, True, False]
    assert all(call["cost_usd"] > 0 for call in calls)
    assert [call["cache_break"] and call["cache_break"]["cause"] for call in calls] == [
        None,
        None,
        "system",
        None,
        None,
    ]
    assert len({call["session"] for call in calls}) == 1


def test_the_command_shows_the_calls_and_keeps_nothing(home, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    env = {"TMPDIR": str(scratch), "TIKTOKEN_CACHE_DIR": str(scratch), "GATEWAY_OFFLINE": "0"}
    with ScriptedModel() as proxy:  # stands where the user's own proxy would, to show that it is never used
        result = cli("demo", env=env | dict.fromkeys(("http_proxy", "https_proxy"), proxy.url))
    assert (result.returncode, result.stderr) == (0, "")
    assert all(words in result.stdout for words in ("model is scripted", "TRUNCATED", "CACHE BREAK", "estimator"))
    report = " ".join(result.stdout.partition("$ gateway report")[2].split())
    assert all(words in report for words in ("server tickets", "never called", "09:15", "runcat"))
    assert not home.exists()
    assert list(scratch.iterdir()) == proxy.requests == []


def test_a_kept_demo_joins_the_store_and_can_be_pruned():
    cli("demo", "--keep")
    second = json.loads(cli("demo", "--keep", "--json").stdout)
    assert len(second) == 5
    assert len(json.loads(cli("calls", "--json").stdout)) == 10
    cli("prune", "--session", "demo")
    assert json.loads(cli("calls", "--json").stdout) == []


def test_the_command_prints_json():
    calls = json.loads(cli("demo", "--protocol", "gemini", "--json").stdout)
    assert {(call["protocol"], call["label"]) for call in calls} == {("gemini", "demo")}


def test_show_and_report_give_a_schema_the_same_size():
    cli("demo", "--keep")
    reported = {tool["name"]: tool["tokens"] for tool in json.loads(cli("report", "--json").stdout)["tools"]}
    call = json.loads(cli("show", "1", "--json").stdout)
    shown = {block["label"]: block["own_tokens"] for block in call["blocks"] if block["part"] == "tools"}
    assert len(shown) == 12
    assert shown == pytest.approx(reported, abs=1)
    overhead = call["parts"]["tools"] - sum(shown.values())
    assert overhead == pytest.approx(450, rel=0.05)  # it is scaled to the provider's total with the rest
    assert f"the provider's tool-use instructions {overhead}" in " ".join(cli("show", "1").stdout.split())
