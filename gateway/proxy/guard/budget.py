"""Budgets: what a session or a day has used, and whether another call may go."""

from datetime import datetime
from typing import TYPE_CHECKING

from gateway.base import units
from gateway.policy.format import Budget
from gateway.record.exchange import Exchange
from gateway.store.database import Row, rows

if TYPE_CHECKING:
    from gateway.record.accounting import Accountant

_SPENT = """
    SELECT count(*) AS calls, total(cost_usd) AS usd, total(input_tokens) + total(output_tokens) AS tokens,
        max(iif(cost_usd IS NULL AND input_tokens > 0, coalesce(model, '?'), NULL)) AS unpriced
    FROM calls WHERE outcome != 'blocked' AND input_tokens IS NOT 0 AND
"""


def is_free(exchange: Exchange) -> bool:
    return exchange.target.endpoint is not None and exchange.target.endpoint.operation == "count_tokens"


def spending(accountant: "Accountant", exchange: Exchange, limits: Budget) -> tuple[str | None, dict[str, Row]]:
    """On the recorder's thread, so every call that ended before this one began is in the store."""
    thread = accountant.place_early(exchange)
    running = [other for other in accountant.in_flight if other is not exchange and other.ending != "blocked"]
    spent = {"session": rows(accountant.db, _SPENT + " session = ?", thread.session)[0]}
    spent["session"]["calls"] += sum(accountant.in_flight[other].session == thread.session for other in running)
    if any(key.startswith("day") for key in limits.model_dump(exclude_none=True)):
        midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
        spent["day"] = rows(accountant.db, _SPENT + " started_at >= ?", midnight)[0]
        spent["day"]["calls"] += len(running)
    return thread.client.harness, spent


def exceeded(limits: Budget, spent: dict[str, Row], lost: int) -> str | None:
    """Why the call may not go, if so."""
    if lost:
        return f"the budget cannot be checked, since {units.plural(lost, 'record')} could not be stored"
    for scope, used in spent.items():
        caps = {measure: getattr(limits, f"{scope}_{measure}") for measure in ("usd", "tokens", "calls")}
        for measure, cap in caps.items():
            if cap is not None and used[measure] >= cap:
                show = units.money if measure == "usd" else units.tokens
                return f"the policy's budget is used up ({show(used[measure])} of {scope}_{measure} = {cap})"
        if used["unpriced"] and caps["usd"] is not None and caps["tokens"] is None and caps["calls"] is None:
            return (
                f"the budget {scope}_usd cannot be kept, since {used['unpriced']} has no known price. "
                f"Give it one with --prices, and add {scope}_tokens or {scope}_calls to cover the calls so far"
            )
    return None
