"""What addon scripts import. See docs/addons.md."""

from gateway.base.errors import UserError
from gateway.proxy.hooks import Call
from gateway.wire.view import Block, Request, ToolCall

__all__ = ["Block", "Call", "Request", "ToolCall", "UserError"]
