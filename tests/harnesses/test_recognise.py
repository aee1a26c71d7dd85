"""Harnesses that descend from another, or give another's name, are told from it."""

import pytest

from gateway.harnesses.profile import load_profiles
from gateway.harnesses.recognise import identify, recognise
from gateway.wire.view import Block, Request

PROFILES = load_profiles()
PI = "You are a coding assistant running inside pi, a harness."


@pytest.mark.parametrize(
    ("user_agent", "system", "harness"),
    [
        ("claude-cli/0.24.4 (external, cli)", "", "qwen-code"),
        ("claude-cli/0.2.9 (external, cli)", "", "claude-code"),
        ("claude-cli/2.1.0", PI, "pi"),
        ("claude-cli/2.1.0", "", "claude-code"),
        ("claude-cli/2.1.358 (external, cli)", PI, "claude-code"),
        ("QwenCode/0.24.4 (linux; x64)", "", "qwen-code"),
        ("GeminiCLI/0.72.0", "", "gemini-cli"),
        ("Kilo-Code/7.7.9 ai-sdk", "", "kilo"),
        ("kilo/latest/7.7.9/cli ai-sdk", "", "kilo"),
        ("opencode/1.19.5 ai-sdk", "", "opencode"),
        ("OpenAI/JS 5.20.1", "", None),
    ],
)
def test_each_is_known_by_its_own_name(user_agent, system, harness):
    request = Request({}, blocks=[Block("system", (), system)])
    assert recognise(PROFILES, {"user-agent": user_agent}, request) == harness


def test_kilos_title_call_belongs_to_the_session_that_it_names():
    request = Request({}, blocks=[Block("system", (), "You are a title generator.")])
    identity = identify(PROFILES["kilo"], {"x-session-id": "title-ses_1"}, request)
    assert (identity.session, identity.purpose) == ("ses_1", "title")
