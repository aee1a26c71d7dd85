from contextlib import closing
from pathlib import Path

import click

from gateway.analysis.price_sheet import ListPrices, ModelPrice, PriceSheet, price_sheet
from gateway.base import paths, units
from gateway.base.errors import UserError
from gateway.base.offline import is_offline
from gateway.cli import output
from gateway.config.options import load_config
from gateway.meter import catalogue
from gateway.record import repricing
from gateway.store.database import open_store

_COLUMNS = ("model", "upstream", ">calls", ">input", ">cache read", ">write", ">long write", ">output", "=source")


@click.group(invoke_without_command=True)
@click.option("--model", "names", multiple=True, metavar="NAME", help="Show this model, recorded or not.")
@output.json_option
@click.pass_context
def command(context: click.Context, names: tuple[str, ...], as_json: bool) -> None:
    """Show the price of each recorded model, per million tokens, and which models have none."""
    if context.invoked_subcommand:
        return
    with output.reading() as db:
        sheet = price_sheet(db, load_config(paths.home()).prices, names)
    if as_json:
        output.print_json(sheet)
    else:
        _print(sheet)


@command.command()
@click.option("--url", metavar="URL", help="A mirror of genai-prices' data. [default: its own address]")
@output.json_option
def update(url: str | None, as_json: bool) -> None:
    """Download genai-prices' current data, and price the recorded calls that had no price."""
    if url is None and is_offline():
        raise UserError("GATEWAY_OFFLINE forbids the download. Unset it, or name a mirror with --url.")
    catalogue.update(url)
    with output.reading() as db:
        sheet = price_sheet(db, load_config(paths.home()).prices)
    if as_json:
        output.print_json(sheet)
    else:
        _print(sheet)


@command.command()
@click.option("--prices", type=click.Path(path_type=Path), metavar="FILE", help="Your own price list.")
@output.json_option
def apply(prices: Path | None, as_json: bool) -> None:
    """Price every recorded call again, as after correcting your price list."""
    with closing(open_store(paths.home(), create=False)) as db:
        changed = repricing.price_all(db, prices or load_config(paths.home()).prices)
    if as_json:
        output.print_json({"changed_calls": changed})
    else:
        click.echo(f"The cost of {units.plural(changed, 'call')} changed.")


def _print(sheet: PriceSheet) -> None:
    console = output.console()
    if sheet["models"]:
        console.print(output.table(_COLUMNS, map(_row, sheet["models"])))
        console.print("Per million tokens, today, at the standard tier.\n")
    else:
        console.print("No calls are recorded yet. --model NAME shows any model's price.\n")
    own_file = sheet["own_list"] or paths.home() / "prices.toml"
    console.print(output.plain(f"Your list: {sheet['own_list'] or 'none'}"))
    console.print(_origin(sheet["genai_prices"]))
    for entry in sheet["supplement"]:
        if "id" in entry:
            console.print(f"Supplement: {entry['id']}, checked {entry['checked']}. {entry['source']}.")
    if problem := sheet["genai_prices"]["problem"]:
        console.print(output.plain(problem, "yellow"))
    if sheet["missing"]:
        missing = ", ".join(name or "an unnamed model" for name in sheet["missing"])
        advice = f"No price for {missing}. Try `gateway prices update`, or add prices to {own_file}."
        console.print(output.plain(advice, "yellow"))


def _origin(listed: ListPrices) -> str:
    when = f"downloaded {listed['downloaded_at'][:10]}" if listed["downloaded_at"] else "as bundled"
    return f"genai-prices {listed['version']}: {units.plural(listed['models'], 'model')}, {when}"


def _row(model: ModelPrice) -> list[object]:
    rates = [f"{rate:g}" for rate in model["rates"].values()] if model["rates"] else ["?"] * 5
    source = f"{model['source']} ({model['currency']})" if model["source"] else "none"
    return [model["model"], model["upstream"], f"{model['calls']:,}", *rates, source]
