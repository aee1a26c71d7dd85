"""The findings across a period's sessions."""

from typing import NamedTuple

from gateway.analysis.report import session_report
from gateway.analysis.report_json import BillFinding
from gateway.store import queries
from gateway.store.filters import Filter, matching_sessions
from gateway.store.library import Database


class PeriodFindings(NamedTuple):
    findings: list[BillFinding]
    currency: str
    by_cost: bool
    sessions: int  # that were replayed, each of them whole
    left_out: int  # earlier sessions, beyond the limit


def latest_sessions(db: Database, filter_: Filter, most_calls: float) -> tuple[list[str], int]:
    """The latest matching sessions that fit in so many calls, and how many do not."""
    matches = matching_sessions(db, filter_)
    sizes = queries.session_sizes(db, matches)
    chosen = []
    for session, calls in sizes:
        most_calls -= calls
        if most_calls < 0:
            break
        chosen.append(session)
    return chosen, len(sizes) - len(chosen)


def period_findings(db: Database, sessions: list[str], left_out: int = 0) -> PeriodFindings:
    report = session_report(db, sessions)
    by_cost = report["ranked_by"] == "cost"
    return PeriodFindings(report["findings"], report["currency"], by_cost, len(sessions), left_out)
