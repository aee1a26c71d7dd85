"""What is worth changing, from a report's figures. Findings can overlap, so their amounts do not add up.

To add one, write a function that yields `Advice` for a report, and list it in `_RULES`. Those that turn on a
harness's settings are in savings.py.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gateway.analysis import bill
from gateway.analysis.advice import Advice, Waste, some
from gateway.analysis.replay import Alteration
from gateway.analysis.report_json import BillFinding, Incident, OversizedResult, SessionReport
from gateway.analysis.savings import savings, waste_of
from gateway.analysis.servers import OVERSIZED
from gateway.analysis.whatif import ASSUMPTION, Replayer
from gateway.base.units import percent, plural, share, short
from gateway.store.rows import TRANSCRIPT

_CACHEABLE = 4096  # tokens
_NOTABLE = 0.1  # of the bill
_BREAK_ADVICE = {
    "context_edit": "Have the provider clear context less often, and more at a time: each edit restarts the cache.",
    "system": "Keep dates, status and other changing text out of the system prompt.",
    "tools": "Keep the tools and their order fixed; connect MCP servers before the first call.",
    "history": "Append to the history; an edit to an earlier message is paid for from there on.",
    "model": "Change models between tasks: each model has its own cache.",
    "settings": "Keep the named setting fixed within a conversation, and a cache mark at the end of each step.",
}
_UNEXPLAINED_ADVICE = "The requests give no reason; check for a router that changes providers."
_UNSEEN_ADVICE = "Record a session with `gateway run` to see whether the tools, system prompt or settings change."


def findings(report: SessionReport, replayer: Replayer) -> list[BillFinding]:
    """The largest saving first, by tokens where there is no price; then what claims no saving."""
    given = [*savings(report, replayer), *_breaks(report, replayer), *_uncached(report, replayer)]
    given += [advice for rule in _RULES for advice in rule(report)]
    notable = []
    for advice in given:
        finding = _finding(advice, report)
        worth = finding["tokens"] if finding["cost"] is None or report["ranked_by"] == "tokens" else finding["cost"]
        if advice.assumption and worth <= 0:
            continue
        if not advice.min_share or (finding["share"] or 0) >= advice.min_share:
            notable.append(finding)
    return sorted(notable, key=lambda finding: (not finding["assumption"], -(finding["cost"] or 0), -finding["tokens"]))


def _finding(advice: Advice, report: SessionReport) -> BillFinding:
    cost = bill.known_sum([waste.cost for waste in advice.waste])
    finding: BillFinding = {
        "kind": advice.kind,
        "title": advice.title,
        "evidence": advice.evidence,
        "action": advice.action,
        "cost": cost,
        "partial": cost is None
        or any(waste.unpriced_calls or (waste.tokens and waste.cost is None) for waste in advice.waste),
        "tokens": sum(waste.tokens for waste in advice.waste),
        "calls": [waste.call for waste in advice.waste if waste.call],
        "flags": advice.flags,
        "saving": cost if advice.assumption else None,
        "harness": advice.harness,
        "setting": advice.setting,
        "what_if": advice.what_if,
        "assumption": advice.assumption,
    }
    if advice.tools:
        finding["tools"] = advice.tools
    if report["ranked_by"] == "cost" and cost is not None:
        finding["share"] = share(finding["cost"], report["total"]["cost"])
    else:
        finding["share"] = share(finding["tokens"], bill.tokens(report["total"]))
    return finding


def _lost_in(incidents: Sequence[Incident]) -> list[Waste]:
    return [Waste(incident["tokens"], incident["cost"], call=incident["call"]) for incident in incidents]


def _times(incidents: Sequence[Incident]) -> str:
    return "once" if len(incidents) == 1 else plural(len(incidents), "time")


def _calls(incidents: Sequence[Incident]) -> str:
    return some([f"#{incident['call']}" for incident in incidents])


def _breaks(report: SessionReport, replayer: Replayer) -> Iterator[Advice]:
    """Cache breaks by cause. Those that follow a pause are left to `fresh_start` and `cache_lifetime` in savings.py."""
    steps = (step for thread in replayer.threads for step in thread)
    imported = {step.call["id"] for step in steps if step.call["transport"] == TRANSCRIPT}
    by_cause = defaultdict(list)
    for broken in report["cache_breaks"]:
        if broken["cause"] != "expired":
            by_cause[broken["cause"]].append(broken)
    for cause, breaks in by_cause.items():
        worst = max(breaks, key=lambda broken: broken["tokens"])
        place = f": {worst['where']}" if worst["where"] else ""
        if len(breaks) > 1:
            place = f"; the worst is #{worst['call']}{place}"
        without_cause = _UNSEEN_ADVICE if worst["call"] in imported else _UNEXPLAINED_ADVICE
        yield Advice(
            "cache_break",
            f"The cache broke {_times(breaks)} ({cause})",
            f"{short(sum(broken['tokens'] for broken in breaks))} tokens paid again in {_calls(breaks)}{place}.",
            _BREAK_ADVICE.get(cause, without_cause),
            waste_of(replayer.saved(replayer.threads, Alteration(mended=[cause])))
            + [Waste(0, None, call=broken["call"]) for broken in breaks],
            assumption=ASSUMPTION if cause in _BREAK_ADVICE else None,
        )


def _uncached(report: SessionReport, replayer: Replayer) -> Iterator[Advice]:
    """Sessions that never read from a cache, and so have no breaks to report."""
    repeated = report["repeated_input"]
    if report["total"]["cache_read_tokens"] == 0 and repeated["tokens"] >= _CACHEABLE and not report["cache_breaks"]:
        yield Advice(
            "no_caching",
            "Nothing was read from the cache",
            f"About {short(repeated['tokens'])} tokens repeated the previous call at full price.",
            "Turn on prompt caching in the harness, or use a provider that has it.",
            waste_of(replayer.saved(replayer.threads, Alteration(caching=True))),
            assumption=ASSUMPTION,
        )


def _truncations(report: SessionReport) -> Iterator[Advice]:
    if cuts := report["truncations"]:
        reactions = Counter(cut["reaction"] for cut in cuts)
        counted = ", ".join(f"{reaction} after {count} of them" for reaction, count in reactions.items())
        reacted = cuts[0]["reaction"] if len(reactions) == 1 else counted
        yield Advice(
            "truncation",
            f"The output limit cut {len(cuts)} {'reply' if len(cuts) == 1 else 'replies'}",
            f"{_calls(cuts)}; the harness {reacted}.",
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
                f"Ask the tool for less, or cap the server's results at {OVERSIZED:,} tokens in the policy.",
                list(map(_excess, large)),
                assumption=f"{ASSUMPTION} The agent does not go back for what was cut.",
            )


def _excess(result: OversizedResult) -> Waste:
    """What lies over the limit, at the prices of the places where the calls carried it."""
    over = 1 - OVERSIZED / result["tokens"]
    cost = result["cost"] and result["cost"] * over
    return Waste(round(result["carried_tokens"] * over), cost, call=result["call"])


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
    """Compactions are not counted, since a session would cost more without them."""
    threads = [thread for thread in report["threads"] if thread["kind"] == "side" and thread["purpose"] != "compact"]
    purposes = dict.fromkeys(thread["purpose"] or "other" for thread in threads)
    yield Advice(
        "side_calls",
        plural(sum(thread["calls"] for thread in threads), "side call"),
        f"For: {some(list(purposes))}.",
        "Turn them off, or give them a cheaper model.",
        [Waste(bill.tokens(thread), thread["cost"], thread["unpriced_calls"]) for thread in threads],
        min_share=_NOTABLE,
    )


_RULES = (
    _truncations,
    _overflows,
    _retry_storms,
    _oversized,
    _reasoning,
    _side_calls,
)
