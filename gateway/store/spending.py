"""What calls have used, for budgets."""

from dataclasses import dataclass
from typing import NamedTuple

from gateway.store.library import Database
from gateway.store.rows import CallRow

_SPENT = """
    SELECT count(*), total(cost_usd), total(input_tokens) + total(output_tokens),
        max(iif(cost_usd IS NULL AND input_tokens > 0, coalesce(model, '?'), NULL))
    FROM calls WHERE outcome != 'blocked' AND input_tokens IS NOT 0 AND
"""


@dataclass(slots=True)
class Spent:
    calls: int
    usd: float
    tokens: float
    unpriced_model: str | None

    def add(self, other: "Spent") -> None:
        self.calls += other.calls
        self.usd += other.usd
        self.tokens += other.tokens
        self.unpriced_model = self.unpriced_model or other.unpriced_model


class UnstoredCall(NamedTuple):
    """What a budget needs to know of a call whose record could not be written."""

    session: str
    started_at: float
    spent: Spent


def of_row(row: CallRow) -> Spent:
    """What the queries below would count for this row."""
    if row["outcome"] == "blocked" or row["input_tokens"] == 0:
        return Spent(0, 0, 0, None)
    tokens = (row["input_tokens"] or 0) + (row["output_tokens"] or 0)
    unpriced_model = None
    if row["cost_usd"] is None and row["input_tokens"]:
        unpriced_model = row["model"] or "?"
    return Spent(1, row["cost_usd"] or 0, tokens, unpriced_model)


def in_session(db: Database, session: str) -> Spent:
    return Spent(*db.execute(_SPENT + "session = ?", [session]).fetchall()[0])


def between(db: Database, start: float, end: float) -> Spent:
    return Spent(*db.execute(_SPENT + "started_at >= ? AND started_at < ?", [start, end]).fetchall()[0])
