"""What is worth changing, from a report's figures. Findings can overlap, so their amounts do not add up.

To add one, write a function that yields `Advice` for a report, and list it in `_RULES`.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gateway.analysis import bill
from gateway.analysis.items import together
from gateway.analysis.report_json import BillFinding, CarriedSchema, CarriedTokens, Incident, SessionReport
from gateway.analysis.servers import OVERSIZED
from gateway.base.units import percent, plural, share, short

_MIN_CALLS = 3  # in fewer, an unused tool says little
_LARGE_RESULT, _LARGE_FILE, _CACHEABLE = 5000, 2000, 4096  # tokens
_NOTABLE = 0.1  # of the bill
_BREAK_ADVICE = {
    "context_edit": "Have the provider clear context less often, and more at a time: each edit restarts the cache.",
    "system": "Keep dates, status and other changing text out of the system prompt.",
    "tools": "Keep the tools and their order fixed; connect MCP servers before the first call.",
    "history": "Append to the history; an edit to an earlier message is paid for from there on.",
    "model": "Change models between tasks: each model has its own cache.",
    "settings": "Keep the named setting fixed within a conversation, and a cache mark at the end of each step.",
    "expired": "Ask for a longer cache lifetime, or compact before a long pause.",
}


class Waste(NamedTuple):
    """Spending that following some advice would avoid."""

    tokens: int
    cost: float | None
    unpriced_calls: int = 0
    call: int | None = None


class Advice(NamedTuple):
    kind: str
    title: str
    evidence: str
    action: str
    waste: list[Waste]
    flags: str | None = None  # that make the gateway carry out the action
    tools: list[str] | None = None
    min_share: float = 0  # of the bill; under it, the advice is not given


def findings(report: SessionReport) -> list[BillFinding]:
    """Dearest first; by tokens where there is no price."""
    notable = []
    for rule in _RULES:
        for advice in rule(report):
            finding = _finding(advice, report)
            if not advice.min_share or (finding["share"] or 0) >= advice.min_share:
                notable.append(finding)
    return sorted(notable, key=lambda finding: (-(finding["cost"] or 0), -finding["tokens"]))


def _finding(advice: Advice, report: SessionReport) -> BillFinding:
    finding: BillFinding = {
        "kind": advice.kind,
        "title": advice.title,
        "evidence": advice.evidence,
        "action": advice.action,
        "cost": bill.known_sum([waste.cost for waste in advice.waste]),
        "partial": any(waste.cost is None or waste.unpriced_calls for waste in advice.waste),
        "tokens": sum(waste.tokens for waste in advice.waste),
        "calls": [waste.call for waste in advice.waste if waste.call],
        "flags": advice.flags,
    }
    if advice.tools:
        finding["tools"] = advice.tools
    if report["ranked_by"] == "cost":
        finding["share"] = share(finding["cost"], report["total"]["cost"])
    else:
        finding["share"] = share(finding["tokens"], bill.tokens(report["total"]))
    return finding


def _carrying(item: CarriedTokens, call: int | None = None) -> Waste:
    return Waste(item["carried_tokens"], item["cost"], item["unpriced_calls"], call)


def _lost_in(incidents: Sequence[Incident]) -> list[Waste]:
    return [Waste(incident["tokens"], incident["cost"], call=incident["call"]) for incident in incidents]


def _some(names: list[str], limit: int = 4) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def _times(incidents: Sequence[Incident]) -> str:
    return "once" if len(incidents) == 1 else plural(len(incidents), "time")


def _calls(incidents: Sequence[Incident]) -> str:
    return _some([f"#{incident['call']}" for incident in incidents])


def _size(item: CarriedTokens) -> str:
    return f"{short(item['tokens'])} tokens in each of {plural(item['calls'], 'call')}"


def _unused(report: SessionReport) -> Iterator[Advice]:
    idle_servers = {server["name"]: server for server in report["servers"] if not server["uses"]}
    by_server = defaultdict(list)
    for tool in report["tools"]:
        if not tool["uses"] and tool["name"] and tool["calls"] >= _MIN_CALLS:
            by_server[tool["server"]].append(tool)
    for server, tools in by_server.items():
        names = [tool["name"] for tool in tools]
        idle = idle_servers.get(server or "")
        figures = idle or together(tools)
        subject = plural(len(tools), "tool") + (f" of server {server}" if server else "")
        yield Advice(
            "unused_server" if idle else "unused_tools",
            f"{subject} {'was' if len(tools) == 1 else 'were'} never called",
            f"{_size(figures)}: {_some(names, 3)}.",
            "Remove the server from the harness, or drop its tools." if idle else "Drop those that you never need.",
            [_carrying(figures)],
            flags=_drop_flags(names, report["tools"], server if idle else None),
            tools=names,
        )


def _drop_flags(names: list[str], offered: list[CarriedSchema], whole_server: str | None) -> str | None:
    # The flag goes by name, and must not take a namesake that is in use.
    used = {tool["name"] for tool in offered if tool["uses"]}
    globs = [name for name in names if name not in used]
    if whole_server and whole_server in names[0]:
        prefix = names[0][: names[0].find(whole_server) + len(whole_server) + 2]
        if {tool["name"] for tool in offered if tool["name"].startswith(prefix)} == set(names):
            globs = [prefix + "*"]
    return f"--addon drop-tools --set {shlex.quote('drop-tools.names=' + ','.join(globs))}" if globs else None


def _breaks(report: SessionReport) -> Iterator[Advice]:
    by_cause = defaultdict(list)
    for broken in report["cache_breaks"]:
        by_cause[broken["cause"]].append(broken)
    for cause, breaks in by_cause.items():
        worst = max(breaks, key=lambda broken: broken["tokens"])
        place = f": {worst['where']}" if worst["where"] else ""
        if len(breaks) > 1:
            place = f"; the worst is #{worst['call']}{place}"
        yield Advice(
            "cache_break",
            f"The cache broke {_times(breaks)} ({cause})",
            f"{short(sum(broken['tokens'] for broken in breaks))} tokens paid again in {_calls(breaks)}{place}.",
            _BREAK_ADVICE.get(cause, "The requests give no reason; check for a router that changes providers."),
            _lost_in(breaks),
        )


def _uncached(report: SessionReport) -> Iterator[Advice]:
    """A cache that was never read has no breaks to show for it."""
    repeated = report["repeated_input"]
    if report["total"]["cache_read_tokens"] == 0 and repeated["tokens"] >= _CACHEABLE and not report["cache_breaks"]:
        yield Advice(
            "no_caching",
            "Nothing was read from the cache",
            f"About {short(repeated['tokens'])} tokens repeated the previous call at full price.",
            "Turn on prompt caching in the harness, or use a provider that has it.",
            [Waste(**repeated)],
        )


def _truncations(report: SessionReport) -> Iterator[Advice]:
    if cuts := report["truncations"]:
        reactions = Counter(cut["reaction"] for cut in cuts)
        yield Advice(
            "truncation",
            f"The output limit cut {len(cuts)} {'reply' if len(cuts) == 1 else 'replies'}",
            f"{_calls(cuts)}; the harness " + ", ".join(f"{word} after {n}" for word, n in reactions.items()) + ".",
            ("Check that the work was finished. " if reactions["ended"] else "")
            + "Raise the output limit, or lower the reasoning effort.",
            _lost_in(cuts),
        )


def _overflows(report: SessionReport) -> Iterator[Advice]:
    if overflows := report["overflows"]:
        yield Advice(
            "overflow",
            f"The context overflowed {_times(overflows)}",
            f"{_calls(overflows)}; after the last, the harness {overflows[-1]['reaction']}.",
            "Compact earlier, or tell the harness the real window.",
            _lost_in(overflows),
        )


def _retry_storms(report: SessionReport) -> Iterator[Advice]:
    if storms := [run for run in report["errors"] if run["storm"]]:
        failed = sum(len(storm["calls"]) for storm in storms)
        seconds = sum(storm["seconds"] for storm in storms)
        yield Advice(
            "retry_storm",
            f"{plural(failed, 'call')} failed in {plural(len(storms), 'retry storm')}",
            f"{seconds:,.0f} s lost, from {_calls(storms)}: {(storms[0]['error'] or 'no message')[:120]}",
            "Fix the cause, or lower the harness's retry limit.",
            _lost_in(storms),
        )


def _oversized(report: SessionReport) -> Iterator[Advice]:
    for server in report["servers"]:
        if large := server["oversized"]:
            worst = max(large, key=lambda result: result["tokens"])
            yield Advice(
                "oversized_results",
                f"Server {server['name']} returned {plural(len(large), 'result')} of over {OVERSIZED:,} tokens",
                f"The largest, from {worst['tool']}: {short(worst['tokens'])} tokens.",
                "Ask the tool for less, or cap the server's results in the policy.",
                [Waste(result["carried_tokens"], result["cost"], call=result["call"]) for result in large],
            )


def _large_results(report: SessionReport) -> Iterator[Advice]:
    large = [result for result in report["tool_results"] if result["tokens"] >= _LARGE_RESULT and result["calls"] > 1]
    if large:
        yield Advice(
            "large_results",
            f"{plural(len(large), 'large tool result')} stayed in the context",
            f"The dearest, from {large[0]['tool'] or 'a tool'}: {_size(large[0])}.",
            "Ask for less output (a range, a filter), or read it in a sub-agent.",
            [_carrying(result, result["call"]) for result in large],
        )


def _long_instructions(report: SessionReport) -> Iterator[Advice]:
    for file in report["instruction_files"]:
        if file["tokens"] >= _LARGE_FILE:
            yield Advice(
                "instructions",
                f"{file['name'] or 'An instruction file'} is long",
                f"{_size(file)}.",
                "Move what is seldom needed to files that the agent reads on demand.",
                [_carrying(file)],
            )


def _reasoning(report: SessionReport) -> Iterator[Advice]:
    line = next(line for line in report["bill"] if line["line"] == "reasoning")
    yield Advice(
        "reasoning",
        "Earlier reasoning was sent again",
        f"{short(line['tokens'])} tokens, {percent(line['token_share'])} of all.",
        "Lower the effort.",
        [Waste(line["tokens"], line["cost"])],
        min_share=_NOTABLE,
    )


def _side_calls(report: SessionReport) -> Iterator[Advice]:
    side = report["kinds"]["side"]
    purposes = dict.fromkeys(thread["purpose"] or "other" for thread in report["threads"] if thread["kind"] == "side")
    yield Advice(
        "side_calls",
        plural(side["calls"], "side call"),
        f"For: {_some(list(purposes))}.",
        "Turn them off, or give them a cheaper model.",
        [Waste(bill.tokens(side), side["cost"], side["unpriced_calls"])],
        min_share=_NOTABLE,
    )


_RULES = (
    _unused,
    _breaks,
    _uncached,
    _truncations,
    _overflows,
    _retry_storms,
    _oversized,
    _large_results,
    _long_instructions,
    _reasoning,
    _side_calls,
)
