"""What a harness adds to a message or a result is billed as what it is."""

import pytest

from gateway.guard import origins
from gateway.harnesses.profile import load_profiles
from gateway.meter import counting
from gateway.meter.tokens import load_counter
from gateway.policy.verdict import Origin
from gateway.wire.view import Block

BODY = "rule " * 400
REMINDER = "1\tfile\n\n<system-reminder>\n{}\n</system-reminder>"
CONTEXT = f"file\n--- New ---\n--- Context from: a/G.md ---\n{BODY}\n--- End of Context from: a/G.md ---"
ADDED = [
    ("claude-code", "tool_result", REMINDER.format(f"Contents of a/C.md:\n\n{BODY}"), "instructions", "a/C.md"),
    ("claude-code", "tool_result", REMINDER.format(BODY), "wrapper", "system-reminder"),
    ("claude-code", "user", f"Base directory for this skill: /a/skills/tidy\n\n{BODY}", "skill", "tidy"),
    ("claude-code", "user", f"Base directory for this skill: C:\\skills\\tidy\n\n{BODY}", "skill", "tidy"),
    ("opencode", "tool_result", REMINDER.format(f"Instructions from: a/A.md\n{BODY}"), "instructions", "a/A.md"),
    ("opencode", "tool_result", f'<skill_content name="tidy">\n{BODY}</skill_content>', "skill", "tidy"),
    ("codex", "user", f"<skill>\n<name>tidy</name>\n{BODY}</skill>", "skill", "tidy"),
    ("gemini-cli", "tool_result", {"output": CONTEXT}, "instructions", "a/G.md"),
    ("gemini-cli", "tool_result", {"output": f'<activated_skill name="tidy">{BODY}'}, "skill", "tidy"),
]


@pytest.fixture
def dialects(tmp_path):
    return {name: profile.prompt for name, profile in load_profiles(tmp_path).items()}


@pytest.mark.parametrize(("harness", "kind", "value", "source", "label"), ADDED, ids=range(len(ADDED)))
def test_added_text_is_named_and_gains_no_authority(dialects, harness, kind, value, source, label):
    block = Block(kind, (), value)
    segments = counting.segments(block, load_counter(wait=True), dialects[harness], "")
    largest = max(segments, key=lambda segment: segment.tokens)
    assert largest[:3] == ("wrappers", source, label)
    assert largest.tokens == pytest.approx(410, rel=0.1)
    assert (segments[0].part == "tool_results") == (kind == "tool_result")
    authors = {passage.origin for passage in origins.passages(block, dialects[harness], Origin.OWNER, lambda _: [])}
    assert authors == {Origin.TOOL if kind == "tool_result" else Origin.HARNESS}


@pytest.mark.parametrize("harness", ["claude-code", "opencode", "gemini-cli", "codex"])
def test_a_result_that_only_mentions_the_markers_is_the_tools(dialects, harness):
    text = 'Contents of a.md:\nx = "<system-reminder>hi</system-reminder>"\nBase directory for this skill: /a\n'
    pieces = counting.split(Block("tool_result", (), text), dialects[harness])
    assert pieces == [(("tool_results", "", ""), text)]
