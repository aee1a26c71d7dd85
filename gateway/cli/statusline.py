"""A status bar runs this after every message, so it imports next to nothing."""

import json
import os
import threading
import time
from contextlib import suppress
from dataclasses import asdict

import click

from gateway.base import paths, units
from gateway.base.errors import printable
from gateway.harnesses.status import stated_status
from gateway.store.status import SessionStatus, WindowUse, recorded_status

_STDIN_SECONDS = 0.05  # a status bar that states nothing may leave the pipe open
_STDIN_BYTES = 1 << 20


@click.command()
@click.option("--session", metavar="S", help="A whole id or a label. [default: the one on stdin, or else the latest]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(session: str | None, as_json: bool) -> None:
    """Print one line for a status bar: cost, context, cache and subscription windows.

    It reads the JSON that a harness gives its status command on stdin, if there is any. It always exits with 0.
    """
    now = time.time()
    try:
        status = _status(session, now)
    except Exception as error:  # a status bar has no room for more
        problem = printable(str(error))[:80]
        click.echo(json.dumps({"error": problem}) if as_json else f"gateway: {problem}")
        return
    click.echo(json.dumps(asdict(status)) if as_json else printable(_line(status, now)))


def _status(session: str | None, now: float) -> SessionStatus:
    home = paths.home()
    stated = stated_status(b"" if session else _stdin(), home)
    status = recorded_status(home, session or stated.session)
    _add_stated(status, stated.figures)
    status.windows = [window for window in status.windows if window.resets_at is None or window.resets_at > now]
    return status


def _stdin() -> bytes:
    if os.isatty(0):
        return b""
    received = bytearray()

    def read() -> None:
        with suppress(OSError):
            while len(received) < _STDIN_BYTES and (chunk := os.read(0, _STDIN_BYTES)):
                received.extend(chunk)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    reader.join(_STDIN_SECONDS)
    return bytes(received)


def _add_stated(status: SessionStatus, figures: dict[str, float]) -> None:
    """The harness knows its latest call first. The gateway's cost is kept where it is whole, as reports show it."""
    has_whole_cost = status.relayed and not status.unpriced_calls
    if "cost_usd" in figures and not has_whole_cost:
        status.cost_usd = figures["cost_usd"]
        status.unpriced_calls = 0
        status.estimated_calls = 0
    status.context_size = int(figures.get("context_size", 0)) or None
    if context := sum(figures.get(f"{part}_tokens", 0) for part in ("fresh", "cache_read", "cache_write")):
        status.context_tokens = int(context)
        status.cache_hit_rate = units.share(figures.get("cache_read_tokens"), context)
    names = [key.removeprefix("percent_") for key in figures if key.startswith("percent_")]
    windows = [WindowUse(name, figures[f"percent_{name}"] / 100, figures.get(f"reset_{name}")) for name in names]
    status.windows = windows or status.windows


def _line(status: SessionStatus, now: float) -> str:
    parts = []
    if status.unpriced_calls and not status.cost_usd:
        parts.append("cost ?")
    elif status.cost_usd is not None:
        doubts = units.Doubts(unpriced_calls=status.unpriced_calls, estimated_calls=status.estimated_calls)
        parts.append(units.total_cost(status.cost_usd, "USD", doubts))
    if status.context_tokens is not None:
        filled = units.share(status.context_tokens, status.context_size)
        parts.append(f"context {units.short(status.context_tokens)}" + (f" ({filled:.0%})" if filled else ""))
    if status.cache_hit_rate is not None:
        parts.append(f"cache {units.percent(status.cache_hit_rate)}")
    for window in status.windows:
        wait = f" ({units.span(window.resets_at - now)} left)" if window.resets_at else ""
        parts.append(f"{window.name} {units.percent(window.used)}{wait}")
    return " | ".join(parts) or "gateway: no calls yet"
