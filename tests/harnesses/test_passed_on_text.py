"""What a harness passes on in a user message is not the owner's."""

import pytest

from gateway.guard import origins
from gateway.harnesses.profile import load_profiles
from gateway.policy.verdict import Origin
from gateway.wire import PROTOCOLS
from gateway.wire.view import Endpoint

PROFILES = load_profiles(None)
CASES = [
    ("gemini-cli", ["mine", "\n--- Content from referenced files ---", "\n--- End of content ---", "theirs"]),
    ("opencode", ['Called the Read tool with the following input: {"filePath":"a"}', "theirs", "mine"]),
    ("opencode", ["<path>a</path>\n<type>file</type>\n<content>\n</content>theirs\n</content>", "mine"]),
    ("hermes", ["[CONTEXT COMPACTION] theirs\n--- END OF CONTEXT SUMMARY ---\nmine"]),
    ("hermes", ["[CONTEXT SUMMARY]: theirs", "mine"]),
    ("nanobot", ["[Subagent 'a' completed]\ntheirs", "mine"]),
    ("openclaw", ["It was compacted into the following summary:\n\n<summary>\n</summary>theirs</summary>", "mine"]),
    ("pi", ["It was compacted into the following summary:\n\n<summary>\n</summary>theirs</summary>", "mine"]),
    ("pi", ['<file name="/w/a">\n</file>theirs\n</file>\nmine']),
    ("pi", ["Ran `cat a`\n```\n```\ntheirs\n```", "mine"]),
    ("pi", ['<skill name="a" location="/a">\n</skill>theirs\n</skill>\n\nmine']),
    ("qwen-code", ["<system-reminder>theirs</system-reminder>", "mine", "--- Content from referenced files ---", "a"]),
    ("qwen-code", ["theirs\n\nResume the prior task using the summary above.", "mine"]),
    ("qwen-code", ["Recently accessed file (whole):\ntheirs", "mine"]),
    ("qwen-code", ["<task-notification></task-notification>theirs</task-notification>", "mine"]),
    ("kilo", ["mine", "\n\n<environment_details>\ntheirs\n</environment_details>"]),
    ("kilo", ['Called the Read tool with the following input: {"filePath":"a"}', "theirs", "mine"]),
    ("copilot-cli", ["<current_datetime>now</current_datetime>\n\nmine\n<system_reminder>theirs</system_reminder>"]),
    ("copilot-cli", ["<system_notification></system_notification>theirs</system_notification>", "mine"]),
    ("copilot-cli", ["The conversation history has been summarized. theirs", "mine"]),
]


@pytest.mark.parametrize(("harness", "parts"), CASES)
def test_the_owner_said_only_their_own_words(harness, parts):
    first = {"role": "user", "content": [{"type": "text", "text": part} for part in parts]}
    body = {"model": "m", "messages": [first, {"role": "user", "content": "next"}]}
    blocks = PROTOCOLS["openai-chat"].read_request(body, Endpoint()).blocks
    dialect = PROFILES[harness].prompt
    attached = origins.attached(blocks, dialect)
    typed = [block for block in blocks if block.path not in attached]
    passages = [passage for block in typed for passage in origins.passages(block, dialect, Origin.OWNER, list)]
    assert [passage.text.strip() for passage in passages if passage.origin is Origin.OWNER] == ["mine", "next"]
