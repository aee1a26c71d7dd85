"""The rows that describe one model call. The writer gives them their ids."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict

from gateway.base.redact import redact_text
from gateway.config.options import Config
from gateway.config.upstreams import without_secrets
from gateway.meter import urls
from gateway.meter.dialect import Dialect
from gateway.meter.measure import Figures
from gateway.meter.threads import Thread
from gateway.policy.verdict import undelivered
from gateway.record.exchange import Exchange, JudgedCall
from gateway.record.replies import outcome_of
from gateway.record.requests import Reading
from gateway.store.mcp import arguments_hash
from gateway.store.rows import CallRow, ToolCallRow
from gateway.store.writer import UrlRow
from gateway.wire.jsonio import Json, compact
from gateway.wire.vendors import REQUEST_ID_HEADERS
from gateway.wire.view import Reply, ToolCall, Usage, item_text


def call_row(
    exchange: Exchange, reading: Reading, reply: Reply, thread: Thread, figures: Figures, tokenizer: str, config: Config
) -> CallRow:
    request = reading.request
    usage = figures.usage
    price = figures.price
    parts = figures.parts or {}
    return CallRow(
        id=0,
        session=thread.session,
        thread=thread.id,
        uid=secrets.token_hex(8),
        run=config.run,
        started_at=exchange.started_at,
        ttfb_ms=exchange.ttfb_ms,
        duration_ms=exchange.duration_ms,
        label=exchange.target.label,
        harness=reading.harness,
        user_agent=exchange.headers.get("user-agent", "")[:200] or None,
        protocol=exchange.protocol.name,
        transport=exchange.transport,
        upstream=(exchange.upstream and exchange.upstream.name) or None,
        url=without_secrets(exchange.url or exchange.target.path),
        model=(request.model or reply.model or "")[:200] or None,
        served_model=reply.model and reply.model[:200],
        tier=_json(reply.tier),
        status=exchange.status,
        outcome=outcome_of(exchange, reply),
        error=_error(exchange, reply, config.bodies),
        note="; ".join(exchange.notes) or None,
        request_id=next(filter(None, map(exchange.reply_headers.get, REQUEST_ID_HEADERS)), None),
        response_id=reply.id,
        request_bytes=exchange.request_bytes,
        reply_bytes=exchange.reply_bytes,
        usage_source=figures.usage_source,
        input_tokens=usage.input,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_long_tokens=usage.cache_write_long,
        output_tokens=usage.output,
        reasoning_tokens=usage.reasoning,
        context_tokens=usage.context or usage.input,
        passes=passes_json(usage),
        counted_tokens=figures.counted or None,
        tokenizer=tokenizer,
        part_system=parts.get("system"),
        part_tools=parts.get("tools"),
        part_wrappers=parts.get("wrappers"),
        part_user=parts.get("user"),
        part_assistant=parts.get("assistant"),
        part_reasoning=parts.get("reasoning"),
        part_tool_calls=parts.get("tool_calls"),
        part_tool_results=parts.get("tool_results"),
        part_media=parts.get("media"),
        part_unseen=parts.get("unseen"),
        held_parts=_json(figures.held_parts),
        max_output_tokens=request.max_output,
        stop_reason=reply.stop,
        truncated=figures.truncation.cut if figures.truncation else None,
        truncation_inferred=bool(figures.truncation and figures.truncation.inferred),
        context_overflow=reply.limit == "context",
        cost_usd=price.usd if price else None,
        cost=price.amount if price else None,
        currency=price.currency if price else None,
        price_source=price.source if price else None,
        rates=_json(price and price.rates and [getattr(price.rates, name) for name in price.rates.__slots__]),
        cache_ttl=request.cache_ttl,
        cache_break=None,
    )


def passes_json(usage: Usage) -> str | None:
    """The `passes` column: of each pass, the figures that it has."""
    return _json([{key: value for key, value in asdict(each).items() if value} for each in usage.passes])


def _json(value: Json) -> str | None:
    return compact(value) if value else None


def _error(exchange: Exchange, reply: Reply, keep_text: bool) -> str | None:
    error = exchange.error or reply.error
    if not error:
        return None
    if not exchange.error and not keep_text:
        error = error.partition(":")[0][:60]  # the provider's message may quote the prompt
    return redact_text(error[:4000], exchange.credentials())[:2000]


def judged_calls(exchange: Exchange, reply: Reply) -> list[JudgedCall]:
    """The reply's tool calls in order. Where a gate stood, those for the harness are as the guard judged them."""
    from_gate = iter(exchange.tool_calls or ())
    was_cut_off = exchange.tool_calls is not None and exchange.ending != "complete"
    calls = []
    for item in reply.items:
        if isinstance(item, ToolCall) and item.hosted:
            calls.append(JudgedCall(item, None))
        elif isinstance(item, ToolCall):
            calls.append(next(from_gate, JudgedCall(item, undelivered() if was_cut_off else None)))
    return [*calls, *from_gate]


def tool_call_rows(
    calls: Sequence[JudgedCall], dialect: Dialect, servers: Callable[[], Iterable[str]], credentials: Sequence[str]
) -> list[ToolCallRow]:
    return [
        ToolCallRow(
            call=0,
            position=position,
            id=tool.id or None,
            name=tool.name,
            server=dialect.server_of(tool.name, tool.namespace, servers) or None,
            hosted=tool.hosted,
            complete=tool.complete,
            arguments_hash=arguments_hash(tool.arguments),
            # Redacted before it is cut, since half a key no longer looks like one.
            summary=redact_text(item_text(tool).removeprefix(tool.name)[:4000], credentials)[:160],
            verdict=ruling and ruling.verdict.level,
            rule=ruling and ruling.verdict.rule,
            decision=ruling and ruling.decision,
            authority=(ruling and ruling.verdict.authority) or None,
            result_block=None,
            result_call=None,
        )
        for position, (tool, ruling) in enumerate(calls)
    ]


def url_rows(calls: Sequence[JudgedCall], credentials: Sequence[str]) -> list[UrlRow]:
    return [
        UrlRow(
            position=position,
            host=asked.host,
            url=asked.url and without_secrets(asked.url)[:2000],
            query=asked.query and redact_text(asked.query[:4000], credentials)[:500],
        )
        for position, (tool, _) in enumerate(calls)
        for asked in urls.asked_for(tool)
    ]
