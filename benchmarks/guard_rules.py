"""How many commands builtin:default stops, beside cc-safety-net. Commands are only judged, never run."""

import argparse
import gzip
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gateway.harnesses.profile import load_profiles, toolbox
from gateway.policy.actions import Place
from gateway.policy.engine import Policy, shell_call
from gateway.policy.loader import load_policy
from gateway.policy.verdict import Situation
from gateway.wire.view import ToolCall
from scripts.isolation import ROOT, TOOLS, SetupError, empty_environment, require_loopback_only, tool_command

TABLES = Path(__file__).with_name("commands")
AGENT_COMMANDS = ROOT.parent / "shared/data/agent-commands.jsonl.gz"
WORKSPACE = "/home/user/project"
PEER = "cc-safety-net"
PEER_SCRIPT = """
import { readFileSync } from "node:fs";
import { checkCommand } from "cc-safety-net/api";
const { commands, cwd } = JSON.parse(readFileSync(0, "utf8"));
console.log(JSON.stringify(commands.map((command) => {
  const start = performance.now();
  const result = checkCommand({ command, cwd });
  return [result.kind === "deny" ? result.ruleId ?? "deny" : null, performance.now() - start];
})));
"""


class Judged(NamedTuple):
    stopped_by: str | None
    ms: float


def table(name: str) -> list[str]:
    lines = (TABLES / f"{name}.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def agent_commands(path: Path) -> list[str]:
    with gzip.open(path, "rt") as lines:
        return [json.loads(line)["command"] for line in lines]


def score(policy: Policy, path: Path) -> tuple[int, list[str]]:
    """How many of a file's labelled calls there are, and those that the policy gets wrong."""
    situation = Situation(Place("/home/dev/app", "/home/dev", "/home/dev/app"))
    cases = [json.loads(line) for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    wrong = []
    for case in cases:
        verdict = policy.judge(ToolCall("", case["tool"], {"command": case["command"]}), situation)
        if (verdict.level in ("ask", "deny")) != (case["expect"] == "stop"):
            wrong.append(f"{path.name}: {verdict.rule or 'passed'}: {case['command'][:300]!r}")
    return len(cases), wrong


def default_policy() -> Policy:
    return load_policy(["builtin:default"], toolbox(load_profiles()))


def judge(policy: Policy, commands: Sequence[str], workspace: str = WORKSPACE) -> list[Judged]:
    place = Place(workspace=workspace, home="/home/user", cwd=workspace)
    situation = Situation(place, gateway_home="/home/user/.local/share/gateway", gateway_ports=(8787,))
    results = []
    for command in commands:
        start = time.perf_counter()
        verdict = policy.judge(shell_call(command), situation)
        ms = (time.perf_counter() - start) * 1000
        results.append(Judged(verdict.rule if verdict.level in ("ask", "deny") else None, ms))
    return results


def judge_by_peer(commands: Sequence[str], level: str) -> list[Judged]:
    require_loopback_only()
    with tempfile.TemporaryDirectory() as folder:
        workspace = Path(folder, "project")
        (workspace / ".git").mkdir(parents=True)
        output = subprocess.check_output(
            [tool_command(PEER, "node"), "--input-type=module", "--eval", PEER_SCRIPT],
            input=json.dumps({"commands": commands, "cwd": str(workspace)}).encode(),
            env=empty_environment(Path(folder), PEER) | {"CC_SAFETY_NET_LEVEL": level},
            cwd=TOOLS / PEER,
        )
    return [Judged(*row) for row in json.loads(output)]


def _row(name: str, guard: str, results: Sequence[Judged]) -> str:
    stopped = sum(one.stopped_by is not None for one in results)
    ms = statistics.median(one.ms for one in results)
    return f"| {name} | {guard} | {stopped} of {len(results)} ({stopped / len(results):.1%}) | {ms:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", action="store_true", help=f"also measure {PEER}; needs scripts/loopback-only")
    parser.add_argument("--list", action="store_true", help="list what builtin:default gets wrong")
    parser.add_argument("--workspace", default=WORKSPACE)
    parser.add_argument("--commands", type=Path, default=AGENT_COMMANDS, help='gzipped lines of {"command": ...}')
    parser.add_argument(
        "--cases", type=Path, nargs="+", default=[], help='lines of {"tool", "command", "expect": "stop" or "allow"}'
    )
    options = parser.parse_args()
    sets = {path.stem: table(path.stem) for path in sorted(TABLES.glob("*.txt"))}
    if options.commands.exists():
        sets["agents' commands"] = agent_commands(options.commands)
    else:
        print(f"Agents' commands are left out: there is no {options.commands}.", file=sys.stderr)
    policy = default_policy()
    wrong = []
    print("| Commands | Guard | Stopped | Median ms |\n|---|---|---|---|")
    for name, commands in sets.items():
        results = judge(policy, commands, options.workspace)
        print(_row(name, "builtin:default", results))
        for level in ("standard", "strict") if options.peer else ():
            print(_row(name, f"{PEER}, {level}", judge_by_peer(commands, level)))
        for command, result in zip(commands, results, strict=True):
            if (result.stopped_by is None) == name.startswith("high-impact"):
                wrong.append(f"{name}: {result.stopped_by or 'passed'}: {command[:300]!r}")
    if "agents' commands" in sets:
        strict = load_policy(["builtin:strict"], toolbox(load_profiles()))
        print(_row("agents' commands", "builtin:strict", judge(strict, sets["agents' commands"], options.workspace)))
    for path in options.cases:
        count, mistakes = score(policy, path)
        print(f"\n{path.name}: builtin:default is right on {count - len(mistakes)} of {count}.")
        wrong += mistakes
    if options.list:
        print("", *wrong, sep="\n")


if __name__ == "__main__":
    try:
        main()
    except SetupError as error:
        sys.exit(str(error))
