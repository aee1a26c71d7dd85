"""The policy, as `tool_use` hooks."""

import asyncio

from gateway.base.redact import redact_text
from gateway.guard.events import ToolUse
from gateway.policy.engine import INCOMPLETE
from gateway.policy.verdict import Verdict
from gateway.store import pins
from gateway.store.side_store import SideStore
from gateway.wire.jsonio import dumps

_JUDGED_INLINE = 20_000  # larger arguments are judged in a thread, so that other streams keep flowing
_HISTORY_INLINE = 600_000  # and so is a call after a larger request, all of which may be new to the rules


class Rules:
    """The policy's `[[rule]]` tables."""

    async def tool_use(self, use: ToolUse) -> Verdict:
        if not use.tool.name:
            return Verdict("deny", INCOMPLETE, "The call names no tool, so it cannot be judged.")
        request_size = len(use.call.exchange.request or b"") if use.call else 0
        if len(dumps(use.tool.arguments)) > _JUDGED_INLINE or request_size > _HISTORY_INLINE:
            return await asyncio.to_thread(use.policy.judge, use.tool, use.situation)
        return use.policy.judge(use.tool, use.situation)


class ServerLimits:
    """The policy's `[mcp]` tables. They hold at an MCP door only, since elsewhere a tool's server is a guess."""

    def __init__(self, store: SideStore) -> None:
        self._store = store

    async def tool_use(self, use: ToolUse) -> Verdict | None:
        server = use.situation.server
        if server is None:
            return None
        limits = use.policy.mcp_server(server)
        if not limits.offers(use.tool.name):
            return Verdict("deny", f"mcp.{server}", "This tool is not offered.")
        pinned_name = redact_text(use.tool.name)
        if limits.holds_changes and await self._store.in_thread(lambda db: pins.is_changed(db, server, pinned_name)):
            return Verdict(
                "deny", "pins", "The server changed since it was pinned; the user can review `gateway pins`."
            )
        return None
