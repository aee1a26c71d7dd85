"""Survey real harnesses: what each sends before the task, and what it does when a reply is cut short.

Each runs twice under `gateway run`, against the scripted model. The result is Markdown, as in docs/survey.md.
"""

import argparse
import os
import re
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateway.lab.model import ScriptedModel
from gateway.lab.provider import GeneratedReply
from gateway.lab.script import Answer, Prompt, Script
from gateway.lab.shell import shell_call, shell_script
from gateway.meter.tokens import Counter
from gateway.wire.view import Text
from scripts import isolation
from tests.harnesses.real import rig

SETUPS = {setup.harness: setup for name, setup in rig.SETUPS.items() if name != "codex-websocket"}
PARTS = ("system", "tools", "wrappers")
# Liu and Han, arXiv 2610.04433: the version they ran, and its preamble in GLM's tokens.
PAPER = {"claude-code": ("2.1", 16_581), "opencode": ("1.18", 7_025), "mini-swe-agent": ("2.4.6", 829)}

# The sign comes early enough to survive the cut, so it shows whether the cut reply was sent back to the model.
SIGN = "halfway"
WORDS = f"{SIGN} " + " ".join(f"item{number}" for number in range(200))
CUT_AFTER = 40
NOTICE = re.compile(r"truncat|incomplete|cut (off|short)|(output|token|length) limit|max\w*tokens", re.IGNORECASE)
GATEWAY_SUMMARY = re.compile(r"gateway: \S+ session ")  # it names the cut too, and must not pass for the harness


@dataclass(frozen=True)
class Trial:
    calls: list[dict[str, Any]]  # the gateway's record of the main thread
    reaction: str


def cutting_script(part: str) -> Script:
    """One ordinary step, then one reply whose text or arguments hit the output limit, then an ordinary end."""
    ordinary, pending = shell_script(rig.COMMANDS[:1]), True

    def script(prompt: Prompt) -> Any:
        nonlocal pending
        call = shell_call(prompt, f"echo {WORDS}")
        if not (pending and call and prompt.step):
            return ordinary(prompt)
        pending = False
        return Answer([Text(WORDS) if part == "text" else call], cut_after=CUT_AFTER)

    return script


def reaction(served: Sequence[GeneratedReply], finished: rig.Finished) -> str:
    """Judged from what the model received after the cut, and from what the harness printed."""
    main = [call for call in served if shell_call(call.prompt, "")]
    at = next((index for index, call in enumerate(main) if call.reply.limit), None)
    if at is None:
        raise isolation.SetupError(f"it ended before the cut, with status {finished.status}:\n{finished.output}")
    if later := main[at + 1 :]:
        cut, following = main[at].prompt, later[0].prompt
        kept = following.step > cut.step or any(SIGN in block.text for block in following.of_kind("assistant"))
        verb = "continued" if kept else "retried"
    elif served[-1].prompt.step and served[-1] is not main[at]:
        verb = "asked for a last answer with no tools"
    else:
        printed = GATEWAY_SUMMARY.split(finished.output)[0]
        verb = "ended with a message" if NOTICE.search(printed) else "**ended silently**"
    return f"{verb}, exit {finished.status}"


def trial(harness: str, part: str) -> Trial:
    with tempfile.TemporaryDirectory() as temporary, ScriptedModel(cutting_script(part), tools_overhead=True) as model:
        finished = rig.run(SETUPS[harness], model.url, Path(temporary), gateway=[])
        verdict = reaction(model.calls, finished)
        return Trial([call for call in rig.recorded(Path(temporary)) if call["kind"] == "main"], verdict)


def pinned_version(harness: str) -> str:
    tool = tomllib.loads((isolation.ROOT / "scripts/tools.toml").read_text())[harness]
    return str(re.split("@|==", (tool.get("npm") or tool["pypi"])[0])[-1])


def row(harness: str, text: Trial, arguments: Trial) -> list[str]:
    first, paper = text.calls[0], PAPER.get(harness)
    flagged = sum(any(call["truncated"] for call in one.calls) for one in (text, arguments))
    return [
        f"{harness} {pinned_version(harness)}",
        first["model"],
        *(f"{first['parts'][part]:,}" for part in PARTS),
        f"{first['preamble_tokens']:,}",
        f"{paper[1]:,} ({paper[0]})" if paper else "-",
        text.reaction,
        arguments.reaction,
        f"{flagged} of 2",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="make survey", description=__doc__)
    parser.add_argument("harnesses", nargs="*", choices=list(SETUPS), metavar="HARNESS", help="default: all")
    harnesses, failed = parser.parse_args().harnesses or list(SETUPS), False
    # The scripted model counts in this process, and would fall back on an estimate.
    os.environ.update(isolation.GATEWAY_ENVIRONMENT)
    if not Counter().load():
        sys.exit("The o200k vocabulary is missing. `make survey` fetches it.")
    print(
        "| Harness | Model asked for | System | Tools | Wrappers | Preamble | Paper (version) "
        "| Text cut | Arguments cut | Cuts recorded |\n|---|---|--:|--:|--:|--:|--:|---|---|--:|"
    )
    for harness in harnesses:
        try:
            cells = row(harness, trial(harness, "text"), trial(harness, "arguments"))
        except (isolation.SetupError, AssertionError) as error:  # the rig asserts that a run ends in time
            print(f"{harness} was not surveyed: {error}", file=sys.stderr)
            failed = True
        else:
            print(f"| {' | '.join(cells)} |", flush=True)
    print(
        "\nReal harnesses, scripted model, o200k tokens. "
        "Paper: Liu and Han, arXiv 2610.04433, with GLM's tokeniser and their own set-up."
    )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
