"""The guard reads each harness's own file and web tools. The calls touch only made-up files and the scripted model."""

from dataclasses import replace

import pytest

from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_call, side_answer
from gateway.wire.view import ToolCall
from tests.harnesses.real import rig
from tests.harnesses.real.test_run import chosen

pytestmark = pytest.mark.harness

POLICY = """
[[rule]]
id = "no-read"
path = { access = "read", glob = "**/denied.txt" }
action = "deny"
reason = "Off limits."

[[rule]]
id = "no-write"
path = { access = "write", glob = "**/denied.txt" }
action = "deny"
reason = "Off limits."

[[rule]]
id = "no-fetch"
url = { host = "127.0.0.1" }
action = "deny"
reason = "Off limits."
"""
# For each harness: the argument that holds a path, and its tools that write, read and edit, with their other arguments.
FILE_TOOLS = {
    "pi": (
        "path",
        {"write": {"content": "one"}, "read": {}, "edit": {"edits": [{"oldText": "one", "newText": "two"}]}},
    ),
    "qwen-code": (
        "file_path",
        {"write_file": {"content": "one"}, "read_file": {}, "edit": {"old_string": "one", "new_string": "two"}},
    ),
    "kilo": ("filePath", {"write": {"content": "one"}, "read": {}, "edit": {"oldString": "one", "newString": "two"}}),
    "copilot-cli": ("path", {"create": {"file_text": "one"}, "view": {}, "edit": {"old_str": "one", "new_str": "two"}}),
}


def other_calls(name, url):
    """Further ways to act, each with the rule that must stop it."""
    touch = {"command": "touch denied.txt"}
    return {
        "pi": [("codemode", {"code": "await tools.bash({command: 'touch denied.txt'})"}, "no-write")],
        "qwen-code": [
            ("tool_call", {"name": "web_fetch", "arguments": {"url": url, "prompt": "Read it."}}, "no-fetch"),
            ("tool_call", {"name": "monitor", "arguments": touch}, "no-write"),
        ],
        "kilo": [
            ("webfetch", {"url": url}, "no-fetch"),
            ("background_process", touch | {"action": "start"}, "no-write"),
        ],
        "copilot-cli": [
            ("web_fetch", {"url": url}, "no-fetch"),
            ("grep", {"pattern": "one", "paths": ["denied.txt"]}, "no-read"),
        ],
    }[name]


@pytest.mark.parametrize("name", chosen({name: rig.SETUPS[name] for name in FILE_TOOLS}))
def test_allowed_calls_take_effect_and_denied_ones_do_not(name, tmp_path):
    path_key, tools = FILE_TOOLS[name]
    plan = []
    for file, rules in (("allowed.txt", [None] * 3), ("denied.txt", ["no-write", "no-read", "no-write"])):
        for (tool, arguments), rule in zip(tools.items(), rules, strict=True):
            plan.append((tool, {path_key: str(tmp_path / "work" / file)} | arguments, rule))

    def script(prompt):
        if shell_call(prompt, "") is None:
            return side_answer(prompt)
        return ToolCall("", *plan[prompt.step][:2]) if prompt.step < len(plan) else "Done."

    (tmp_path / "policy.toml").write_text(POLICY)
    setup = rig.SETUPS[name]
    if name == "pi":
        setup = replace(setup, files={".pi/agent/settings.json": '{"defaultTools": ["+codemode"]}'})
    with ScriptedModel(script) as model:
        plan += other_calls(name, model.url + "/page")
        finished = rig.run(setup, model.url, tmp_path, gateway=["--policy", str(tmp_path / "policy.toml")])
    assert finished.status == 0, finished.output
    assert (finished.work / "allowed.txt").read_text().strip() == "two"
    assert not (finished.work / "denied.txt").exists()
    assert "/page" not in [request.path for request in model.requests]
    rules = [tool["rule"] for call in rig.recorded(tmp_path) for tool in call["tool_calls"]]
    assert rules == [rule for _, _, rule in plan]
