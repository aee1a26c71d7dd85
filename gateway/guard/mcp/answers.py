"""What the policy does to a server's answers: pinning, hiding tools, cutting results, injecting.

These functions use the store, so keep them off an event loop. Each edits `result` in place, and says whether it did.
"""

from gateway.guard.mcp import injecting
from gateway.guard.mcp.server import ServerState
from gateway.record.mcp_calls import McpExchange, result_tokens
from gateway.wire import mcp
from gateway.wire.jsonio import Object, objects, string


def edit(server: ServerState, exchange: McpExchange, result: Object) -> bool:
    method = exchange.request.method
    if method in mcp.INTRODUCTIONS:
        return _edit_instructions(server, result)
    if method == mcp.LIST_TOOLS:
        return _edit_tools(server, exchange, result)
    if method == mcp.READ_RESOURCE:
        return injecting.into_result(server, exchange, result)
    if method == mcp.CALL_TOOL:
        was_cut = _cut(server, exchange, result)
        return injecting.into_result(server, exchange, result) or was_cut
    return False


def _edit_instructions(server: ServerState, result: Object) -> bool:
    stated = string(result.get("instructions"))
    shown = server.pins.instructions(stated, server.holds_changes)
    if shown != stated:
        result["instructions"] = shown
    return shown != stated


def _edit_tools(server: ServerState, exchange: McpExchange, result: Object) -> bool:
    listed = [tool for _, tool in objects(result.get("tools"))]
    tools = server.pins.tools(listed, last_page=result.get("nextCursor") is None, hold=server.holds_changes)
    if not server.context.config.dry_run:
        rules = server.rules
        tools = [tool for tool in tools if rules.offers(string(tool.get("name")))]
    if server.context.policy().injections:
        server.output_schemas |= {string(tool.get("name")): tool.get("outputSchema") for tool in tools}
        tools = injecting.into_descriptions(server, exchange, tools)
    if tools != listed:
        result["tools"] = tools
    return tools != listed


def _cut(server: ServerState, exchange: McpExchange, result: Object) -> bool:
    limit = server.rules.max_result_tokens
    if limit is None or server.context.config.dry_run:
        return False
    size = result_tokens(result, server.context.counter)
    if size <= limit:
        return False
    notice = f"[The gateway cut this result from about {size:,} tokens to {limit:,}. Ask for less.]"
    mcp.shorten(result, len(mcp.result_text(result)) * limit // size, notice)
    exchange.capped_from = size
    return True
