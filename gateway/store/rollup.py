"""Totals by day, harness, model or label, summed inside SQLite."""

from typing import TypedDict, cast

from gateway.base import units
from gateway.store.database import rows, scalar
from gateway.store.library import Database

GROUPS = {  # what `--by` offers, each with the SQL that names a call's group
    "day": "date(started_at, 'unixepoch', 'localtime')",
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


def rollup(db: Database, by: str, since: float | None = None) -> Rollup:
    """Days are local and in order; other groups come dearest first."""
    order = "1" if by == "day" else "cost_usd DESC, input_tokens DESC"
    sql = f"SELECT {GROUPS[by]} AS name, {_TOTALS} FROM calls WHERE started_at >= ? GROUP BY 1 ORDER BY {order}"
    groups = rows(db, sql, since or 0)
    if not groups:
        return {"by": by, "groups": [], "total": None}
    total = dict.fromkeys(groups[0])
    for key in total.keys() - {"name"}:
        known = [group[key] for group in groups if group[key] is not None]
        total[key] = sum(known) if known else None
    # A session can span groups.
    total["sessions"] = scalar(db, "SELECT count(DISTINCT session) FROM calls WHERE started_at >= ?", since or 0)
    for group in (*groups, total):
        group["cache_hit_rate"] = units.share(group["cache_read_tokens"], group.pop("cacheable"))
    return cast(Rollup, {"by": by, "groups": groups, "total": total})
