"""What is worth changing, from a report's figures. Findings can overlap, so their amounts do not add up."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator

from gateway.analysis.bill import known_sum
from gateway.analysis.items import together
from gateway.analysis.servers import OVERSIZED
from gateway.base.units import percent, plural, share, short
from gateway.store.database import Row

_MIN_CALLS = 3  # in fewer, an unused tool says little
_LARGE_RESULT, _LARGE_FILE, _CACHEABLE = 5000, 2000, 4096  # tokens
_NOTABLE = 0.1  # of the bill
_BREAK_ADVICE = {
    "system": "Keep dates, status and other changing text out of the system prompt.",
    "tools": "Keep the tools and their order fixed; connect MCP servers before the first call.",
    "history": "Append to the history; an edit to an earlier message is paid for from there on.",
    "model": "Change models between tasks: each model has its own cache.",
    "settings": "Keep thinking and tool-choice settings fixed within a conversation.",
    "expired": "Ask for a longer cache lifetime, or compact before a long pause.",
}


def findings(report: Row) -> list[Row]:
    """Dearest first; by tokens where there is no price."""
    total = report["total"]
    found = [one for rule in (_unused, _breaks, _uncached, _incidents, _oversized, _heavy) for one in rule(report)]
    by_money = report["ranked_by"] == "cost"
    for one in found:
        whole = (total["input_tokens"] or 0) + (total["output_tokens"] or 0)
        one["share"] = share(one["cost"], total["cost"]) if by_money else share(one["tokens"], whole)
    found = [one for one in found if one["kind"] not in ("reasoning", "side_calls") or (one["share"] or 0) >= _NOTABLE]
    return sorted(found, key=lambda one: (-(one["cost"] or 0), -one["tokens"]))


def _finding(kind: str, title: str, evidence: str, action: str, rows: list[Row], **more: object) -> Row:
    """`rows` are the items or incidents that it rests on."""
    return {
        "kind": kind,
        "title": title,
        "evidence": evidence,
        "action": action,
        "cost": known_sum([row["cost"] for row in rows]),
        "partial": any(row["cost"] is None or row.get("unpriced_calls") for row in rows),
        "tokens": sum(row.get("carried_tokens", row.get("tokens")) or 0 for row in rows),
        "calls": [row["call"] for row in rows if row.get("call")],
        "flags": None,
        **more,
    }


def _some(names: list[str], limit: int = 4) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def _times(rows: list[Row]) -> str:
    return "once" if len(rows) == 1 else plural(len(rows), "time")


def _calls(rows: list[Row]) -> str:
    return _some([f"#{row['call']}" for row in rows])


def _unused(report: Row) -> Iterator[Row]:
    servers = {server["name"]: server for server in report["servers"]}
    groups = defaultdict(list)
    for tool in report["tools"]:
        if not tool["uses"] and tool["name"] and tool["calls"] >= _MIN_CALLS:
            groups[tool["server"]].append(tool)
    used = {tool["name"] for tool in report["tools"] if tool["uses"]}
    for server, tools in groups.items():
        names = [tool["name"] for tool in tools]
        whole = server is not None and not servers[server]["uses"]
        figures = servers[server] if whole else together(tools)
        # The flag goes by name, and must not take a namesake that is in use.
        globs = [name for name in names if name not in used]
        prefix = names[0][: names[0].find(server) + len(server) + 2] if whole and server in names[0] else ""
        if prefix and {tool["name"] for tool in report["tools"] if tool["name"].startswith(prefix)} == set(names):
            globs = [prefix + "*"]
        subject = plural(len(tools), "tool") + (f" of server {server}" if server else "")
        yield _finding(
            "unused_server" if whole else "unused_tools",
            f"{subject} {'was' if len(tools) == 1 else 'were'} never called",
            f"{short(figures['tokens'])} tokens in each of {plural(figures['calls'], 'call')}: {_some(names, 3)}.",
            "Remove the server from the harness, or drop its tools." if whole else "Drop those that you never need.",
            [figures],
            tools=names,
            flags=f"--addon drop-tools --set {shlex.quote('drop-tools.names=' + ','.join(globs))}" if globs else None,
        )


def _breaks(report: Row) -> Iterator[Row]:
    causes = defaultdict(list)
    for one in report["cache_breaks"]:
        causes[one["cause"]].append(one)
    for cause, breaks in causes.items():
        worst = max(breaks, key=lambda one: one["tokens"])
        place = f": {worst['where']}" if worst["where"] else ""
        place = f"; the worst is #{worst['call']}{place}" if len(breaks) > 1 else place
        yield _finding(
            "cache_break",
            f"The cache broke {_times(breaks)} ({cause})",
            f"{short(sum(one['tokens'] for one in breaks))} tokens paid again in {_calls(breaks)}{place}.",
            _BREAK_ADVICE.get(cause, "The requests give no reason; check for a router that changes providers."),
            breaks,
        )


def _uncached(report: Row) -> Iterator[Row]:
    """A cache that was never read has no breaks to show for it."""
    repeated = report["repeated_input"]
    if report["total"]["cache_read_tokens"] == 0 and repeated["tokens"] >= _CACHEABLE and not report["cache_breaks"]:
        yield _finding(
            "no_caching",
            "Nothing was read from the cache",
            f"About {short(repeated['tokens'])} tokens repeated the previous call at full price.",
            "Turn on prompt caching in the harness, or use a provider that has it.",
            [repeated],
        )


def _incidents(report: Row) -> Iterator[Row]:
    if cuts := report["truncations"]:
        reactions = Counter(one["reaction"] for one in cuts)
        yield _finding(
            "truncation",
            f"The output limit cut {len(cuts)} {'reply' if len(cuts) == 1 else 'replies'}",
            f"{_calls(cuts)}; the harness " + ", ".join(f"{word} after {n}" for word, n in reactions.items()) + ".",
            ("Check that the work was finished. " if reactions["ended"] else "")
            + "Raise the output limit, or lower the reasoning effort.",
            cuts,
        )
    if overflows := report["overflows"]:
        title = f"The context overflowed {_times(overflows)}"
        evidence = f"{_calls(overflows)}; after the last, the harness {overflows[-1]['reaction']}."
        yield _finding("overflow", title, evidence, "Compact earlier, or tell the harness the real window.", overflows)
    if storms := [one for one in report["errors"] if one["storm"]]:
        failed, seconds = sum(len(one["calls"]) for one in storms), sum(one["seconds"] for one in storms)
        yield _finding(
            "retry_storm",
            f"{plural(failed, 'call')} failed in {plural(len(storms), 'retry storm')}",
            f"{seconds:,.0f} s lost, from {_calls(storms)}: {(storms[0]['error'] or 'no message')[:120]}",
            "Fix the cause, or lower the harness's retry limit.",
            storms,
        )


def _oversized(report: Row) -> Iterator[Row]:
    for server in report["servers"]:
        if large := server["oversized"]:
            worst = max(large, key=lambda one: one["tokens"])
            yield _finding(
                "oversized_results",
                f"Server {server['name']} returned {plural(len(large), 'result')} of over {OVERSIZED:,} tokens",
                f"The largest, from {worst['tool']}: {short(worst['tokens'])} tokens.",
                "Ask the tool for less, or cap the server's results in the policy.",
                large,
            )


def _heavy(report: Row) -> Iterator[Row]:
    if large := [one for one in report["tool_results"] if one["tokens"] >= _LARGE_RESULT and one["calls"] > 1]:
        worst = large[0]
        yield _finding(
            "large_results",
            f"{plural(len(large), 'large tool result')} stayed in the context",
            f"The dearest, from {worst['tool'] or 'a tool'}: {short(worst['tokens'])} tokens "
            f"in each of {plural(worst['calls'], 'call')}.",
            "Ask for less output (a range, a filter), or read it in a sub-agent.",
            large,
        )
    for file in report["instruction_files"]:
        if file["tokens"] >= _LARGE_FILE:
            evidence = f"{short(file['tokens'])} tokens in each of {plural(file['calls'], 'call')}."
            action = "Move what is seldom needed to files that the agent reads on demand."
            yield _finding("instructions", f"{file['name'] or 'An instruction file'} is long", evidence, action, [file])
    reasoning = next(line for line in report["bill"] if line["line"] == "reasoning")
    if reasoning["tokens"]:
        evidence = f"{short(reasoning['tokens'])} tokens, {percent(reasoning['token_share'])} of all."
        yield _finding("reasoning", "Earlier reasoning was sent again", evidence, "Lower the effort.", [reasoning])
    if (side := report["kinds"]["side"])["calls"]:
        purposes = dict.fromkeys(one["purpose"] or "other" for one in report["threads"] if one["kind"] == "side")
        tokens = (side["input_tokens"] or 0) + (side["output_tokens"] or 0)
        title, action = plural(side["calls"], "side call"), "Turn them off, or give them a cheaper model."
        yield _finding("side_calls", title, f"For: {_some(list(purposes))}.", action, [side | {"tokens": tokens}])
