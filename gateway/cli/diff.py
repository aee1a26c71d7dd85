from collections.abc import Iterator

import click
from rich.text import Text

from gateway.analysis.diff import diff
from gateway.base import units
from gateway.cli import output, wording
from gateway.store import queries
from gateway.store.database import Row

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
    figures = {part: one for part, one in result["parts"].items() if one["old"] or one["new"]}
    rows = [
        [part, units.tokens(one["old"]), units.tokens(one["new"]), _signed(one["delta"])]
        for part, one in (figures | {"input": result["input_tokens"]}).items()
    ]
    headings = [f">{wording.approximate(call)}#{call['id']}" for call in result["calls"]]
    console.print("", output.table(["tokens", *headings, ">change"], rows))
    for line in _changes(result, None if everything else _SHOWN):
        console.print(line)


def _signed(delta: int | None) -> str:
    return f"{delta:+,}" if delta else units.tokens(delta)


def _changes(result: Row, limit: int | None) -> Iterator[Text]:
    yield Text(f"\nSettings: {len(result['settings'])} changed", style="bold")
    for one in result["settings"]:
        was, now = ("unset" if one[side] is None else str(one[side])[:100] for side in ("old", "new"))
        yield output.plain(f"  {one['name']}: {was} -> {now}")
    for name in ("tools", "system", "history"):
        changes = result[name]["changes"]
        yield Text(f"\n{name.title()}: {result[name]['unchanged']} same, {len(changes)} different", style="bold")
        if moved := result[name].get("moved"):
            yield output.plain("  moved " + ", ".join(moved))
        for one in changes[:limit]:
            what = " ".join(filter(None, [one["change"], one["kind"].replace("_", " "), one["label"]]))
            yield output.plain(f"  {what}  ~{_signed(one['tokens']['delta'])} tokens")
            shown = None if one["change"] == "changed" else 0 if name == "tools" else 1
            for line in (one["diff"] or [])[:shown]:
                yield output.plain("    " + line, _STYLES.get(line[0], "dim"))
        if limit and len(changes) > limit:
            yield Text(f"  and {len(changes) - limit} more; --all lists them")
    if result["note"]:
        yield Text("\n" + result["note"])
