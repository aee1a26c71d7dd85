"""Giving recorded calls a price that was not known when they were made."""

import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import cast

from gateway.store.database import scalar, waiting_at_most, writing
from gateway.store.library import Database
from gateway.store.rows import CallRow

_UNPRICED = "cost_usd IS NULL AND input_tokens IS NOT NULL"  # as in the index calls_unpriced
_PATIENCE_MS = 1000
_SET_PRICE = """
    UPDATE calls SET cost_usd = :cost_usd, cost = :cost, currency = :currency, price_source = :price_source,
        rates = :rates, cache_break = :cache_break
    WHERE id = :call
"""
_TRIAL_TOTALS = """
    SELECT label, sum(cost_usd) FROM calls
    WHERE input_tokens IS NOT NULL AND label IN (SELECT label FROM trials WHERE calls > 0)
    GROUP BY label HAVING count(*) = count(cost_usd)
"""


@dataclass(frozen=True, slots=True)
class NewPrice:
    call: int
    cost_usd: float | None
    cost: float
    currency: str
    price_source: str
    rates: str | None
    cache_break: str | None


@dataclass(frozen=True, slots=True)
class ModelUse:
    model: str | None
    served_model: str | None
    upstream: str | None
    url: str | None
    tier: str | None
    last_at: float
    calls: int
    unpriced_calls: int
    billed_calls: int


def last_unpriced(db: Database) -> int | None:
    return cast(int | None, scalar(db, f"SELECT max(id) FROM calls WHERE {_UNPRICED}"))


def examined_up_to(db: Database, prices_stamp: str) -> int:
    """The id up to which unpriced calls have been tried against these prices."""
    if scalar(db, "SELECT value FROM meta WHERE key = 'prices_stamp'") != prices_stamp:
        return 0
    return int(scalar(db, "SELECT value FROM meta WHERE key = 'prices_examined'") or 0)


def unpriced_calls(db: Database, after: int) -> Iterator[CallRow]:
    return cast(Iterator[CallRow], db.query(f"SELECT * FROM calls WHERE {_UNPRICED} AND id > ?", [after]))


def metered_calls(db: Database) -> Iterator[CallRow]:
    return cast(Iterator[CallRow], db.query("SELECT * FROM calls WHERE input_tokens IS NOT NULL"))


def save(db: Database, prices: list[NewPrice], prices_stamp: str, examined: int) -> None:
    """Waits only briefly for another writer, since a reader may be asking."""
    marks = [("prices_stamp", prices_stamp), ("prices_examined", examined)]
    with waiting_at_most(db, _PATIENCE_MS), writing(db):
        _set_prices(db, prices)
        db.conn.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", marks)


def _set_prices(db: Database, prices: Iterable[NewPrice]) -> None:
    if db.conn.executemany(_SET_PRICE, map(asdict, prices)).rowcount > 0:
        totals = dict(db.execute(_TRIAL_TOTALS).fetchall())
        trials = db.execute("SELECT id, label FROM trials WHERE calls > 0").fetchall()
        costs = [(totals[label], id_) for id_, label in trials if label in totals]
        db.conn.executemany("UPDATE trials SET cost_usd = ? WHERE id = ?", costs)


def priced_copy(db: Database, prices: list[NewPrice]) -> Database:
    """For a store that cannot be written: a temporary copy with the prices, which refuses writes too."""
    connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    db.conn.backup(connection)
    copy = Database(connection, execute_plugins=False)
    with writing(copy):
        _set_prices(copy, prices)
    copy.execute("PRAGMA query_only=ON")
    return copy


def models_used(db: Database) -> list[ModelUse]:
    """The url and tier are those of each model's latest call."""
    sql = """
        SELECT model, served_model, upstream, url, tier, max(started_at), count(*), sum(cost IS NULL),
            sum(price_source IS 'billed')
        FROM calls WHERE input_tokens > 0 GROUP BY coalesce(served_model, model), upstream ORDER BY count(*) DESC
    """
    return [ModelUse(*row) for row in db.execute(sql)]
