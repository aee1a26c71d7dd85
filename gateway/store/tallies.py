"""A period's calls in one pass: those that are alike are summed inside SQLite, so that few rows are left to add up."""

from typing import NamedTuple, cast

from gateway.meter.parts import PARTS, PREAMBLE
from gateway.store.database import rows, scalar
from gateway.store.filters import Filter
from gateway.store.library import Database
from gateway.store.rows import Billed
from gateway.wire.jsonio import compact, loads

_SUMMED = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_long_tokens", "output_tokens")
_PREAMBLE = " + ".join(f"coalesce(part_{part}, 0)" for part in ("unseen", *PREAMBLE))
_ALIKE = "session, day, model, harness, rates, currency, price_source, cost_usd IS NULL, passes IS NULL, is_warm"
_TALLY = f"""
    session, date(started_at, 'unixepoch', 'localtime') AS day, model, harness, rates, currency, price_source, passes,
    cache_read_tokens >= {_PREAMBLE} AS is_warm,
    count(*) AS calls, count(input_tokens) AS metered_calls, sum(cost_usd) AS cost_usd, sum(cost) AS cost,
    max(started_at) AS last_at, sum(usage_source IS 'estimated') AS estimated_calls,
    count(cache_break) AS cache_breaks, count(truncated) AS truncations,
    sum(outcome = 'error') AS errors, sum(outcome = 'blocked') AS refused_calls,
    {", ".join(f"sum({column}) AS {column}" for column in _SUMMED)},
    json_array({", ".join(f"coalesce(sum(part_{part}), 0)" for part in PARTS)}) AS parts,
    group_concat(held_parts) AS held_parts
"""


class Tally(Billed):
    """Calls of one session, day, model and price, as if they were one."""

    session: str
    day: str  # local
    model: str | None
    harness: str | None
    is_warm: int | None  # they read their preamble from the cache, so it cost them little
    calls: int
    metered_calls: int
    estimated_calls: int
    last_at: float
    cache_breaks: int
    truncations: int
    errors: int
    refused_calls: int  # by a budget or an addon


class SessionFacts(NamedTuple):
    id: str
    title: str | None
    label: str | None
    project: str | None
    branch: str | None
    harness: str | None


class Choices(NamedTuple):
    """What there is to filter by."""

    project: list[str]
    model: list[str]
    harness: list[str]


def tallies(db: Database, filter_: Filter) -> list[Tally]:
    where, values = filter_.clause()
    summed = rows(db, f"SELECT {_TALLY} FROM calls WHERE {where} GROUP BY {_ALIKE}", *values)
    for row in summed:
        row["rates"] = row["rates"] and loads(row["rates"])
        row["passes"] = row["passes"] and loads(row["passes"])
        row["parts"] = dict(zip(PARTS, loads(row["parts"]), strict=True))
        if row["held_parts"]:
            held = loads(f"[{row['held_parts']}]")
            row["held_parts"] = {part: sum(call.get(part, 0) for call in held) for part in PARTS}
    return cast(list[Tally], summed)


def facts(db: Database, sessions: list[str]) -> dict[str, SessionFacts]:
    sql = f"SELECT {', '.join(SessionFacts._fields)} FROM sessions WHERE id IN (SELECT value FROM json_each(?))"
    return {row[0]: SessionFacts(*row) for row in db.execute(sql, [compact(sessions)])}


def last_call_at(db: Database) -> float | None:
    return cast(float | None, scalar(db, "SELECT max(started_at) FROM calls"))


def choices(db: Database) -> Choices:
    """The models are those of each thread's last call, which are found without reading every call."""

    def names(column: str, source: str) -> list[str]:
        sql = f"SELECT DISTINCT {column} FROM {source} WHERE {column} != '' ORDER BY 1 COLLATE NOCASE"
        return [name for (name,) in db.execute(sql)]

    models = names("model", "threads JOIN calls ON calls.id = last_call")
    return Choices(names("project", "sessions"), models, names("harness", "sessions"))
