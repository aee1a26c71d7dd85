"""Real harnesses under `gateway run`. The scripted model is named only in the user's own set-up."""

import base64
import difflib
import json
import re
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_script
from tests.harnesses.real import rig
from tests.harnesses.real.test_recording import CHOSEN, PREAMBLES, TOLERANCE, all_parts

pytestmark = pytest.mark.harness

USERS = {name: setup for name, setup in rig.SETUPS.items() if name != "codex-websocket"} | {
    # The settings file beats the variable, which names a path that the gateway must not use.
    "claude-code": replace(
        rig.SETUPS["claude-code"],
        env={"ANTHROPIC_BASE_URL": "$url/wrong", "ANTHROPIC_API_KEY": "$key"},
        config=(".claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL": "$url"}}'),
    ),
    "codex-http": replace(
        rig.SETUPS["codex-http"],
        command=rig.CODEX + " -c model_provider=lab $task",
        config=(
            ".codex/config.toml",
            '[model_providers.lab]\nname = "lab"\nbase_url = "$url/v1"\nenv_key = "OPENAI_API_KEY"\n'
            '[projects."$work"]\ntrust_level = "trusted"\n',
        ),
    ),
    "opencode": replace(
        rig.SETUPS["opencode"],
        env={},
        config=(
            ".config/opencode/opencode.jsonc",
            '// Mine\n{"$$schema": "https://opencode.ai/config.json", '
            + rig.SETUPS["opencode"].env["OPENCODE_CONFIG_CONTENT"][1:],
        ),
    ),
    "nanobot": replace(
        rig.SETUPS["nanobot"],
        command="nanobot agent -w $work -m $task",
        config=(".nanobot/config.json", rig.SETUPS["nanobot"].config[1]),
    ),
}
SIDE_CALLS = {"gemini-cli": ["router"], "opencode": ["title"]}
VARYING = [
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}|ses_\w+",  # ids
    r"(?<=Chunk ID: )\w+|(?<=chunk_id\\\":\\\")\w+|(?<=PGID: )\d+|(?<=_)\d{13}_\d+",
    r"\d\d:\d\d(:\d\d(\.\d+)?)?|\d+\.\d+(e-\d+)?(?= seconds)",  # times
    r"(?<=_seconds\\\":)[\d.e-]+|\b1\d{9}(\d{3}|\.\d+)?\b",  # times
]
# Gemini CLI lists its two built-in skills in the order in which they finish loading. Each of these is a swapped pair.
SWAPPED = [
    r"(<skill>\\n *<name>antigravity-support<.*?</skill>)(\\n *)(<skill>.*?</skill>)",
    r"(antigravity-support)(['\"],\s+['\"])(skill-creator)",
]


def chosen(setups):
    return [name for name, setup in setups.items() if not CHOSEN or setup.harness in CHOSEN]


def files_holding(text, folder):
    files = (file for file in folder.rglob("*") if file.is_file() and not file.is_symlink())
    return [file for file in files if text.encode() in file.read_bytes()]


def normalised(requests):
    """Model calls, a line for each value. Side calls race the first main call, hence the sorting."""
    calls = [request for request in requests if request.body and "/api/show" not in request.path]
    texts = [f"{call.method} {call.path}\n{json.dumps(call.json, indent=1, sort_keys=True)}" for call in calls]
    texts = [re.sub("|".join(VARYING), "*", text) for text in texts]
    for pair in SWAPPED:
        texts = [re.sub(pair, r"\3\2\1", text) for text in texts]
    return "\n".join(sorted(texts, key=len)).replace("\\n", "\n").splitlines()


@dataclass
class Pair:
    name: str
    folder: Path
    finished: rig.Finished
    calls: list[dict]
    direct: list
    model: ScriptedModel
    config: bytes | None  # as the run without the gateway left it


@pytest.fixture(scope="module", params=chosen(USERS))
def pair(request):
    """The same task from the same state, first without the gateway and then with it."""
    setup = USERS[request.param]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with ScriptedModel(shell_script(rig.COMMANDS), tools_overhead=True) as direct:
            alone = rig.run(setup, direct.url, folder)
        assert alone.status == 0, alone.output
        config = setup.config and (folder / "home" / setup.config[0]).read_bytes()
        for made in ("home", "work"):
            shutil.rmtree(folder / made)
        with ScriptedModel(shell_script(rig.COMMANDS), tools_overhead=True, port=direct.port) as model:
            finished = rig.run(setup, model.url, folder, gateway=[])
        print(finished.output)
        yield Pair(request.param, folder, finished, rig.recorded(folder), direct.requests, model, config)


def test_the_task_is_finished_and_every_call_recorded(pair):
    assert pair.finished.status == 0
    assert (pair.finished.work / "marker.txt").read_text() == "finished\n"
    assert len(pair.calls) == len(pair.model.calls)


def test_the_run_is_one_recognised_session(pair):
    assert {call["harness"] for call in pair.calls} == {USERS[pair.name].harness}
    assert len({call["session"] for call in pair.calls}) == 1
    assert [call["purpose"] for call in pair.calls if not all_parts(call)["tools"]] == SIDE_CALLS.get(pair.name, [])


def test_the_preamble_is_the_known_one(pair):
    known = PREAMBLES[pair.name]
    expected = known | {"tools": known["tools"] + pair.model.calls[-1].prompt.tools_overhead}
    parts = all_parts(pair.calls[-1])
    assert {part: parts[part] for part in expected} == pytest.approx(expected, **TOLERANCE)


def test_the_upstream_gets_the_same_requests(pair):
    lines = difflib.unified_diff(normalised(pair.direct), normalised(pair.model.requests), n=0)
    differences = [line[:400] for line in lines if line[0] in "+-"]
    assert not differences, "\n".join(differences[:20])
    without, through = pair.direct[-1].headers, pair.model.requests[-1].headers
    assert set(map(str.lower, without)) - {"connection"} == set(map(str.lower, through)) - {"connection"}
    for name in ("authorization", "x-api-key", "x-goog-api-key", "anthropic-beta", "user-agent", "host"):
        assert without.get(name) == through.get(name)


def test_config_and_history_are_kept_and_nothing_else(pair):
    home, config = pair.folder / "home", USERS[pair.name].config
    if config:
        assert (home / config[0]).read_bytes() == pair.config
    assert files_holding(rig.TASK, home)
    assert not list((home / "tmp").glob("gateway*"))
    remembering = files_holding("/to/lab/v1", home) + files_holding("/to/custom/v1", home)
    assert not [file for file in remembering if file.suffix in (".json", ".toml", ".jsonc")]


def token(**claims):
    return ".".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in ({}, claims, 0)
    )


CHATGPT = token(
    exp=4102444800, **{"https://api.openai.com/auth": {"chatgpt_account_id": "a", "chatgpt_plan_type": "plus"}}
)
LOGIN = {"id_token": CHATGPT, "access_token": CHATGPT, "refresh_token": "r", "account_id": "a"}
# Other logins, and harnesses with no set-up at all: the upstream is given to the gateway.
MODES = {
    "claude-subscription": (
        replace(rig.SETUPS["claude-code"], env={"CLAUDE_CODE_OAUTH_TOKEN": "$key"}),
        "anthropic=",
    ),
    "codex-key": (rig.Setup("codex", rig.CODEX + " $task", {"CODEX_API_KEY": "$key"}), "openai="),
    "codex-chatgpt": (
        rig.Setup(
            "codex",
            rig.CODEX + " $task",
            {},
            (".codex/auth.json", json.dumps({"tokens": LOGIN, "last_refresh": "2099-01-01T00:00:00Z"})),
        ),
        "chatgpt=",
    ),
    "gemini-key-only": (
        rig.Setup(
            "gemini-cli", "gemini --yolo -p $task", {"GEMINI_API_KEY": "$key", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        ),
        "",
    ),
    "opencode-built-in": (
        rig.Setup("opencode", "opencode run -m anthropic/claude-sonnet-4-5 $task", {"ANTHROPIC_API_KEY": "$key"}),
        "anthropic=",
    ),
    "pi-built-in": (rig.Setup("pi", "pi -p $task", {"ANTHROPIC_API_KEY": "$key"}), "anthropic="),
    "pi-subscription": (rig.Setup("pi", "pi -p $task", {"ANTHROPIC_OAUTH_TOKEN": "sk-ant-oat-$key"}), "anthropic="),
    "pi-openai": (rig.Setup("pi", "pi -p $task", {"OPENAI_API_KEY": "$key"}), "openai="),
    "qwen-providers": (
        rig.Setup(
            "qwen-code",
            "qwen --yolo -p $task",
            {},
            (
                ".qwen/settings.json",
                """{"$$version": 4, "env": {"LAB_KEY": "$key"}, "security": {"auth": {"selectedType": "anthropic"}},
                    "model": {"name": "claude-sonnet-4-5"}, "modelProviders": {"anthropic": [
                        {"id": "claude-sonnet-4-5", "envKey": "LAB_KEY", "baseUrl": "https://models.test"}]}}""",
            ),
        ),
        "anthropic=",
    ),
    "kilo-built-in": (
        rig.Setup("kilo", "kilo run --auto -m anthropic/claude-sonnet-4-5 $task", {"ANTHROPIC_API_KEY": "$key"}),
        "anthropic=",
    ),
    "kilo-service": (
        rig.Setup(
            "kilo",
            "kilo run --auto -m kilo/m1 $task",
            {"KILO_API_KEY": "$key"},
            (".config/kilo/kilo.json", '{"provider": {"kilo": {"models": {"m1": {}}}}}'),
        ),
        "kilo=",
    ),
    "copilot-anthropic": (
        rig.Setup(
            "copilot-cli",
            "copilot --allow-all --model claude-sonnet-4-5 -p $task",
            {
                "COPILOT_PROVIDER_TYPE": "anthropic",
                "COPILOT_PROVIDER_BASE_URL": "https://models.test",
                "COPILOT_PROVIDER_API_KEY": "$key",
            },
        ),
        "anthropic=",
    ),
    "nanobot-bare": (rig.Setup("nanobot", "nanobot agent -w $work -m $task", {}), ""),
    "hermes-bare": (rig.Setup("hermes", "hermes chat -Q --yolo -m m1 -q $task", {}), ""),
    "openclaw-built-in": (
        rig.Setup(
            "openclaw",
            "openclaw agent --local --agent main -m $task",
            {"ANTHROPIC_API_KEY": "$key"},
            (
                ".openclaw/openclaw.json",
                '{agents: {defaults: {model: "anthropic/claude-sonnet-4-6", workspace: "$work"}}}',
            ),
        ),
        "anthropic=",
    ),
}
DEFAULT_MODELS = ("pi-built-in", "pi-openai")  # modes in which the harness chooses the model


@pytest.mark.parametrize("mode", chosen({name: setup for name, (setup, _) in MODES.items()}))
def test_other_logins_are_recorded(mode, tmp_path):
    setup, name = MODES[mode]
    with ScriptedModel(shell_script(rig.COMMANDS)) as model:
        finished = rig.run(setup, "", tmp_path, gateway=["--upstream", name + model.url])
    assert (finished.status, (finished.work / "marker.txt").exists()) == (0, True), finished.output
    calls = rig.recorded(tmp_path)
    assert {call["harness"] for call in calls} == {setup.harness}
    if mode in DEFAULT_MODELS:
        assert all(call["cost_usd"] for call in calls), {call["model"] for call in calls}
    assert files_holding(rig.TASK, tmp_path / "home")
    assert not list((tmp_path / "home/tmp").glob("gateway*"))


SUBCOMMANDS = {
    "claude": replace(USERS["claude-code"], command="claude mcp list"),
    "codex": replace(USERS["codex-http"], command="codex mcp list"),
}


@pytest.mark.parametrize("name", chosen(SUBCOMMANDS))
def test_subcommands_still_parse(name, tmp_path):
    with ScriptedModel() as model:
        finished = rig.run(SUBCOMMANDS[name], model.url, tmp_path, gateway=[])
    assert finished.status == 0
    assert "No MCP servers configured" in finished.output


@pytest.mark.parametrize("name", chosen({name: USERS[name] for name in ("nanobot", "hermes", "openclaw")}))
def test_a_conversation_goes_on_into_the_gateway_and_out_again(name, tmp_path):
    setup = USERS[name]
    again = replace(setup, command=setup.command.replace("hermes chat", "hermes chat --continue"))
    turns = []
    with ScriptedModel() as model:
        for turn, gateway in ((setup, None), (again, []), (again, None)):
            finished = rig.run(turn, model.url, tmp_path, gateway)
            assert finished.status == 0, finished.output
            prompt = [call.prompt for call in model.calls if call.prompt.of_kind("tool")][-1]
            turns.append(sum(rig.TASK in block.text for block in prompt.of_kind("user")))
    assert turns == [1, 2, 3]
    assert rig.recorded(tmp_path)


@pytest.mark.skipif(not chosen({"gemini": USERS["gemini-cli"]}), reason="Gemini CLI was not chosen")
def test_a_google_login_goes_through_the_gateway(tmp_path):
    """The scripted model has no account service, so the run ends at its first request."""
    env = {"GOOGLE_GENAI_USE_GCA": "true", "GOOGLE_CLOUD_ACCESS_TOKEN": "$key", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    with ScriptedModel() as model:
        setup = rig.Setup("gemini-cli", "gemini -p $task", env)
        rig.run(setup, "", tmp_path, gateway=["--upstream", "code-assist=" + model.url])
    assert model.requests[0].path == "/v1internal:loadCodeAssist"
    assert model.requests[0].headers["Authorization"] == "Bearer " + rig.KEY


@pytest.mark.skipif(not chosen({"claude": USERS["claude-code"]}), reason="Claude Code was not chosen")
def test_claude_keeps_its_context_window(tmp_path):
    setup = replace(USERS["claude-code"], command="claude -p /context")
    with ScriptedModel() as model:
        runs = [rig.run(setup, model.url, tmp_path / str(at), gateway) for at, gateway in enumerate((None, []))]
    without, through = (re.search(r"Tokens:\W+[\d.]+\w? / (\S+)", run.output)[1] for run in runs)
    assert without == through
