"""When two tool calls are the same call, so that an answer about one holds for the other."""

import hashlib
import json

from gateway.guard.events import ToolUse
from gateway.policy.actions import Action, Run, Touch
from gateway.wire.jsonio import Json

# Beside a command, these say why it is run and how long to wait for it. To another tool they may be what it sends.
_INCIDENTAL = frozenset(
    ["description", "explanation", "justification", "timeout", "timeout_ms", "yield_time_ms", "max_output_tokens"]
)


def effect_of(use: ToolUse) -> str:
    """A digest of the tool, the arguments that bear on what it does, and what it runs. It is the same at every door."""
    actions = _actions(use)
    runs = [[action.program, *action.args] for action in actions if isinstance(action, Run)]  # a script's too
    arguments = use.tool.arguments
    if isinstance(arguments, dict) and (runs or (actions and not use.server)):
        arguments = {name: value for name, value in arguments.items() if name not in _INCIDENTAL}
    return _digest([use.server, use.name, arguments, runs])


def effect_in_project(use: ToolUse) -> str:
    """The paths count too, since an earlier call may have changed the working folder."""
    paths = [action.path for action in _actions(use) if isinstance(action, Touch)]
    return _digest([use.situation.place.workspace, effect_of(use), paths])


def _actions(use: ToolUse) -> list[Action]:
    return [action for inner in use.policy.uses(use.tool, use.situation) for action in inner.actions]


def _digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
