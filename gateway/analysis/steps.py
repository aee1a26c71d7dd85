"""Recorded calls as a replay needs them: what each added to its thread, and what it could have read from the cache."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from gateway.analysis import bill
from gateway.analysis.carrying import PromptEnd
from gateway.analysis.items import Itemiser
from gateway.meter.cachebreak import is_compaction
from gateway.store.rows import CallRecord

SHORT_LIFETIME = 300
LONG_LIFETIME = 3600


class Tariff(NamedTuple):
    """What a call paid and at which rates, worked out once for all its replays."""

    paid: float | None
    bands: list[int]
    rates: list[float] | None  # of a token in each band, in the call's own currency
    input_cost: float  # at those rates
    exchange: float


def _tariff(call: CallRecord, currency: str) -> Tariff:
    bands = bill.bands(call)
    rates = bill.band_rates(call) if call["rates"] else None
    exchange = bill.exchange_rate(call, currency)
    return Tariff(bill.amount(call, currency), bands, rates, bill.band_cost(call, bands), exchange)


@dataclass(slots=True)
class BilledStep:
    call: CallRecord
    end: PromptEnd
    tariff: Tariff
    size: int
    at: float
    idle: float = 0  # seconds since the call that left what this one could read
    lifetime: int = SHORT_LIFETIME
    marked: bool = False  # the provider bills for writing to the cache
    new_turn: bool = False  # the previous reply called no tool
    compacted: bool = False
    summary: "BilledStep | None" = None  # the call that wrote that compaction's summary

    @property
    def bands(self) -> list[int]:
        return self.tariff.bands

    @property
    def read(self) -> int:
        return self.bands[0]

    @property
    def shared(self) -> float:
        """Tokens at the start of the prompt that the thread's previous one had too."""
        return self.size - self.end.size


def threads_of(calls: list[CallRecord], itemiser: Itemiser) -> list[list[BilledStep]]:
    """The billed calls by thread. A compaction's summary is with the step that follows it, and in no thread."""
    threads: dict[str, list[BilledStep]] = defaultdict(list)
    latest: dict[tuple[str, str | None], float] = {}
    summaries: dict[str, BilledStep] = {}
    for call in calls:
        if not call["input_tokens"]:
            continue
        at = datetime.fromisoformat(call["started_at"]).timestamp()
        tariff = _tariff(call, itemiser.currency)
        step = BilledStep(call, itemiser.ends.get(call["id"], PromptEnd()), tariff, sum(tariff.bands), at)
        thread = threads[call["thread"]]
        step.idle = at - latest.get((call["session"], call["model"]), at)
        latest[call["session"], call["model"]] = at
        if call["purpose"] == "compact":
            summaries[call["session"]] = step
        elif thread and call["kind"] != "side":
            _follow(step, thread[-1], summaries)
        thread.append(step)
    for thread in threads.values():
        _note_cache(thread)
    attached = {id(step.summary) for thread in threads.values() for step in thread if step.summary}
    remaining = ([step for step in thread if id(step) not in attached] for thread in threads.values())
    return [thread for thread in remaining if thread]


def _follow(step: BilledStep, previous: BilledStep, summaries: dict[str, BilledStep]) -> None:
    step.idle = step.at - previous.at
    step.new_turn = not previous.call["tool_calls"]
    summary = summaries.get(step.call["session"])
    if summary and summary.at >= previous.at and step.size < previous.size:
        step.summary = summaries.pop(step.call["session"])
    step.compacted = bool(step.summary) or is_compaction(previous.size, step.size)


def _note_cache(thread: list[BilledStep]) -> None:
    """A transcript does not say which lifetime was asked for, but its counts of what was written do."""
    marked = any(step.bands[1] or step.bands[2] for step in thread)
    lifetime = SHORT_LIFETIME
    for step in thread:
        _, long, written, _ = step.bands
        if long or written:
            lifetime = LONG_LIFETIME if long > written else SHORT_LIFETIME
        step.marked = marked
        step.lifetime = step.call["cache_ttl"] or lifetime
