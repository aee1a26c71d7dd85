"""The policy, as `tool_use` hooks."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from gateway.base.redact import redact_text
from gateway.guard.events import ToolUse
from gateway.policy.engine import INCOMPLETE
from gateway.policy.transcript import Transcript, WouldBeSlow
from gateway.policy.verdict import Verdict
from gateway.store import pins
from gateway.store.side_store import SideStore
from gateway.wire.jsonio import dumps

_JUDGED_INLINE = 2000  # bytes of arguments


class Rules:
    """The policy's `[[rule]]` tables. A verdict that could hold up other streams is worked out in a thread."""

    async def tool_use(self, use: ToolUse) -> Verdict:
        if not use.tool.name:
            return Verdict("deny", INCOMPLETE, "The call names no tool, so it cannot be judged.")
        follows_a_large_request = use.call is not None and use.call.exchange.is_large
        if not follows_a_large_request and len(dumps(use.tool.arguments)) <= _JUDGED_INLINE:
            hurried = replace(use.situation, history=lambda: Transcript.of(use.history).in_a_hurry())
            with suppress(WouldBeSlow):
                return use.policy.judge(use.tool, hurried)
        return await asyncio.to_thread(use.policy.judge, use.tool, use.situation)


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
