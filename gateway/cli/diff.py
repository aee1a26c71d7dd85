from collections.abc import Iterator

import click
from rich.text import Text

from gateway.analysis.diff import RequestDiff, diff
from gateway.base import units
from gateway.cli import output, wording
from gateway.store import queries

_SHOWN = 20
_STYLES = {"+": "green", "-": "red"}


@click.command()
@click.argument("old", metavar="CALL")
@click.argument("new", metavar="CALL")
@click.option("--all", "everything", is_flag=True, help=f"List every change, not {_SHOWN} a section.")
@output.json_option
def command(old: str, new: str, everything: bool, as_json: bool) -> None:
    """Show what changed from one request to another: settings, tools, system text and history."""
    with output.reading() as db:
        result = diff(db, queries.call(db, old), queries.call(db, new))
    if as_json:
        output.print_json(result)
        return
    console = output.console()
    console.width = min(console.width, 80)
    for call in result["calls"]:
        client = call["user_agent"] or call["harness"] or "unknown client"
        console.print(output.plain(f"#{call['id']}  {call['session'][:6]}  {call['protocol']}  {client}"))
    figures = {part: tokens for part, tokens in result["parts"].items() if tokens["old"] or tokens["new"]}
    figures["input"] = result["input_tokens"]
    rows = [
        [part, units.tokens(tokens["old"]), units.tokens(tokens["new"]), _signed(tokens["delta"])]
        for part, tokens in figures.items()
    ]
    headings = [f">{wording.approximate(call)}#{call['id']}" for call in result["calls"]]
    console.print("", output.table(["tokens", *headings, ">change"], rows))
    for line in _changes(result, None if everything else _SHOWN):
        console.print(line)


def _signed(delta: int | None) -> str:
    return f"{delta:+,}" if delta else units.tokens(delta)


def _changes(result: RequestDiff, limit: int | None) -> Iterator[Text]:
    yield Text(f"\nSettings: {len(result['settings'])} changed", style="bold")
    for setting in result["settings"]:
        was, now = ("unset" if value is None else str(value)[:100] for value in (setting["old"], setting["new"]))
        yield output.plain(f"  {setting['name']}: {was} -> {now}")
    for name in ("tools", "system", "history"):
        changes = result[name]["changes"]
        yield Text(f"\n{name.title()}: {result[name]['unchanged']} same, {len(changes)} different", style="bold")
        if moved := result[name].get("moved"):
            yield output.plain("  moved " + ", ".join(moved))
        for block in changes[:limit]:
            what = " ".join(filter(None, [block["change"], block["kind"].replace("_", " "), block["label"]]))
            yield output.plain(f"  {what}  ~{_signed(block['tokens']['delta'])} tokens")
            shown = block["diff"] or []
            if block["change"] != "changed":
                shown = [] if name == "tools" else shown[:1]
            for line in shown:
                yield output.plain("    " + line, _STYLES.get(line[0], "dim"))
        if limit and len(changes) > limit:
            yield Text(f"  and {len(changes) - limit} more; --all lists them")
    if result["note"]:
        yield Text("\n" + result["note"])
