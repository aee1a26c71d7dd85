"""A comparison as text, within 80 columns."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from gateway.analysis.compare import ComparedGroup, Comparison
from gateway.analysis.cost_split import CostSplit
from gateway.analysis.outcomes import PairedOutcomes
from gateway.base import units
from gateway.cli import output

_ABREAST = 4  # groups that fit in 80 columns
_BAR = 24


def show_comparison(result: Comparison) -> None:
    console = output.console()
    console.width = min(console.width, 80)
    for piece in _render(result):
        console.print(piece)


def _render(result: Comparison) -> Iterator[RenderableType]:
    groups = result["groups"]
    for start in range(0, len(groups), _ABREAST):
        if start:
            yield ""
        yield _figures(groups[start : start + _ABREAST], result["currency"])
    if any(len(group["sessions"]) > 1 for group in groups):
        yield "Figures are per session: medians for preamble, growth and peak, otherwise means."
    yield from map(output.plain, result["notes"])
    for contrast in result["contrasts"]:
        pair = f"{contrast['other']} against {contrast['base']}"
        if contrast["split"]:
            yield ""
            yield from _split(contrast["split"], pair, contrast["paired_tasks"])
        if contrast["ratio_interval"]:
            low, high = contrast["ratio_interval"]
            yield f"95% interval of the ratio, over tasks: x{low:.2f} to x{high:.2f}"
        if contrast["outcomes"]:
            yield ""
            yield from _outcomes(contrast["outcomes"], contrast["base"], contrast["other"])
    if not groups[0]["outcomes"] and any(len(group["sessions"]) == 1 for group in groups):
        yield "\nWith one session and no rerun, a difference may be run-to-run noise."


def _mean(value: float | None) -> str:
    return units.UNKNOWN if value is None else f"{value:,.1f}".removesuffix(".0")


def _measures(group: ComparedGroup, currency: str) -> dict[str, object]:
    def marked(figure: str) -> str:
        return f"~{figure}" if group["estimated_calls"] and figure != units.UNKNOWN else figure

    return {
        "sessions": len(group["sessions"]),
        "models": ", ".join(group["models"]),
        "calls": _mean(group["calls"]),
        "main steps": _mean(group["steps"]),
        "preamble": marked(units.tokens(group["preamble_tokens"])),
        "growth a step": marked(units.tokens(group["growth_tokens"])),
        "peak context": marked(units.tokens(group["peak_context_tokens"])),
        "compactions": _mean(group["compactions"]),
        "input": marked(units.tokens(group["input_tokens"])),
        "output": marked(units.tokens(group["output_tokens"])),
        "cache hits": units.percent(group["cache_hit_rate"]),
        "cache breaks": _mean(group["cache_breaks"]),
        "truncations": _mean(group["truncations"]),
        "cost": marked(units.money(group["cost"], currency)),
    }


def _figures(groups: list[ComparedGroup], currency: str) -> Table:
    recorded = any(group["sessions"] for group in groups)
    columns = []
    for group in groups:
        cells = _measures(group, currency) if recorded else {}
        if judged := group["outcomes"]:
            cells["usable trials"] = judged["trials"]
            cells["infra failures"] = judged["infrastructure_failures"]
            cells["pass rate"] = units.percent(judged["pass_rate"])
            cells["cost per task"] = units.money(judged["cost_per_task"], currency)
            cells["cost per solved"] = units.money(judged["cost_per_solved"], currency)
            cells["rerun flips"] = units.percent(judged["rerun_flip_rate"])
        columns.append(cells)
    rows = [[title, *(cells[title] for cells in columns)] for title in columns[0]]
    grid = output.table(["=", *(">" + group["name"] for group in groups)], rows)
    for column in grid.columns[1:]:
        column.no_wrap = False  # long names fold, so that no figure is cut
    return grid


def _split(split: CostSplit, pair: str, paired_tasks: int | None) -> Iterator[RenderableType]:
    in_tokens = split["unit"] == "tokens"

    def row(name: str, factor: float | None, amount: float) -> list[str]:
        size = units.tokens(amount) if in_tokens else units.money(amount, split["unit"])
        return [name, "-" if factor is None else f"x{factor:.2f}", units.signed(size)]

    title = "Tokens" if in_tokens else "Cost"
    basis = f"per task, on {units.plural(paired_tasks, 'shared task')}" if paired_tasks else "per session"
    yield output.plain(f"{title} of {pair}, {basis}", "bold")
    largest = max(abs(part["amount"]) for part in split["parts"].values())
    rows: list[list[object]] = []
    for cause, part in split["parts"].items():
        is_nil = abs(part["amount"]) < 1e-12
        if is_nil and (cause == "price" or (cause == "cache" and in_tokens)):
            continue
        length = 0 if is_nil else round(_BAR * abs(part["amount"]) / largest)
        bar = Text("+" * length, "red") if part["amount"] > 0 else Text("-" * length, "green")
        rows.append([*row(cause, part["factor"], part["amount"]), bar])
    rows.append([*row("in all", split["ratio"], split["difference"]), ""])
    yield output.table(["cause", ">factor", ">amount", "="], rows)


def _outcomes(paired: PairedOutcomes, base: str, other: str) -> Iterator[RenderableType]:
    yield output.plain(f"Outcomes of {other} against {base}, on {units.plural(paired['tasks'], 'shared task')}", "bold")
    if paired["interval"] and paired["gap"] is not None:
        gap, low, high = (units.points(share, 1) for share in (paired["gap"], *paired["interval"]))
        detectable = paired["detectable_gap"]
        noise = paired["rerun_flip_rate"]
        reruns = "no rerun" if noise is None else f"{noise:.0%} between reruns"
        for title, text in {
            "passed by one only": f"{paired['other_only']} by {other}, {paired['base_only']} by {base}",
            "gap, first runs": f"{gap} points (90% interval {low} to {high})",
            "flips": f"{paired['flip_rate']:.0%} between arms; {reruns}",
            "McNemar, exact": f"p = {paired['mcnemar_p']:.3g}",
            "detectable gap": "none" if detectable is None else f"{detectable * 100:.1f} points, at 80% power",
        }.items():
            yield output.plain(f"{title:<20}{text}")
    yield output.plain(paired["verdict"])
