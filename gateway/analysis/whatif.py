"""The same calls under other conditions."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from itertools import accumulate

from gateway.analysis import bill
from gateway.analysis.items import Item, Itemiser
from gateway.analysis.report_json import Estimate
from gateway.base.errors import UserError
from gateway.meter import prices
from gateway.meter.pricelist import PriceList
from gateway.store.rows import CallRecord
from gateway.wire.view import Usage

ASSUMPTION = "This assumes the same steps, replies and token counts; a real run may differ."


@dataclass(frozen=True, slots=True)
class WhatIf:
    without_tools: Sequence[str] = ()  # names or globs
    without_servers: Sequence[str] = ()
    no_cache_breaks: bool = False
    prices: PriceList | None = None
    model: str | None = None

    @property
    def reprices(self) -> bool:
        return self.prices is not None or bool(self.model)

    def __bool__(self) -> bool:
        return bool(self.without_tools or self.without_servers or self.no_cache_breaks or self.reprices)


def estimate(calls: list[CallRecord], itemiser: Itemiser, change: WhatIf, paid: float | None) -> Estimate:
    """`itemiser` has been given `calls`, and `paid` is what they really came to."""
    currency = itemiser.currency
    billed = [call for call in calls if call["input_tokens"]]
    dropped = _dropped(itemiser, change)
    charges = []
    removed = recached = 0.0
    for call in billed:
        before = bill.bands(call)
        after: list[float] = list(before)
        if change.no_cache_breaks and call["cache_break"]:
            after = bill.in_cache(after, call["cache_break"]["tokens"])
            recached += after[0] - before[0]
        if dropped:
            edges = [round(edge) for edge in accumulate(after, initial=0)]
            pieces, sizes = itemiser.lay_out(call)
            for (_, _, item), size, end in zip(pieces, sizes, accumulate(sizes), strict=True):
                if item in dropped:
                    shares = bill.overlap(end - size, end, edges)
                    after = [max(0, have - gone) for have, gone in zip(after, shares, strict=True)]
                    removed += size
        charges.append(_repriced(call, after, change) if change.reprices else _adjusted(call, after, currency))
    unit = bill.currency_of(charges) if change.reprices else currency
    costs = [bill.amount(charge, unit) for charge in charges]
    cost = bill.known_sum(costs)
    if change.model and cost is None:
        raise UserError(f"No price is known for the model {change.model!r}. Give one with --prices FILE.")
    # A difference between totals that lack different calls would mean nothing.
    same_calls = [amount is None for amount in costs] == [bill.amount(call, currency) is None for call in billed]
    saving = None
    if same_calls and unit == currency and paid is not None and cost is not None:
        saving = paid - cost
    return {
        "without_tools": sorted(item.name for item in dropped if item.kind == "tool"),
        "without_servers": list(change.without_servers),
        "no_cache_breaks": change.no_cache_breaks,
        "other_prices": change.prices is not None,
        "model": change.model,
        "tokens_removed": round(removed),
        "tokens_recached": round(recached),
        "cost": cost,
        "currency": unit,
        "unpriced_calls": costs.count(None),
        "saving": saving,
        "assumption": ASSUMPTION,
    }


def _dropped(itemiser: Itemiser, change: WhatIf) -> set[Item]:
    tools = itemiser.of_kind("tool")
    choices = [
        ("tool", change.without_tools, {item: item.name for item in tools}),
        ("server", change.without_servers, {i: i.server for i in tools + itemiser.of_kind("server_notes") if i.server}),
    ]
    dropped: set[Item] = set()
    for noun, globs, names in choices:
        for glob in globs:
            matches = {item for item, name in names.items() if name == glob or fnmatchcase(name, glob)}
            if not matches:
                known = ", ".join(sorted(set(names.values()))[:30]) or "none"
                raise UserError(f"No {noun} matches {glob!r}. These calls had: {known}.")
            dropped |= matches
    return dropped


def _adjusted(call: CallRecord, after: list[float], currency: str) -> bill.Charge:
    cost = bill.amount(call, currency)
    if cost and not call["rates"] and after != bill.bands(call):
        cost = None
    if cost:
        difference = bill.band_cost(call, after) - bill.band_cost(call, bill.bands(call))
        cost += difference * bill.exchange_rate(call, currency)
    return {"cost": cost, "cost_usd": cost, "currency": currency}


def _repriced(call: CallRecord, after: list[float], change: WhatIf) -> bill.Charge:
    read, long, written, fresh = map(round, after)
    usage = Usage(read + long + written + fresh, read, long + written, long, call["output_tokens"])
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
