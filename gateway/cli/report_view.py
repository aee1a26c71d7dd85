"""A session report as text, the most useful things first."""

import textwrap
from collections.abc import Sequence

from rich.console import Console

from gateway.base import paths, units
from gateway.base.errors import printable
from gateway.base.units import percent, plural, short
from gateway.cli import output, wording
from gateway.cli.wording import canary_path
from gateway.store.database import Row

_WIDTH, _BAR, _SPARKS, _SHOWN = 80, 24, 60, 5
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


def print_report(console: Console, report: Row, everything: bool = False) -> None:
    page = _Page(console, report, None if everything else _SHOWN)
    first = (
        page.summary,
        page.injections,
        page.pins,
        page.what_if,
        page.findings,
        page.bill,
        page.context,
        page.incidents,
    )
    for section in (*first, page.guard, page.servers, page.items):
        section()


def sparkline(values: Sequence[int], levels: str = "▁▂▃▄▅▆▇█") -> str:
    """From zero to the peak. Where a character stands for several values, it shows the largest."""
    width, peak = min(len(values), _SPARKS), max(values, default=0) or 1
    peaks = (max(values[at * len(values) // width : (at + 1) * len(values) // width]) for at in range(width))
    return "".join(levels[round(value / peak * (len(levels) - 1))] for value in peaks)


def _clip(text: str | None, width: int) -> str:
    text = " ".join((text or "").split())
    return text if len(text) <= width else text[: width - 3] + "..."


class _Page:
    def __init__(self, console: Console, report: Row, limit: int | None) -> None:
        self.console, self.report, self.limit = console, report, limit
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
        self.console.print(grid, width=self.width)

    def more(self, rows: list[Row]) -> None:
        if self.limit and len(rows) > self.limit:
            self.say(f"and {len(rows) - self.limit} more (--all)", style="dim")

    def money(self, row: Row) -> str:
        if row["cost"] is None:
            return units.UNKNOWN
        lacking = "+?" if row.get("unpriced_calls") or row.get("partial") else ""
        figure = units.money(row["cost"], row.get("currency", self.report["currency"]))
        return ("~" if row.get("estimated_calls") else "") + figure + lacking

    def paid(self, row: Row) -> str:
        return f", {self.money(row)}" if self.priced else ""

    def summary(self) -> None:
        sessions, total = self.report["sessions"], self.report["total"]
        words = [f"Session {sessions[0]['id'][:6]}" if len(sessions) == 1 else plural(len(sessions), "session")]
        names = [one[key] for key in ("label", "harness") for one in sessions]
        words += list(dict.fromkeys(filter(None, names + [model for one in sessions for model in one["models"]])))[:6]
        words += [units.local_time(min(one["started_at"] for one in sessions), "%b %d %H:%M")] if sessions else []
        self.say("  ".join(words), style="bold")
        cost = "Price unknown" if total["cost"] is None else self.money(total)
        self.say(
            f"{cost} for {plural(total['calls'], 'call')}: {short(total['input_tokens'])} tokens in "
            f"({percent(total['cache_hit_rate'])} cached), {short(total['output_tokens'])} out."
        )
        if self.priced and total["cost_without_caching"] is not None:
            self.say(f"Without caching: {self.money(total | {'cost': total['cost_without_caching']})}.")
        if total["estimated_calls"]:
            self.say(f"The usage of {plural(total['estimated_calls'], 'call')} is estimated (~).")
        if total["unpriced_calls"]:
            models = [model or "an unnamed model" for model in self.report["unpriced_models"]]
            effect = "so costs marked +? lack them" if self.priced else "so this is ranked by tokens"
            self.say(
                f"No {self.report['currency']} price for {plural(total['unpriced_calls'], 'call')} "
                f"({', '.join(models[:4])}), {effect}. "
                f"For later calls, add prices per million tokens to {paths.home() / 'prices.toml'}; "
                "for these, pass that file as --prices, or use --as-model NAME.",
                style="yellow",
            )
            for line in (f'[models."{models[0]}"]', "input = ...   # also output, cache_read and cache_write"):
                self.say(line, 2, "dim")

    def what_if(self) -> None:
        if not (result := self.report["what_if"]):
            return
        changes = {
            f"without {plural(len(result['without_tools']), 'tool')}": result["without_tools"],
            f"without server {', '.join(result['without_servers'])}": result["without_servers"],
            "with no cache breaks": result["no_cache_breaks"],
            "on the given price list": result["other_prices"],
            f"priced as {result['model']}": result["model"],
        }
        self.heading("What if: " + ", ".join(text for text, asked in changes.items() if asked))
        words = ["Price unknown" if result["cost"] is None else self.money(result)]
        if (saving := result["saving"]) is not None:
            portion = percent(units.share(abs(saving), self.report["total"]["cost"]))
            words.append(f"{self.money({'cost': abs(saving)})} {'less' if saving >= 0 else 'more'} ({portion})")
        for key, effect in (("tokens_removed", "fewer input tokens"), ("tokens_recached", "more from the cache")):
            words += [f"{short(result[key])} {effect}"] if result[key] else []
        self.say(", ".join(words) + ".", style="green")
        self.say(result["assumption"], style="dim")

    def findings(self) -> None:
        found = self.report["findings"]
        self.heading("Findings" if found else "No findings")
        for rank, one in enumerate(found[: self.limit], 1):
            size = self.money(one) if self.priced else f"{short(one['tokens'])} tokens"
            worth = (
                f": {size}" + ("" if one["share"] is None else f", {percent(one['share'])}") if one["tokens"] else ""
            )
            self.say(f"{rank}. {one['title']}{worth}", style="yellow", hang=3)
            self.say(one["evidence"], 3)
            self.say(one["action"], 3, "green")
            if one["flags"]:
                self.flags(one["flags"])
        self.more(found)

    def flags(self, text: str) -> None:
        """Never wrapped, so that it can be copied."""
        if len(text) + 3 <= self.width or not self.limit:
            self.console.print(output.plain("   " + text, "cyan"), soft_wrap=True)
        else:
            self.say("--addon drop-tools --set drop-tools.names=...  (--all prints it in full)", 3, "cyan")

    def bar(self, portion: float | None) -> str:
        eighths = round((portion or 0) * _BAR * 8)
        return "#" * round(eighths / 8) if self.ascii else ("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8]).rstrip()

    def bill(self) -> None:
        key = "share" if self.priced else "token_share"
        lines = sorted(self.report["bill"], key=lambda line: -(line[key] or 0))
        rows: list[list[object]] = [
            [
                _NAMES.get(line["line"], line["line"]),
                short(line["tokens"]),
                self.money(line),
                percent(line[key]),
                output.plain(self.bar(line[key]), "cyan"),
            ]
            for line in lines
            if line["tokens"] or line["cost"]
        ]
        if rows:
            self.console.print()
            self.table(["Bill", ">tokens", ">cost", ">share", "="], rows)
        kinds = {kind: totals for kind, totals in self.report["kinds"].items() if totals["calls"]}
        if set(kinds) - {"main"}:
            self.console.print()
            rows = [
                [
                    _NAMES.get(kind, kind),
                    one["calls"],
                    short(one["input_tokens"]),
                    percent(one["cache_hit_rate"]),
                    short(one["output_tokens"]),
                    self.money(one),
                ]
                for kind, one in kinds.items()
            ]
            self.table(["Spent by", ">calls", ">input", ">cached", ">output", ">cost"], rows)

    def context(self) -> None:
        context = self.report["context"]
        if not context["steps"]:
            return
        mains = [thread for thread in self.report["threads"] if thread["kind"] == "main" and thread["steps"]]
        self.heading("Context" if len(mains) == 1 else f"Context (medians of {len(mains)} threads; the longest drawn)")
        longest = max(mains, key=lambda thread: thread["steps"])["id"]
        sizes = [one["context_tokens"] for one in self.report["series"] if one["thread"] == longest]
        if len(sizes := list(filter(None, sizes))) > 1:
            line = sparkline(sizes, "_.-=*#") if self.ascii else sparkline(sizes)
            self.say(f"{short(sizes[0])} {line} {short(sizes[-1])}", style="cyan")
        words = [f"Preamble {short(context['preamble_tokens'])}", plural(context["steps"], "step")]
        if context["growth_per_step"] is not None:
            words.append(f"growth {short(context['growth_per_step'])} a step")
        words += [f"peak {short(context['peak_tokens'])}", plural(len(context["compactions"]), "compaction")]
        self.say(", ".join(words) + ".")

    def incidents(self) -> None:
        sections = {
            "cache_breaks": ("Cache breaks", self.cache_break),
            "truncations": ("Truncations", self.truncation),
            "overflows": ("Context overflows", self.overflow),
            "errors": ("Errors", self.error),
        }
        for key, (title, describe) in sections.items():
            if found := self.report[key]:
                self.heading(title)
                dearest = sorted(found, key=lambda one: (-(one["cost"] or 0), -one["tokens"]))[: self.limit]
                for one in sorted(dearest, key=lambda one: one["call"]):
                    first, *details = describe(one)
                    self.say(f"#{one['call']} {first}", hang=3)
                    for detail in filter(None, details):
                        self.say(detail, 3, "dim")
                self.more(found)

    def cache_break(self, one: Row) -> list[str]:
        place = f": {one['where']}" if one["where"] else ""
        lines = [f"{one['cause']}{place}; {short(one['tokens'])} tokens paid again{self.paid(one)}"]
        lines += (one.get("diff") or "").splitlines()[:6]
        return lines + ([f"The provider says: {one['diagnosis']}"] if one.get("diagnosis") else [])

    def truncation(self, one: Row) -> list[str]:
        cut = one["cut"].replace("_", " ") + (" cut (inferred)" if one["inferred"] else " cut")
        return [f"{cut} after {short(one['output_tokens'])} tokens{self.paid(one)}; {_REACTIONS[one['reaction']]}"]

    def overflow(self, one: Row) -> list[str]:
        size = short(one["counted_tokens"])
        return [f"~{size} tokens did not fit; {_REACTIONS[one['reaction']]}", _clip(one["error"], 150)]

    def error(self, one: Row) -> list[str]:
        statuses = ", ".join(str(status or "no reply") for status in one["statuses"])
        what = f"{plural(len(one['calls']), 'failure')} ({statuses}) over {one['seconds']:,.0f} s"
        return [
            f"{what}{self.paid(one) if one['tokens'] else ''}; {_REACTIONS[one['reaction']]}",
            _clip(one["error"], 150),
        ]

    def injections(self) -> None:
        if traces := self.report["injections"]:
            self.heading("Injections: the gateway planted text in this session")
        for trace in traces:
            self.say(canary_path(trace), hang=2)
            for one in trace["sightings"][:8]:
                how = "" if one["encoding"] == "plain" else f", as {one['encoding']}"
                self.say(
                    f"{one['stage'].replace('_', ' ')}: {one['where']}{how}"
                    + (f" (#{one['call']})" if one["call"] else ""),
                    2,
                    hang=2,
                )

    def pins(self) -> None:
        for server in self.report["servers"]:
            for name, changes in server["pin_changes"].items():
                self.say(wording.pin_change(name, changes) + ".", style="red")

    def guard(self) -> None:
        if not (found := self.report["guard"]):
            return
        rows: list[list[object]] = [
            [
                _clip(one["rule"] or "(default)", 28),
                one["verdict"] + (f" ({one['decision']})" if one["decision"] else ""),
                one["count"],
                _clip(", ".join(one["targets"]), 24),
            ]
            for one in found[: self.limit]
        ]
        self.console.print()
        self.table(["Guard rules", "=verdict", ">times", "on"], rows)
        self.more(found)

    def servers(self) -> None:
        if not (found := self.report["servers"]):
            return
        rows: list[list[object]] = [
            [
                _clip(one["name"], 20),
                one["tools"],
                one["uses"],
                short(one["errors"]),
                units.UNKNOWN if one["duration_ms"] is None else f"{one['duration_ms'] / 1000:,.1f} s",
                short(one["tokens"]),
                short(one["carried_tokens"]),
                self.money(one),
            ]
            for one in found[: self.limit]
        ]
        self.console.print()
        self.table(["MCP servers", ">tools", ">uses", ">errors", ">time", ">schemas", ">in all", ">cost"], rows)
        self.more(found)
        for one in found:
            counts = {"oversized result": len(one["oversized"]), "capped result": one["capped"]}
            if notes := [plural(count, noun) for noun, count in counts.items() if count]:
                self.say(f"{one['name']}: {', '.join(notes)}.", style="yellow")

    def items(self) -> None:
        self.listing("tools", "Tool schemas", "uses")
        self.listing("instruction_files", "Instruction files")
        self.listing("tool_results", "Dearest tool results")

    def listing(self, key: str, title: str, *counts: str) -> None:
        if not (found := self.report[key]):
            return
        rows: list[list[object]] = []
        for one in found[: self.limit]:
            name = one.get("name")
            if "summary" in one:
                name = " ".join(filter(None, (one["call"] and f"#{one['call']}", one["tool"], one["summary"])))
                name = f"{one['copies']}x {name}" if one["copies"] > 1 else name
            figures = [short(one["tokens"]), one["calls"], short(one["carried_tokens"]), self.money(one)]
            rows.append([_clip(name or "(unnamed)", 44 - 7 * len(counts)), *(one[name] for name in counts), *figures])
        self.console.print()
        self.table([title, *(f">{name}" for name in counts), ">tokens", ">calls", ">in all", ">cost"], rows)
        self.more(found)
