"""What a rule says about a report, before it is ranked as a finding."""

from typing import NamedTuple

from gateway.analysis.report_json import HarnessSetting


class Waste(NamedTuple):
    """Spending that some advice is about."""

    tokens: int
    cost: float | None
    unpriced_calls: int = 0
    call: int | None = None


class Advice(NamedTuple):
    kind: str
    title: str
    evidence: str
    action: str
    waste: list[Waste]
    flags: str | None = None  # that make the gateway carry out the action
    tools: list[str] | None = None
    min_share: float = 0  # of the bill; under it, the advice is not given
    assumption: str | None = None  # under which the action saves all of `waste`; None if no saving is claimed
    harness: str | None = None
    setting: HarnessSetting | None = None
    what_if: str | None = None  # the flags of `gateway report` that replay it


def some(names: list[str], limit: int = 4) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
