"""Running a rule's `hits` and `misses`. They are only parsed, in a place that is the same on every machine."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pydantic

from gateway.base.errors import suggestion
from gateway.policy.actions import Place
from gateway.policy.engine import Policy, describe, shell_call
from gateway.policy.format import Example, Rule
from gateway.policy.matching import Matcher
from gateway.policy.scene import Scene
from gateway.policy.verdict import Origin, Passage, Situation
from gateway.wire.jsonio import compact, loads
from gateway.wire.view import ToolCall

PLACE = Place(workspace="/home/user/project", home="/home/user", cwd="/home/user/project")
GATEWAY_HOME = "/home/user/.local/share/gateway"
POLICY_FILE = "/home/user/policy.toml"
_ORIGINS = {
    "system": Origin.HARNESS,
    "user": Origin.OWNER,
    "assistant": Origin.MODEL,
    "tool_call": Origin.MODEL,
    "tool_result": Origin.TOOL,
}


class Failure(NamedTuple):
    key: str  # hits or misses
    position: int
    message: str


def read_example(value: Any) -> Example:
    """Raises ValueError with the cause."""
    if not isinstance(value, dict):
        raise ValueError('should be an object such as {"tool": "Bash", "input": {"command": "ls"}}')
    try:
        return Example.model_validate(value)
    except pydantic.ValidationError as invalid:
        problem = min(invalid.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        raise ValueError(f"unknown key {key!r}.{suggestion(key, Example.model_fields)}".removesuffix("."))
    raise ValueError(f"{key!r} " + ("is required" if problem["type"] == "missing" else f"is wrong: {problem['msg']}"))


def call_of(example: Example) -> ToolCall:
    """Text is JSON arguments, as some protocols send them, or else the input of a free-form tool."""
    arguments = example.input
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        try:
            arguments = loads(arguments)
        except ValueError:
            return ToolCall("", example.tool, arguments, complete=False)
    return ToolCall("", example.tool, arguments, freeform=isinstance(arguments, str))


def history_of(example: Example) -> list[Passage]:
    passages = []
    arguments: dict[str, str] = {}  # of each call, by its id or else its tool
    for said in example.history or ():
        is_call = said.source == "tool_call"
        call = said.call_id or said.tool
        if is_call:
            arguments[call] = said.text
        origin = _ORIGINS[said.source]
        passages.append(Passage(origin, said.text, said.tool, said.call_id, is_call, arguments.get(call, "")))
    return passages


def failures(policy: Policy, rule: Rule) -> Iterator[Failure]:
    """Each example is tried on its own rule alone, so another file's exception cannot break it."""
    matcher = Matcher(rule)
    for key, examples in (("hits", rule.hits), ("misses", rule.misses)):
        for position, value in enumerate(examples):
            try:
                problem = _problem(policy, matcher, value, key == "hits")
            except ValueError as error:
                problem = str(error) + ("" if str(error).endswith("?") else ".")
            except TimeoutError:
                problem = f"a regular expression of rule {rule.id!r} ran out of time on this example. Simplify it."
            if problem:
                yield Failure(key, position, problem)


def _problem(policy: Policy, matcher: Matcher, value: str | dict[str, Any], wanted: bool) -> str | None:
    example = Example(tool="") if isinstance(value, str) else read_example(value)
    call = shell_call(value) if isinstance(value, str) else call_of(example)
    situation = Situation(
        PLACE, lambda: history_of(example), example.server, GATEWAY_HOME, (8787,), lambda: example.branch
    )
    scene = Scene(situation, (POLICY_FILE, *policy.user_files))
    uses = policy.uses(call, situation)
    matched = any(
        matcher.find(use, scene) is not None and (example.history is None or matcher.in_session(use, scene) is not None)
        for use in uses
    )
    if matched == wanted:
        return None
    shown = repr(value) if isinstance(value, str) else compact({"tool": example.tool, "input": example.input})
    read = "; ".join(describe(action) for use in uses for action in use.actions) or "no command, path or URL"
    verb, advice = ("does not match", "Widen") if wanted else ("matches", "Narrow")
    return f"rule {matcher.rule.id!r} {verb} {shown}, which reads as: {read}. {advice} the rule or change the example."
