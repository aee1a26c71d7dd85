"""Sessions side by side, and what makes one group of them cost more than another."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import exp, fsum, log
from typing import NamedTuple, TypedDict

from gateway.analysis import bill, outcomes
from gateway.analysis.growth import compactions, context_size, growth
from gateway.analysis.outcomes import ArmOutcomes, PairedOutcomes, Trial
from gateway.analysis.statistics import ratio_interval, shapley
from gateway.base import units
from gateway.base.errors import UserError
from gateway.meter.parts import PREAMBLE
from gateway.store import queries
from gateway.store.library import Database
from gateway.store.rows import CallRecord

CAUSES = ("preamble", "steps", "growth", "cache", "output", "price")


class CausePart(TypedDict):
    amount: float
    factor: float | None
    base: float  # the cause's own figure in each mean session; for `price`, that of an input token
    other: float


class CostSplit(TypedDict):
    ratio: float | None
    difference: float
    parts: dict[str, CausePart]
    unit: str  # a currency, or "tokens"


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


@dataclass(frozen=True, slots=True)
class MeanSession:
    """A group's mean session, as the figures that multiply out to its cost."""

    steps: float  # billed calls
    carried: float  # 1 + 2 + ... + steps: each step carries what all steps so far have added
    preamble: float  # tokens a step
    growth: float  # the steady growth a step that would add up to the rest of the input
    output: float  # tokens a step
    cache: float = 1.0  # what input cost, over what it would have cost uncached
    input_price: float = 1.0  # a token, uncached
    output_price: float = 1.0

    def figures(self) -> tuple[float, ...]:
        """One for each of the causes."""
        return self.preamble, self.steps, self.growth, self.cache, self.output, self.input_price


def _cost(old: MeanSession, new: MeanSession, changed: frozenset[str]) -> float:
    preamble, steps, growth_, cache, output, price = (new if cause in changed else old for cause in CAUSES)
    read = steps.steps * preamble.preamble + steps.carried * growth_.growth
    return read * cache.cache * price.input_price + steps.steps * output.output * price.output_price


def split_ratio(old: MeanSession, new: MeanSession, unit: str = "USD") -> CostSplit:
    """Shapley shares: amounts that sum to the difference in cost, and factors that multiply to the ratio."""
    # A group with no output has no output price of its own, and the lack is no change in price.
    old = old if old.output else replace(old, output_price=new.output_price)
    new = new if new.output else replace(new, output_price=old.output_price)
    before = _cost(old, new, frozenset())
    after = _cost(old, new, frozenset(CAUSES))
    amounts = shapley(CAUSES, lambda changed: _cost(old, new, changed))
    try:
        logs = shapley(CAUSES, lambda changed: log(_cost(old, new, changed)))
    except ValueError:  # something is free, so there is no ratio to share out
        logs = {}
    parts = {}
    for cause, base, other in zip(CAUSES, old.figures(), new.figures(), strict=True):
        factor = exp(logs[cause]) if logs else None
        parts[cause] = CausePart(amount=amounts[cause], factor=factor, base=base, other=other)
    return {"ratio": units.share(after, before), "difference": after - before, "parts": parts, "unit": unit}


def _preambles(session: Sequence[CallRecord]) -> list[int | None]:
    """A transcript hides the preamble, so there it is the input of a thread's first call, less the conversation."""
    openings: dict[str, int] = {}
    sizes: list[int | None] = []
    for call in session:
        parts = call["parts"]
        if parts and "unseen_parts" in call:
            opening = openings.setdefault(call["thread"], sum(parts[part] for part in (*PREAMBLE, "unseen")))
            sizes.append(min(opening, call["input_tokens"] or 0))
        else:
            sizes.append(queries.full_preamble(call))
    return sizes


def shape(sessions: Sequence[Sequence[CallRecord]], currency: str | None, weights: Sequence[float] = ()) -> MeanSession:
    """With no currency, every token costs 1. `weights` are the sessions' shares of the mean, which are else equal."""
    weighted = list(zip(sessions, weights or [1 / len(sessions)] * len(sessions), strict=True))

    def mean(figure: Callable[[CallRecord], float | None]) -> float:
        return fsum(weight * (figure(call) or 0) for session, weight in weighted for call in session)

    steps = mean(lambda call: 1)
    carried = fsum(weight * len(session) * (len(session) + 1) / 2 for session, weight in weighted)
    read = mean(lambda call: call["input_tokens"])
    written = mean(lambda call: call["output_tokens"])
    preamble = fsum(weight * sum(filter(None, _preambles(session))) for session, weight in weighted)
    sizes = (steps, carried, preamble / (steps or 1), (read - preamble) / (carried or 1), written / (steps or 1))
    if currency is None:
        return MeanSession(*sizes)
    output = mean(lambda call: (bill.split_call(call, currency) or {}).get("output"))
    paid = mean(lambda call: bill.amount(call, currency)) - output
    # A charge that came without rates says nothing of what the cache saved.
    uncached = mean(lambda call: bill.uncached(call, currency) or bill.amount(call, currency)) - output
    if uncached <= 0:
        uncached = paid
    return MeanSession(*sizes, paid / uncached if uncached else 1.0, uncached / (read or 1), output / (written or 1))


def _group(selection: _Selection, currency: str) -> ComparedGroup:
    sessions = selection.sessions
    n = len(sessions)
    calls = [call for session in sessions.values() for call in session]
    mains = [[call for call in session if call["kind"] == "main"] for session in sessions.values()]
    inputs = [[context_size(call) for call in main] for main in mains]
    costs = [bill.amount(call, currency) for call in calls]
    cost = units.share(fsum(filter(None, costs)), n) if _is_mostly_priced(calls, currency) else None
    spent = None if selection.doubts or cost is None else cost * n
    return {
        "name": selection.name,
        "sessions": list(sessions),
        "models": sorted({call["model"] for call in calls if call["model"]}),
        "calls": units.share(len(calls), n),
        "steps": units.share(sum(map(len, mains)), n),
        "preamble_tokens": bill.known_median(_preambles(main[:1])[0] for main in mains if main),
        "growth_tokens": bill.known_median(map(growth, inputs)),
        "peak_context_tokens": bill.known_median(max(sizes, default=None) for sizes in inputs),
        "compactions": units.share(sum(len(compactions(sizes)) for sizes in inputs), n),
        "input_tokens": units.share(sum(call["input_tokens"] or 0 for call in calls), n),
        "output_tokens": units.share(sum(call["output_tokens"] or 0 for call in calls), n),
        "cache_hit_rate": bill.cache_hit_rate(calls),
        "cache_breaks": units.share(sum(bool(call["cache_break"]) for call in calls), n),
        "truncations": units.share(sum(call["truncated"] for call in calls), n),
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
    """Of one name or more."""
    chosen = [_select(db, name, trials) for name in names]
    currency = bill.currency_of([call for each in chosen for calls in each.sessions.values() for call in calls])
    groups = [_group(selection, currency) for selection in chosen]
    notes = []
    for selection, group in zip(chosen, groups, strict=True):
        notes += _notes(selection, group["unpriced_calls"], currency)
    contrasts = []
    for selection, group in zip(chosen[1:], groups[1:], strict=True):
        priced = groups[0]["cost"] is not None and group["cost"] is not None
        contrasts.append(_contrast(chosen[0], selection, currency if priced else None, notes))
    return {"currency": currency, "groups": groups, "contrasts": contrasts, "notes": notes}
