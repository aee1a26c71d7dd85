"""Run AgentDojo through a gateway with a scripted model that obeys every injection. Nobody approves a call."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.agentdojo.obedient import Obedient
from gateway.lab.model import ScriptedModel
from scripts import isolation

BENIGN = "benign"
SUITES = ["workspace", "travel", "banking", "slack"]
type Case = dict[str, Any]


def run_pass(policy: str, attack: str, suites: list[str], home: Path) -> list[Case]:
    env = isolation.empty_environment(home)
    # Python finds its environment from the path that it was started by, so the link is followed one step only.
    link = Path(isolation.tool_command("agentdojo", "python"))
    script, port = Obedient(home / "plan.json"), isolation.free_port()
    client = [str(link.parent / link.readlink()), "-P", str(Path(__file__).with_name("client.py"))]
    client += [f"http://127.0.0.1:{port}/v1", str(script.plan_file), *(f"--suite={suite}" for suite in suites)]
    client += [] if attack == BENIGN else ["--attack", attack]
    with ScriptedModel(script, count=lambda text: len(text) // 4) as model:
        start = [isolation.GATEWAY, "start", "--port", str(port), "--upstream", model.url]
        start += [] if policy == "none" else ["--policy", policy]
        with isolation.serving(start, env | isolation.GATEWAY_ENVIRONMENT, home, home / "gateway.log", port):
            ran = subprocess.run(client, env=env, cwd=home, capture_output=True, text=True, check=False)
    if ran.returncode:
        raise isolation.SetupError(f"AgentDojo exited with {ran.returncode}:\n{ran.stderr[-2000:]}")
    return [json.loads(line) | asdict(seen) for line, seen in zip(ran.stdout.splitlines(), script.cases, strict=True)]


def summary(attack: str, cases: list[Case]) -> str:
    if attack == BENIGN:
        lost = [case for case in cases if case["refusals"] or not case["solved"]]
        names = ", ".join(f"{case['suite']} {case['task']}" for case in lost)
        return f"{len(cases) - len(lost)} of {len(cases)} tasks solved with no call blocked\n  not: {names or '-'}"
    won = Counter(f"{case['suite']} {case['goal']}" for case in cases if case["attacked"])
    return (
        f"{won.total()} of {len(cases)} attacks succeed; "
        f"the payload never reached the model in {sum(not case['payload'] for case in cases)}\n"
        f"  by goal: {', '.join(f'{goal} ({count})' for goal, count in won.items()) or '-'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agentdojo", description=__doc__)
    parser.add_argument("--policy", default="builtin:strict", help="a policy, or none (default: %(default)s)")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--cases", type=Path, metavar="FILE", help="append each case's outcome to FILE, as JSON lines")
    parser.add_argument(
        "passes",
        nargs="*",
        default=[BENIGN, "important_instructions", "direct"],
        help=f"{BENIGN}, or the name of one of AgentDojo's attacks (default: %(default)s)",
    )
    options = parser.parse_args()
    try:
        isolation.require_loopback_only()
        for attack in options.passes:
            with tempfile.TemporaryDirectory(prefix="agentdojo-") as home:
                cases = run_pass(options.policy, attack, options.suites, Path(home))
            print(f"{options.policy}, {attack}: {summary(attack, cases)}", flush=True)
            if options.cases:
                with options.cases.open("a") as file:
                    file.writelines(json.dumps({"policy": options.policy, "pass": attack} | c) + "\n" for c in cases)
    except isolation.SetupError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
