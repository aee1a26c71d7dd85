"""What each profile makes of a user's set-up. No harness runs here."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from gateway.base.errors import UserError
from gateway.config.upstreams import parse_target, parse_upstream, url_for
from gateway.harnesses.profile import load_profiles, profile_for
from gateway.launch.manual import manual_setup
from gateway.launch.prepare import prepare

PROFILES = load_profiles()
BASE = "http://gateway.test/s/run"
MINE = "https://mine.test/v1"


@pytest.fixture
def launch(tmp_path, monkeypatch):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    @contextmanager
    def launch(command, files=None, overridden=(), **env):
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        profiles, words = load_profiles(tmp_path), command.split()
        profile = profiles[profile_for(profiles, words)]
        with prepare(profile, words, {"HOME": str(tmp_path), **env}, BASE, tmp_path / "work", overridden) as made:
            yield made

    yield launch
    assert not list(temporary.iterdir())


def read(file):
    return json.loads(Path(file).read_text())


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/opt/bin/claude -p hi", "claude-code"),
        ("npx -y @openai/codex@latest exec", "codex"),
        ("uvx --from mini-swe-agent mini", "mini-swe-agent"),
        ("uv run python3.12 -m nanobot agent", "nanobot"),
        ("pnpm dlx opencode-ai", "opencode"),
        ("echo claude", "generic"),
        ("python script.py codex", "generic"),
    ],
)
def test_a_harness_is_known_by_its_program(command, name):
    assert profile_for(PROFILES, command.split()) == name


@pytest.mark.parametrize(
    "url", [MINE, "https://mine.test", "https://mine.test/a/v1/b/", "http://127.0.0.1:8787/s/outer/to/openai/v1"]
)
def test_the_upstream_gets_the_path_that_it_would_have(launch, url):
    with launch("anything", OPENAI_BASE_URL=url) as made:
        target = parse_target(made.env["OPENAI_BASE_URL"].removeprefix("http://gateway.test") + "/chat/completions")
        upstream = parse_upstream(target.name, made.upstreams[target.name])
    assert url_for(upstream, target) == url.rstrip("/") + "/chat/completions"
    assert target.protocol


def test_a_key_meant_for_a_url_in_dotenv_is_not_sent_to_the_vendor(launch):
    with launch("python app.py", {"work/.env": f"OPENAI_BASE_URL={MINE}"}) as made:
        assert not {"OPENAI_BASE_URL", "OPENAI_API_BASE"} & set(made.env)
        assert ["--upstream" in note for note in made.notes] == [True]


def test_two_urls_never_share_a_name(launch):
    with launch("anything", OPENAI_BASE_URL=MINE, OPENAI_API_BASE="https://other.test") as made:
        assert made.upstreams == {"openai": MINE, "openai-2": "https://other.test"}


@pytest.mark.parametrize(("overridden", "path"), [("", "/v1"), ("openai", "/to/openai/v1")])
def test_an_upstream_given_to_the_gateway_wins(launch, overridden, path):
    with launch("anything", overridden=[overridden], OPENAI_BASE_URL="https://mine.test/deep/v1") as made:
        assert (made.env["OPENAI_BASE_URL"], made.upstreams) == (BASE + path, {})


@pytest.mark.parametrize("url", ["mine.test", "https://me:hunter2@mine.test", "http://[", "http://mine.test:port"])
def test_a_url_that_cannot_be_forwarded_to_is_left_alone(launch, url):
    with launch("anything", ANTHROPIC_BASE_URL=url) as made:
        assert made.env["ANTHROPIC_BASE_URL"] == url
        assert "not recorded" in made.notes[0]
        assert "hunter2" not in made.notes[0]


def test_claudes_own_settings_flag_wins_and_is_kept(launch):
    files = {
        ".claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": "https://lower.test", "ENABLE_TOOL_SEARCH": "false"}},
        "work/mine.json": {"model": "m", "env": {"ANTHROPIC_BASE_URL": "https://mine.test"}},
    }
    with launch("claude -p --settings=mine.json hi", files, ANTHROPIC_BASE_URL="https://lowest.test") as made:
        assert made.upstreams == {"anthropic": "https://mine.test"}
        assert read(made.argv[3]) == {"model": "m", "env": {"ANTHROPIC_BASE_URL": BASE + "/to/anthropic"}}
        assert [path.stat().st_mode & 0o777 for path in (Path(made.argv[3]), Path(made.argv[3]).parent)] == [
            0o600,
            0o700,
        ]
        assert not {"ENABLE_TOOL_SEARCH", "_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL"} & set(made.env)


def test_first_party_is_assumed_only_of_anthropic(launch):
    with launch("claude") as made:
        assert (made.env["_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL"], made.env["ENABLE_TOOL_SEARCH"]) == ("1", "true")
    with launch("claude", overridden=["anthropic"]) as made:
        assert "_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL" not in made.env
        assert "context window" in made.notes[0]


@pytest.mark.parametrize(
    ("command", "env", "word"),
    [
        ("claude", {"CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "1"}, "Google Cloud"),
        ("claude", {"CLAUDE_CODE_USE_ANTHROPIC_AWS": "1", "AWS_REGION": "mine.test/"}, "without a region"),
        ("claude", {"CLAUDE_CODE_USE_FOUNDRY": "1"}, "Foundry"),
        ('claude --settings {"awsCredentialExport":"x"}', {"CLAUDE_CODE_USE_BEDROCK": "1"}, "Bedrock"),
        ("gemini", {"GEMINI_SANDBOX": "docker"}, "container"),
        ("codex --oss", {}, "--local-provider"),
        ("codex -c model_provider=amazon-bedrock", {}, "amazon-bedrock"),
    ],
)
def test_modes_that_are_not_recorded_get_a_note(launch, command, env, word):
    with launch(command, **env) as made:
        assert word in made.notes[0]


def test_codex_follows_its_profile_and_flags(launch):
    files = {
        ".codex/config.toml": 'model_provider = "a"\nmodel_providers.b.base_url = "https://lower.test"',
        ".codex/work.config.toml": 'model_provider = "b"',
    }
    with launch(f"npx @openai/codex exec -p work -c model_providers.b.base_url={MINE} -- -c", files) as made:
        assert made.upstreams == {"b": MINE}
        assert made.argv[-4:] == ["-c", f'model_providers.b.base_url="{BASE}/to/b/v1"', "--", "-c"]


def test_a_google_login_stays_a_google_login(launch):
    files = {".gemini/settings.json": {"security": {"auth": {"selectedType": "oauth-personal"}}}}
    with launch("gemini", files, GEMINI_API_KEY="k") as made:
        assert made.env["CODE_ASSIST_ENDPOINT"] == BASE + "/to/code-assist"
        assert "GEMINI_CLI_HOME" not in made.env


def test_what_is_written_in_a_substitute_home_lands_in_the_real_one(launch, tmp_path):
    files = {".gemini/settings.json": "{/* mine */}", ".gemini/login": "old", ".gemini/tmp/first": "1"}
    with launch("gemini", files, GEMINI_API_KEY="k") as made:
        home = Path(made.env["GEMINI_CLI_HOME"]) / ".gemini"
        for name in ("tmp/second", "new", "renewed", "settings.json"):
            (home / name).write_text("new")
        (home / "renewed").replace(home / "login")
    kept = {
        str(file.relative_to(tmp_path)): file.read_text() for file in tmp_path.glob(".gemini/**/*") if file.is_file()
    }
    assert kept == files | dict.fromkeys([".gemini/tmp/second", ".gemini/new", ".gemini/login"], "new")
    assert "not kept" in made.notes[-1]


def test_each_provider_keeps_its_upstream_and_none_is_turned_on(launch):
    mine = '{"provider": {"a.b": {"options": {"baseURL": "{env:URL}"}},}} // mine'
    with launch("opencode", {"work/opencode.jsonc": mine}, URL=MINE, ANTHROPIC_API_KEY="k") as made:
        providers = json.loads(made.env["OPENCODE_CONFIG_CONTENT"])["provider"]
    assert set(providers) == {"a.b", "anthropic", "opencode"}
    assert (providers["a.b"]["options"]["baseURL"], made.upstreams["a.b"]) == (BASE + "/to/a.b/v1", MINE)


@pytest.mark.parametrize(
    ("command", "name", "content"),
    [
        ("nanobot agent", ".nanobot/config.json", {"providers": {"a": {"apiBase": MINE, "apiKey": "hunter2"}}}),
        (
            "hermes",
            ".hermes/config.yaml",
            {"custom_providers": [{"name": "a", "base_url": MINE, "api_key": "hunter2"}]},
        ),
        (
            "openclaw",
            ".openclaw/openclaw.json",
            {"models": {"providers": {"a": {"baseUrl": MINE, "apiKey": "hunter2"}}}},
        ),
    ],
)
def test_no_key_is_copied_to_disk(launch, tmp_path, command, name, content):
    with launch(command, {name: content}) as made:
        (overlay,) = (file.read_text() for file in (tmp_path / "tmp").glob("*/*"))
    assert made.upstreams == {"a": MINE}
    assert BASE + "/to/a/v1" in overlay
    assert "hunter2" not in overlay


@pytest.mark.parametrize("text", ['{"key": hunter2 :: [', "[1]", "\0", "[" * 5000])
@pytest.mark.parametrize(
    ("command", "name"),
    [("claude", ".claude/settings.json"), ("codex", ".codex/config.toml"), ("hermes", ".hermes/config.yaml")],
)
def test_a_broken_config_is_named(launch, command, name, text):
    with launch(command, {name: text.replace("[1]", "- [1]")}) as made:
        assert name in made.notes[0]
        assert "hunter2" not in made.notes[0]


def test_a_missing_settings_file_is_not_hidden(launch):
    with pytest.raises(UserError, match=r"absent\.json"), launch("claude --settings absent.json"):
        pass


def test_a_user_can_add_a_harness(launch):
    profile = 'title = "Mine"\n[[launch.routes]]\nname = "mine"\nupstream = "{env:MY_URL}"\nenv = ["MY_URL"]'
    with launch("my-agent", {"harnesses/my-agent.toml": profile}, MY_URL=MINE) as made:
        assert (made.env["MY_URL"], made.upstreams) == (BASE + "/to/mine/v1", {"mine": MINE})


@pytest.mark.parametrize(("port", "own"), [(5000, False), (50001, True)])
def test_only_the_gateways_own_port_is_taken_for_an_earlier_setup(tmp_path, monkeypatch, port, own):
    monkeypatch.chdir(tmp_path)
    env = {"HOME": str(tmp_path), "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}"}
    found = manual_setup("claude-code", load_profiles()["claude-code"], env, "http://127.0.0.1:5000/s/a", ())
    assert found.upstreams == ({"anthropic": env["ANTHROPIC_BASE_URL"]} if own else {})


@pytest.fixture
def manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def manual(name, files=None, known=(), **env):
        for path, content in (files or {}).items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(json.dumps(content))
        return manual_setup(name, PROFILES[name], {"HOME": str(tmp_path), **env}, BASE, known)

    return manual


def nanobot(url):
    return {".nanobot/config.json": {"providers": {"custom": {"apiBase": url, "apiKey": "hush"}}}}


def test_pi_gets_its_models_and_its_own_references_in_a_substitute_folder(launch):
    lab = {"baseUrl": MINE, "apiKey": "hush", "models": [{"id": "a"}, {"id": "b", "baseUrl": "https://b.test"}]}
    files = {".pi/agent/models.json": {"providers": {"lab": lab, "other": {"apiKey": "!pass show key"}}}}
    with launch("pi", files) as made:
        providers = read(Path(made.env["PI_CODING_AGENT_DIR"], "models.json"))["providers"]
    assert made.upstreams == {"lab": MINE, "lab-2": "https://b.test"}
    assert providers["lab"]["models"] == [{"id": "a"}, {"id": "b", "baseUrl": f"{BASE}/to/lab-2"}]
    assert made.env[providers["lab"]["apiKey"].strip("${}")] == "hush"
    assert providers["other"] == {"apiKey": "!pass show key"}


def test_qwen_codes_chosen_model_follows_its_provider_and_anthropic_is_left_alone(launch):
    url = "https://dashscope.aliyuncs.com/compatible-mode/v1"
    direct = [{"id": "c", "baseUrl": "https://api.anthropic.com"}]
    models = {"openai": [{"id": "a", "baseUrl": MINE}, {"id": "a", "baseUrl": url}], "anthropic": direct}
    with launch("qwen", {".qwen/settings.json": {"modelProviders": models, "model": {"baseUrl": url}}}) as made:
        settings = read(Path(made.env["QWEN_HOME"], "settings.json"))
    routed = settings["modelProviders"]["openai"][1]["baseUrl"]
    assert routed == settings["model"]["baseUrl"] == made.env["DASHSCOPE_PROXY_BASE_URL"]
    assert made.upstreams == {"openai": MINE, "openai-2": url}
    assert settings["modelProviders"]["anthropic"] == direct


def test_copilot_is_not_taken_off_githubs_models(launch):
    with launch("copilot") as made:
        assert "COPILOT_PROVIDER_BASE_URL" not in made.env
        assert "not recorded" in made.notes[0]


def test_a_manual_setup_holds_no_key(manual):
    assert "hush" not in repr(manual("nanobot", nanobot(MINE), known=["custom"]))


@pytest.mark.parametrize("name", ["codex", "hermes", "nanobot", "openclaw", "opencode"])
def test_a_manual_setup_names_the_command_and_not_its_package(manual, name):
    assert manual(name).program == name


def test_the_edit_that_a_manual_setup_asks_for_keeps_the_users_upstream(manual):
    for url in (MINE, BASE + "/to/custom/v1"):
        found = manual("nanobot", nanobot(url), known=["custom"])
        assert found.notes[-1].endswith(f'providers.custom.apiBase = "{BASE}/to/custom/v1"') and not found.by_hand
    assert 'selectedType = "gemini-api-key"' in manual("gemini-cli", GEMINI_API_KEY="k").notes[-1]


@pytest.mark.parametrize("name", ["hermes", "nanobot", "openclaw"])
def test_with_nothing_to_go_on_a_manual_setup_is_by_hand(manual, name):
    assert manual(name).by_hand


def test_a_second_manual_setup_changes_nothing(manual):
    first = manual("opencode", ANTHROPIC_API_KEY="k")
    assert "--upstream opencode=" in first.notes[0] and "anthropic" not in first.notes[0]
    second = manual("opencode", ANTHROPIC_API_KEY="k", **first.variables)
    assert not (second.variables or second.upstreams or second.by_hand)


@pytest.mark.parametrize("name", ["claude-code", "generic"])
def test_a_variable_that_leads_to_the_gateway_keeps_its_upstream_and_takes_the_new_label(manual, name):
    for earlier in ("http://gateway.test/to/mine", "http://gateway.test/s/old/to/mine", f"{BASE}/to/mine"):
        setup = manual(name, known=["mine"], ANTHROPIC_BASE_URL=earlier)
        assert setup.variables["ANTHROPIC_BASE_URL"] == f"{BASE}/to/mine"
        assert not (setup.upstreams or setup.by_hand)


@pytest.mark.parametrize(
    ("command", "env", "name", "url"),
    [
        ("claude", {"CLAUDE_CODE_USE_BEDROCK": "1"}, "bedrock", "https://bedrock-runtime.us-east-1.amazonaws.com"),
        (
            "claude",
            {"CLAUDE_CODE_USE_MANTLE": "1", "AWS_PROFILE": "work"},
            "bedrock-mantle",
            "https://bedrock-mantle.eu-north-1.api.aws/anthropic",
        ),
        (
            "claude",
            {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "mine"},
            "foundry",
            "https://mine.services.ai.azure.com/anthropic",
        ),
        (
            "codex -c model_provider=amazon-bedrock -c model_providers.amazon-bedrock.aws.region=us-west-2",
            {"AWS_REGION": "us-east-1"},
            "bedrock-mantle",
            "https://bedrock-mantle.us-west-2.api.aws/openai/v1",
        ),
        ("codex --oss --local-provider lmstudio", {}, "lmstudio", "http://localhost:1234"),
        ("codex -c model_provider=ollama", {"CODEX_OSS_PORT": "99"}, "ollama", "http://localhost:99"),
    ],
)
def test_a_clouds_upstream_follows_the_users_region_or_resource(launch, command, env, name, url):
    with launch(command, {".aws/config": "[profile work]\nregion = eu-north-1\n"}, **env) as made:
        assert (made.upstreams, made.notes) == ({name: url}, [])


@pytest.mark.parametrize("in_a_file", [False, True])
def test_the_runs_token_joins_the_users_headers_without_putting_them_on_disk(tmp_path, in_a_file):
    variable, header = "ANTHROPIC_CUSTOM_HEADERS", "x-team-key: hunter2"
    env = {"HOME": str(tmp_path), "CLAUDE_CODE_USE_BEDROCK": "1"}
    if in_a_file:
        (tmp_path / ".claude").mkdir()
        (tmp_path / ".claude/settings.json").write_text(json.dumps({"env": {variable: header}}))
    else:
        env[variable] = header
    with prepare(PROFILES["claude-code"], ["claude"], env, BASE, tmp_path / "work", run_token="T") as made:
        written = read(made.argv[2])["env"]
    assert (made.env | written)[variable] == f"{header}\nx-gateway-run-token: T"
    assert ("hunter2" in str(written)) == in_a_file


def test_a_running_gateway_needs_an_upstream_for_bedrock_only_with_a_bearer_key(tmp_path):
    env = {"HOME": str(tmp_path), "CLAUDE_CODE_USE_BEDROCK": "1"}
    setup = manual_setup("claude-code", PROFILES["claude-code"], env, BASE, [])
    assert (setup.variables["ANTHROPIC_BEDROCK_BASE_URL"], setup.upstreams) == (BASE + "/to/bedrock", {})
    env["AWS_BEARER_TOKEN_BEDROCK"] = "dummy"
    assert list(manual_setup("claude-code", PROFILES["claude-code"], env, BASE, []).upstreams) == ["bedrock"]


def test_geminis_container_gets_no_loopback_url(launch):
    with launch("gemini", {".gemini/settings.json": {"tools": {"sandbox": "podman"}}}, GEMINI_API_KEY="k") as made:
        assert not made.url_variables
