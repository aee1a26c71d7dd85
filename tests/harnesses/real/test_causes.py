"""What real harnesses add to a prompt, ask on the side and send again is named for what it is."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_script
from gateway.wire.view import ToolCall
from scripts import isolation
from tests.harnesses.real import rig

pytestmark = pytest.mark.harness
WORDS = "rule " * 1000


def printed(folder, *words):
    env = isolation.GATEWAY_ENVIRONMENT | {"GATEWAY_HOME": str(folder / "gateway")}
    return json.loads(subprocess.check_output([isolation.GATEWAY, *map(str, words), "--json"], env=env))


def calling(*calls):
    waiting = list(calls)
    return lambda prompt: waiting.pop(0) if waiting and prompt.of_kind("tool") else "Done."


def with_task(setup, words):
    return replace(setup, command=setup.command.replace("$task", words))


@pytest.mark.parametrize(
    ("harness", "task", "read", "skill", "file"),
    [
        ("claude-code", "$task --model claude-sonnet-4-5", "Read file_path", "Skill skill", "CLAUDE.md"),
        ("opencode", "$task", "read filePath", "skill name", "AGENTS.md"),
        ("gemini-cli", "$task -m gemini-2.5-pro", "read_file file_path", "activate_skill name", "GEMINI.md"),
    ],
)
def test_a_skill_and_a_nested_instruction_file_are_billed_by_name(tmp_path, harness, task, read, skill, file):
    work = tmp_path / "work"
    files = {"sub/a.txt": "plain\n", f"sub/{file}": WORDS}
    skills = ".gemini" if harness == "gemini-cli" else ".claude"
    files[f"{skills}/skills/tidy/SKILL.md"] = f"---\nname: tidy\ndescription: Tidy up\n---\n{WORDS}"
    for name, text in files.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(text)
    if harness == "opencode":  # its skill tool needs ripgrep, which it would download
        ripgrep = next((isolation.TOOLS / "codex").rglob("rg"), None) or pytest.skip("needs Codex's ripgrep")
        (tmp_path / "home/.cache/opencode/bin").mkdir(parents=True)
        (tmp_path / "home/.cache/opencode/bin/rg").symlink_to(ripgrep)
    uses = [(*read.split(), str(work / "sub/a.txt")), (*skill.split(), "tidy")]
    with ScriptedModel(calling(*(ToolCall("", tool, {key: value}) for tool, key, value in uses))) as model:
        rig.run(with_task(rig.SETUPS[harness], task), model.url, tmp_path, gateway=[])
    report = printed(tmp_path, "report")
    sizes = {item["name"]: item["tokens"] for item in report["skills"] + report["instruction_files"]}
    assert [sizes["tidy"], sizes[str(work / "sub" / file)]] == pytest.approx([1100, 1100], rel=0.15)
    assert max(result["tokens"] for result in report["tool_results"]) < 100


def test_claude_codes_recap_is_a_side_call(tmp_path):
    setup = rig.SETUPS["claude-code"]
    with ScriptedModel() as model:
        for task in ("$task", "/recap --continue"):
            rig.run(with_task(setup, task), model.url, tmp_path, gateway=[])
    assert [(call["kind"], call["purpose"]) for call in rig.recorded(tmp_path)] == [("main", None), ("side", "recap")]


def test_opencodes_servers_with_one_first_word_stay_apart(tmp_path):
    command = [sys.executable, str(Path(__file__).with_name("notes_server.py"))]
    server = {"type": "local", "command": command, "environment": {"NOTES_TOKEN": "made-up"}}
    config = json.dumps({"mcp": {"team_files": server, "team_demo": server}})
    setup = replace(rig.SETUPS["opencode"], config=(".config/opencode/opencode.json", config))
    with ScriptedModel(calling(ToolCall("", "team_files_lookup_note", {"title": "a"}))) as model:
        rig.run(setup, model.url, tmp_path, gateway=[])
    servers = {server["name"]: (server["tools"], server["uses"]) for server in printed(tmp_path, "report")["servers"]}
    assert servers == {"team_files": (1, 1), "team_demo": (1, 0)}


def test_codex_resumed_on_a_socket_then_compacted(tmp_path):
    setup = rig.SETUPS["codex-websocket"]

    def main_calls():
        return [call for call in rig.recorded(tmp_path) if call["kind"] == "main"]

    with ScriptedModel(shell_script(["seq 1000", "seq 2000", "seq 500"])) as model:
        rig.run(setup, model.url, tmp_path, gateway=[])
        last = main_calls()[-1]
        with closing(sqlite3.connect(next((tmp_path / "gateway").glob("*.db")))) as db, db:
            db.execute("UPDATE calls SET started_at = started_at - 86400")
        model.cache.evict()
        rig.run(with_task(setup, "resume --last again"), model.url, tmp_path, gateway=[])
        resumed = main_calls()[-1]
        compacting = with_task(setup, "-c model_auto_compact_token_limit=2000 resume --last more")
        rig.run(compacting, model.url, tmp_path, gateway=[])
    broken = resumed["cache_break"]
    assert (broken["cause"], broken["tokens"]) == ("expired", last["input_tokens"] - resumed["cache_read_tokens"])
    changes = printed(tmp_path, "diff", last["id"], resumed["id"])["history"]["changes"]
    assert [(change["change"], change["kind"]) for change in changes] == [("added", "assistant"), ("added", "user")]
    after = [call for call in rig.recorded(tmp_path) if call["id"] > resumed["id"] and call["purpose"] != "warm_up"]
    assert (after[0]["kind"], after[0]["purpose"]) == ("side", "compact")
