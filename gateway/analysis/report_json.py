"""The shape of `gateway report --json`. docs/reference/report.md says what each key means."""

from typing import NotRequired, TypedDict

from gateway.analysis.canaries import Trace
from gateway.analysis.verdicts import RuleTotals
from gateway.store.rows import CacheBreak, SessionRecord


class Counts(TypedDict):
    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None


class Totals(Counts):
    calls: int
    cache_hit_rate: float | None
    cost: float | None
    cost_usd: float | None
    cost_without_caching: float | None
    unpriced_calls: int
    estimated_calls: int
    unseen_preambles: int  # imported calls whose transcript lacks the tools or the system prompt


class BillLine(TypedDict):
    line: str
    tokens: int
    token_share: float | None
    cost: float | None
    share: float | None


class KindTotals(Totals):
    bill: list[BillLine]


class ContextSize(TypedDict):
    steps: int
    preamble_tokens: int | None
    growth_per_step: float | None
    peak_tokens: int | None
    compactions: list[int]


class ThreadTotals(Totals, ContextSize):
    id: str
    session: str
    kind: str
    purpose: str | None
    parent_thread: str | None


class RepeatedInput(TypedDict):
    tokens: int
    cost: float | None
    unpriced_calls: int


class CarriedTokens(TypedDict):
    """Text that stayed in the context: its size, and what it came to over all the calls that carried it."""

    tokens: int
    calls: int
    carried_tokens: int
    cost: float | None
    unpriced_calls: int


class CarriedSchema(CarriedTokens):
    name: str
    server: str | None
    uses: int


class CarriedFile(CarriedTokens):
    name: str


class CarriedResult(CarriedTokens):
    tool: str | None
    call: int | None
    position: int | None  # of the tool call, in that call's reply
    summary: str | None
    copies: int


class ResultsOfTool(CarriedTokens):
    tool: str | None
    results: int


class OversizedResult(TypedDict):
    tool: str
    call: int | None
    tokens: int
    carried_tokens: int
    cost: float | None


class ServerTotals(CarriedTokens):
    name: str
    tools: int
    unused_tools: int
    uses: int
    schema_cost: float | None
    result_cost: float | None
    mcp_calls: int
    errors: int | None
    duration_ms: float | None
    capped: int
    oversized: list[OversizedResult]
    pin_changes: dict[str, int]


class Incident(TypedDict):
    call: int
    tokens: int
    cost: float | None


class BreakIncident(CacheBreak):
    call: int
    cost: float | None


class Interruption(Incident):
    """An incident that the harness had to react to."""

    kind: str
    next_call: int | None
    reaction: str


class CutReply(Interruption):
    cut: str
    inferred: bool
    limit: int | None
    output_tokens: int | None


class Overflow(Interruption):
    counted_tokens: int | None
    error: str | None


class FailedCalls(Interruption):
    calls: list[int]
    statuses: list[int | None]
    error: str | None
    seconds: float
    storm: bool


class HarnessSetting(TypedDict):
    file: str
    text: str


class BillFinding(TypedDict):
    kind: str
    title: str
    evidence: str
    action: str
    cost: float | None
    partial: bool
    tokens: int
    calls: list[int]
    flags: str | None
    saving: float | None
    harness: str | None
    setting: HarnessSetting | None
    what_if: str | None
    assumption: str | None
    tools: NotRequired[list[str]]
    share: NotRequired[float | None]


class Estimate(TypedDict):
    without_tools: list[str]
    without_servers: list[str]
    without_skills: list[str]
    cap_results: dict[str, int]
    trim_instructions: dict[str, int]
    compact_at: int | None
    fresh_after: int | None
    cache_lifetime: int | None
    no_cache_breaks: bool
    other_prices: bool
    model: str | None
    tokens_removed: int
    tokens_recached: int
    cost: float | None
    currency: str
    unpriced_calls: int
    saving: float | None
    assumption: str


class SeriesPoint(Counts):
    id: int
    session: str
    thread: str
    kind: str
    purpose: str | None
    model: str | None
    started_at: str
    context_tokens: int | None
    parts: dict[str, int] | None
    cost: float | None
    bill: dict[str, float] | None
    tools: list[str]
    flags: list[str]


class SessionReport(TypedDict):
    sessions: list[SessionRecord]
    currency: str
    ranked_by: str
    unpriced_models: list[str | None]
    total: Totals
    bill: list[BillLine]
    kinds: dict[str, KindTotals]
    context: ContextSize
    threads: list[ThreadTotals]
    repeated_input: RepeatedInput
    tools: list[CarriedSchema]
    servers: list[ServerTotals]
    instruction_files: list[CarriedFile]
    skills: list[CarriedFile]
    tool_results: list[CarriedResult]
    results_by_tool: list[ResultsOfTool]
    guard: list[RuleTotals]
    injections: list[Trace]
    cache_breaks: list[BreakIncident]
    truncations: list[CutReply]
    overflows: list[Overflow]
    errors: list[FailedCalls]
    findings: list[BillFinding]
    what_if: Estimate | None
    series: list[SeriesPoint]
