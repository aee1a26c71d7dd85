"""What addon scripts import. See docs/reference/addons.md."""

from gateway.base.errors import UserError
from gateway.guard.call import Call
from gateway.guard.events import ToolResult, ToolUse
from gateway.policy.verdict import Origin, Passage
from gateway.wire.view import Block, Request, ToolCall

__all__ = ["Block", "Call", "Origin", "Passage", "Request", "ToolCall", "ToolResult", "ToolUse", "UserError"]
