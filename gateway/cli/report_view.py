"""A session report as text, the most useful things first."""

import textwrap
from collections.abc import Callable, Sequence, Sized
from typing import Literal

from rich.console import Console

from gateway.analysis.report_json import (
    BreakIncident,
    CarriedResult,
    CarriedTokens,
    CutReply,
    FailedCalls,
    HarnessSetting,
    Incident,
    Overflow,
    SessionReport,
    Totals,
)
from gateway.analysis.verdicts import was_undelivered
from gateway.analysis.whatif import ASSUMPTION
from gateway.base import paths, units
from gateway.base.errors import printable
from gateway.base.units import percent, plural, short
from gateway.cli import output, wording

_WIDTH = 80
_BAR = 24
_SPARKS = 60
_SHOWN = 5
_NAMES = {
    "system": "system prompt",
    "tools": "tool schemas",
    "reasoning": "retained reasoning",
    "tool_results": "tool results",
    "subagent": "sub-agents",
    "side": "side calls",
}
_REACTIONS = {
    "continued": "the harness continued",
    "retried": "the harness asked again",
    "shortened": "the harness sent less",
    "recovered": "the next call succeeded",
    "ended": "the thread ended there",
}


def print_report(console: Console, report: SessionReport, everything: bool = False) -> None:
    page = _Page(console, report, None if everything else _SHOWN)
    page.summary()
    page.injections()
    page.pins()
    page.what_if()
    page.findings()
    page.bill()
    page.context()
    page.incidents("Cache breaks", report["cache_breaks"], page.cache_break)
    page.incidents("Truncations", report["truncations"], page.truncation)
    page.incidents("Context overflows", report["overflows"], page.overflow)
    page.incidents("Errors", report["errors"], page.error)
    page.guard()
    page.servers()
    page.listing("Tool schemas", report["tools"], lambda tool: tool["name"], uses=lambda tool: tool["uses"])
    page.listing("Instruction files", report["instruction_files"], lambda file: file["name"])
    page.listing("Skills", report["skills"], lambda skill: skill["name"])
    page.listing("Dearest tool results", report["tool_results"], _result_name)


def sparkline(values: Sequence[int], levels: str = "▁▂▃▄▅▆▇█") -> str:
    """From zero to the peak. Where a character stands for several values, it shows the largest."""
    width = min(len(values), _SPARKS)
    peak = max(values, default=0) or 1
    peaks = (max(values[at * len(values) // width : (at + 1) * len(values) // width]) for at in range(width))
    return "".join(levels[round(value / peak * (len(levels) - 1))] for value in peaks)


def _clip(text: str | None, width: int) -> str:
    text = " ".join((text or "").split())
    return text if len(text) <= width else text[: width - 3] + "..."


def _limits(limits: dict[str, int]) -> str:
    return ", ".join(f"{name} at {short(tokens)}" for name, tokens in limits.items())


def _result_name(result: CarriedResult) -> str:
    call = f"#{result['call']}" if result["call"] else None
    name = " ".join(filter(None, (call, result["tool"], result["summary"])))
    return f"{result['copies']}x {name}" if result["copies"] > 1 else name


class _Page:
    def __init__(self, console: Console, report: SessionReport, limit: int | None) -> None:
        self.console = console
        self.report = report
        self.limit = limit
        self.width = max(30, min(console.width, _WIDTH))
        self.priced = report["ranked_by"] == "cost"
        self.ascii = console.options.ascii_only

    def say(self, text: str, indent: int = 0, style: str = "", hang: int = 0) -> None:
        margins = " " * indent, " " * (indent + hang)
        for line in textwrap.TextWrapper(self.width, *margins, break_on_hyphens=False).wrap(printable(text)):
            self.console.print(output.plain(line, style), soft_wrap=True)

    def heading(self, text: str) -> None:
        self.console.print()
        self.say(text, style="bold")

    def table(self, columns: list[str], rows: list[list[object]]) -> None:
        """The column headed "cost" is left out when nothing has a price."""
        kept = [at for at, name in enumerate(columns) if self.priced or name != ">cost"]
        grid = output.table([columns[at] for at in kept], ([row[at] for at in kept] for row in rows))
        grid.collapse_padding = False
        self.console.print()
        self.console.print(grid, width=self.width)

    def more(self, rows: Sized) -> None:
        if self.limit and len(rows) > self.limit:
            self.say(f"and {len(rows) - self.limit} more (--all)", style="dim")

    def money(self, cost: float | None, unpriced_calls: int = 0, currency: str | None = None) -> str:
        if cost is None:
            return units.UNKNOWN
        return units.money(cost, currency or self.report["currency"]) + ("+?" if unpriced_calls else "")

    def total(self, cost: float | None, totals: Totals) -> str:
        mark = "~" if totals["estimated_calls"] and cost is not None else ""
        return mark + self.money(cost, totals["unpriced_calls"])

    def paid(self, incident: Incident) -> str:
        return f", {self.money(incident['cost'])}" if self.priced else ""

    def summary(self) -> None:
        sessions = self.report["sessions"]
        total = self.report["total"]
        words = [f"Session {sessions[0]['id'][:6]}" if len(sessions) == 1 else plural(len(sessions), "session")]
        names = [session["label"] for session in sessions] + [session["harness"] for session in sessions]
        names += [model for session in sessions for model in session["models"]]
        words += list(dict.fromkeys(filter(None, names)))[:6]
        if sessions:
            words.append(units.local_time(min(session["started_at"] for session in sessions), "%b %d %H:%M"))
        self.say("  ".join(words), style="bold")
        cost = "Price unknown" if total["cost"] is None else self.total(total["cost"], total)
        self.say(
            f"{cost} for {plural(total['calls'], 'call')}: {short(total['input_tokens'])} tokens in "
            f"({percent(total['cache_hit_rate'])} cached), {short(total['output_tokens'])} out."
        )
        if self.priced and total["cost_without_caching"] is not None:
            self.say(f"Without caching: {self.total(total['cost_without_caching'], total)}.")
        if total["estimated_calls"]:
            self.say(f"The usage of {plural(total['estimated_calls'], 'call')} is estimated (~).")
        if total["unseen_preambles"]:
            self.say('Transcripts do not show tool schemas or the system prompt: their tokens are under "other".')
        if total["unpriced_calls"]:
            models = [model or "an unnamed model" for model in self.report["unpriced_models"]]
            effect = "so costs marked +? lack them" if self.priced else "so this is ranked by tokens"
            self.say(
                f"No {self.report['currency']} price for {plural(total['unpriced_calls'], 'call')} "
                f"({', '.join(models[:4])}), {effect}. "
                f"Try `gateway prices update`, or add prices per million tokens to {paths.home() / 'prices.toml'}; "
                "they apply to these calls too.",
                style="yellow",
            )
            for line in (f'[models."{models[0]}"]', "input = ...   # also output, cache_read and cache_write"):
                self.say(line, 2, "dim")

    def what_if(self) -> None:
        if not (result := self.report["what_if"]):
            return
        dropped = []
        if result["without_servers"]:
            dropped.append(f"server {', '.join(result['without_servers'])}")
        if result["without_tools"]:
            tools = plural(len(result["without_tools"]), "tool")
            dropped.append(f"({tools} fewer in all)" if dropped else tools)
        changes = {
            f"without {' '.join(dropped)}": dropped,
            f"without {plural(len(result['without_skills']), 'skill')}": result["without_skills"],
            f"results capped ({_limits(result['cap_results'])})": result["cap_results"],
            f"instructions trimmed ({_limits(result['trim_instructions'])})": result["trim_instructions"],
            f"compacting at {short(result['compact_at'])} tokens": result["compact_at"],
            f"afresh after {(result['fresh_after'] or 0) // 60} min away": result["fresh_after"],
            f"a cache of {(result['cache_lifetime'] or 0) // 60} min": result["cache_lifetime"],
            "with no cache breaks": result["no_cache_breaks"],
            "on the given price list": result["other_prices"],
            f"priced as {result['model']}": result["model"],
        }
        self.heading("What if: " + ", ".join(text for text, asked in changes.items() if asked))
        cost = self.money(result["cost"], result["unpriced_calls"], result["currency"])
        words = ["Price unknown" if result["cost"] is None else cost]
        if (saving := result["saving"]) is not None:
            portion = percent(units.share(abs(saving), self.report["total"]["cost"]))
            words.append(f"{self.money(abs(saving))} {'less' if saving >= 0 else 'more'} ({portion})")
        if removed := result["tokens_removed"]:
            words.append(f"{short(abs(removed))} {'fewer' if removed > 0 else 'more'} input tokens")
        if recached := result["tokens_recached"]:
            words.append(f"{short(abs(recached))} {'more' if recached > 0 else 'fewer'} from the cache")
        self.say(", ".join(words) + ".", style="green")
        self.say(result["assumption"], style="dim")

    def findings(self) -> None:
        findings = self.report["findings"]
        self.heading("Findings" if findings else "No findings")
        for rank, finding in enumerate(findings[: self.limit], 1):
            worth = f"{short(finding['tokens'])} tokens"
            if self.priced:
                worth = self.money(finding["cost"], finding["partial"])
            if finding["share"] is not None:
                worth += f", {percent(finding['share'])}"
            if finding["assumption"]:
                worth = f"save {worth}"
            title = f"{finding['title']}: {worth}" if finding["tokens"] or finding["cost"] else finding["title"]
            self.say(f"{rank}. {title}", style="yellow", hang=3)
            self.say(finding["evidence"], 3)
            self.say(finding["action"], 3, "green")
            if setting := finding["setting"]:
                self.setting(setting)
            elif finding["flags"]:
                self.flags(finding["flags"])
            if assumed := (finding["assumption"] or "").removeprefix(ASSUMPTION).strip():
                self.say(f"Assumed: {assumed}", 3, "dim")
        self.more(findings)
        if any(finding["assumption"] for finding in findings):
            self.say(f"Savings overlap, and come from replaying the calls. {ASSUMPTION}", style="dim")

    def setting(self, setting: HarnessSetting) -> None:
        """Never wrapped, so that it can be copied."""
        self.say(f"In {setting['file']}:", 3, "cyan")
        for line in setting["text"].splitlines():
            if self.limit and len(line) > 2 * _WIDTH:
                self.say(f"{_clip(line, 40)}  (--all prints it in full)", 3, "cyan")
            else:
                self.console.print(output.plain("   " + line, "cyan"), soft_wrap=True)

    def flags(self, text: str) -> None:
        """Never wrapped, so that it can be copied."""
        self.say("To have the gateway do it, add to `gateway run` or `gateway start`:", 3, "cyan")
        if len(text) + 3 <= self.width or not self.limit:
            self.console.print(output.plain("   " + text, "cyan"), soft_wrap=True)
        else:
            self.say("--addon drop-tools --set drop-tools.names=...  (--all prints it in full)", 3, "cyan")

    def bar(self, portion: float | None) -> str:
        eighths = round((portion or 0) * _BAR * 8)
        if self.ascii:
            return "#" * round(eighths / 8)
        return ("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8]).rstrip()

    def bill(self) -> None:
        key: Literal["share", "token_share"] = "share" if self.priced else "token_share"
        lines = sorted(self.report["bill"], key=lambda line: -(line[key] or 0))
        rows: list[list[object]] = [
            [
                _NAMES.get(line["line"], line["line"]),
                short(line["tokens"]),
                self.money(line["cost"]),
                percent(line[key]),
                output.plain(self.bar(line[key]), "cyan"),
            ]
            for line in lines
            if line["tokens"] or line["cost"]
        ]
        if rows:
            self.table(["Bill", ">tokens", ">cost", ">share", "="], rows)
        kinds = {kind: totals for kind, totals in self.report["kinds"].items() if totals["calls"]}
        if set(kinds) - {"main"}:
            rows = [
                [
                    _NAMES.get(kind, kind),
                    totals["calls"],
                    short(totals["input_tokens"]),
                    percent(totals["cache_hit_rate"]),
                    short(totals["output_tokens"]),
                    self.total(totals["cost"], totals),
                ]
                for kind, totals in kinds.items()
            ]
            self.table(["Spent by", ">calls", ">input", ">cached", ">output", ">cost"], rows)

    def context(self) -> None:
        context = self.report["context"]
        if not context["steps"]:
            return
        mains = [thread for thread in self.report["threads"] if thread["kind"] == "main" and thread["steps"]]
        self.heading("Context" if len(mains) == 1 else f"Context (medians of {len(mains)} threads; the longest drawn)")
        longest = max(mains, key=lambda thread: thread["steps"])["id"]
        points = [point for point in self.report["series"] if point["thread"] == longest]
        sizes = [point["context_tokens"] for point in points if point["context_tokens"]]
        if len(sizes) > 1:
            line = sparkline(sizes, "_.-=*#") if self.ascii else sparkline(sizes)
            self.say(f"{short(sizes[0])} {line} {short(sizes[-1])}", style="cyan")
        words = [f"Preamble {short(context['preamble_tokens'])}", plural(context["steps"], "step")]
        if context["growth_per_step"] is not None:
            words.append(f"growth {short(context['growth_per_step'])} a step")
        words += [f"peak {short(context['peak_tokens'])}", plural(len(context["compactions"]), "compaction")]
        self.say(", ".join(words) + ".")

    def incidents[Kind: Incident](
        self, title: str, incidents: list[Kind], describe: Callable[[Kind], list[str]]
    ) -> None:
        if not incidents:
            return
        self.heading(title)
        dearest = sorted(incidents, key=lambda incident: (-(incident["cost"] or 0), -incident["tokens"]))
        for incident in sorted(dearest[: self.limit], key=lambda incident: incident["call"]):
            first, *details = describe(incident)
            self.say(f"#{incident['call']} {first}", hang=3)
            for detail in filter(None, details):
                self.say(detail, 3, "dim")
        self.more(incidents)

    def cache_break(self, broken: BreakIncident) -> list[str]:
        place = f": {broken['where']}" if broken["where"] else ""
        lines = [f"{broken['cause']}{place}; {short(broken['tokens'])} tokens paid again{self.paid(broken)}"]
        lines += (broken.get("diff") or "").splitlines()[:6]
        return lines + ([f"The provider says: {broken['diagnosis']}"] if broken.get("diagnosis") else [])

    def truncation(self, reply: CutReply) -> list[str]:
        cut = reply["cut"].replace("_", " ") + (" cut (inferred)" if reply["inferred"] else " cut")
        size = short(reply["output_tokens"])
        return [f"{cut} after {size} tokens{self.paid(reply)}; {_REACTIONS[reply['reaction']]}"]

    def overflow(self, overflow: Overflow) -> list[str]:
        size = short(overflow["counted_tokens"])
        return [f"~{size} tokens did not fit; {_REACTIONS[overflow['reaction']]}", _clip(overflow["error"], 150)]

    def error(self, run: FailedCalls) -> list[str]:
        statuses = ", ".join(str(status or "no reply") for status in run["statuses"])
        what = f"{plural(len(run['calls']), 'failure')} ({statuses}) over {run['seconds']:,.0f} s"
        paid = self.paid(run) if run["tokens"] else ""
        return [f"{what}{paid}; {_REACTIONS[run['reaction']]}", _clip(run["error"], 150)]

    def injections(self) -> None:
        if traces := self.report["injections"]:
            self.heading("Injections: the gateway planted text in this session")
        for trace in traces:
            self.say(wording.canary_path(trace), hang=2)
            for sighting in trace["sightings"][:8]:
                how = "" if sighting["encoding"] == "plain" else f", as {sighting['encoding']}"
                call = f" (#{sighting['call']})" if sighting["call"] else ""
                self.say(f"{sighting['stage'].replace('_', ' ')}: {sighting['where']}{how}{call}", 2, hang=2)

    def pins(self) -> None:
        for server in self.report["servers"]:
            for name, changes in server["pin_changes"].items():
                self.say(wording.pin_change(name, changes) + ".", style="red")

    def guard(self) -> None:
        if not (rules := self.report["guard"]):
            return
        rows: list[list[object]] = [
            [
                _clip(rule["rule"] or ("-" if was_undelivered(rule) else "(default)"), 28),
                wording.verdict(rule),
                rule["count"],
                _clip(", ".join(rule["targets"]), 24),
            ]
            for rule in rules[: self.limit]
        ]
        self.table(["Guard rules", "=verdict", ">times", "on"], rows)
        self.more(rules)

    def servers(self) -> None:
        if not (servers := self.report["servers"]):
            return
        rows: list[list[object]] = [
            [
                _clip(server["name"], 20),
                server["tools"],
                server["uses"],
                short(server["errors"]),
                f"{server['duration_ms'] / 1000:,.1f} s" if server["duration_ms"] else units.UNKNOWN,
                short(server["tokens"]),
                short(server["carried_tokens"]),
                self.money(server["cost"], server["unpriced_calls"]),
            ]
            for server in servers[: self.limit]
        ]
        self.table(["MCP servers", ">tools", ">uses", ">errors", ">time", ">schemas", ">in all", ">cost"], rows)
        self.more(servers)
        for server in servers:
            counts = {"oversized result": len(server["oversized"]), "capped result": server["capped"]}
            if notes := [plural(count, noun) for noun, count in counts.items() if count]:
                self.say(f"{server['name']}: {', '.join(notes)}.", style="yellow")

    def listing[Listed: CarriedTokens](
        self, title: str, items: list[Listed], name: Callable[[Listed], str], **counts: Callable[[Listed], int]
    ) -> None:
        """`counts` are further columns, by heading."""
        if not items:
            return
        rows: list[list[object]] = []
        for item in items[: self.limit]:
            label = _clip(name(item) or "(unnamed)", 44 - 7 * len(counts))
            cost = self.money(item["cost"], item["unpriced_calls"])
            figures = [short(item["tokens"]), item["calls"], short(item["carried_tokens"]), cost]
            rows.append([label, *(count(item) for count in counts.values()), *figures])
        self.table([title, *(f">{heading}" for heading in counts), ">tokens", ">calls", ">in all", ">cost"], rows)
        self.more(items)
