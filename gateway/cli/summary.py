"""The few lines that end `gateway run`."""

from collections import Counter
from collections.abc import Sequence

from gateway.analysis import canaries, egress, servers
from gateway.base import units
from gateway.cli import lines
from gateway.store import queries
from gateway.store.database import Row, rows, scalar
from gateway.store.library import Database
from gateway.store.mcp_links import linked_calls
from gateway.wire.vendors import is_model_host

_HOSTS_SHOWN = 6


def run_summary(db: Database, run: str, hints: Sequence[str]) -> list[str]:
    sessions = queries.sessions(db, run=run)
    hosts = egress.hosts(db, run=run)
    text = [line for session in sessions for line in _session_lines(session)] or _no_call(db, run, hosts, hints)
    text += _mcp_lines(db, run, [session["id"] for session in sessions])
    traces = canaries.trace(db, [session["id"] for session in sessions])
    text += [f"  injected: {lines.canary_path(trace)}" for trace in traces]
    if hosts:
        named = [host["host"] + (" (denied)" if host["denied"] else "") for host in hosts[:_HOSTS_SHOWN]]
        more = f" and {len(hosts) - _HOSTS_SHOWN} more" if len(hosts) > _HOSTS_SHOWN else ""
        text.append(f"  other hosts contacted: {', '.join(named)}{more} (`gateway egress`)")
    else:
        text.append("  other hosts contacted: none seen")
    return text


def _session_lines(session: Row) -> list[str]:
    figures = [
        units.plural(session["calls"], "call"),
        f"preamble {units.tokens(session['preamble_tokens'])} tokens",
        f"cache hit rate {units.percent(session['cache_hit_rate'])}",
        "cost " + lines.session_cost(session).replace("+?", " and more").replace(units.UNKNOWN, "unknown"),
        units.plural(session["truncations"], "truncation"),
        *([units.plural(session["cache_breaks"], "cache break")] if session["cache_breaks"] else []),
        *([units.plural(session["denied_tool_calls"], "denied tool call")] if session["denied_tool_calls"] else []),
        *([units.plural(session["blocked"], "refused call")] if session["blocked"] else []),
        *([units.plural(session["errors"], "error")] if session["errors"] else []),
    ]
    text = [
        f"gateway: {session['harness'] or 'recorded'} session {session['id'][:6]} (`gateway report`)",
        "  " + ", ".join(figures),
    ]
    if session["unpriced_calls"]:
        text.append(f"  {units.plural(session['unpriced_calls'], 'call')} with no known price; give one with --prices")
    return text


def _mcp_lines(db: Database, run: str, sessions: list[str]) -> list[str]:
    # A resumed session also has the calls of earlier runs.
    began = scalar(db, "SELECT min(started_at) FROM calls WHERE run = ?", run) or 0
    made = rows(db, "SELECT * FROM mcp_calls WHERE run = ?", run)
    if sessions:
        made += [one for one in linked_calls(db, sessions) if not one["run"] and one["started_at"] >= began]
    counts = Counter(one["server"] for one in made)
    figures = [f"{name} {count}" for name, count in counts.most_common()]
    troubles = {
        "denied": sum(map(servers.was_denied, made)),
        "failed": sum(bool(one["error"]) and not servers.was_denied(one) for one in made),
        "oversized": sum((one["result_tokens"] or 0) > servers.OVERSIZED for one in made),
        "capped": sum(bool(one["capped_from"]) for one in made),
    }
    notes = "".join(f"; {count} {word}" for word, count in troubles.items() if count)
    text = [f"  MCP calls: {', '.join(figures)}{notes} (`gateway timeline`)"] if made else []
    sql = "SELECT DISTINCT server FROM tool_calls JOIN calls ON calls.id = call WHERE run = ?"
    used = {*counts, *(row["server"] for row in rows(db, sql, run))}
    return text + ["  " + lines.pin_change(*one) for one in servers.pin_changes(db).items() if one[0] in used]


def _no_call(db: Database, run: str, hosts: list[Row], hints: Sequence[str]) -> list[str]:
    causes = []
    for host in (host["host"] for host in hosts if is_model_host(host["host"])):
        causes.append(f"It contacted {host} directly. If it ignores base URLs, add --intercept {host}.")
    if others := rows(db, "SELECT method, url, status FROM unrecognised WHERE run = ? ORDER BY id DESC LIMIT 1", run):
        last = others[0]
        causes.append(f"Its last request was no model call: {last['method']} {last['url']} ({last['status']}).")
    causes += hints or ["It may have ended before calling a model, or ignore the standard base-URL variables."]
    return ["gateway: no model call was recorded. Likely causes:", *(f"  - {cause}" for cause in causes)]
