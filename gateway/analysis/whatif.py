"""The same calls under other conditions."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from gateway.analysis import bill
from gateway.analysis.carrying import Item
from gateway.analysis.items import Itemiser
from gateway.analysis.replay import CARRIED_OVER, HANDOVER, SUMMARY, Alteration, Replayed, ThreadReplay, billed_steps
from gateway.analysis.report_json import Estimate
from gateway.analysis.steps import BilledStep, threads_of
from gateway.base.errors import UserError
from gateway.harnesses.levers import CHARACTERS_PER_TOKEN, CapLever, Levers
from gateway.harnesses.profile import Profile
from gateway.meter import prices
from gateway.meter.pricelist import PriceList
from gateway.store import contents
from gateway.store.library import Database
from gateway.store.rows import CallRecord
from gateway.wire.jsonio import Json
from gateway.wire.view import Usage

ASSUMPTION = "This assumes the same steps, replies and token counts; a real run may differ."
_NO_CAP = CapLever(setting="")


@dataclass(frozen=True, slots=True)
class WhatIf:
    without_tools: Sequence[str] = ()  # names or globs
    without_servers: Sequence[str] = ()
    no_cache_breaks: bool = False
    prices: PriceList | None = None
    model: str | None = None
    without_skills: Sequence[str] = ()
    cap_results: Mapping[str, int] = field(default_factory=dict)  # tokens, by a tool's name or a glob
    trim_instructions: Mapping[str, int] = field(default_factory=dict)  # likewise, by an instruction file's
    compact_at: int | None = None  # tokens
    fresh_after: int | None = None  # seconds
    cache_lifetime: int | None = None  # seconds

    @property
    def reprices(self) -> bool:
        return self.prices is not None or bool(self.model)

    def __bool__(self) -> bool:
        return self.reprices or any(getattr(self, name) for name in self.__slots__)

    @property
    def assumption(self) -> str:
        sentences = [ASSUMPTION]
        if self.cap_results or self.trim_instructions:
            sentences.append("The agent does not go back for what was cut.")
        if self.compact_at:
            sentences.append(
                f"A compaction is like the thread's own first one, or else writes {SUMMARY:,} tokens and leaves "
                f"{CARRIED_OVER:,}; nothing more is read again."
            )
        if self.fresh_after:
            sentences.append(f"A note of {HANDOVER:,} tokens is all that the new session needs of the old.")
        if self.cache_lifetime:
            sentences.append("The main thread's cache lasts exactly that long after its last use.")
        return " ".join(sentences)


class Saved(NamedTuple):
    """What a change takes off the bill. Negative if it adds to it."""

    tokens: int  # no longer sent, or else now read from the cache
    cost: float | None
    unpriced_calls: int
    restarts: list[int]  # the calls before which it compacts or starts afresh


class Replayer:
    """Replays the threads of some calls, which `itemiser` has been given."""

    def __init__(
        self, db: Database, calls: list[CallRecord], itemiser: Itemiser, profiles: Mapping[str, Profile]
    ) -> None:
        self._db = db
        self._characters: dict[int, int] = {}
        self.itemiser = itemiser
        self.profiles = profiles
        self.threads = threads_of(calls, itemiser)
        self._askers = {row["result_block"]: row["name"] for row in itemiser.tool_calls}

    def levers(self, harness: str | None) -> Levers:
        profile = self.profiles.get(harness or "")
        return profile.levers if profile else Levers()

    def tool_of(self, result: Item) -> str:
        return self._askers.get(result.block) or result.name

    def play(self, thread: list[BilledStep], change: WhatIf | Alteration) -> ThreadReplay:
        levers = self.levers(thread[0].call["harness"])
        alteration = self._alteration(change, levers) if isinstance(change, WhatIf) else change
        return ThreadReplay(thread, alteration, levers.compaction)

    def saved(self, threads: list[list[BilledStep]], change: WhatIf | Alteration) -> Saved:
        before = [billed for thread in threads for billed in billed_steps(thread)]
        replays = [self.play(thread, change) for thread in threads]
        after = [call for replay in replays for call in replay.calls]
        costs = [call.cost() for call in after]
        unknown = {call.call["id"] for call, cost in zip(after, costs, strict=True) if cost is None}
        paid = [step.tariff.paid for step in before if step.call["id"] not in unknown]
        cost = None
        if any(amount is not None for amount in costs):
            cost = sum(filter(None, paid)) - sum(filter(None, costs))
        tokens = _sent(before) - _sent(after) or _read(after) - _read(before)
        return Saved(tokens, cost, len(unknown), [call for replay in replays for call in replay.restarts])

    def _alteration(self, change: WhatIf, levers: Levers) -> Alteration:
        @cache
        def caps_of(tool: str) -> list[int]:
            return _limits(tool, change.cap_results)

        def left_out(item: Item, size: float) -> float:
            if _is_dropped(item, change):
                return size
            if item.kind == "instructions":
                return size - min([size, *_limits(item.name, change.trim_instructions)])
            if item.kind == "result" and (limits := caps_of(self.tool_of(item))):
                return self.cut_from(item, size, min(limits), levers)
            return 0

        shortens = change.without_tools or change.without_servers or change.without_skills
        return Alteration(
            left_out if shortens or change.cap_results or change.trim_instructions else None,
            cuts_results=bool(change.cap_results),
            mended=None if change.no_cache_breaks else (),
            lifetime=change.cache_lifetime,
            compact_at=change.compact_at,
            fresh_after=change.fresh_after,
        )

    def cut_from(self, result: Item, size: float, limit: int, levers: Levers) -> float:
        """What a cap takes from a result. Harnesses measure characters, so the stored text is measured too."""
        if size < limit / 2:
            return 0
        if result.block not in self._characters:
            self._characters[result.block] = _length(contents.block_values(self._db, [result.block]).get(result.block))
        characters = self._characters[result.block] or size * CHARACTERS_PER_TOKEN
        allowed = limit * CHARACTERS_PER_TOKEN
        if characters <= allowed:
            return 0
        cap = next((cap for cap in levers.caps if matches(self.tool_of(result), cap.tools)), _NO_CAP)
        kept = allowed if cap.preview is None else min(allowed, cap.preview)
        return max(0, size * (1 - kept / characters) - cap.notice)


def estimate(replayer: Replayer, change: WhatIf, paid: float | None) -> Estimate:
    """`paid` is what the calls really came to."""
    itemiser = replayer.itemiser
    currency = itemiser.currency
    _check_names(replayer, change)
    before = [call for thread in replayer.threads for call in billed_steps(thread)]
    after = [call for thread in replayer.threads for call in replayer.play(thread, change).calls]
    unit = currency
    if change.reprices:
        charges = [_repriced(call, change) for call in after]
        unit = bill.currency_of(charges)
        costs = [bill.amount(charge, unit) for charge in charges]
    else:
        costs = [call.cost() for call in after]
    cost = bill.known_sum(costs)
    if change.model and cost is None:
        raise UserError(f"No price is known for the model {change.model!r}. Give one with --prices FILE.")
    # A difference between totals that lack different calls would mean nothing.
    same_calls = all(
        (amount is None) == (bill.amount(call.call, currency) is None)
        for call, amount in zip(after, costs, strict=True)
    )
    saving = None
    if same_calls and unit == currency and paid is not None and cost is not None:
        saving = paid - cost
    recached = 0
    if change.no_cache_breaks or change.cache_lifetime:
        mending = WhatIf(no_cache_breaks=change.no_cache_breaks, cache_lifetime=change.cache_lifetime)
        recached = sum(_read(replayer.play(thread, mending).calls) for thread in replayer.threads) - _read(before)
    return {
        "without_tools": sorted(item.name for item in itemiser.of_kind("tool") if _is_dropped(item, change)),
        "without_servers": list(change.without_servers),
        "without_skills": sorted(item.name for item in itemiser.of_kind("skill_entry") if _is_dropped(item, change)),
        "cap_results": dict(change.cap_results),
        "trim_instructions": dict(change.trim_instructions),
        "compact_at": change.compact_at,
        "fresh_after": change.fresh_after,
        "cache_lifetime": change.cache_lifetime,
        "no_cache_breaks": change.no_cache_breaks,
        "other_prices": change.prices is not None,
        "model": change.model,
        "tokens_removed": _sent(before) - _sent(after),
        "tokens_recached": recached,
        "cost": cost,
        "currency": unit,
        "unpriced_calls": costs.count(None),
        "saving": saving,
        "assumption": change.assumption,
    }


def matches(name: str, globs: Collection[str]) -> bool:
    return name in globs or any(fnmatchcase(name, glob) for glob in globs)


def _limits(name: str, limits: Mapping[str, int]) -> list[int]:
    return [limit for glob, limit in limits.items() if matches(name, [glob])]


def _is_dropped(item: Item, change: WhatIf) -> bool:
    if item.kind == "skill_entry":
        return matches(item.name, change.without_skills)
    if item.kind == "tool" and matches(item.name, change.without_tools):
        return True
    return item.kind in ("tool", "server_notes") and bool(item.server) and matches(item.server, change.without_servers)


def _check_names(replayer: Replayer, change: WhatIf) -> None:
    of_kind = replayer.itemiser.of_kind
    choices: list[tuple[str, Collection[str], set[str]]] = [
        ("tool", change.without_tools, {item.name for item in of_kind("tool")}),
        ("server", change.without_servers, {item.server for item in of_kind("tool") + of_kind("server_notes")} - {""}),
        ("listed skill", change.without_skills, {item.name for item in of_kind("skill_entry")}),
        ("tool with results", change.cap_results, set(map(replayer.tool_of, of_kind("result")))),
        ("instruction file", change.trim_instructions, {item.name for item in of_kind("instructions")}),
    ]
    for noun, globs, names in choices:
        for glob in globs:
            if not any(matches(name, [glob]) for name in names):
                known = ", ".join(sorted(names)[:30]) or "none that the record shows"
                raise UserError(f"No {noun} matches {glob!r}. These calls had: {known}.")


def _sent(calls: Sequence[Replayed | BilledStep]) -> int:
    return round(sum(sum(call.bands) for call in calls))


def _read(calls: Sequence[Replayed | BilledStep]) -> int:
    return round(sum(call.bands[0] for call in calls))


def _length(value: Json) -> int:
    """Of all the texts in a value."""
    if isinstance(value, dict):
        return sum(map(_length, value.values()))
    if isinstance(value, list):
        return sum(map(_length, value))
    return len(value) if isinstance(value, str) else 0


def _repriced(replayed: Replayed, change: WhatIf) -> bill.Charge:
    call = replayed.call
    read, long, written, fresh = map(round, replayed.bands)
    usage = Usage(read + long + written + fresh, read, long + written, long, round(replayed.output))
    at = datetime.fromisoformat(call["started_at"]).timestamp()
    if change.model:
        purchase = prices.Purchase((change.model,), at)
    else:
        models = tuple(filter(None, (call["served_model"], call["model"])))
        tier = tuple((call["tier"] or {}).items())
        purchase = prices.Purchase(models, at, call["url"] or "", call["upstream"] or "", tier)
    price = prices.price(usage, purchase, change.prices)
    if not price:
        return {"cost": None, "cost_usd": None, "currency": None}
    return {"cost": price.amount, "cost_usd": price.usd, "currency": price.currency}
