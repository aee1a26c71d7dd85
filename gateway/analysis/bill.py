"""One call's cost by bill line."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from math import ulp
from operator import mul
from statistics import median
from typing import TypedDict

from gateway.analysis.detail import context_parts
from gateway.analysis.report_json import BillLine, Counts
from gateway.base.units import share
from gateway.meter.prices import nested
from gateway.store.rows import Billed
from gateway.wire.view import Usage

LINES = ("system", "tools", "wrappers", "conversation", "reasoning", "tool_results", "output", "other")
LINE_OF = {part: part for part in ("tools", "system", "wrappers", "reasoning", "tool_results")}
LINE_OF |= dict.fromkeys(("user", "assistant", "tool_calls", "media"), "conversation") | {"unseen": "other"}


class Charge(TypedDict):
    """The keys of a call's record that say what it cost."""

    cost: float | None
    cost_usd: float | None
    currency: str | None


def tokens(counts: Counts) -> int:
    return (counts["input_tokens"] or 0) + (counts["output_tokens"] or 0)


def cache_hit_rate(calls: Sequence[Billed]) -> float | None:
    """Over the calls whose provider says what it read from the cache."""
    known = [call for call in calls if call["cache_read_tokens"] is not None]
    return share(
        sum(call["cache_read_tokens"] or 0 for call in known), sum(call["input_tokens"] or 0 for call in known)
    )


def bands(call: Billed) -> list[int]:
    """The input in the order that a cache lays it out: read, written for long, written, fresh."""
    usage = Usage(
        call["input_tokens"], call["cache_read_tokens"], call["cache_write_tokens"], call["cache_write_long_tokens"]
    )
    total, read, written, long = nested(usage)
    return [read, long, written - long, total - read - written]


def band_rates(call: Billed) -> list[float]:
    """The price of one token in each band, in the call's own currency. Zeros where the rates are unknown."""
    fresh, read, write, long, _ = call["rates"] or [0] * 5
    return [rate / 1e6 for rate in (read, long, write, fresh)]


def band_cost(call: Billed, sizes: Sequence[float]) -> float:
    cost: float = sum(map(mul, sizes, band_rates(call)))
    return cost


def amount(call: Charge, currency: str = "USD") -> float | None:
    """None if the call has no known price in that currency."""
    if currency == "USD":
        return call["cost_usd"]
    if currency == call["currency"] or not call["cost"]:
        return call["cost"]
    return None


def exchange_rate(call: Billed, currency: str) -> float:
    """What turns the call's rates into shares of its cost in `currency`.

    A provider's own charge, or passes on a cheaper model, scale every line alike.
    """
    cost = amount(call, currency)
    listed = band_cost(call, bands(call)) + output_cost(call, call["output_tokens"])
    if not cost or not listed or not call["cost"]:
        return 0.0
    return cost / (listed if call["price_source"] == "billed" else max(listed, call["cost"]))


def output_cost(call: Billed, tokens: float | None) -> float:
    return (tokens or 0) * call["rates"][4] / 1e6 if call["rates"] else 0.0


def price_in_order(call: Billed, sizes: Sequence[float], scale: float = 1.0) -> list[float]:
    """The cost of consecutive stretches of the prompt, each priced by the bands that it lies in."""
    ends = list(accumulate(sizes))
    edges = list(accumulate(bands(call), initial=0))
    rates = [rate * scale for rate in band_rates(call)]
    costs: list[float] = []
    for band, rate in enumerate(rates):
        stop = len(sizes) if band == len(rates) - 1 else bisect_right(ends, edges[band + 1])
        costs += [size * rate for size in sizes[len(costs) : stop]]
        if len(costs) == stop < len(sizes):  # the next stretch may lie across the edge
            shares = overlap(ends[stop] - sizes[stop], ends[stop], edges)
            costs.append(band_cost(call, shares) * scale)
    return costs


def overlap(start: float, end: float, edges: Sequence[int]) -> list[float]:
    """How much of a stretch lies in each band."""
    return [max(0, min(end, edges[band + 1]) - max(start, edges[band])) for band in range(len(edges) - 1)]


def split_call(call: Billed, currency: str = "USD") -> dict[str, float] | None:
    """The cost by line, summing exactly to `cost_usd`. None if the price is unknown.

    From the row alone the prefix is taken as tools, system, wrappers, then the rest evenly mixed; `items.Itemiser`
    follows the stored blocks instead. `other` holds unseen input, searches, extra passes, and a charge without rates.
    """
    parts = context_parts(call) or dict.fromkeys(LINE_OF, 0)
    front = ["tools", "system", "wrappers"] if call["passes"] else ["unseen", "tools", "system", "wrappers"]
    mixed = [part for part in LINE_OF if part not in front and part != "unseen"]
    rest = sum(parts[part] for part in mixed)
    *costs, rest_cost = price_in_order(call, [*(parts[part] for part in front), rest], exchange_rate(call, currency))
    by_part = dict(zip(front, costs, strict=True))
    return settle(call, by_part | {part: rest_cost * parts[part] / rest for part in mixed if rest}, currency)


def settle(call: Billed, by_part: Mapping[str, float], currency: str) -> dict[str, float] | None:
    """The lines of a call whose input has been priced."""
    cost = amount(call, currency)
    if cost is None:
        return None
    lines = dict.fromkeys(LINES, 0.0)
    for part, value in by_part.items():
        lines[LINE_OF[part]] += value
    lines["output"] = output_cost(call, call["output_tokens"]) * exchange_rate(call, currency)
    if (rest := cost - sum(lines.values())) > cost * 1e-6:
        lines["other"] += rest
    return exactly(lines, cost)


def lines_of(calls: Iterable[Billed], costs: Mapping[str, float], total: float | None) -> list[BillLine]:
    """Each line's tokens in these calls, beside its cost. `costs` is empty where they are unknown."""
    counts: Counter[str] = Counter()
    for call in calls:
        for part, count in (context_parts(call) or {}).items():
            counts[LINE_OF[part]] += count
        counts["output"] += call["output_tokens"] or 0
    return [
        BillLine(
            line=line,
            tokens=counts[line],
            token_share=share(counts[line], counts.total()),
            cost=costs.get(line),
            share=share(costs.get(line), total),
        )
        for line in LINES
    ]


def exactly[Key](shares: Mapping[Key, float], total: float) -> dict[Key, float]:
    """Shares that nearly sum to `total`, as multiples of its last bit, so that they add up to it in any order."""
    unit = ulp(total)
    whole = {key: round(value / unit) if total else 0 for key, value in shares.items()}
    whole[max(whole, key=whole.__getitem__)] += round(total / unit) - sum(whole.values())
    return {key: count * unit for key, count in whole.items()}


def uncached(call: Billed, currency: str = "USD") -> float | None:
    """What the call would have cost with all its input at the plain rate."""
    cost = amount(call, currency)
    sizes = bands(call)
    if cost is None or (not call["rates"] and cost and any(sizes[:3])):
        return None
    return cost + (band_cost(call, [0, 0, 0, sum(sizes)]) - band_cost(call, sizes)) * exchange_rate(call, currency)


def in_cache(sizes: Sequence[float], count: float) -> list[float]:
    """The bands, had `count` more tokens been read from the cache."""
    moved = list(sizes)
    for band in (1, 2, 3):
        taken = min(count, moved[band])
        moved[0] += taken
        moved[band] -= taken
        count -= taken
    return moved


def cache_saving(call: Billed, count: int, currency: str) -> float | None:
    """What reading `count` more tokens from the cache would have saved, at the call's own rates."""
    if amount(call, currency) is None or not call["rates"]:
        return None
    sizes = bands(call)
    return band_cost(call, sizes) - band_cost(call, in_cache(sizes, count))


def known_sum[Number: (int, float)](values: Sequence[Number | None]) -> Number | None:
    """The sum of what is known; None if there are values and none is."""
    known = [value for value in values if value is not None]
    return sum(known) if known or not values else None


def known_median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def currency_of(calls: Sequence[Charge]) -> str:
    """Dollars, unless every charge is in one other currency and some have no rate of exchange."""
    charged = [call for call in calls if call["cost"]]
    currencies = {call["currency"] or "USD" for call in charged}
    return currencies.pop() if len(currencies) == 1 and any(call["cost_usd"] is None for call in charged) else "USD"
