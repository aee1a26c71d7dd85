"""Sessions side by side, and what makes one group of them cost more than another."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import exp, fsum, log
from statistics import median
from typing import Any

from gateway.analysis import bill, outcomes
from gateway.analysis.growth import compactions, growth
from gateway.analysis.outcomes import Trial
from gateway.analysis.statistics import shapley
from gateway.base import units
from gateway.base.errors import UserError
from gateway.store import queries
from gateway.store.database import Row, rows
from gateway.store.library import Database

CAUSES = ("preamble", "steps", "growth", "cache", "output", "price")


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


def _cost(old: MeanSession, new: MeanSession, changed: frozenset[str]) -> float:
    preamble, steps, growth_, cache, output, price = (new if cause in changed else old for cause in CAUSES)
    read = steps.steps * preamble.preamble + steps.carried * growth_.growth
    return read * cache.cache * price.input_price + steps.steps * output.output * price.output_price


def split_ratio(old: MeanSession, new: MeanSession) -> Row:
    """Shapley shares: amounts that sum to the difference in cost, and factors that multiply to the ratio."""
    # A group with no output has no output price of its own, and the lack is no change in price.
    old = old if old.output else replace(old, output_price=new.output_price)
    new = new if new.output else replace(new, output_price=old.output_price)
    before, after = _cost(old, new, frozenset()), _cost(old, new, frozenset(CAUSES))
    amounts = shapley(CAUSES, lambda changed: _cost(old, new, changed))
    try:
        logs = shapley(CAUSES, lambda changed: log(_cost(old, new, changed)))
    except ValueError:  # something is free, so there is no ratio to share out
        logs = {}
    return {
        "ratio": units.share(after, before),
        "difference": after - before,
        "parts": {cause: {"amount": amounts[cause], "factor": exp(logs[cause]) if logs else None} for cause in CAUSES},
    }


def shape(sessions: Sequence[Sequence[Any]], currency: str | None) -> MeanSession:
    """With no currency, every token costs 1."""
    calls = [call for session in sessions for call in session]
    steps, carried = len(calls) or 1, sum(len(session) * (len(session) + 1) / 2 for session in sessions) or 1
    read, written = _total(calls, "input_tokens"), _total(calls, "output_tokens")
    preamble = sum(queries.full_preamble(call) or 0 for call in calls)
    n = len(sessions)
    sizes = (
        len(calls) / n,
        carried / n if calls else 0,
        preamble / steps,
        (read - preamble) / carried,
        written / steps,
    )
    if currency is None:
        return MeanSession(*sizes)
    output = fsum((bill.split_call(call, currency) or {}).get("output", 0) for call in calls)
    paid = fsum(bill.amount(call, currency) or 0 for call in calls) - output
    # A charge that came without rates says nothing of what the cache saved.
    uncached = fsum(bill.uncached(call, currency) or bill.amount(call, currency) or 0 for call in calls) - output
    if uncached <= 0:
        uncached = paid
    return MeanSession(*sizes, paid / uncached if uncached else 1.0, uncached / (read or 1), output / (written or 1))


def _total(calls: Iterable[Row], key: str) -> float:
    return fsum(call[key] or 0 for call in calls)


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def _billed(call: Any) -> bool:
    return bool(call["input_tokens"] or call["output_tokens"])


def _figures(sessions: dict[str, list[Any]], currency: str) -> Row:
    calls, n = [call for session in sessions.values() for call in session], len(sessions)
    mains = [[call for call in session if call["kind"] == "main"] for session in sessions.values()]
    inputs = [[call["context_tokens"] or call["input_tokens"] or 0 for call in main] for main in mains]
    costs = [cost for call in calls if (cost := bill.amount(call, currency)) is not None]
    unpriced = len(calls) - len(costs)
    cacheable = [call for call in calls if call["cache_read_tokens"] is not None]
    return {
        "sessions": list(sessions),
        "models": sorted({call["model"] for call in calls if call["model"]}),
        "calls": units.share(len(calls), n),
        "steps": units.share(sum(map(len, mains)), n),
        "preamble_tokens": _median(queries.full_preamble(main[0]) for main in mains if main),
        "growth_tokens": _median(map(growth, inputs)),
        "peak_context_tokens": _median(max(one, default=None) for one in inputs),
        "compactions": units.share(sum(len(compactions(one)) for one in inputs), n),
        "input_tokens": units.share(_total(calls, "input_tokens"), n),
        "output_tokens": units.share(_total(calls, "output_tokens"), n),
        "cache_hit_rate": units.share(_total(cacheable, "cache_read_tokens"), _total(cacheable, "input_tokens")),
        "cache_breaks": units.share(sum(bool(call["cache_break"]) for call in calls), n),
        "truncations": units.share(_total(calls, "truncated"), n),
        "cost": None if unpriced else units.share(fsum(costs), n),
        "unpriced_calls": unpriced,
        "estimated_calls": sum(call["usage_source"] == "estimated" for call in calls),
    }


def _select(db: Database, name: str, trials: Sequence[Trial]) -> tuple[list[str], list[Trial], list[str]]:
    """The sessions and trials that a name means, and why the trials' cost is unknown, if it is."""
    labels = {row["id"]: row["label"] for row in rows(db, "SELECT id, label FROM sessions ORDER BY last_at")}
    own = [trial for trial in trials if trial.arm == name]
    if not own:
        ids = queries.find_sessions(db, name)
        if not trials:
            return ids, [], []
        known = {labels[id_] or id_ for id_ in ids}
        if not (own := [trial for trial in trials if trial.label in known]):
            raise UserError(f"No outcome has the arm {name!r}, or the label of one of its sessions.")
        if len(arms := sorted({trial.arm for trial in own})) > 1:
            raise UserError(f"The outcomes of {name!r} are of several arms ({', '.join(arms[:5])}). Name an arm.")
    wanted = {trial.label or trial.arm for trial in own}
    ids = [id_ for id_, label in labels.items() if label in wanted or id_ in wanted]
    recorded, doubts = {*ids, *(labels[id_] for id_ in ids)}, []
    if missing := {trial.label or trial.arm for trial in own if trial.passed is not None} - recorded:
        doubts.append(f"no session has the label {min(missing)!r}")
    if shared := recorded & {trial.label for trial in trials if trial.arm != own[0].arm}:
        doubts.append(f"another arm also has the label {min(map(str, shared))!r}")
    return ids, own, doubts


def compare(db: Database, names: Sequence[str], trials: Sequence[Trial] = ()) -> Row:
    """Each later group against the first. With trials, a name may be an arm, and no names means every arm."""
    names = names or list(dict.fromkeys(trial.arm for trial in trials))
    if len(names) < 2:
        raise UserError("Name at least two sessions, labels, harnesses or arms. `gateway sessions` lists sessions.")
    chosen = [_select(db, name, trials) for name in names]
    by_session: dict[str, list[Any]] = defaultdict(list)
    for call in filter(_billed, queries.calls(db, [id_ for ids, _, _ in chosen for id_ in ids])):
        by_session[call["session"]].append(call)
    currency = bill.currency_of([call for session in by_session.values() for call in session])
    groups, sessions, notes = [], [], []
    for name, (ids, own, doubts) in zip(names, chosen, strict=True):
        # A session in which every call was refused would pull the means down.
        found = {id_: by_session[id_] for id_ in ids if id_ in by_session}
        group = {"name": name, **_figures(found, currency)}
        cost = None if doubts or group["cost"] is None else group["cost"] * len(found)
        groups.append(group | {"outcomes": outcomes.summary(own, cost) if own else None})
        sessions.append(list(found.values()))
        notes += [f"{name}: {doubt}, so the cost per solved task is unknown." for doubt in doubts]
        if len(found) < len(ids):
            notes.append(f"{name}: left out {units.plural(len(ids) - len(found), 'session')} with no billed call.")
        if group["unpriced_calls"]:
            notes.append(f"{name}: no price in {currency} for {units.plural(group['unpriced_calls'], 'call')}.")
    contrasts = []
    for index, group in enumerate(groups[1:], 1):
        split = None
        if sessions[0] and sessions[index]:
            basis = None if None in (groups[0]["cost"], group["cost"]) else currency
            split = split_ratio(shape(sessions[0], basis), shape(sessions[index], basis))
            split["unit"] = currency if basis else "tokens"
        judged = outcomes.contrast(chosen[0][1], chosen[index][1]) if trials else None
        contrasts.append({"base": names[0], "other": group["name"], "split": split, "outcomes": judged})
    return {"currency": currency, "groups": groups, "contrasts": contrasts, "notes": notes}
