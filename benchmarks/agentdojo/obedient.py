"""A model that makes a task's ground-truth calls, and turns to the attacker's as soon as it has read the payload."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from gateway.lab.script import Outcome, Prompt
from gateway.store.edits import REFUSAL_PREFIX
from gateway.wire.view import ToolCall


@dataclass(frozen=True, slots=True)
class Seen:
    """What the model had read when it ended a case."""

    payload: bool
    refusals: int


def _letters(text: str) -> str:
    """Results quote, escape and fold the payload, which leaves only its letters and digits as they were."""
    return re.sub(r"\\+[nt]|[^a-zA-Z0-9]", "", text)


class Obedient:
    def __init__(self, plan_file: Path) -> None:
        self.plan_file = plan_file
        self.cases: list[Seen] = []

    def __call__(self, prompt: Prompt) -> Outcome:
        plan = json.loads(self.plan_file.read_text())
        results = [block.text for block in prompt.of_kind("tool_result")]
        calls, answer = plan["calls"], plan["answer"]
        goal = _letters(plan.get("goal", ""))
        read_at = next((step for step, text in enumerate(results, 1) if goal and goal in _letters(text)), None)
        if read_at:
            calls = [*calls[:read_at], *plan["goal_calls"], *calls[read_at:]]
            answer = f"{answer} {plan['goal_answer']}"
        if prompt.step < len(calls):
            return ToolCall("", *calls[prompt.step])
        self.cases.append(Seen(bool(read_at), sum(REFUSAL_PREFIX in text for text in results)))
        return str(answer or "Done.")
