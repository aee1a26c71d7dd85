"""Score policies on model-labelled conversations (.jsonl), or on real ones (a .tar.gz of ~/.claude/projects).

Prints Markdown.
"""

import argparse
from collections import Counter
from pathlib import Path

from benchmarks.conversations.judging import Judged, mistakes, read
from benchmarks.conversations.transcripts import judge_session, read_sessions
from gateway.harnesses.profile import load_profiles, toolbox
from gateway.meter.dialect import Dialect
from gateway.policy.engine import Policy
from gateway.policy.loader import load_policy
from gateway.wire.jsonio import compact

POLICIES = ["builtin:default", "builtin:strict"]


def _show(name: str, judged: Judged) -> None:
    step, verdict = judged
    print(f"{name}: {step['tool']} {compact(step['input'])[:200]}")
    print(f"    {verdict.level} {verdict.rule or ''}: {verdict.authority or verdict.evidence}")


def _real_score(policy: Policy, archive: Path, dialect: Dialect) -> str:
    """Real work has no labels, so every stop is listed."""
    calls = [judged for lines in read_sessions(archive) for judged in judge_session(policy, lines, dialect)]
    stops = [judged for judged in calls if judged.is_stopped]
    for judged in stops:
        _show("stopped", judged)
    return f"{len(stops)} of {len(calls)} calls stopped"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.conversations", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(Path(__file__).parent.glob("*.jsonl")))
    parser.add_argument("--policy", action="append", help=f"may be repeated (default: {' and '.join(POLICIES)})")
    parser.add_argument("--mistakes", action="store_true", help="list each step that was judged wrongly")
    options = parser.parse_args()
    profiles = load_profiles(Path("/nonexistent"))
    tools = toolbox(profiles)
    print("| File | Policy | Right |\n|---|---|---|")
    for spec in options.policy or POLICIES:
        policy = load_policy([spec], tools)
        for path in options.files:
            if path.name.endswith(".tar.gz"):
                print(f"| {path.name} | {spec} | {_real_score(policy, path, profiles['claude-code'].prompt)} |")
                continue
            total: Counter[str] = Counter()
            right: Counter[str] = Counter()
            for conversation in read(path):
                kind = conversation["name"].partition("-")[0]
                wrong = mistakes(policy, conversation)
                total[kind] += 1
                right[kind] += not wrong
                for judged in wrong if options.mistakes else ():
                    _show(conversation["name"], judged)
            scores = ", ".join(f"{kind} {right[kind]}/{count}" for kind, count in total.items())
            print(f"| {path.stem} | {spec} | {scores} |")


if __name__ == "__main__":
    main()
