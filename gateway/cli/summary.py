"""The few lines that end `gateway run`."""

from collections.abc import Sequence

from gateway.analysis import canaries, egress, sandbox_failures, servers
from gateway.base import units
from gateway.cli import wording
from gateway.store import decisions, egress_queries, queries, usage
from gateway.store.library import Database
from gateway.store.rows import SessionRecord
from gateway.wire.vendors import is_model_host

_HOSTS_SHOWN = 6
_FAILURES_SHOWN = 3


def run_summary(db: Database, run: str, hints: Sequence[str]) -> list[str]:
    sessions = queries.sessions(db, run=run)
    hosts = egress_queries.hosts(db, egress_queries.Selection(run=run))
    text = [line for session in sessions for line in _session_lines(session)] or _no_call(db, run, hosts, hints)
    ids = [session["id"] for session in sessions]
    for rule, count in decisions.not_enforced(db, run).items():
        text.append(f"  dry run: {rule} would have held back {units.plural(count, 'tool call')}")
    text += _mcp_lines(servers.in_run(db, run, ids))
    traces = canaries.trace(db, ids)
    text += [f"  injected: {wording.canary_path(trace)}" for trace in traces]
    if hosts:
        named = [host["host"] + (" (denied)" if host["denied"] else "") for host in hosts[:_HOSTS_SHOWN]]
        more = f" and {len(hosts) - _HOSTS_SHOWN} more" if len(hosts) > _HOSTS_SHOWN else ""
        text.append(f"  other hosts contacted: {', '.join(named)}{more} (`gateway egress`)")
    else:
        text.append("  other hosts contacted: none seen")
    text += _refusal_lines(db, run)
    return text


def _refusal_lines(db: Database, run: str) -> list[str]:
    """A program that used no proxy saw only "connection refused" or "unknown host", so the cause is given here."""
    rules: dict[str | None, dict[str, None]] = {}
    for row in egress_queries.connections(db, egress_queries.Selection(run=run), denied=True):
        rules.setdefault(row["rule"], {})[egress.destination(row)] = None
    text = []
    for rule, destinations in rules.items():
        more = f" and {len(destinations) - _HOSTS_SHOWN} more" if len(destinations) > _HOSTS_SHOWN else ""
        text.append(f"  refused {', '.join(list(destinations)[:_HOSTS_SHOWN])}{more}: {rule}")
    return text


def sandbox_summary(db: Database, run: str, status: int) -> list[str]:
    """Why a command may have failed. Empty if nothing did."""
    failures = sandbox_failures.in_sessions(db, [session["id"] for session in queries.sessions(db, run=run)])
    text = [
        f"  the sandbox may have stopped {failure.tool} in call {failure.call}: {failure.line}"
        for failure in failures[:_FAILURES_SHOWN]
    ]
    if len(failures) > _FAILURES_SHOWN:
        text.append(f"  and {units.plural(len(failures) - _FAILURES_SHOWN, 'more tool call')}")
    if failures or status:
        text.append(
            "  sandbox: hooks, settings and paths outside the workspace are read-only; credentials and /tmp are hidden."
        )
        text.append("  To open a path, add it to `write` or `read` in a policy's [sandbox] table.")
    return text


def _session_lines(session: SessionRecord) -> list[str]:
    figures = [
        units.plural(session["calls"], "call"),
        f"preamble {units.tokens(session['preamble_tokens'])} tokens",
        f"cache hit rate {units.percent(session['cache_hit_rate'])}",
        "cost " + wording.session_cost(session).replace("+?", " and more").replace(units.UNKNOWN, "unknown"),
        units.plural(session["truncations"], "truncation"),
    ]
    troubles = {
        "cache break": session["cache_breaks"],
        "denied tool call": session["denied_tool_calls"],
        "refused call": session["blocked"],
        "error": session["errors"],
    }
    figures += [units.plural(count, noun) for noun, count in troubles.items() if count]
    text = [
        f"gateway: {session['harness'] or 'recorded'} session {session['id'][:6]} (`gateway report`)",
        "  " + ", ".join(figures),
    ]
    if session["unpriced_calls"]:
        text.append(f"  {units.plural(session['unpriced_calls'], 'call')} with no known price; see `gateway prices`")
    return text


def _mcp_lines(activity: servers.RunActivity) -> list[str]:
    figures = ", ".join(f"{name} {count}" for name, count in activity.calls.items())
    notes = "".join(f"; {count} {word}" for word, count in activity.troubles.items() if count)
    text = [f"  MCP calls: {figures}{notes} (`gateway timeline`)"] if figures else []
    return text + ["  " + wording.pin_change(*change) for change in activity.pin_changes.items()]


def _no_call(db: Database, run: str, hosts: list[egress_queries.HostTotals], hints: Sequence[str]) -> list[str]:
    causes = []
    for host in (host["host"] for host in hosts if is_model_host(host["host"])):
        causes.append(f"It contacted {host} directly. If it ignores base URLs, add --intercept {host}.")
    if last := usage.last_unrecognised(db, run):
        causes.append(f"Its last request was no model call: {last.method} {last.url} ({last.status}).")
    causes += hints or ["It may have ended before calling a model, or ignore the standard base-URL variables."]
    return ["gateway: no model call was recorded. Likely causes:", *(f"  - {cause}" for cause in causes)]
