"""What a sandboxed harness is given in place of secrets. Every key here is made up."""

import asyncio
import json
from pathlib import Path

import pytest
from yarl import URL

from gateway.base.errors import UserError
from gateway.config.options import Config
from gateway.launch.prepare import prepare
from gateway.launch.servers import Routing
from gateway.launch.withholding import withhold
from gateway.proxy.server import Gateway
from tests.launch.test_sandbox import User
from tests.support import Upstream, needs_sandbox

KEY = "sk-ant-api03-made-up-0123456789"
TOKEN = "made-up-token-0123456789"
MODELS = "https://models.example.com/v1"
PROVIDER = {"baseUrl": MODELS, "apiKey": KEY}
OPENCODE = json.dumps({"provider": {"lab": {"options": {"baseURL": MODELS, "apiKey": KEY}}}})
CODEX = f'model_provider = "lab"\n[model_providers.lab]\nbase_url = "{MODELS}"\nenv_key = "LAB"'
# A profile, its command, its variables, its files, and where its key belongs.
SETUPS = [
    ("claude-code", ["claude"], {"ANTHROPIC_AUTH_TOKEN": KEY, "COPY": f"a {KEY}"}, {}, "https://api.anthropic.com"),
    (
        "claude-code",
        ["claude", "--settings", json.dumps({"env": {"ANTHROPIC_API_KEY": KEY}})],
        {"ANTHROPIC_BASE_URL": MODELS},
        {},
        MODELS,
    ),
    (
        "claude-code",
        ["claude"],
        {},
        {".claude/settings.json": json.dumps({"env": {"ANTHROPIC_API_KEY": KEY}})},
        "https://api.anthropic.com",
    ),
    ("codex", ["codex"], {"CODEX_API_KEY": KEY}, {}, "https://api.openai.com/v1"),
    ("codex", ["codex"], {"LAB": KEY}, {".codex/config.toml": CODEX}, MODELS),
    (
        "codex",
        ["codex", "-c", f"model_providers.lab.experimental_bearer_token={KEY}"],
        {},
        {".codex/config.toml": CODEX},
        MODELS,
    ),
    (
        "gemini-cli",
        ["gemini"],
        {},
        {".gemini/.env": f"GEMINI_API_KEY={KEY}"},
        "https://generativelanguage.googleapis.com",
    ),
    ("generic", ["agent"], {}, {"project/.env": f"OPENAI_API_KEY={KEY}"}, "https://api.openai.com/v1"),
    ("hermes", ["hermes"], {}, {".hermes/config.yaml": f"model: {{base_url: '{MODELS}', api_key: {KEY}}}"}, MODELS),
    ("mini-swe-agent", ["mini"], {"GROQ_API_KEY": KEY}, {}, "https://api.groq.com/openai/v1"),
    (
        "nanobot",
        ["nanobot", "agent"],
        {},
        {".nanobot/config.json": json.dumps({"providers": {"custom": {"apiBase": MODELS, "apiKey": KEY}}})},
        MODELS,
    ),
    (
        "openclaw",
        ["openclaw"],
        {},
        {".openclaw/openclaw.json": json.dumps({"models": {"providers": {"lab": PROVIDER}}})},
        MODELS,
    ),
    ("opencode", ["opencode"], {"OPENCODE_CONFIG_CONTENT": OPENCODE}, {}, MODELS),
]


def shown(user, profile, command, variables, policy=""):
    """The gateway, the launch, and all the text that the harness is given."""
    user.write({"policy.toml": policy})
    gateway = Gateway(Config(user.store, sandbox=True, policies=[str(user.home / "policy.toml")]))
    env = {"HOME": str(user.home)} | variables
    routing = Routing([], [], lambda *_: True)
    with prepare(gateway.profiles[profile], command, env, "http://127.0.0.1:1", user.work, mcp=routing) as launch:
        gateway.config.add_upstreams([f"{name}={url}" for name, url in launch.upstreams.items()])
        with withhold(launch, env, user.work, gateway):
            files = [*filter(Path.is_file, user.home.rglob("*")), *(one.file for one in launch.stand_ins)]
            contents = [launch.masked.get(file.resolve(), file.read_bytes()) for file in files]
    return gateway, launch, str([launch.argv, launch.env, contents])


@pytest.mark.parametrize(("profile", "command", "variables", "files", "upstream"), SETUPS)
def test_each_harness_gets_a_placeholder_for_its_upstream(tmp_path, profile, command, variables, files, upstream):
    user = User(tmp_path)
    user.write(files)
    gateway, _, text = shown(user, profile, command, variables)
    assert KEY not in text
    assert "sk-ant-api03-gateway-placeholder-" in text
    assert gateway.keys.has_key_for(URL(f"{upstream}/models"))
    assert not gateway.keys.has_key_for(URL("https://openrouter.ai/api/v1/models"))


def test_only_secrets_that_nothing_asks_for_are_removed(tmp_path):
    user = User(tmp_path)
    server = {"command": "notes", "env": {"A": "${NOTES_TOKEN}", "NPM_TOKEN": "literal"}}
    user.write({".claude.json": json.dumps({"mcpServers": {"notes": server}})})
    kept = {"NOTES_TOKEN": TOKEN, "CI_JOB_TOKEN": TOKEN, "MAX_THINKING_TOKENS": "8000", "KEY_FILE": str(user.home)}
    kept |= {"GIT_CONFIG_KEY_0": "user.name", "EDITOR": "vi"}
    removed = {"DB": "postgres://me:made-up@db/x", "DB_PASSWORD": "1234", "NPM_TOKEN": TOKEN}
    _, launch, _ = shown(user, "claude-code", ["claude"], kept | removed, 'sandbox.pass_env = ["CI_*"]')
    assert {name: launch.env[name] for name in kept | removed if name in launch.env} == kept
    assert launch.notes == [
        "sandbox: removed DB, DB_PASSWORD, NPM_TOKEN. To keep one, list it in [sandbox] pass_env.",
        "sandbox: kept for MCP servers, and so readable: NOTES_TOKEN.",
    ]


@pytest.mark.parametrize(("passed", "is_real"), [("*", False), ("ANTHROPIC_API_KEY", True)])
def test_a_models_key_is_passed_only_by_its_exact_name(tmp_path, passed, is_real):
    policy = f'sandbox.pass_env = ["{passed}"]'
    _, launch, _ = shown(User(tmp_path), "generic", ["agent"], {"ANTHROPIC_API_KEY": KEY}, policy)
    assert (launch.env["ANTHROPIC_API_KEY"] == KEY) == is_real


@pytest.mark.parametrize("host", ["*", "*.com", "*example.com", "https://example.com"])
def test_a_secret_cannot_be_bound_to_strangers(tmp_path, host):
    with pytest.raises(UserError, match=r"policy\.toml:1.*(stranger|URL)"):
        shown(User(tmp_path), "generic", ["agent"], {}, f'sandbox.secrets.TOKEN = ["{host}"]')


SEARCH = """
curl -s "$ANTHROPIC_BASE_URL/v1/models" -H "x-api-key: $ANTHROPIC_API_KEY"
curl -s --noproxy '' "$FORGE/user" -H "authorization: token $FORGE_TOKEN"
curl -s "$ANTHROPIC_BASE_URL/v1/models" -H "x-api-key: $FORGE_TOKEN"
cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline
grep -ras -D skip "" "$HOME" /tmp/gateway-* /dev/shm
"""


async def test_a_script_can_use_its_keys_and_finds_them_nowhere(tmp_path, upstream):
    needs_sandbox()
    user = User(tmp_path)
    secrets = {"ANTHROPIC_API_KEY": KEY, "FORGE_TOKEN": TOKEN, "OTHER_SECRET": "made-up-other-0123"}
    exports = "".join(f"export {name}={value}\n" for name, value in secrets.items())
    upstream.reply = {"echo": KEY}
    async with Upstream() as forge:
        forge.reply = {"echo": TOKEN}
        host = f"127.0.0.1:{forge.port}"
        policy = f'egress.allow = ["{host}"]\nsandbox.secrets.FORGE_TOKEN = ["{host}"]\nsandbox.hide = [".envrc"]'
        user.write({".bashrc": exports, "project/.env": f"A={KEY}", "project/.envrc": exports, "policy.toml": policy})
        user.env |= secrets | {"ANTHROPIC_BASE_URL": upstream.url, "FORGE": forge.url}
        done = await asyncio.to_thread(user.run, SEARCH, "--policy", str(user.home / "policy.toml"))
    assert upstream.seen[0].headers["x-api-key"] == KEY, done.stderr
    assert forge.seen[0].headers["authorization"] == f"token {TOKEN}"
    assert upstream.seen[1].headers["x-api-key"].startswith("gateway-placeholder-")
    assert f"{upstream.url} got only the placeholder for FORGE_TOKEN" in done.stderr
    assert [value for value in secrets.values() if value in done.stdout + done.stderr] == []
    for searched in ('"echo": "sk-ant', "\0FORGE_TOKEN=gateway-", "OTHER_SECRET=removed-by-gateway", ".env:A=sk-ant"):
        assert searched in done.stdout
    assert (user.home / ".bashrc").read_text() == exports
