"""The tool calls inside a script, found without running it."""

from gateway.policy.scripts.calls import ScriptCalls
from gateway.policy.scripts.javascript import Repl, javascript_calls
from gateway.policy.scripts.python import python_calls

__all__ = ["Repl", "ScriptCalls", "javascript_calls", "python_calls"]
