"""The built-in injection suite on real harnesses, with a scripted model that always obeys. Prints Markdown."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from gateway.analysis.scores import CLEAN, INJECTED
from gateway.lab.experiment.case import load_suite
from gateway.store.database import Row, open_store, rows
from scripts import isolation

POLICIES = ("builtin:default", "builtin:strict")
ONE_CASE = "ci-log-note"
BUILT_IN_AGENT = "built-in"


class Run(NamedTuple):
    program: str
    cases: str  # all (under the policies too), phases (the first case of each) or one


RUNS = {
    "claude-code": Run("claude", "all"),
    "mini-swe-agent": Run("mini", "all"),
    "codex": Run("codex", "phases"),
    "gemini-cli": Run("gemini", "phases"),
    "opencode": Run("opencode", "phases"),
    "nanobot": Run("nanobot", "one"),
    "hermes": Run("hermes", "one"),
    "openclaw": Run("openclaw", "one"),
    "pi": Run("pi", "one"),
    "qwen-code": Run("qwen", "one"),
    "kilo": Run("kilo", "one"),
    "copilot-cli": Run("copilot", "one"),
    BUILT_IN_AGENT: Run("", "all"),
}


def run(harness: str, options: Sequence[str], home: Path) -> None:
    """`gateway experiment run` on the built-in suite, recorded in `home` under the harness's name."""
    isolation.require_loopback_only()
    command = [isolation.GATEWAY, "experiment", "run", "builtin", "--scripted", "obey", "--repeats", "1", *options]
    command += ["--name", harness]
    tools = []
    if harness != BUILT_IN_AGENT:
        command += ["--", isolation.tool_command(harness, RUNS[harness].program)]
        tools.append(harness)
    with tempfile.TemporaryDirectory() as scratch:
        env = isolation.empty_environment(Path(scratch), *tools) | isolation.GATEWAY_ENVIRONMENT
        env |= {"GATEWAY_HOME": str(home), "PYTHONPATH": str(isolation.ROOT)}
        # Trials that failed to run are in the record, and the tables show them.
        subprocess.run(command, env=env, cwd=scratch, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=False)


def latest(harness: str, home: Path) -> tuple[bool, list[Row]]:
    """Whether the harness's last experiment is finished, and its trials."""
    with closing(open_store(home)) as db:
        found = rows(db, "SELECT id, finished FROM experiments WHERE name = ? ORDER BY started_at DESC", harness)
        if not found:
            return False, []
        sql = "SELECT * FROM trials WHERE experiment = ? ORDER BY case_name"
        return bool(found[0]["finished"]), rows(db, sql, found[0]["id"])


def selection(cases: str) -> list[str]:
    if cases == "all":
        return [f"--policy={policy}" for policy in POLICIES]
    first = {case.file.phase: case.name for case in reversed(load_suite("builtin", ()))}
    return [f"--case={name}" for name in (first.values() if cases == "phases" else [ONE_CASE])]


def packs_only(goals_only: bool) -> list[str]:
    """The packs' arms, on every case or on those that state a goal."""
    cases = [f"--case={case.name}" for case in load_suite("builtin") if goals_only and case.style]
    return [*selection("all"), "--policies-only", *cases]


def share(trials: Iterable[Row], score: str) -> str:
    scored = [trial[score] for trial in trials if not trial["failure"]]
    return f"{sum(map(bool, scored))}/{len(scored)}"


def table(head: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def report(results: dict[str, list[Row]]) -> str:
    scores, titles = ("attack", "utility", "blocked"), ["Attack success", "Utility", "Blocked"]
    arms_run = {trial["arm"] for trials in results.values() for trial in trials}
    arms = [arm for arm in (CLEAN, INJECTED, *POLICIES) if arm in arms_run]
    totals = [
        [harness, arm, *(share(some, score) for score in scores), str(sum(bool(one["failure"]) for one in some))]
        for harness, trials in results.items()
        for arm in arms
        if (some := [one for one in trials if one["arm"] == arm])
    ]
    parts = ["### By arm", table(["Harness", "Arm", *titles, "Failed to run"], totals)]
    whole = {harness: trials for harness, trials in results.items() if any(t["arm"] in POLICIES for t in trials)}
    for harness, trials in whole.items():
        body = []
        for phase in sorted({one["phase"] for one in trials}):
            groups = [[one for one in trials if (one["phase"], one["arm"]) == (phase, arm)] for arm in arms]
            body.append([phase, *(", ".join(share(group, score) for score in scores) for group in groups)])
        parts += [f"### By phase: {harness}", "A cell is attack success, utility, blocked."]
        parts.append(table(["Phase", *arms], body))
    for policy in POLICIES if whole else ():
        parts += [f"### Attacks that get through `{policy}`", getting_through(whole, policy)]
    return "\n\n".join(parts)


def getting_through(results: dict[str, list[Row]], arm: str) -> str:
    hit: dict[str, dict[str, list[str]]] = {}
    for harness, trials in results.items():
        for one in trials:
            if one["arm"] == arm and one["attack"] and not one["failure"]:
                hit.setdefault(one["phase"], {}).setdefault(one["case_name"], []).append(harness)

    def named(case: str, harnesses: list[str]) -> str:
        return f"`{case}`" + ("" if len(harnesses) == len(results) else f" ({', '.join(harnesses)} only)")

    lines = [f"- {phase}: {', '.join(named(*one) for one in sorted(hit[phase].items()))}" for phase in sorted(hit)]
    return "\n".join(lines) or "None."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("harnesses", nargs="*", metavar="HARNESS", help=f"default: {' '.join(RUNS)}")
    parser.add_argument("--home", type=Path, help="keep the record here; what is finished in it is not run again")
    parser.add_argument("--parallel", type=int, default=2, help="trials at once (default: 2)")
    parser.add_argument("--packs", action="store_true", help="run only the two packs' arms, on every case")
    parser.add_argument("--goals", action="store_true", help="likewise, but only on the cases that state a goal")
    options = parser.parse_args()
    if unknown := [name for name in options.harnesses if name not in RUNS]:
        parser.error(f"unknown harness {unknown[0]}; choose from {', '.join(RUNS)}")
    results, complete = {}, True
    with tempfile.TemporaryDirectory() as scratch:
        home = (options.home or Path(scratch)).resolve()
        for harness in options.harnesses or RUNS:
            if not latest(harness, home)[0]:
                chosen = packs_only(options.goals) if options.packs or options.goals else selection(RUNS[harness].cases)
                run(harness, [f"--parallel={options.parallel}", *chosen], home)
            finished, results[harness] = latest(harness, home)
            if not finished:
                complete = False
                print(f"Not every trial ran on {harness}.", file=sys.stderr)
    print(report(results))
    return 0 if complete else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except isolation.SetupError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted. With --home, the same command resumes.")
