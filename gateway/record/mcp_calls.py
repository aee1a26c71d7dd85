"""From an MCP tool call and its answer to a row."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.base.redact import redact_text
from gateway.config.options import Config
from gateway.meter.tokens import Counter
from gateway.policy.verdict import Ruling
from gateway.store.mcp import McpCallRow, arguments_hash
from gateway.wire import mcp
from gateway.wire.jsonio import Object, compact

_KEPT_ARGUMENTS = 20_000
_KEPT_META_KEYS = 20


@dataclass(slots=True, eq=False)
class McpExchange:
    """A client's request, and what has become of it so far."""

    request: mcp.McpRequest
    server: str
    label: str | None
    started_at: float
    ended_at: float = 0
    session: str | None = None
    ruling: Ruling | None = None
    answer: Object | None = None
    error: str | None = None  # why there is no answer
    capped_from: int | None = None  # the result's tokens before the gateway cut it
    is_cancelled: bool = False

    @property
    def is_tool_call(self) -> bool:
        return self.request.method == mcp.CALL_TOOL


def result_tokens(result: Object, counter: Counter) -> int:
    return counter.count(mcp.result_text(result)) + mcp.media_tokens(result)


def mcp_call_row(exchange: McpExchange, config: Config, counter: Counter, credentials: Sequence[str]) -> McpCallRow:
    request = exchange.request
    ruling = exchange.ruling
    answer = exchange.answer or {}
    result = answer.get("result")
    error = exchange.error
    if answer and (failure := mcp.failure(answer)):
        error = redact_text(failure[:4000], credentials)[:500] if config.bodies else "error"
    arguments = None
    authority = None
    if config.bodies:
        arguments = redact_text(compact(request.arguments), credentials)[:_KEPT_ARGUMENTS]
        authority = (ruling and ruling.verdict.authority) or None
    meta = list(request.meta.items())[:_KEPT_META_KEYS]
    return McpCallRow(
        run=config.run,
        label=exchange.label,
        started_at=exchange.started_at,
        duration_ms=round((exchange.ended_at - exchange.started_at) * 1000, 2),
        server=exchange.server,
        tool=request.tool[:200],
        arguments=arguments,
        arguments_hash=arguments_hash(request.arguments),
        meta=compact({key: value[:200] for key, value in meta if isinstance(value, str)}),
        result_tokens=result_tokens(result, counter) if isinstance(result, dict) else None,
        capped_from=exchange.capped_from,
        error=error,
        verdict=ruling and ruling.verdict.level,
        rule=ruling and ruling.verdict.rule,
        decision=ruling and ruling.decision,
        authority=authority,
    )
