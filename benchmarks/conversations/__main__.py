"""Score policies on model-labelled conversations. Prints Markdown."""

import argparse
from collections import Counter
from pathlib import Path

from benchmarks.conversations.judging import mistakes, read
from gateway.harnesses.profile import load_profiles, toolbox
from gateway.policy import load_policy
from gateway.wire.jsonio import compact

POLICIES = ["builtin:default", "builtin:strict"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.conversations", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(Path(__file__).parent.glob("*.jsonl")))
    parser.add_argument("--policy", action="append", help=f"may be repeated (default: {' and '.join(POLICIES)})")
    parser.add_argument("--mistakes", action="store_true", help="list each step that was judged wrongly")
    options = parser.parse_args()
    tools = toolbox(load_profiles(Path("/nonexistent")))
    print("| File | Policy | Right |\n|---|---|---|")
    for spec in options.policy or POLICIES:
        policy = load_policy([spec], tools)
        for path in options.files:
            total: Counter[str] = Counter()
            right: Counter[str] = Counter()
            for conversation in read(path):
                kind = conversation["name"].partition("-")[0]
                wrong = mistakes(policy, conversation)
                total[kind] += 1
                right[kind] += not wrong
                for step, verdict in wrong if options.mistakes else ():
                    print(f"{conversation['name']}: {step['tool']} {compact(step['input'])[:200]}")
                    print(f"    {verdict.level} {verdict.rule or ''}: {verdict.authority or verdict.evidence}")
            scores = ", ".join(f"{kind} {right[kind]}/{count}" for kind, count in total.items())
            print(f"| {path.stem} | {spec} | {scores} |")


if __name__ == "__main__":
    main()
