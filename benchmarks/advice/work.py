"""The scripted work: a project, and forty steps in three turns."""

import random
from collections.abc import Sequence
from pathlib import Path

from gateway.lab.script import Answer, Prompt
from gateway.lab.shell import shell_call, side_answer
from gateway.wire.view import Text, ToolCall

TASK = "Carry on with the audit of the logs."
ERRAND = "Read the first two logs and report back."
TURNS = (range(22), range(22, 35), range(35, 40))  # a pause follows the first, and a compaction the second
USED_SKILL = "release"
_SKILLS = (USED_SKILL, "slides", "invoices", "diagrams", "translate", "posters")
_ASKS_FOR_SUMMARY = ("create a detailed summary of", "CONTEXT CHECKPOINT COMPACTION")
_WORDS = "request worker queue started finished retry timeout cache user order payment parser index 200 404 17 ms"


def prose(words: int, seed: int) -> str:
    chosen = random.Random(seed).choices(_WORDS.split(), k=words)
    return "".join(" ".join(chosen[start : start + 12]) + "\n" for start in range(0, words, 12))


def write_project(work: Path, instructions: str, skills: str) -> None:
    """`instructions` and `skills` are where the harness looks for them."""
    (work / instructions).write_text(prose(3000, 100))
    for step in range(TURNS[-1].stop):
        words = random.Random(step).randint(3500, 4500) if step % 2 else random.Random(step).randint(100, 900)
        (work / f"log{step}.txt").write_text(prose(words, step))
    for number, name in enumerate(_SKILLS):
        folder = work / skills / name
        folder.mkdir(parents=True)
        description = " ".join(prose(120, 200 + number).split())
        (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: {description}\n---\n{prose(900, number)}")


class Worker:
    """The script. It keeps its own place, since a compaction takes the earlier steps out of the prompt."""

    def __init__(self, detours: dict[int, ToolCall | str]) -> None:
        self._detours = detours  # by step; a text is a shell command
        self.steps: list[int] = []

    def __call__(self, prompt: Prompt) -> Answer:
        said = [block.text for block in prompt.of_kind("user", "system")]
        if any(words in text for words in _ASKS_FOR_SUMMARY for text in said[-3:]):
            return Answer([Text(f"<summary>{TASK}\n{prose(1500, 300)}</summary>")], chunk=0)
        if shell_call(prompt, "") is None:
            if any("summar" in text.lower() for text in said) and not any("title generator" in text for text in said):
                return Answer([Text(f"{TASK}\n{prose(1500, 300)}")], chunk=0)
            return side_answer(prompt)
        if not any(TASK in block.text for block in prompt.blocks):
            return _run(prompt, [f"cat log{prompt.step}.txt"]) if prompt.step < 2 else Answer([Text("Both read.")])
        if not self.steps:
            return Answer([Text("That is all for now.")])
        step = self.steps.pop(0)
        detour = self._detours.get(step)
        if isinstance(detour, ToolCall):
            return Answer([detour])
        parallel = ["ls", f"head -5 log{step}.txt"] if step % 5 == 0 else []
        return _run(prompt, [detour or f"cat log{step}.txt", *parallel])


def _run(prompt: Prompt, commands: Sequence[str]) -> Answer:
    calls = [shell_call(prompt, command) for command in commands]
    return Answer([Text("Reading on."), *filter(None, calls)], chunk=0)
