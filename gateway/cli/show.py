from collections import Counter

import click
from rich.console import Console

from gateway.analysis.detail import CallDetail, call_detail
from gateway.base import units
from gateway.base.errors import UserError, printable
from gateway.cli import output, wording
from gateway.meter.parts import PARTS
from gateway.store import contents, queries
from gateway.wire import jsonio

_LARGEST = 8
_EXCERPT = 400


@click.command()
@click.argument("name", metavar="CALL")
@click.option("--request", "as_request", is_flag=True, help="Print the request as the upstream got it, rebuilt.")
@click.option("--reply", "as_reply", is_flag=True, help="Print the reply, in the provider's non-streamed shape.")
@click.option("--full", is_flag=True, help="Every item and the whole conversation, uncut.")
@output.json_option
def command(name: str, as_request: bool, as_reply: bool, full: bool, as_json: bool) -> None:
    """Show one call: its figures, where its input tokens went, and what was said. CALL is an id or `last`."""
    with output.reading() as db:
        call = queries.call(db, name)
        if as_request or as_reply:
            body = (contents.request_of if as_request else contents.reply_of)(db, call["id"])
            if body is None:
                why = call["note"] or call["error"] or "it was recorded with --no-bodies"
                raise UserError(f"Call {call['id']} has no stored {'request' if as_request else 'reply'}: {why}.")
            click.echo(jsonio.readable(body))
            return
        detail = call_detail(db, call)
    if as_json:
        output.print_json(detail)
        return
    console = output.console()
    _print_figures(console, detail)
    _print_parts(console, detail, None if full else _LARGEST)
    _print_conversation(console, detail, full)


def _print_figures(console: Console, call: CallDetail) -> None:
    count = units.tokens
    mark = wording.approximate(call)
    when = units.local_time(call["started_at"], "%Y-%m-%d %H:%M:%S")
    first_byte = "no reply" if call["ttfb_ms"] is None else f"first byte {call['ttfb_ms']:,.0f} ms"
    cache = f"{count(call['cache_read_tokens'])} read from cache, {count(call['cache_write_tokens'])} written"
    facts = {
        "call": f"{call['id']} in session {call['session']}, {when}",
        "from": ", ".join(filter(None, (call["harness"] or call["user_agent"], call["label"]))),
        "to": f"{call['model'] or 'an unknown model'} at {call['url']}",
        "outcome": ", ".join(
            [f"status {call['status'] or 'none'}", f"stop {call['stop_reason'] or 'none'}", *wording.flags(call)]
        ),
        "owner said": " ".join(tool["authority"] for tool in call["tool_calls"] if "authority" in tool),
        "cache": call["cache_break"] and wording.cache_break(call["cache_break"]),
        "error": call["error"],
        "note": call["note"],
        "time": f"{first_byte}, {count(call['duration_ms'])} ms in all",
        "input": f"{mark}{count(call['input_tokens'])} ({cache})",
        "output": f"{mark}{count(call['output_tokens'])} ({count(call['reasoning_tokens'])} reasoning)",
        "cost": "unknown" if call["cost"] is None else f"{wording.cost(call)} (price: {call['price_source']})",
    }
    grid = output.table(["=", ""], ([output.plain(key, "bold"), value] for key, value in facts.items() if value))
    grid.show_header = False
    console.print(grid)


def _print_parts(console: Console, call: CallDetail, limit: int | None) -> None:
    if not call["input_tokens"] or not call["parts"]:
        return
    items: dict[str, Counter[str]] = {part: Counter() for part in PARTS}
    for piece in call["blocks"]:
        label = piece["label"] and piece["label"] + (f" (server {piece['server']})" if piece["server"] else "")
        if piece["held"]:
            items["unseen"][f"{piece['part']}, held by the provider"] += piece["own_tokens"] or 0
        elif label:
            items[piece["part"]][label] += piece["own_tokens"] or 0
    if overhead := _tools_overhead(call):
        items["tools"]["the provider's tool-use instructions"] = overhead
    rows: list[list[object]] = []
    for part, tokens in call["parts"].items():
        if tokens:
            rows.append(
                [output.plain(part, "bold"), units.tokens(tokens), units.percent(tokens / call["input_tokens"])]
            )
            rows += [[f"  {label}", units.tokens(count), ""] for label, count in items[part].most_common(limit)]
            if limit and len(items[part]) > limit:
                rest = items[part].most_common()[limit:]
                rows.append([f"  {len(rest)} more", units.tokens(sum(count for _, count in rest)), ""])
    console.print()
    console.print(output.table(["input by part", ">tokens", ">share"], rows))


def _tools_overhead(call: CallDetail) -> int:
    """The tokens of the part `tools` that belong to no schema."""
    schemas = [piece["own_tokens"] or 0 for piece in call["blocks"] if piece["part"] == "tools" and not piece["held"]]
    if not schemas or not call["parts"]:
        return 0
    return max(call["parts"]["tools"] - sum(schemas), 0)


def _print_conversation(console: Console, call: CallDetail, full: bool) -> None:
    entries = [
        (" ".join(filter(None, (piece["part"], piece["label"]))), piece["text"])
        for piece in call["blocks"]
        if piece["text"] and (full or piece["part"] not in ("tools", "system", "wrappers"))
    ]
    if not full:
        entries = entries[-4:]
    entries += [(f"reply: {item['name'] or item['kind']}", item["text"]) for item in call["reply"] or ()]
    for heading, text in entries:
        if not full and len(text) > _EXCERPT:
            text = f"{text[:_EXCERPT]}... ({len(text):,} characters; --full shows all)"
        console.print()
        console.print(output.plain(heading, "bold"))
        console.print(printable(text, one_line=False), soft_wrap=True)
