"""What some tallied calls came to, in all and by session."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypedDict

from gateway.analysis import bill
from gateway.analysis.report_json import BillLine
from gateway.meter.parts import PARTS
from gateway.store import tallies as stored
from gateway.store.library import Database
from gateway.store.queries import timestamp
from gateway.store.rows import Billed
from gateway.store.tallies import Tally


class Spend(TypedDict):
    cost: float | None
    calls: int
    unpriced_calls: int
    estimated_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cache_hit_rate: float | None
    cache_breaks: int
    truncations: int
    errors: int
    refused_calls: int


class SessionSpend(Spend):
    """A session, with the figures of those of its calls that were tallied."""

    id: str
    title: str | None
    label: str | None
    project: str | None
    branch: str | None
    harness: str | None
    models: list[str]
    last_at: str


def total(tallies: Sequence[Tally], currency: str) -> Spend:
    # Free token counting must not make calls of unknown price look free.
    used = [tally for tally in tallies if tally["input_tokens"] or tally["output_tokens"]]
    cacheable = [tally for tally in used if tally["cache_read_tokens"] is not None]
    return {
        "cost": bill.known_sum([bill.amount(tally, currency) for tally in used]),
        "calls": sum(tally["calls"] for tally in tallies),
        "unpriced_calls": sum(tally["metered_calls"] for tally in tallies if bill.amount(tally, currency) is None),
        "estimated_calls": sum(tally["estimated_calls"] for tally in tallies),
        "input_tokens": bill.known_sum([tally["input_tokens"] for tally in tallies]),
        "output_tokens": bill.known_sum([tally["output_tokens"] for tally in tallies]),
        "cache_hit_rate": bill.cache_hit_rate(cacheable),
        "cache_breaks": sum(tally["cache_breaks"] for tally in tallies),
        "truncations": sum(tally["truncations"] for tally in tallies),
        "errors": sum(tally["errors"] for tally in tallies),
        "refused_calls": sum(tally["refused_calls"] for tally in tallies),
    }


def of_each_session(tallies: Sequence[Tally]) -> dict[str, list[Tally]]:
    by_session = defaultdict(list)
    for tally in tallies:
        by_session[tally["session"]].append(tally)
    return by_session


def by_session(db: Database, tallies: Sequence[Tally], currency: str) -> list[SessionSpend]:
    """The most recently active first."""
    grouped = of_each_session(tallies)
    sessions: list[SessionSpend] = []
    for facts in stored.facts(db, list(grouped)).values():
        own = grouped[facts.id]
        calls_by_model: Counter[str] = Counter()
        for tally in own:
            calls_by_model[tally["model"] or ""] += tally["calls"]
        sessions.append(
            {
                "id": facts.id,
                "title": facts.title,
                "label": facts.label,
                "project": facts.project,
                "branch": facts.branch,
                "harness": facts.harness,
                "models": [model for model, _ in calls_by_model.most_common() if model],
                "last_at": timestamp(max(tally["last_at"] for tally in own)),
                **total(own, currency),
            }
        )
    return sorted(sessions, key=lambda session: session["last_at"], reverse=True)


def split(tallies: Sequence[Tally], currency: str) -> list[BillLine]:
    """The bill's lines, from counts alone. A session's report follows each block instead, which is more exact."""
    merged = _by_price(tallies)
    costs = dict.fromkeys(bill.LINES, 0.0)
    for tally in merged:
        for line, cost in (bill.split_call(tally, currency) or {}).items():
            costs[line] += cost
    paid = sum(costs.values())
    return bill.lines_of(merged, costs if paid else {}, paid)


def _by_price(tallies: Sequence[Tally]) -> list[Billed]:
    """Added up across sessions and days, since splitting each of thousands would be slow."""
    alike = defaultdict(list)
    for tally in tallies:
        price = (*(tally["rates"] or ()), tally["currency"], tally["price_source"], tally["cost_usd"] is None)
        alike[price, tally["is_warm"], tally["passes"] is None].append(tally)
    return [
        {
            "input_tokens": bill.known_sum([tally["input_tokens"] for tally in group]),
            "cache_read_tokens": bill.known_sum([tally["cache_read_tokens"] for tally in group]),
            "cache_write_tokens": bill.known_sum([tally["cache_write_tokens"] for tally in group]),
            "cache_write_long_tokens": bill.known_sum([tally["cache_write_long_tokens"] for tally in group]),
            "output_tokens": bill.known_sum([tally["output_tokens"] for tally in group]),
            "cost_usd": bill.known_sum([tally["cost_usd"] for tally in group]),
            "cost": bill.known_sum([tally["cost"] for tally in group]),
            "currency": group[0]["currency"],
            "price_source": group[0]["price_source"],
            "rates": group[0]["rates"],
            "passes": group[0]["passes"],
            "parts": _added([tally["parts"] for tally in group]),
            "held_parts": _added([tally["held_parts"] for tally in group]),
        }
        for group in alike.values()
    ]


def _added(counts: list[dict[str, int] | None]) -> dict[str, int]:
    known = list(filter(None, counts))
    return {part: sum(parts[part] for parts in known) for part in PARTS}
