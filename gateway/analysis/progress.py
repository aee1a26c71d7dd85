"""How far an experiment has come, and whether it is still going."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gateway.store import heartbeat
from gateway.store.experiments import ExperimentRecord
from gateway.store.library import Database

type RunState = Literal["finished", "running", "incomplete", "partial", "abandoned"]


class RunProgress(NamedTuple):
    experiment: ExperimentRecord
    state: RunState  # incomplete: every trial was tried, and some failed to run. partial: it awaits shards
    share: float  # of the planned trials, those that were tried


def progress(db: Database, experiments: Sequence[ExperimentRecord]) -> list[RunProgress]:
    running = heartbeat.running(db)
    return [
        RunProgress(
            experiment, _state(experiment, running), min(1, experiment["trials"] / (experiment["planned"] or 1))
        )
        for experiment in experiments
    ]


def _state(experiment: ExperimentRecord, running: set[str]) -> RunState:
    if experiment["finished"]:
        return "finished"
    if experiment["id"] in running:
        return "running"
    if experiment["trials"] >= experiment["planned"]:
        return "incomplete"
    if experiment["fingerprint"].startswith(experiment["id"]):  # only shards take their id from the design
        return "partial"
    return "abandoned"
