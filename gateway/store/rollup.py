"""Totals by period, project, model and the like, summed inside SQLite."""

from typing import TypedDict, cast

from gateway.base import units
from gateway.store.database import rows, scalar
from gateway.store.filters import EVERY_CALL, Filter
from gateway.store.library import Database

_PERIODS = {
    "day": "date(started_at, 'unixepoch', 'localtime')",
    "week": "date(started_at, 'unixepoch', 'localtime', '-6 days', 'weekday 1')",  # its Monday
    "month": "strftime('%Y-%m', started_at, 'unixepoch', 'localtime')",
}
GROUPS = {  # what `--by` offers, each with the SQL that names a call's group
    **_PERIODS,
    **{name: f"(SELECT {name} FROM sessions WHERE id = calls.session)" for name in ("project", "branch", "user")},
    "harness": "harness",
    "model": "model",
    "label": "label",
}
_TOTALS = """
    count(*) AS calls, count(DISTINCT session) AS sessions, sum(input_tokens) AS input_tokens,
    sum(cache_read_tokens) AS cache_read_tokens, sum(output_tokens) AS output_tokens,
    sum(iif(cache_read_tokens IS NULL, 0, input_tokens)) AS cacheable, sum(cost_usd) AS cost_usd,
    sum(cost_usd IS NULL AND input_tokens IS NOT NULL) AS unpriced_calls,
    sum(usage_source IS 'estimated') AS estimated_calls, count(truncated) AS truncations,
    count(cache_break) AS cache_breaks, sum(json_extract(cache_break, '$.cost_usd')) AS cache_break_usd
"""


class GroupTotals(TypedDict):
    name: str | None
    calls: int
    sessions: int
    input_tokens: int | None
    cache_read_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    unpriced_calls: int
    estimated_calls: int
    truncations: int
    cache_breaks: int
    cache_break_usd: float | None
    cache_hit_rate: float | None


class Rollup(TypedDict):
    by: str
    groups: list[GroupTotals]
    total: GroupTotals | None


def rollup(db: Database, by: str, filter_: Filter = EVERY_CALL) -> Rollup:
    """Periods are local and in order; other groups come dearest first."""
    order = "1" if by in _PERIODS else "cost_usd DESC, input_tokens DESC"
    where, values = filter_.clause()
    sql = f"SELECT {GROUPS[by]} AS name, {_TOTALS} FROM calls WHERE {where} GROUP BY 1 ORDER BY {order}"
    groups = rows(db, sql, *values)
    if not groups:
        return {"by": by, "groups": [], "total": None}
    total = dict.fromkeys(groups[0])
    for key in total.keys() - {"name"}:
        known = [group[key] for group in groups if group[key] is not None]
        total[key] = sum(known) if known else None
    # A session can span groups.
    total["sessions"] = scalar(db, f"SELECT count(DISTINCT session) FROM calls WHERE {where}", *values)
    for group in (*groups, total):
        group["cache_hit_rate"] = units.share(group["cache_read_tokens"], group.pop("cacheable"))
    return cast(Rollup, {"by": by, "groups": groups, "total": total})
