import pytest
from multidict import CIMultiDict

from gateway.base.errors import UserError
from gateway.config.clouds import aws_login
from gateway.config.options import Config, load_config
from gateway.config.upstreams import NoRoute, choose, parse_target, parse_upstream, url_for


def route(path, headers=(), **configured):
    upstreams = {name.strip("_"): parse_upstream(name.strip("_"), url) for name, url in configured.items()}
    target = parse_target(path)
    return url_for(choose(upstreams, target, CIMultiDict(headers)), target)


@pytest.mark.parametrize(
    ("path", "headers", "url"),
    [
        ("/v1/messages?beta=true", {}, "https://api.anthropic.com/v1/messages?beta=true"),
        ("/s/run1/messages", {}, "https://api.anthropic.com/v1/messages"),
        ("/chat/completions", {}, "https://api.openai.com/v1/chat/completions"),
        ("/v1/responses/compact", {}, "https://api.openai.com/v1/responses/compact"),
        ("/v1/responses", {"ChatGPT-Account-Id": "a"}, "https://chatgpt.com/backend-api/codex/responses"),
        ("/backend-api/codex/responses", {}, "https://chatgpt.com/backend-api/codex/responses"),
        ("/v1beta/models/m:countTokens", {}, "https://generativelanguage.googleapis.com/v1beta/models/m:countTokens"),
        ("/v1internal:loadCodeAssist", {}, "https://cloudcode-pa.googleapis.com/v1internal:loadCodeAssist"),
        ("/to/openrouter/v1/chat/completions", {}, "https://openrouter.ai/api/v1/chat/completions"),
        ("/to/openrouter/api/v1/messages", {}, "https://openrouter.ai/api/v1/messages"),
        ("/s/a/to/deepseek/anthropic/v1/messages", {}, "https://api.deepseek.com/anthropic/v1/messages"),
        ("/v1/models", {"anthropic-version": "1"}, "https://api.anthropic.com/v1/models"),
    ],
)
def test_built_in_routes(path, headers, url):
    assert route(path, headers) == url


@pytest.mark.parametrize(
    ("upstream", "path", "url"),
    [
        ("http://h/v1/", "/v1/chat/completions", "http://h/v1/chat/completions"),
        ("http://h", "/messages", "http://h/messages"),
        ("http://h/api/paas/v4", "/v1/chat/completions", "http://h/api/paas/v4/chat/completions"),
        ("http://h/v1/team/anthropic", "/v1/messages", "http://h/v1/team/anthropic/v1/messages"),
        ("http://h/openai?api-version=1", "/v1/responses?a=b", "http://h/openai/v1/responses?a=b&api-version=1"),
        ("http://h", "//evil.example/x", "http://h/evil.example/x"),
    ],
)
def test_joining_paths(upstream, path, url):
    assert route(path, _=upstream) == url


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/v1/models", {"authorization": "Bearer whose"}),
        ("/openai/deployments/d/chat/completions", {}),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict", {"anthropic-version": "1"}),
        ("/v1/chat/completions", {"authorization": "Bearer sk-or-v1-abc"}),
    ],
)
def test_a_key_is_never_sent_to_a_guessed_vendor(path, headers):
    with pytest.raises(NoRoute, match="/to/NAME"):
        route(path, headers)


@pytest.mark.parametrize(("flag", "add"), [("--upstream", Config.add_upstreams), ("--mcp", Config.add_mcp)])
@pytest.mark.parametrize(
    ("specs", "cause"),
    [(["a=http://h\nb=http://i"], "is not an http"), (["a=http://h", "a=http://h", "a=http://i"], "a is given twice")],
)
def test_a_bad_flag_is_refused_whole(home, flag, add, specs, cause):
    config = Config(home)
    with pytest.raises(UserError, match=f"{flag}: .*{cause}"):
        add(config, specs)
    assert config == Config(home)


@pytest.mark.parametrize(
    "url",
    ["https://me:hunter/2@h/v1", "https://me:hunter?2@h", "me:hunter2@h/v1", f"htps://h/{'hunter2' * 4}/mcp"],
)
def test_a_bad_url_is_quoted_without_its_secret(url):
    with pytest.raises(ValueError) as raised:
        parse_upstream("mine", url)
    assert "hunter" not in str(raised.value)


def test_upstreams_keep_the_order_of_the_file(home):
    home.mkdir()
    (home / "gateway.toml").write_text("[upstreams]\n" + "".join(f'{name} = "http://h"\n' for name in "zebrafish"))
    assert "".join(load_config(home).upstreams) == "zebrafish"


def test_the_region_is_read_as_aws_reads_it(tmp_path):
    (tmp_path / "config").write_text("[profile default]\nregion = eu-west-1\n")
    assert aws_login({"AWS_CONFIG_FILE": str(tmp_path / "config")}).region == "eu-west-1"
    assert aws_login({"AWS_CONFIG_FILE": "~no-such-user/config"}).region == ""
