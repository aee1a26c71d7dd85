"""Choosing calls by period, model and whose they are. Every listing narrows itself with the same `Filter`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from gateway.store.library import Database


class Clause(NamedTuple):
    sql: str
    values: list[object]


@dataclass(frozen=True, slots=True, kw_only=True)
class Filter:
    """A call matches when all that is stated holds.

    Names are globs, and ASCII letters match in either case. The empty name matches calls that have none.
    """

    since: float | None = None
    until: float | None = None  # calls that began before this
    model: str | None = None  # as it was asked for, or as it was served
    project: str | None = None  # its name or its path
    branch: str | None = None
    user: str | None = None
    harness: str | None = None

    def __bool__(self) -> bool:
        return self != Filter()

    def at_any_time(self) -> "Filter":
        return replace(self, since=None, until=None)

    def covers(self, moment: float) -> bool:
        return moment >= (self.since or 0) and (self.until is None or moment < self.until)

    def clause(self, first: int = 1) -> Clause:
        """A condition on the table `calls`. Its parameters are numbered from `first`."""
        conditions = {
            "calls.started_at >= {0}": self.since,
            "calls.started_at < {0}": self.until,
            _named("calls.model", "calls.served_model"): self.model,
            _of_session(_named("project", "project_path")): self.project,
            _of_session(_named("branch")): self.branch,
            _of_session(_named("user")): self.user,
            _named("calls.harness"): self.harness,
        }
        stated = {sql: value for sql, value in conditions.items() if value is not None}
        numbered = [sql.format(f"?{number}") for number, sql in enumerate(stated, first)]
        return Clause(" AND ".join(numbered) or "1", list(stated.values()))


EVERY_CALL = Filter()


def matching_sessions(db: Database, filter_: Filter, among: list[str] | None = None) -> list[str] | None:
    """The sessions that have a matching call, least recently active first. None, as in `among`, means all."""
    if not filter_:
        return among
    where, values = filter_.clause()
    sql = f"""SELECT id FROM sessions s WHERE EXISTS (SELECT 1 FROM calls WHERE session = s.id AND {where})
              ORDER BY last_at"""
    matches = [id_ for (id_,) in db.execute(sql, values)]
    if among is None:
        return matches
    allowed = set(among)
    return [id_ for id_ in matches if id_ in allowed]


def _named(*columns: str) -> str:
    """A name such as `opus[1m]` is no glob for itself, so it is compared as it stands too."""
    tests = [f"lower({column}) = lower({{0}}) OR lower({column}) GLOB lower({{0}})" for column in columns]
    tests.append(f"({{0}} = '' AND {columns[0]} IS NULL)")
    return f"({' OR '.join(tests)})"


def _of_session(condition: str) -> str:
    return f"calls.session IN (SELECT id FROM sessions WHERE {condition})"
