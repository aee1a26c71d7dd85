"""`gateway report` on whole sessions, as opposed to its totals by group."""

from pathlib import Path
from typing import Any

from gateway.analysis.report import session_report
from gateway.analysis.whatif import WhatIf
from gateway.base.errors import UserError
from gateway.cli import output
from gateway.cli.report_view import print_report
from gateway.meter import pricelist
from gateway.store import queries
from gateway.store.filters import Filter, matching_sessions
from gateway.store.library import Database


def what_if_of(
    tools: tuple[str, ...],
    servers: tuple[str, ...],
    skills: tuple[str, ...],
    prices: Path | None,
    as_model: str | None,
    **fields: Any,
) -> WhatIf:
    """From the command's options. Those in `fields` have the names that `WhatIf` gives them."""
    return WhatIf(
        without_tools=tools,
        without_servers=servers,
        without_skills=skills,
        prices=pricelist.load(prices) if prices else None,
        model=as_model,
        **fields,
    )


def chosen(db: Database, session: str | None, filter_: Filter) -> list[str]:
    if not filter_:
        return queries.find_sessions(db, "last" if session is None else session)
    named = None if session is None else queries.find_sessions(db, session)
    matches = matching_sessions(db, filter_, named)
    if not matches:
        subject = "No session" if session is None else "No such session"
        raise UserError(f"{subject} has a call that matches. `gateway sessions` lists them.")
    return matches


def show(db: Database, ids: list[str], what_if: WhatIf, everything: bool, as_json: bool) -> None:
    report = session_report(db, ids, what_if)
    if as_json:
        output.print_json(report)
    else:
        print_report(output.console(), report, everything)


def write_period_page(db: Database, filter_: Filter, file: Path, bodies: bool) -> None:
    from gateway.web.pages.overview import period_report

    output.write_html(file, "overview.html", **period_report(db, filter_, bodies))


def write_page(db: Database, ids: list[str], file: Path, bodies: bool) -> None:
    from gateway.web.pages.session import exported  # only a page needs web/

    output.write_html(file, "session.html", **exported(db, ids, bodies))
