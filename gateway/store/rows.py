"""The store's main rows, and the JSON records made of them. docs/reference/metering.md says what the keys mean."""

from typing import NotRequired, TypedDict

from gateway.wire.jsonio import Json

TRANSCRIPT = "transcript"  # the `transport` of a call imported from a harness's history


class _CallColumns(TypedDict):
    """The columns of `calls` that a call's record has unchanged."""

    id: int
    uid: str
    session: str
    thread: str
    run: str | None
    ttfb_ms: float | None
    duration_ms: float | None
    label: str | None
    harness: str | None
    user_agent: str | None
    protocol: str
    transport: str
    upstream: str | None
    url: str | None
    model: str | None
    served_model: str | None
    status: int | None
    outcome: str
    error: str | None
    note: str | None
    request_id: str | None
    response_id: str | None
    request_bytes: int | None
    reply_bytes: int | None
    usage_source: str | None
    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    cache_write_long_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    context_tokens: int | None
    counted_tokens: int | None
    tokenizer: str | None
    max_output_tokens: int | None
    stop_reason: str | None
    cost_usd: float | None
    cost: float | None
    currency: str | None
    price_source: str | None
    cache_ttl: int | None


class CallRow(_CallColumns):
    """A row of `calls`."""

    started_at: float
    part_system: int | None
    part_tools: int | None
    part_wrappers: int | None
    part_user: int | None
    part_assistant: int | None
    part_reasoning: int | None
    part_tool_calls: int | None
    part_tool_results: int | None
    part_media: int | None
    part_unseen: int | None
    truncated: str | None
    truncation_inferred: int | None
    context_overflow: int | None
    tier: str | None  # this and the rest hold JSON
    passes: str | None
    held_parts: str | None
    rates: str | None
    cache_break: str | None


class ToolCallRow(TypedDict):
    """A row of `tool_calls`."""

    call: int
    position: int
    id: str | None
    name: str
    server: str | None
    hosted: int
    complete: int
    summary: str | None
    verdict: str | None
    rule: str | None
    result_block: int | None
    result_call: int | None
    decision: str | None
    authority: str | None
    arguments_hash: str | None


class ToolCallRecord(TypedDict):
    id: str | None
    name: str
    verdict: str | None
    rule: str | None
    decision: NotRequired[str]
    authority: NotRequired[str]


class CacheBreak(TypedDict):
    cause: str
    where: str
    tokens: int
    cost_usd: float | None
    previous_call: int | None
    diff: str | None
    diagnosis: NotRequired[Json]  # the provider's own account


class Billed(TypedDict):
    """What it takes to split a cost into the bill's lines. A call's record has these keys, and so has a tally."""

    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    cache_write_long_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    cost: float | None
    currency: str | None
    price_source: str | None
    rates: list[float] | None
    passes: list[dict[str, Json]] | None
    parts: dict[str, int] | None
    held_parts: dict[str, int] | None


class CallRecord(_CallColumns):
    """An entry of `gateway calls --json`."""

    started_at: str
    tier: dict[str, str] | None
    passes: list[dict[str, Json]] | None
    held_parts: dict[str, int] | None
    rates: list[float] | None  # the fields of `Rates`, in order
    cache_break: CacheBreak | None
    truncated: bool
    truncation_inferred: bool
    context_overflow: bool
    kind: str
    purpose: str | None
    parent_thread: str | None
    parts: dict[str, int] | None
    preamble_tokens: int | None
    unseen_parts: NotRequired[list[str]]
    truncated_part: str | None
    tool_calls: list[ToolCallRecord]
    provider_tool_calls: list[ToolCallRecord]


class SessionRecord(TypedDict):
    """An entry of `gateway sessions --json`."""

    id: str
    key: str | None
    harness: str | None
    label: str | None
    project: str | None
    project_path: str | None
    branch: str | None
    user: str | None
    title: str | None
    started_at: str
    last_at: str
    calls: int
    main_calls: int
    subagent_calls: int
    side_calls: int
    subagents: int
    models: list[str]
    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    unpriced_calls: int
    estimated_calls: int
    cost: float | None
    currency: str | None
    truncations: int
    cache_breaks: int
    errors: int
    blocked: int
    denied_tool_calls: int
    preamble_tokens: int | None
    cache_hit_rate: float | None
