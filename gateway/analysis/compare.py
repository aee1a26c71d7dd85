"""Sessions side by side: each group's figures, and each later group against the first."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import fsum
from typing import NamedTuple, TypedDict

from gateway.analysis import bill, outcomes
from gateway.analysis.cost_split import CostSplit, MeanSession, preambles, shape, split_ratio
from gateway.analysis.growth import compactions, context_size, growth
from gateway.analysis.outcomes import ArmOutcomes, PairedOutcomes, Trial
from gateway.analysis.statistics import ratio_interval
from gateway.base import units
from gateway.base.errors import UserError
from gateway.store import queries
from gateway.store.library import Database
from gateway.store.rows import CallRecord


class ComparedGroup(TypedDict):
    """Figures are per session."""

    name: str
    sessions: list[str]
    models: list[str]
    calls: float | None
    steps: float | None
    preamble_tokens: float | None
    growth_tokens: float | None
    peak_context_tokens: float | None
    compactions: float | None
    input_tokens: float | None
    output_tokens: float | None
    cache_hit_rate: float | None
    cache_breaks: float | None
    truncations: float | None
    cost: float | None
    unpriced_calls: int
    estimated_calls: int
    outcomes: ArmOutcomes | None


class GroupContrast(TypedDict):
    base: str
    other: str
    split: CostSplit | None
    paired_tasks: int | None  # the shared tasks that `split` is the mean of; null where it is the mean session
    ratio_interval: list[float] | None  # 95%, over those tasks
    outcomes: PairedOutcomes | None


class Comparison(TypedDict):
    currency: str
    groups: list[ComparedGroup]
    contrasts: list[GroupContrast]
    notes: list[str]


class _Selection(NamedTuple):
    """What one of the compared names means."""

    name: str
    session_ids: list[str]
    sessions: dict[str, list[CallRecord]]  # the billed calls of those sessions that have any
    trials: list[Trial]
    doubts: list[str]  # why the trials' cost is unknown
    runs: dict[str, list[list[str]]]  # by task, each run's sessions


def _group(selection: _Selection, currency: str) -> ComparedGroup:
    sessions = selection.sessions
    count = len(sessions)
    calls = [call for session in sessions.values() for call in session]
    mains = [[call for call in session if call["kind"] == "main"] for session in sessions.values()]
    inputs = [[context_size(call) for call in main] for main in mains]
    costs = [bill.amount(call, currency) for call in calls]
    cost = units.share(fsum(filter(None, costs)), count) if _is_mostly_priced(calls, currency) else None
    spent = None if selection.doubts or cost is None else cost * count
    return {
        "name": selection.name,
        "sessions": list(sessions),
        "models": sorted({call["model"] for call in calls if call["model"]}),
        "calls": units.share(len(calls), count),
        "steps": units.share(sum(map(len, mains)), count),
        "preamble_tokens": bill.known_median(preambles(main[:1])[0] for main in mains if main),
        "growth_tokens": bill.known_median(map(growth, inputs)),
        "peak_context_tokens": bill.known_median(max(sizes, default=None) for sizes in inputs),
        "compactions": units.share(sum(len(compactions(sizes)) for sizes in inputs), count),
        "input_tokens": units.share(sum(call["input_tokens"] or 0 for call in calls), count),
        "output_tokens": units.share(sum(call["output_tokens"] or 0 for call in calls), count),
        "cache_hit_rate": bill.cache_hit_rate(calls),
        "cache_breaks": units.share(sum(bool(call["cache_break"]) for call in calls), count),
        "truncations": units.share(sum(call["truncated"] for call in calls), count),
        "cost": cost,
        "unpriced_calls": costs.count(None),
        "estimated_calls": sum(call["usage_source"] == "estimated" for call in calls),
        "outcomes": outcomes.summary(selection.trials, spent) if selection.trials else None,
    }


def _is_mostly_priced(calls: list[CallRecord], currency: str) -> bool:
    unpriced = [call for call in calls if bill.amount(call, currency) is None]
    return not unpriced or 2 * sum(map(bill.tokens, unpriced)) < sum(map(bill.tokens, calls))


def _billed_sessions(db: Database, ids: list[str]) -> dict[str, list[CallRecord]]:
    """A session in which every call was refused is left out, since it would pull the means down."""
    by_session = defaultdict(list)
    for call in filter(bill.tokens, queries.calls(db, ids)):
        by_session[call["session"]].append(call)
    return {id_: by_session[id_] for id_ in ids if id_ in by_session}


def _select(db: Database, name: str, trials: Sequence[Trial]) -> _Selection:
    if not trials:
        ids = queries.find_sessions(db, name)
        return _Selection(name, ids, _billed_sessions(db, ids), [], [], {})
    labels = queries.session_labels(db)
    own = [trial for trial in trials if trial.arm == name]
    if not own:
        known = {labels[id_] or id_ for id_ in queries.find_sessions(db, name)}
        own = [trial for trial in trials if trial.label in known]
    if not own:
        raise UserError(f"No outcome has the arm {name!r}, or the label of one of its sessions.")
    if len(arms := sorted({trial.arm for trial in own})) > 1:
        raise UserError(f"The outcomes of {name!r} are of several arms ({', '.join(arms[:5])}). Name an arm.")
    wanted = {trial.label or trial.arm for trial in own}
    ids = [id_ for id_, label in labels.items() if label in wanted or id_ in wanted]
    recorded = {*ids, *(labels[id_] for id_ in ids)}
    doubts = []
    if missing := {trial.label or trial.arm for trial in own if trial.passed is not None} - recorded:
        doubts.append(f"no session has the label {min(missing)!r}")
    if shared := recorded & {trial.label for trial in trials if trial.arm != own[0].arm}:
        doubts.append(f"another arm also has the label {min(map(str, shared))!r}")
    sessions = _billed_sessions(db, ids)
    return _Selection(name, ids, sessions, own, doubts, _runs(own, labels, sessions))


def _notes(selection: _Selection, unpriced: int, currency: str) -> list[str]:
    notes = [f"{doubt}, so the cost per solved task is unknown." for doubt in selection.doubts]
    if left_out := len(selection.session_ids) - len(selection.sessions):
        notes.append(f"left out {units.plural(left_out, 'session')} with no billed call.")
    if any("unseen_parts" in call for session in selection.sessions.values() for call in session):
        notes.append("transcripts hide the preamble, so it is estimated: the first call's input, less the task.")
    if unpriced:
        notes.append(f"no price in {currency} for {units.plural(unpriced, 'call')}, which its cost leaves out.")
    return [f"{selection.name}: {note}" for note in notes]


def _contrast(base: _Selection, other: _Selection, currency: str | None, notes: list[str]) -> GroupContrast:
    """Adds to `notes` what the reader must know of the ratio."""
    judged = outcomes.contrast(base.trials, other.trials) if base.trials else None
    contrast = GroupContrast(
        base=base.name, other=other.name, split=None, paired_tasks=None, ratio_interval=None, outcomes=judged
    )
    if not base.sessions or not other.sessions:
        return contrast
    pair = f"{other.name} against {base.name}"
    tasks = [{trial.task for trial in arm.trials} for arm in (base, other)]
    if shared := sorted(base.runs.keys() & other.runs.keys()):
        old, new = (_mean_task(arm, shared, currency) for arm in (base, other))
        contrast["paired_tasks"] = len(shared)
        costs = [(_task_cost(base, task, currency), _task_cost(other, task, currency)) for task in shared]
        if interval := ratio_interval(costs):
            contrast["ratio_interval"] = list(interval)
        if left_out := len(tasks[0] | tasks[1]) - len(shared):
            notes.append(
                f"{pair}: the ratio leaves out {units.plural(left_out, 'task')} with no usable cost in both arms. "
                "Each arm's own figures cover all that it ran."
            )
    elif tasks[0] == tasks[1]:
        old, new = (shape(list(arm.sessions.values()), currency) for arm in (base, other))
    else:
        notes.append(f"{pair}: no ratio, since the arms ran different tasks and none has its own cost in both.")
        return contrast
    contrast["split"] = split_ratio(old, new, currency or "tokens")
    return contrast


def _mean_task(arm: _Selection, tasks: list[str], currency: str | None) -> MeanSession:
    """Each task weighs the same, however often it was run."""
    sessions = []
    weights = []
    for task in tasks:
        for run in arm.runs[task]:
            sessions += [arm.sessions[id_] for id_ in run]
            weights += [1 / len(tasks) / len(arm.runs[task])] * len(run)
    return shape(sessions, currency, weights)


def _task_cost(arm: _Selection, task: str, currency: str | None) -> float:
    """The mean of its runs; in tokens where there is no currency."""
    calls = [call for run in arm.runs[task] for id_ in run for call in arm.sessions[id_]]
    amounts = [bill.amount(call, currency) if currency else bill.tokens(call) for call in calls]
    return fsum(filter(None, amounts)) / len(arm.runs[task])


def _runs(trials: list[Trial], labels: Mapping[str, str | None], billed: Iterable[str]) -> dict[str, list[list[str]]]:
    """By task, the sessions of each usable run. A label that spans tasks gives no task's cost."""
    sessions = defaultdict(list)
    for id_ in billed:
        for name in {id_, labels[id_]}:
            sessions[name].append(id_)
    by_label = defaultdict(list)
    for trial in trials:
        by_label[trial.label or trial.arm].append(trial)
    runs: dict[str, list[list[str]]] = defaultdict(list)
    for label, sharing in by_label.items():
        ids = sessions[label]
        if ids and len({trial.task for trial in sharing}) == 1 and any(trial.passed is not None for trial in sharing):
            # Reruns under one label are taken to be a session each.
            runs[sharing[0].task] += [ids] if len(sharing) == 1 else [[id_] for id_ in ids]
    return dict(runs)


def compare(db: Database, names: Sequence[str], trials: Sequence[Trial] = ()) -> Comparison:
    """Each later group against the first. With trials, a name may be an arm, and no names means every arm."""
    names = names or list(dict.fromkeys(trial.arm for trial in trials))
    if len(names) < 2:
        raise UserError("Name at least two sessions, labels, harnesses or arms. `gateway sessions` lists sessions.")
    return side_by_side(db, names, trials)


def side_by_side(db: Database, names: Sequence[str], trials: Sequence[Trial]) -> Comparison:
    """Like `compare`, but a single name is enough."""
    chosen = [_select(db, name, trials) for name in names]
    currency = bill.currency_of([call for side in chosen for calls in side.sessions.values() for call in calls])
    groups = [_group(selection, currency) for selection in chosen]
    notes = []
    for selection, group in zip(chosen, groups, strict=True):
        notes += _notes(selection, group["unpriced_calls"], currency)
    contrasts = []
    for selection, group in zip(chosen[1:], groups[1:], strict=True):
        priced = groups[0]["cost"] is not None and group["cost"] is not None
        contrasts.append(_contrast(chosen[0], selection, currency if priced else None, notes))
    return {"currency": currency, "groups": groups, "contrasts": contrasts, "notes": notes}
