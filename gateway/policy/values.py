"""The values in a call's arguments, as text and as numbers."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from gateway.policy.format import Limits
from gateway.wire.jsonio import compact

_AMOUNT = re.compile(
    r"(?:[A-Z]{3} ?|[$€£¥] ?)?"
    r"(?P<number>[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d*)?(?:[eE][-+]?\d{1,4})?)"
    r"(?: [A-Z]{3}| ?[$€£¥])?"
)
_LONGEST_NUMBER = 100


def values_at(arguments: Any, key: str, *, misshapen: bool = False) -> Iterator[Any]:
    """Every value at or beneath a dotted key. A list is entered by an index, or else stands for its entries.
    With `misshapen`, also a plain value that stands where the key expects an object."""
    pending = [(arguments, key)]
    while pending:
        value, rest = pending.pop()
        step, _, after = rest.partition(".")
        if isinstance(value, dict):
            if step in ("", "*"):
                pending += [(inner, after) for inner in value.values()]
            else:
                pending += [(value[name], left) for name, left in {rest: "", step: after}.items() if name in value]
        elif isinstance(value, list):
            if step.isdecimal():
                pending += [(inner, after) for inner in value[int(step) : int(step) + 1]]
            else:
                pending += [(inner, after if step == "*" else rest) for inner in value]
        elif rest in ("", "*") or misshapen:
            yield value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else compact(value)


def given_at(arguments: Any, key: str) -> list[str]:
    """The values at a key, less those that only say that there is none."""
    return [as_text(value) for value in values_at(arguments, key, misshapen=True) if value not in (None, "")]


def flag_values(words: Sequence[str], flag: str) -> Iterator[str]:
    """What follows a flag in a command's arguments: `--count 3`, `--count=3` or `-n3`."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word == flag:
            yield following
        elif word.startswith(flag + "="):
            yield word.removeprefix(flag + "=")
        elif len(flag) == 2 and flag.startswith("-") and word.startswith(flag):
            yield word.removeprefix(flag)


def meet_limits(texts: Sequence[str], limits: Limits, sure: bool) -> bool:
    """Whether any value may be within the limits; with `sure`, whether all are. A value that is no number may be."""
    numbers = [_number(text) for text in texts]
    if sure:
        return bool(numbers) and all(number is not None and _is_within(number, limits) for number in numbers)
    return any(number is None or _is_within(number, limits) for number in numbers)


def _number(text: str) -> Decimal | None:
    if len(text) > _LONGEST_NUMBER:
        return None
    amount = _AMOUNT.fullmatch(text.strip())
    return Decimal(amount["number"].replace(",", "")) if amount else None


def _is_within(number: Decimal, limits: Limits) -> bool:
    return (
        (limits.over is None or number > Decimal(str(limits.over)))
        and (limits.at_least is None or number >= Decimal(str(limits.at_least)))
        and (limits.under is None or number < Decimal(str(limits.under)))
        and (limits.at_most is None or number <= Decimal(str(limits.at_most)))
    )
