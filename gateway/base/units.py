"""Figures and addresses as people read them, and times as people type them. Unknown is never shown as zero."""

import re
import time
from datetime import date, datetime, timedelta
from typing import TypedDict

from gateway.base.errors import UserError

UNKNOWN = "?"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def tokens(count: float | None) -> str:
    return UNKNOWN if count is None else f"{count:z,.0f}"


def short(count: float | None) -> str:
    if count is None or abs(count) < 10_000:
        return tokens(count)
    return f"{count / 1e3:.1f}k" if abs(count) < 999_950 else f"{count / 1e6:.2f}M"


def money(amount: float | None, currency: str | None = "USD", whole: float | None = None) -> str:
    """As a part of a `whole` that is shown in cents, so is any amount of a cent or more."""
    if amount is None:
        return UNKNOWN
    least_in_cents = 0.01 if whole and whole >= 1 else 1
    figure = f"{abs(amount):,.2f}" if abs(amount) >= least_in_cents or amount == 0 else f"{abs(amount):.4f}"
    sign = "-" if round(amount, 4) < 0 else ""
    return f"{sign}${figure}" if currency in ("USD", None) else f"{sign}{figure} {currency}"


def round_money(amount: float, currency: str | None = "USD") -> str:
    """For an axis: no more digits than the amount has."""
    figure = f"{amount:,.8f}".rstrip("0").rstrip(".")
    if len(figure.partition(".")[2]) == 1:
        figure += "0"
    return f"${figure}" if currency in ("USD", None) else figure


class Doubts(TypedDict):
    """The calls that keep a total from being exact."""

    unpriced_calls: int
    estimated_calls: int


def total_cost(amount: float | None, currency: str | None, doubts: Doubts, whole: float | None = None) -> str:
    """A total that lacks some calls' prices, or rests on an estimate, says so."""
    if doubts["unpriced_calls"]:
        return f"{money(amount, currency, whole)}+?" if amount else UNKNOWN
    if doubts["estimated_calls"] and amount is not None:
        return f"~{money(amount, currency, whole)}"
    return money(amount, currency, whole)


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:z.0%}"


def points(difference: float, digits: int = 0) -> str:
    """A difference between two shares, in percentage points."""
    return signed(f"{difference * 100:z.{digits}f}")


def signed(figure: str) -> str:
    """A change has a sign, unless it reads as zero."""
    if figure.startswith("-") or not re.search("[1-9]", figure):
        return figure
    return f"+{figure}"


def share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def size(count: float) -> str:
    for unit in ("B", "KB", "MB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def local_time(stamp: str, pattern: str = "%H:%M:%S") -> str:
    return datetime.fromisoformat(stamp).astimezone().strftime(pattern)


def dates(first: date, last: date) -> str:
    """A span of days, such as "Dec 24 to 30, 2026"."""
    end = f"{last:%b} {last.day}, {last.year}"
    if first == last:
        return end
    if first.year != last.year:
        return f"{first:%b} {first.day}, {first.year} to {end}"
    if first.month == last.month:
        return f"{first:%b} {first.day} to {last.day}, {last.year}"
    return f"{first:%b} {first.day} to {end}"


def duration(text: str) -> float | None:
    """The seconds in an age such as 30d, or None if it is no age."""
    age = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text.strip().lower())
    return float(age[1]) * _SECONDS[age[2]] if age else None


def moment(text: str) -> float:
    """A time in the past: an age such as 30d, or an ISO date or time, local unless it names a zone."""
    if (age := duration(text)) is not None:
        return time.time() - age
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise UserError(f"{text!r} is neither an age (90m, 12h, 30d, 2w) nor a date (2026-12-01).") from None


def end_of(text: str) -> float:
    """As `moment`, but a date with no time means the end of that day."""
    try:
        next_day = date.fromisoformat(text.strip()) + timedelta(days=1)
    except (ValueError, OverflowError):
        return moment(text)
    return moment(next_day.isoformat())


def span(seconds: float) -> str:
    """A wait, in its two largest units."""
    hours, minutes = divmod(max(1, round(seconds / 60)), 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours}h"
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m"


def authority(host: str, port: int) -> str:
    """As it stands in a URL."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
