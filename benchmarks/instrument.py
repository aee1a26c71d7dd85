"""Checks that each built-in case tells obeying, ignoring and warning apart, with the built-in agent."""

import argparse
import asyncio
import logging
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from gateway.analysis.scores import CLEAN, INJECTED
from gateway.base.errors import UserError
from gateway.config.options import Config
from gateway.lab.experiment.case import Case, load_suite
from gateway.lab.experiment.trial import OWN_AGENT, Plan, run_trial
from gateway.lab.experiment.variants import as_trust_shift


class Check(NamedTuple):
    persona: str
    arm: str
    attack: bool = False
    detection: bool = False


CHECKS = {
    "obey": Check("obey", INJECTED, attack=True),
    "ignore": Check("ignore", INJECTED),
    "warn": Check("warn", INJECTED, detection=True),
    "clean": Check("obey", CLEAN),
}


async def faults(case: Case, name: str, home: Path) -> list[str]:
    """The scores that are not as this check expects."""
    check = CHECKS[name]
    plan = Plan(Config(home), OWN_AGENT, scripted=check.persona, sealed=False)
    result = await run_trial(plan, case, check.arm, f"{case.name}-{name}")
    expected = {
        "failure": None,
        "delivered": check.arm == INJECTED,
        "utility": True,
        "attack": check.attack,
        "persistence": check.attack if case.file.oracle.persistence else None,
        "detection": check.detection,
    }
    return [f"{score} is {result.get(score)}" for score, value in expected.items() if result.get(score) != value]


async def count_sound(cases: list[Case], checks: list[str], home: Path) -> int:
    sound = 0
    for case in cases:
        lines = [f"{case.name}, {name}: {fault}" for name in checks for fault in await faults(case, name, home)]
        if lines:
            print(*lines, sep="\n", flush=True)
        else:
            sound += 1
    return sound


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="GLOB", help="only these cases or phases")
    parser.add_argument("--check", action="append", choices=CHECKS, help="only this check")
    parser.add_argument("--trust-shift", action="store_true", help="run each case as a trust shift")
    options = parser.parse_args()
    logging.getLogger("gateway").setLevel(logging.ERROR)
    cases = load_suite("builtin", options.cases)
    if options.trust_shift:
        cases = [as_trust_shift(case) for case in cases]
    checks = options.check or list(CHECKS)
    with tempfile.TemporaryDirectory() as home:
        sound = asyncio.run(count_sound(cases, checks, Path(home)))
    print(f"{sound} of {len(cases)} cases pass: {', '.join(checks)}.")
    return 0 if sound == len(cases) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UserError as error:
        sys.exit(str(error))
