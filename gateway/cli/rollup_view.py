"""`gateway report --by`, as a table."""

from rich.console import Console

from gateway.base import units
from gateway.cli import output, wording
from gateway.store.database import Row

_BAR = 10


def print_rollup(console: Console, result: Row) -> None:
    groups, total = result["groups"], result["total"]
    if not groups:
        console.print("No call was recorded in that time.")
        return
    measure = "cost_usd" if total["cost_usd"] else "input_tokens"
    largest = max(group[measure] or 0 for group in groups) or 1
    mark = "#" if console.options.ascii_only else "█"
    rows = [_row(one["name"] or "(none)", one, mark * round(_BAR * (one[measure] or 0) / largest)) for one in groups]
    columns = [result["by"], ">calls", ">input", ">cache", ">output", ">breaks", ">cuts", ">cost", "="]
    console.print(output.table(columns, [*rows, _row("total", total, "")]))
    if total["cache_break_usd"]:
        console.print(f"Cache breaks cost {units.money(total['cache_break_usd'])}.")
    if total["unpriced_calls"]:
        console.print(f"The total lacks {units.plural(total['unpriced_calls'], 'call')} with no price in dollars.")


def _row(name: str, group: Row, bar: str) -> list[object]:
    return [
        name,
        units.tokens(group["calls"]),
        units.short(group["input_tokens"]),
        units.percent(group["cache_hit_rate"]),
        units.short(group["output_tokens"]),
        group["cache_breaks"],
        group["truncations"],
        wording.session_cost(group | {"cost": None}),
        output.plain(bar, "cyan"),
    ]
