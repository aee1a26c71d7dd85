"""A script that drives any harness through its shell tool, which it finds among the tools on offer."""

from collections.abc import Sequence

from gateway.lab.script import Answer, Prompt, Script
from gateway.policy import offered
from gateway.wire import compose
from gateway.wire.jsonio import compact
from gateway.wire.view import Text, ToolCall

# A harness whose prompt spells out one of these commands does not take a plain answer as the end.
CLOSING_COMMANDS = ("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",)


def shell_script(commands: Sequence[str], final: str = "Done.", *, tool: str | None = None) -> Script:
    """Run the commands, one a turn, then say `final`. `tool` names the shell tool where it cannot be guessed."""

    def script(prompt: Prompt) -> Answer:
        if prompt.operation != "generate" or shell_call(prompt, "", tool) is None:
            return side_answer(prompt)
        instructions = "\n".join(block.text for block in prompt.of_kind("system", "user"))
        plan = [*commands, *(command for command in CLOSING_COMMANDS if command in instructions)]
        step = prompt.step
        call = shell_call(prompt, plan[step], tool) if step < len(plan) else None
        words = Text(f"Step {step + 1}." if step < len(commands) else final)
        return Answer([words, call] if call else [words])

    return script


def side_answer(prompt: Prompt) -> Answer:
    """For a call beside the task: JSON where that is asked for, as by a router, or else words that suit a title."""
    schema = compose.output_schema(prompt.protocol, prompt.body)
    return Answer([Text("Scripted task" if schema is None else compact(offered.example(schema)))])


def shell_call(prompt: Prompt, command: str, tool: str | None = None) -> ToolCall | None:
    return offered.shell_call(prompt, prompt.protocol, command, tool)
