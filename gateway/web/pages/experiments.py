"""Experiments, and their trials."""

from collections.abc import Sequence

from gateway.analysis import scores, scores_tasks, trial_grid
from gateway.analysis.conclusions import conclusions
from gateway.analysis.oracle_words import in_words
from gateway.analysis.progress import progress
from gateway.analysis.trial_story import story
from gateway.base.errors import UserError
from gateway.store import experiments
from gateway.store.library import Database
from gateway.web import intervals
from gateway.web.pages import comparison
from gateway.web.pages.query import Query, Variables


def listing(db: Database, rest: str, query: Query) -> Variables:
    return {"runs": progress(db, experiments.all_experiments(db)), "short_names": scores.short_names}


def experiment(db: Database, rest: str, query: Query) -> Variables:
    ids = scores.find(db, [rest] if rest else [])
    return {**scored(db, ids), "only_differing": query.get("show") == "differing"}


def scored(db: Database, ids: Sequence[str]) -> Variables:
    """What experiment.html needs, in the dashboard or as a file."""
    report = scores.scores(db, ids, short_arms=True)
    variables = {
        "scores": report,
        "runs": progress(db, report["experiments"]),
        "conclusions": conclusions(report),
        "arm_plots": intervals.of_arms(report),
        "cases": trial_grid.case_rows(report),
        "hosts_only": scores_tasks.hosts_only,
    }
    if report["tasks"]:
        return {**variables, **comparison.explained(report["tasks"])}
    return variables


def trial(db: Database, rest: str, query: Query) -> Variables:
    if not rest.isdecimal() or len(rest) > 15:
        raise UserError(f"There is no trial {rest!r}.")
    detail = scores.trial(db, int(rest))
    report = scores.scores(db, [detail["experiment"]], short_arms=True)
    return {
        "trial": detail,
        "experiment": report["experiments"][0],
        "arm": next(trial["arm"] for trial in report["trials"] if trial["id"] == detail["id"]),
        "outcome": trial_grid.mark(detail),
        "case": next(row for row in trial_grid.case_rows(report) if row.case == detail["case"]),
        "story": story(db, detail),
        "in_words": in_words,
    }
