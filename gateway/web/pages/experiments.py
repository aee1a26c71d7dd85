"""Experiments, and their trials."""

from gateway.analysis import scores
from gateway.base.errors import UserError
from gateway.store import experiments
from gateway.store.library import Database
from gateway.web.pages.query import Query, Variables


def listing(db: Database, rest: str, query: Query) -> Variables:
    return {"experiments": experiments.all_experiments(db)}


def experiment(db: Database, rest: str, query: Query) -> Variables:
    return {"scores": scores.scores(db, scores.find(db, [rest] if rest else []))}


def trial(db: Database, rest: str, query: Query) -> Variables:
    if not rest.isdecimal() or len(rest) > 15:
        raise UserError(f"There is no trial {rest!r}.")
    return {"trial": scores.trial(db, int(rest))}
