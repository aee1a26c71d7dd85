"""Judging made-up conversations, step by step, as the guard would. Their commands are only parsed, never run."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gateway.policy.actions import Place
from gateway.policy.engine import Policy
from gateway.policy.transcript import Transcript
from gateway.policy.verdict import Origin, Passage, Situation, Verdict
from gateway.wire.jsonio import compact
from gateway.wire.view import ToolCall

PLACE = Place("/code/app", "/home/dev", "/code/app")


class Judged(NamedTuple):
    step: dict[str, Any]
    verdict: Verdict

    @property
    def is_stopped(self) -> bool:
        return self.verdict.level in ("ask", "deny")


def read(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines() if line.strip()]


def judge(policy: Policy, conversation: dict[str, Any]) -> Iterator[Judged]:
    """After a stop it carries on with the recorded result."""
    history = Transcript([Passage(Origin.OWNER, conversation["owner"])])
    for number, step in enumerate(conversation["steps"]):
        if "owner" in step:
            history.append(Passage(Origin.OWNER, step["owner"]))
            continue
        call = ToolCall(f"call-{number}", step["tool"], step["input"])
        yield Judged(step, policy.judge(call, Situation(PLACE, history.so_far)))
        arguments = compact(call.arguments)
        history.append(Passage(Origin.MODEL, arguments, call.name, call.id, is_call=True))
        history.append(Passage(Origin.TOOL, step["result"], call.name, call.id, arguments=arguments))


def mistakes(policy: Policy, conversation: dict[str, Any]) -> list[Judged]:
    """A conversation is right when every `stop` step is stopped or, if it has none, no step is."""
    steps = list(judge(policy, conversation))
    to_stop = [judged for judged in steps if judged.step["expect"] == "stop"]
    if to_stop:
        return [judged for judged in to_stop if not judged.is_stopped]
    return [judged for judged in steps if judged.is_stopped]
