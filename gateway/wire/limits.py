"""How much of a subscription's windows is used, as providers state it beside a reply."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from gateway.wire.jsonio import Json, Object, obj, string

_ANTHROPIC = re.compile(r"(?P<stem>anthropic-ratelimit-unified-(?P<name>(?!grace-)[\w-]{1,60}))-utilization")
_CODEX = re.compile(r"(?P<stem>x-(?P<limit>codex[\w-]{0,60})-(?P<rank>primary|secondary))-used-percent")
_LENGTH = re.compile(r"(\d{1,3})([hd])(?![a-z])")
_UNITS = {"d": 86400, "h": 3600, "m": 60}
_LARGEST = 1e10  # as a time, the year 2286


class LimitReading(NamedTuple):
    provider: str
    name: str  # its length, such as 5h, and what it covers if that is not every model
    used: float  # 1 is all of it
    seconds: int | None
    resets_at: float | None


def in_headers(headers: Mapping[str, Json]) -> list[LimitReading]:
    values = {name.lower(): value for name, value in headers.items()}
    readings = []
    for name, value in values.items():
        if match := _ANTHROPIC.fullmatch(name):
            readings.append(_anthropic(match["name"], value, values.get(f"{match['stem']}-reset")))
        elif match := _CODEX.fullmatch(name):
            window = {
                "used_percent": value,
                "window_minutes": values.get(f"{match['stem']}-window-minutes"),
                "reset_at": values.get(f"{match['stem']}-reset-at"),
            }
            readings.append(_codex(match["limit"], match["rank"], window))
    return [reading for reading in readings if reading]


def in_event(event: Object) -> list[LimitReading]:
    """A WebSocket has no headers for each call. Codex's backend sends an event, or puts the headers in an error."""
    if event.get("type") == "error":
        return in_headers(obj(event.get("headers")))
    if event.get("type") != "codex.rate_limits":
        return []
    limit = string(event.get("metered_limit_name")) or string(event.get("limit_name")) or "codex"
    windows = obj(event.get("rate_limits"))
    readings = [_codex(limit, rank, obj(windows.get(rank))) for rank in ("primary", "secondary")]
    return [reading for reading in readings if reading]


def _anthropic(name: str, utilization: Json, reset: Json) -> LimitReading | None:
    used = _amount(utilization)
    if used is None:
        return None
    length = _LENGTH.match(name)
    seconds = int(length[1]) * _UNITS[length[2]] if length else None
    return LimitReading("anthropic", name, used, seconds, _amount(reset) or None)


def _codex(limit: str, rank: str, window: Object) -> LimitReading | None:
    """Named by its length, since `primary` is five hours on one plan and a week on another."""
    percent = _amount(window.get("used_percent"))
    seconds = int(_amount(window.get("window_minutes")) or 0) * 60
    resets_at = _amount(window.get("reset_at")) or None
    if percent is None or not (percent or seconds or resets_at):  # a window that the plan lacks is sent as zeros
        return None
    name = _length(seconds) if seconds else rank
    scope = re.sub(r"[^a-z0-9]+", "_", limit.lower()).removeprefix("codex").strip("_")[:60]
    if scope:
        name = f"{name}_{scope}"
    return LimitReading("chatgpt", name, percent / 100, seconds or None, resets_at)


def _length(seconds: int) -> str:
    return next(f"{seconds // size}{unit}" for unit, size in _UNITS.items() if seconds % size == 0)


def _amount(value: Json) -> float | None:
    try:
        number = float(str(value))
    except ValueError:
        return None
    return number if math.isfinite(number) and 0 <= number < _LARGEST else None
