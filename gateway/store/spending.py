"""What the recorded calls have used, for budgets."""

from dataclasses import dataclass

from gateway.store.library import Database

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


def in_session(db: Database, session: str) -> Spent:
    return Spent(*db.execute(_SPENT + "session = ?", [session]).fetchall()[0])


def since(db: Database, moment: float) -> Spent:
    return Spent(*db.execute(_SPENT + "started_at >= ?", [moment]).fetchall()[0])
