from collections.abc import Callable, Iterator
from pathlib import Path

import click
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from gateway.analysis import outcomes
from gateway.analysis.compare import compare
from gateway.base import units
from gateway.cli import output
from gateway.store.database import Row

_ABREAST = 4  # groups that fit in 80 columns
_BAR = 24


@click.command()
@click.argument("names", nargs=-1, metavar="A B...")
@click.option(
    "--outcomes",
    "file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="CSV or JSONL of label, task, arm, run, passed. A and B may then be arms, or be left out.",
)
@output.html_option
@output.json_option
def command(names: tuple[str, ...], file: Path | None, html: Path | None, as_json: bool) -> None:
    """Compare sessions, labels or harnesses, and split the cost ratio by cause. A is the baseline."""
    trials = outcomes.read(file) if file else []
    with output.reading() as db:
        result = compare(db, names, trials)
    if html:
        output.write_html(html, "compare.html", result=result)
    if as_json:
        output.print_json(result)
    if html or as_json:
        return
    console = output.console()
    console.width = min(console.width, 80)
    for piece in _render(result):
        console.print(piece)


def _render(result: Row) -> Iterator[RenderableType]:
    groups = result["groups"]
    for start in range(0, len(groups), _ABREAST):
        yield from [""] * bool(start)
        yield _figures(groups[start : start + _ABREAST], result["currency"])
    if any(len(group["sessions"]) > 1 for group in groups):
        yield "Figures are per session: medians for preamble, growth and peak, otherwise means."
    yield from map(output.plain, result["notes"])
    for contrast in result["contrasts"]:
        if contrast["split"]:
            yield ""
            yield from _split(contrast)
        if contrast["outcomes"]:
            yield ""
            yield from _outcomes(contrast)
    if not groups[0]["outcomes"] and any(len(group["sessions"]) == 1 for group in groups):
        yield "\nWith one session and no rerun, a difference may be run-to-run noise."


def _mean(value: float | None) -> str:
    return units.UNKNOWN if value is None else f"{value:,.1f}".removesuffix(".0")


def _figures(groups: list[Row], currency: str) -> Table:
    def money(amount: float | None) -> str:
        return units.money(amount, currency)

    shown: list[tuple[str, str, Callable[..., object]]] = [
        ("sessions", "sessions", len),
        ("models", "models", ", ".join),
        ("calls", "calls", _mean),
        ("main steps", "steps", _mean),
        ("preamble", "preamble_tokens", units.tokens),
        ("growth a step", "growth_tokens", units.tokens),
        ("peak context", "peak_context_tokens", units.tokens),
        ("compactions", "compactions", _mean),
        ("input", "input_tokens", units.tokens),
        ("output", "output_tokens", units.tokens),
        ("cache hits", "cache_hit_rate", units.percent),
        ("cache breaks", "cache_breaks", _mean),
        ("truncations", "truncations", _mean),
        ("cost", "cost", money),
    ]
    judged: list[tuple[str, str, Callable[..., object]]] = [
        ("usable trials", "trials", str),
        ("infra failures", "infrastructure_failures", str),
        ("pass rate", "pass_rate", units.percent),
        ("cost per solved", "cost_per_solved", money),
        ("rerun flips", "rerun_flip_rate", units.percent),
    ]

    def cell(group: Row, key: str, show: Callable[..., object]) -> str:
        rough = group["estimated_calls"] and key.endswith(("tokens", "cost")) and group[key] is not None
        return f"{'~' if rough else ''}{show(group[key])}"

    recorded = any(group["sessions"] for group in groups)
    rows = [[title, *(cell(group, key, show) for group in groups)] for title, key, show in shown if recorded]
    if groups[0]["outcomes"]:
        rows += [[title, *(str(show(group["outcomes"][key])) for group in groups)] for title, key, show in judged]
    grid = output.table(["=", *(">" + group["name"] for group in groups)], rows)
    for column in grid.columns[1:]:
        column.no_wrap = False  # long names fold, so that no figure is cut
    return grid


def _split(contrast: Row) -> Iterator[RenderableType]:
    split, in_tokens = contrast["split"], contrast["split"]["unit"] == "tokens"

    def row(name: str, factor: float | None, amount: float) -> list[str]:
        size = units.tokens(abs(amount)) if in_tokens else units.money(abs(amount), split["unit"])
        return [name, "-" if factor is None else f"x{factor:.2f}", ("-" if amount < -1e-12 else "+") + size]

    title = "Tokens" if in_tokens else "Cost"
    yield output.plain(f"{title} of {contrast['other']} against {contrast['base']}, per session", "bold")
    largest = max(abs(part["amount"]) for part in split["parts"].values())
    rows: list[list[object]] = []
    for cause, part in split["parts"].items():
        nil = abs(part["amount"]) < 1e-12
        if not (nil and (cause == "price" or (cause == "cache" and in_tokens))):
            bar = "" if nil else ("+" if part["amount"] > 0 else "-") * round(_BAR * abs(part["amount"]) / largest)
            rows.append([*row(cause, part["factor"], part["amount"]), Text(bar, "red" if "+" in bar else "green")])
    rows.append([*row("in all", split["ratio"], split["difference"]), ""])
    yield output.table(["cause", ">factor", ">amount", "="], rows)


def _outcomes(contrast: Row) -> Iterator[RenderableType]:
    found, base, other = contrast["outcomes"], contrast["base"], contrast["other"]
    yield output.plain(f"Outcomes of {other} against {base}, on {units.plural(found['tasks'], 'shared task')}", "bold")
    if found["tasks"]:
        (low, high), gap, noise = found["interval"], found["detectable_gap"], found["rerun_flip_rate"]
        reruns = "no rerun" if noise is None else f"{noise:.0%} between reruns"
        for title, text in {
            "passed by one only": f"{found['other_only']} by {other}, {found['base_only']} by {base}",
            "gap, first runs": f"{found['gap'] * 100:+.1f} points (90% interval {low * 100:+.1f} to {high * 100:+.1f})",
            "flips": f"{found['flip_rate']:.0%} between arms; {reruns}",
            "McNemar, exact": f"p = {found['mcnemar_p']:.3g}",
            "detectable gap": "none" if gap is None else f"{gap * 100:.1f} points, at 80% power",
        }.items():
            yield output.plain(f"{title:<20}{text}")
    yield output.plain(found["verdict"])
