"""Templates to HTML, for the dashboard or for one self-contained file. Everything recorded is escaped."""

import base64
import hashlib
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from gateway.analysis import periods
from gateway.analysis.bill import LINE_OF
from gateway.analysis.egress import destination
from gateway.analysis.held_calls import WHO_DECIDED
from gateway.analysis.plain_text import gist
from gateway.analysis.verdicts import is_notable, was_denied, was_undelivered
from gateway.base import units
from gateway.base.errors import printable
from gateway.store.queries import timestamp
from gateway.web import assets, chart
from gateway.web.spend_chart import spend_chart

_HERE = Path(__file__).parent
_FILTERS: tuple[Callable[..., str], ...] = (
    destination,
    gist,
    timestamp,
    units.local_time,
    units.money,
    units.percent,
    units.plural,
    units.round_money,
    units.short,
    units.size,
    units.tokens,
    units.total_cost,
)
_GLOBALS = {
    "base": "/_gateway/",
    "chart": chart.context_chart,
    "dates": units.dates,
    "line_of": LINE_OF,
    "now": time.time,
    "periods": periods.NAMES,
    "share": units.share,
    "spend_chart": spend_chart,
    "who_decided": WHO_DECIDED,
}


def _visible(value: Any) -> Any:
    """Shows control characters in every value, since a direction override could make a command read as another."""
    if value is None:
        return ""
    return printable(value, one_line=False) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.filters |= {function.__name__: function for function in _FILTERS}
    environment.globals |= _GLOBALS
    environment.tests |= {"denied": was_denied, "undelivered": was_undelivered, "notable": is_notable}
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def standalone(template: str, **values: Any) -> str:
    """A page with no script, no link and nothing to load."""
    style = assets.stylesheet()
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return render(template, **values, exported={"style": Markup(style), "digest": digest})
