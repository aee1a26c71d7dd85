"""One tool call with the whole of its result."""

from typing import NamedTuple

from gateway.analysis import detail
from gateway.analysis.plain_text import plain_text, stored_text
from gateway.base.errors import UserError
from gateway.store import contents, queries
from gateway.store.library import Database
from gateway.store.rows import TRANSCRIPT, CallRecord, ToolCallRow


class WholeResult(NamedTuple):
    tool: ToolCallRow
    arguments: str | None
    text: str | None
    tokens: int | None
    others: list[ToolCallRow]  # of the same reply


def whole_result(db: Database, call: CallRecord, position: str) -> WholeResult:
    """With no `position`, the largest result that the call's reply asked for."""
    tools = queries.tool_calls(db, [call["id"]])
    blocks = contents.blocks_by_id(db, [tool["result_block"] for tool in tools if tool["result_block"]])
    tokens = {tool["position"]: blocks[tool["result_block"]].tokens for tool in tools if tool["result_block"]}
    chosen = [tool for tool in tools if position in ("", str(tool["position"]))]
    if not chosen:
        raise UserError(f"Call #{call['id']} has no such tool call.")
    tool = max(chosen, key=lambda tool: tokens.get(tool["position"], 0))
    reply = detail.reply_view(db, call)
    asked = reply.tool_calls if reply else []
    arguments = tool["summary"]
    if tool["position"] < len(asked):
        arguments = plain_text(asked[tool["position"]].arguments)
    text = stored_text(db, tool["result_block"], call["transport"] == TRANSCRIPT) if tool["result_block"] else None
    others = [other for other in tools if other is not tool]
    return WholeResult(tool, arguments, text, tokens.get(tool["position"]), others)
