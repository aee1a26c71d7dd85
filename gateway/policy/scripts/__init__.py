"""The tool calls inside a script, found without running it."""

from gateway.policy.scripts.found import Found
from gateway.policy.scripts.javascript import javascript_calls
from gateway.policy.scripts.python import python_calls

__all__ = ["Found", "javascript_calls", "python_calls"]
