"""Real harnesses set up for a cloud, under `gateway run` and a policy. Each cloud is a mock on loopback."""

import json
from dataclasses import replace

import pytest
from aiohttp import web

from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_script
from scripts import isolation
from tests import aws_mock
from tests.harnesses.real import rig
from tests.harnesses.real.test_guard import POLICY, REASON
from tests.harnesses.real.test_run import chosen, files_holding
from tests.support import needs_sandbox, on_disk

pytestmark = pytest.mark.harness

COMMANDS = ["touch denied-1", rig.COMMANDS[0]]
REGION = "eu-west-1"
AWS = {"AWS_REGION": REGION, "AWS_EC2_METADATA_DISABLED": "true"}


def claude(mode, config=None, **env):
    env |= {f"CLAUDE_CODE_USE_{mode}": "1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return replace(rig.SETUPS["claude-code"], env=env, config=config)


def codex(arguments, config=None, **env):
    return rig.Setup("codex", f"{rig.CODEX} {arguments} $task", env, config)


AZURE = """model_provider = "azure"
[model_providers.azure]
name = "Azure"
base_url = "$url/openai"
env_key = "AZURE_OPENAI_API_KEY"
query_params = { api-version = "2025-04-01-preview" }
"""
SIGNED = {
    "bedrock-mantle": claude("MANTLE", **AWS, **aws_mock.variables()),
    "anthropic-aws": claude("ANTHROPIC_AWS", ANTHROPIC_AWS_WORKSPACE_ID="wrkspc_1", **AWS, **aws_mock.variables()),
    "codex-runtime": codex("-c model_provider=amazon-bedrock-runtime", **AWS, **aws_mock.variables()),
    "codex": codex("-c model_provider=amazon-bedrock", **AWS, **aws_mock.variables()),
}
CLAUDE_CODE = chosen({"claude-code": rig.SETUPS["claude-code"]})
UPSTREAMS = {"codex": "bedrock-mantle", "codex-runtime": "bedrock"}
# A set-up, the upstream that stands in for the cloud's, and how its model calls' paths start.
KEYED = {
    "claude-vertex": (
        claude(
            "VERTEX", CLAUDE_CODE_SKIP_VERTEX_AUTH="1", CLOUD_ML_REGION="us-east5", ANTHROPIC_VERTEX_PROJECT_ID="p1"
        ),
        "vertex={}",
        "/v1/projects/p1/locations/us-east5/publishers/anthropic/models/",
    ),
    "claude-foundry": (
        claude("FOUNDRY", ANTHROPIC_FOUNDRY_RESOURCE="made-up", ANTHROPIC_FOUNDRY_API_KEY="$key"),
        "foundry={}/anthropic",
        "/anthropic/v1/messages",
    ),
    "gemini-vertex": (
        rig.Setup(
            "gemini-cli",
            "gemini --yolo --model gemini-2.5-pro -p $task",
            {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_API_KEY": "$key", "GEMINI_CLI_TRUST_WORKSPACE": "true"},
            (".gemini/settings.json", '{"tools": {"useRipgrep": false}}'),
        ),
        "vertex={}",
        "/v1beta1/publishers/google/models/",
    ),
    "codex-azure": (
        codex("", (".codex/config.toml", AZURE), AZURE_OPENAI_API_KEY="$key"),
        None,
        "/openai/responses?api-version=2025-04-01-preview",
    ),
    "codex-oss": (codex("--oss --local-provider ollama -m m1", CODEX_OSS_BASE_URL="$url/v1"), None, "/v1/responses"),
}


def guarded_run(setup, model, folder, *options):
    (folder / "policy.toml").write_text(POLICY)
    done = rig.run(setup, model.url, folder, ["--policy", str(folder / "policy.toml"), *options])
    check_guarded(done, model, folder)
    return done


def check_guarded(done, model, folder):
    assert done.status == 0, done.output
    assert (done.work / "marker.txt").read_text() == "finished\n"
    assert not (done.work / "denied-1").exists()
    assert "not recorded" not in done.output
    assert [tool["verdict"] for call in rig.recorded(folder) for tool in call["tool_calls"]][:2] == ["deny", "allow"]
    assert any(REASON in json.dumps(sent.json) for sent in model.requests if sent.body)  # so a body was edited


@pytest.mark.parametrize("name", chosen(SIGNED))
def test_every_request_to_aws_is_signed_again(name, tmp_path):
    upstream = UPSTREAMS.get(name, name)
    service = "aws-external-anthropic" if name == "anthropic-aws" else upstream
    with aws_mock.SignedModel(shell_script(COMMANDS)) as model:
        guarded_run(SIGNED[name], model, tmp_path, "--upstream", f"{upstream}={model.url}")
    assert set(model.signers) == {(aws_mock.KEY_ID, REGION, service)}
    assert not [sent for sent in model.requests if "x-gateway-run-token" in sent.headers]
    stored = on_disk(tmp_path / "gateway")
    assert not [text for text in (aws_mock.SECRET, aws_mock.TOKEN, "Signature=") if text.encode() in stored]


@pytest.mark.parametrize("name", CLAUDE_CODE)
def test_a_running_gateway_accepts_the_harnesses_own_signature(name, tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY)
    port = isolation.free_port()
    keys = AWS | aws_mock.variables()
    env = isolation.empty_environment(tmp_path / "home") | isolation.GATEWAY_ENVIRONMENT | keys
    env["GATEWAY_HOME"] = str(tmp_path / "gateway")
    setup = claude("BEDROCK", ANTHROPIC_BEDROCK_BASE_URL="$url", **keys)
    with aws_mock.SignedModel(shell_script(COMMANDS)) as model:
        command = [isolation.GATEWAY, "start", "--port", str(port), "--upstream", model.url, "--policy", "policy.toml"]
        with isolation.serving(command, env, tmp_path, tmp_path / "gateway.log", port):
            done = rig.run(setup, f"http://127.0.0.1:{port}/s/a%20b", tmp_path)
    check_guarded(done, model, tmp_path)
    assert set(model.signers) == {(aws_mock.KEY_ID, REGION, "bedrock")}


@pytest.mark.parametrize("name", CLAUDE_CODE)
def test_a_login_that_gives_each_process_its_own_keys(name, tmp_path):
    script = tmp_path / "login.sh"
    keys = {"AccessKeyId": "DUMMY$$", "SecretAccessKey": f"{aws_mock.SECRET}DUMMY$$"}
    keys |= {"Version": 1, "SessionToken": f"{aws_mock.TOKEN}DUMMY$$"}
    script.write_text(f"cat <<END\n{json.dumps(keys)}\nEND\n")
    (tmp_path / "aws").write_text(f"[profile work]\nregion = {REGION}\ncredential_process = sh {script}\n")
    settings = json.dumps({"env": {"AWS_PROFILE": "work", "ANTHROPIC_BEDROCK_BASE_URL": "$url"}})
    env = {"AWS_CONFIG_FILE": str(tmp_path / "aws"), "AWS_EC2_METADATA_DISABLED": "true", **aws_mock.variables()}
    env["ANTHROPIC_CUSTOM_HEADERS"] = "x-team: blue"  # the run's token has to join it
    with aws_mock.SignedModel(shell_script(COMMANDS)) as model:
        guarded_run(claude("BEDROCK", (".claude/settings.json", settings), **env), model, tmp_path)
    assert {signer[1:] for signer in model.signers} == {(REGION, "bedrock")}
    assert aws_mock.KEY_ID not in {signer[0] for signer in model.signers}  # the profile beats the variables
    assert model.requests[-1].headers["x-team"] == "blue"
    assert not files_holding(aws_mock.SECRET, tmp_path / "gateway")


@pytest.mark.parametrize("name", CLAUDE_CODE)
def test_a_sandbox_has_only_dummy_aws_keys(name, tmp_path):
    needs_sandbox()
    settings = json.dumps({"env": aws_mock.variables() | {"ANTHROPIC_BEDROCK_BASE_URL": "$url", "AWS_PROFILE": "work"}})
    lines = [f"{name.lower()} = {value}" for name, value in aws_mock.variables().items()]
    (tmp_path / "home/.aws").mkdir(parents=True)
    (tmp_path / "home/.aws/credentials").write_text("\n".join(["[work]", *lines]))
    setup = claude("BEDROCK", (".claude/settings.json", settings), **AWS, **aws_mock.variables())
    with aws_mock.SignedModel(shell_script([*COMMANDS, "sh -c 'env; cat ~/.claude/settings.json' > seen"])) as model:
        done = guarded_run(setup, model, tmp_path, "--sandbox")
    seen = (done.work / "seen").read_text()
    assert seen.count("GATEWAYPLACEHOLDERID") == 2
    assert aws_mock.KEY_ID not in seen  # the secret and the token end in it
    assert set(model.signers) == {(aws_mock.KEY_ID, REGION, "bedrock")}


class LocalServer(ScriptedModel):
    """With what Codex asks of Ollama before it starts."""

    async def _handle(self, http):
        replies = {"/v1/models": {}, "/api/tags": {"models": [{"name": "m1"}]}, "/api/version": {"version": "0.20.0"}}
        return web.json_response(replies[http.path]) if http.path in replies else await super()._handle(http)


@pytest.mark.parametrize("name", chosen({name: case[0] for name, case in KEYED.items()}))
def test_a_cloud_with_keys_or_none_gets_its_own_paths(name, tmp_path):
    setup, upstream, start = KEYED[name]
    with LocalServer(shell_script(COMMANDS)) as model:
        guarded_run(setup, model, tmp_path, *(["--upstream", upstream.format(model.url)] if upstream else []))
    calls = [sent for sent in model.requests if sent.method == "POST"]
    assert [sent.path for sent in calls if not sent.path.startswith(start)] == []
    assert all((rig.KEY in " ".join(sent.headers.values())) == ("$key" in setup.env.values()) for sent in calls)
