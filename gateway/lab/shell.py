"""A script that drives any harness through its shell tool, which it finds among the tools on offer."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from gateway.harnesses.profile import load_profiles, profile_for, script_shells
from gateway.harnesses.turns import ScriptTools
from gateway.lab.script import Answer, Prompt, Script
from gateway.policy import offered
from gateway.wire import PROTOCOLS
from gateway.wire.jsonio import compact
from gateway.wire.view import Text, ToolCall

_profiles = lru_cache(maxsize=4)(load_profiles)


def script_tools(command: Sequence[str], harness: str | None, home: Path) -> ScriptTools:
    """What a script may use beside the shell, in the harness that a command starts."""
    profiles = _profiles(home)
    return profiles[harness or profile_for(profiles, command)].turns.tools


def shell_script(commands: Sequence[str], final: str = "Done.", *, tool: str | None = None) -> Script:
    """Run the commands, one a turn, then say `final`. `tool` names the shell tool where it cannot be guessed."""

    def script(prompt: Prompt) -> Answer:
        if prompt.operation != "generate" or shell_call(prompt, "", tool) is None:
            return side_answer(prompt)
        plan = [*commands, *closing_commands(prompt)]
        step = prompt.step
        call = shell_call(prompt, plan[step], tool) if step < len(plan) else None
        words = Text(f"Step {step + 1}." if step < len(commands) else final)
        return Answer([words, call] if call else [words])

    return script


def side_answer(prompt: Prompt) -> Answer:
    """For a call beside the task: JSON where that is asked for, as by a router, or else words that suit a title."""
    schema = PROTOCOLS[prompt.protocol].compose.output_schema(prompt.body)
    return Answer([Text("Scripted task" if schema is None else compact(offered.example(schema)))])


def closing_commands(prompt: Prompt, home: Path | None = None) -> list[str]:
    """What this prompt wants run to end a turn. With `home`, the user's profiles count too."""
    instructions = "\n".join(block.text for block in prompt.of_kind("system", "user"))
    known = dict.fromkeys(profile.turns.closing for profile in _profiles(home).values())
    return [command for command in known if command and command in instructions]


def shell_call(prompt: Prompt, command: str, tool: str | None = None, home: Path | None = None) -> ToolCall | None:
    return offered.shell_call(prompt, PROTOCOLS[prompt.protocol], command, script_shells(_profiles(home)), tool)
