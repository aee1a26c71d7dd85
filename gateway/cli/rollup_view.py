"""`gateway report --by`, as a table."""

from rich.console import Console

from gateway.base import units
from gateway.cli import output
from gateway.cli.filters import NO_MATCH
from gateway.store.queries import NOTHING_RECORDED
from gateway.store.rollup import GroupTotals, Rollup

_BAR = 10


def print_rollup(console: Console, result: Rollup, filtered: bool) -> None:
    total = result["total"]
    if not total:
        console.print(NO_MATCH if filtered else NOTHING_RECORDED, soft_wrap=True)
        return
    sizes = [(group["cost_usd"] if total["cost_usd"] else group["input_tokens"]) or 0 for group in result["groups"]]
    largest = max(sizes) or 1
    mark = "#" if console.options.ascii_only else "█"
    rows = [
        _row(group["name"] or "(none)", group, mark * round(_BAR * size / largest))
        for group, size in zip(result["groups"], sizes, strict=True)
    ]
    columns = [result["by"], ">calls", ">input", ">cache", ">output", ">breaks", ">cuts", ">cost", "="]
    console.print(output.table(columns, [*rows, _row("total", total, "")]))
    if total["cache_break_usd"]:
        console.print(f"Cache breaks cost {units.money(total['cache_break_usd'])}.")
    if total["unpriced_calls"]:
        console.print(f"The total lacks {units.plural(total['unpriced_calls'], 'call')} with no price in dollars.")


def _row(name: str, group: GroupTotals, bar: str) -> list[object]:
    return [
        name,
        units.tokens(group["calls"]),
        units.short(group["input_tokens"]),
        units.percent(group["cache_hit_rate"]),
        units.short(group["output_tokens"]),
        group["cache_breaks"],
        group["truncations"],
        units.total_cost(group["cost_usd"], "USD", group),
        output.plain(bar, "cyan"),
    ]
