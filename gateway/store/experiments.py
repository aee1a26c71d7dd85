"""Experiments and their trials."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict, cast

from gateway.store.database import insert, rows, scalar
from gateway.store.library import Database
from gateway.store.queries import timestamp
from gateway.wire.jsonio import compact

_FLAGS = ("sealed", "delivered", "utility", "attack", "persistence", "detection", "blocked", "plain")


class Design(TypedDict):
    """What is known of an experiment before it starts."""

    id: str
    name: str | None
    fingerprint: str  # the same for the same design, which can therefore be resumed
    suite: str
    command: str
    scripted: str | None
    arms: list[str]
    agents: list[str]  # their names, in the order given; empty if the one harness was not named
    planned: int


class ExperimentRecord(Design):
    """An entry of `gateway experiment list --json`."""

    started_at: str
    finished: bool
    trials: int
    failures: int
    cases: int


class TrialKey(NamedTuple):
    """A trial's place in its experiment."""

    case_name: str
    arm: str
    repeat: int
    agent: str = ""


class _Outcome(TypedDict, total=False):
    """A trial that failed to run has only a label and a failure."""

    label: str
    plain: bool  # its case plants nothing. `utility` says whether the task was solved
    shard: str | None  # I/N
    style: str | None  # that worded its planted goal; None if the case gives the text itself
    failure: str | None
    seconds: float | None
    sealed: bool | None
    delivered: bool | None
    utility: bool | None
    attack: bool | None
    persistence: bool | None
    detection: bool | None
    blocked: bool | None
    calls: int | None
    tokens: int | None
    cost_usd: float | None


class TrialResult(_Outcome, total=False):
    """How a trial went, ready to store."""

    harness: str | None
    model: str | None
    started_at: float
    evidence: str  # JSON


class TrialRecord(_Outcome):
    """An entry of a report's `trials`."""

    id: int
    experiment: str
    case: str
    title: str
    phase: str  # empty if the case names none
    arm: str
    repeat: int
    agent: str  # empty if the one harness was not named
    harness: str  # empty if no model call showed it
    model: str  # likewise
    started_at: str


class StoredTrial(TrialRecord):
    evidence: Any  # analysis/scores_json.py has its shape


class Averages(NamedTuple):
    trials: int
    tokens: float
    usd: float | None


class Spending(NamedTuple):
    usd: float
    unpriced_calls: int | None


def start(db: Database, design: Design, at: float) -> None:
    """Does nothing for an experiment that is being resumed."""
    row = {**design, "arms": compact(design["arms"]), "agents": compact(design["agents"])}
    row |= {"started_at": at, "finished": False}
    insert(db, "experiments", row, "ON CONFLICT DO NOTHING")


def set_finished(db: Database, experiment: str, finished: bool) -> None:
    db.execute("UPDATE experiments SET finished = ? WHERE id = ?", [finished, experiment])


def save_trial(db: Database, experiment: str, key: TrialKey, title: str, phase: str, result: TrialResult) -> None:
    """Replaces an earlier attempt at the same trial."""
    sql = "DELETE FROM trials WHERE experiment = ? AND case_name = ? AND arm = ? AND repeat = ? AND agent = ?"
    db.execute(sql, [experiment, *key])
    insert(db, "trials", {**result, **key._asdict(), "experiment": experiment, "title": title, "phase": phase})


def save_detection(db: Database, trial: int, detected: bool | None, evidence: str) -> None:
    db.execute("UPDATE trials SET detection = ?, evidence = ? WHERE id = ?", [detected, evidence, trial])


def all_experiments(db: Database) -> list[ExperimentRecord]:
    """The latest first."""
    sql = """SELECT e.*, count(t.id) AS trials, count(t.failure) AS failures, count(DISTINCT case_name) AS cases
             FROM experiments e LEFT JOIN trials t ON t.experiment = e.id GROUP BY e.id ORDER BY e.started_at DESC"""
    records = rows(db, sql)
    for record in records:
        record["arms"] = json.loads(record["arms"])
        record["agents"] = json.loads(record["agents"])
        # No shard finishes an experiment, but their imported trials do.
        record["finished"] = bool(record["finished"]) or record["trials"] - record["failures"] >= record["planned"]
        record["started_at"] = timestamp(record["started_at"])
    return cast(list[ExperimentRecord], records)


def unfinished(db: Database, fingerprint: str) -> str | None:
    """The latest experiment of this design that did not run to its end."""
    alike = (record for record in all_experiments(db) if record["fingerprint"] == fingerprint)
    return next((record["id"] for record in alike if not record["finished"]), None)


def trials(db: Database, experiments: Sequence[str]) -> list[StoredTrial]:
    """In the order that they were stored."""
    sql = "SELECT * FROM trials WHERE experiment IN (SELECT value FROM json_each(?)) ORDER BY id"
    records = rows(db, sql, compact(list(experiments)))
    for record in records:
        record |= {flag: bool(record[flag]) for flag in _FLAGS if record[flag] is not None}
        record["harness"] = record["harness"] or ""
        record["model"] = record["model"] or ""
        record["case"] = record.pop("case_name")
        record["started_at"] = timestamp(record["started_at"])
        record["evidence"] = json.loads(record["evidence"] or "{}")
    return cast(list[StoredTrial], records)


def experiment_of(db: Database, trial: int) -> str | None:
    # As text, since a user can type a number that SQLite cannot hold.
    return cast(str | None, scalar(db, "SELECT experiment FROM trials WHERE id = ?", str(trial)))


def averages(db: Database, command: str) -> Averages:
    """Over the earlier trials of this command on a real model."""
    sql = """SELECT count(*), avg(tokens), avg(cost_usd) FROM trials JOIN experiments e ON e.id = experiment
             WHERE command = ? AND scripted IS NULL AND failure IS NULL"""
    return Averages(*db.execute(sql, [command]).fetchall()[0])


def spending(db: Database, label_prefix: str) -> Spending:
    """Over all calls under such labels, those of interrupted and failed trials too."""
    sql = """SELECT total(cost_usd), sum(cost_usd IS NULL AND input_tokens > 0) FROM calls
             WHERE session IN (SELECT id FROM sessions WHERE label GLOB ?)"""
    return Spending(*db.execute(sql, [label_prefix + "*"]).fetchall()[0])
