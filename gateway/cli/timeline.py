from collections.abc import Iterator, Sequence

import click
from rich.cells import cell_len, set_cell_size

from gateway.analysis.egress import destination
from gateway.analysis.timeline import EgressEvent, Event, McpCallEvent, ModelCallEvent, mcp_calls, timeline
from gateway.analysis.verdicts import Judged, is_notable, was_denied, was_undelivered
from gateway.base import units
from gateway.base.errors import printable
from gateway.cli import output, wording
from gateway.cli.filters import NO_MATCH, filter_options
from gateway.store import queries
from gateway.store.filters import Filter, matching_sessions

_WIDTH = 80
_DEEPEST = 8
_CLOCK = len("00:00:00 ")

type _Line = tuple[int, str, str | None]  # depth, text, colour


@click.command()
@click.argument("session", required=False)
@click.option("--mcp", "only_mcp", is_flag=True, help="Only MCP calls, linked or not; with no SESSION, all of them.")
@filter_options
@output.json_option
def command(filter_: Filter, session: str | None, only_mcp: bool, as_json: bool) -> None:
    """Show model calls, tool calls, MCP calls and egress in order.

    SESSION is an id or its start, a label or a harness. The default is the latest, with any MCP calls since then
    that belong to no session.
    """
    with output.reading() as db:
        named = None if session is None else queries.find_sessions(db, session)
        named = matching_sessions(db, filter_, named)
        if only_mcp:
            events: Sequence[Event] = mcp_calls(db, named)
        else:
            latest = [record["id"] for record in queries.sessions(db, last=1)] if named is None else named
            events = timeline(db, latest, strays=named is None)
    if as_json:
        output.print_json(events)
    elif events:
        click.echo("\n".join(_text(events)))
    elif filter_ and not named:
        click.echo(NO_MATCH)
    elif only_mcp:
        click.echo("No MCP call found. `gateway run` and `gateway mcp` record them.")
    else:
        click.echo(queries.NOTHING_RECORDED)


def _text(events: Sequence[Event]) -> Iterator[str]:
    heading = None
    for event in events:
        owner = f"Session {event['session'][:6]}" if event["session"] else "No session"
        title = f"{owner}  {units.local_time(event['started_at'], '%b %d')}"
        if title != heading:
            heading = title
            yield click.style(printable(heading), bold=True)
        clock = units.local_time(event["started_at"])
        for depth, text, colour in _lines(event, 2 * event.get("depth", 0)):
            line = clock.ljust(_CLOCK) + "  " * min(depth, _DEEPEST) + printable(text[:400])
            line = line if cell_len(line) <= _WIDTH else set_cell_size(line, _WIDTH - 3) + "..."
            yield click.style(line, fg=colour) if colour else line
            clock = ""


def _words(*words: str | None) -> str:
    return "  ".join(filter(None, words))


def _lines(event: Event, depth: int) -> Iterator[_Line]:
    if event["type"] == "model_call":
        return _model_call(event, depth)
    if event["type"] == "mcp_call":
        return _mcp_call(event, depth)
    return _egress(event, depth)


def _model_call(call: ModelCallEvent, depth: int) -> Iterator[_Line]:
    role = {"subagent": "[sub-agent]", "side": f"[side: {call['purpose'] or 'other'}]"}.get(call["kind"])
    figures = None
    if call["input_tokens"] is not None:
        mark = wording.approximate(call)
        figures = f"in {mark}{units.short(call['input_tokens'])}  out {mark}{units.short(call['output_tokens'])}"
    yield depth, _words(f"#{call['id']}", role, figures, figures and wording.cost(call), call["model"]), None
    if trouble := _words(
        call["truncated"] and "TRUNCATED",
        call["cache_break"] and f"CACHE BREAK ({call['cache_break']})",
        None if call["outcome"] == "complete" else call["outcome"].upper(),
        call["error"],
    ):
        yield depth + 1, trouble, "yellow"
    for tool in call["tool_calls"]:
        summary = " ".join((tool["summary"] or "").split())
        yield depth + 1, _words(tool["name"], "(run by the provider)" if tool["hosted"] else None, summary), "cyan"
        yield from _verdict(tool, depth + 2, tool["authority"])
        for mcp_call in tool["mcp_calls"]:
            yield from _mcp_call(mcp_call, depth + 2, nested=True)
        for connection in tool["egress"]:
            yield from _egress(connection, depth + 2)


def _verdict(judged: Judged, depth: int, authority: str | None = None) -> Iterator[_Line]:
    if was_undelivered(judged):
        yield depth, "NEVER DELIVERED", "yellow"
    elif is_notable(judged):
        text = _words(str(judged["verdict"]).upper(), judged["rule"], judged["decision"] and f"({judged['decision']})")
        yield depth, text, "red" if was_denied(judged) else "yellow"
    if authority:
        yield depth, f"the owner said {authority}", "yellow"


def _mcp_call(call: McpCallEvent, depth: int, nested: bool = False) -> Iterator[_Line]:
    asker = call["tool_call"]
    link = f"by {call['link']}" if asker else "not linked"
    if asker and not nested:
        link = f"#{asker['call']} {link}"
    size = None if call["result_tokens"] is None else units.plural(call["result_tokens"], "token")
    took = None if call["duration_ms"] is None else f"{call['duration_ms']:,.0f} ms"
    yield depth, _words(f"mcp {call['server']}: {call['tool']}", size, took, f"({link})"), "magenta"
    shown_above = nested and asker and asker["direct"]
    if call["arguments"] and call["arguments"] != "{}" and not shown_above:
        yield depth + 1, call["arguments"], None
    yield from _verdict(call, depth + 1, call["authority"])
    if call["capped_from"]:
        yield depth + 1, f"CAPPED from {units.tokens(call['capped_from'])} tokens", "yellow"
    if call["error"]:
        yield depth + 1, "ERROR " + " ".join(call["error"].split()), "red"
    for connection in call["egress"]:
        yield from _egress(connection, depth + 1)


def _egress(row: EgressEvent, depth: int) -> Iterator[_Line]:
    traffic = f"{units.size(row['bytes_out'])} out, {units.size(row['bytes_in'])} in"
    yield depth, _words(f"net {destination(row)}", row["error"] or traffic), "blue"
    yield from _verdict(Judged(verdict=row["verdict"], rule=row["rule"], decision=None), depth + 1)
