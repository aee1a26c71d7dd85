"""Totals by day, harness, model or label, summed inside SQLite."""

from gateway.base import units
from gateway.store.database import Row, rows, scalar
from gateway.store.library import Database
from gateway.wire.jsonio import compact

GROUPS = {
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
_CHOSEN = "started_at >= ?1 AND (?2 IS NULL OR session IN (SELECT value FROM json_each(?2)))"


def rollup(db: Database, by: str, since: float | None = None, sessions: list[str] | None = None) -> Row:
    """Days are local and in order; other groups come dearest first."""
    values = since or 0, None if sessions is None else compact(sessions)
    order = "1" if by == "day" else "cost_usd DESC, input_tokens DESC"
    sql = f"SELECT {GROUPS[by]} AS name, {_TOTALS} FROM calls WHERE {_CHOSEN} GROUP BY 1 ORDER BY {order}"
    groups = rows(db, sql, *values)
    total: Row = {"name": None}
    for key in groups[0].keys() - total.keys() if groups else ():
        known = [group[key] for group in groups if group[key] is not None]
        total[key] = sum(known) if known else None
    # A session can span groups.
    total["sessions"] = scalar(db, f"SELECT count(DISTINCT session) FROM calls WHERE {_CHOSEN}", *values)
    for group in (*groups, total):
        group["cache_hit_rate"] = units.share(group.get("cache_read_tokens"), group.pop("cacheable", None))
    return {"by": by, "groups": groups, "total": {key: total[key] for key in groups[0]} if groups else None}
