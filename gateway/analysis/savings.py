"""Changes to a harness's settings or habits, each with the saving that a replay of its sessions gives."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator

from gateway.analysis.advice import Advice, Waste, some
from gateway.analysis.carrying import Item
from gateway.analysis.report_json import CarriedSchema, HarnessSetting, SessionReport
from gateway.analysis.steps import LONG_LIFETIME, SHORT_LIFETIME, BilledStep
from gateway.analysis.whatif import Replayer, Saved, WhatIf, matches
from gateway.base.units import plural, short
from gateway.harnesses.levers import CHARACTERS_PER_TOKEN, CapLever, Repeated, fill
from gateway.harnesses.profile import Profile

_MIN_CALLS = 3  # in fewer, an unused tool says little
_LARGE_RESULT = 5000  # tokens, like the next four
_RESULT_CAP = 2000
_LARGE_FILE = 2000
_TRIMMED_FILE = 1000
_COMPACT_AT = (70_000, 100_000, 150_000, 200_000, 400_000)
_NEARLY_BEST = 0.8  # of the best saving; a later compaction that gives this much is preferred
_LONG_PAUSE = 30 * 60
_NEGLIGIBLE = 0.001  # of the bill
_WORTH_A_HABIT = 0.02


def waste_of(saved: Saved) -> list[Waste]:
    return [
        Waste(saved.tokens, saved.cost, saved.unpriced_calls),
        *(Waste(0, None, call=id_) for id_ in saved.restarts),
    ]


def savings(report: SessionReport, replayer: Replayer) -> Iterator[Advice]:
    """A setting belongs to one harness and holds for all its sessions, so that is what each change is tried on."""
    by_harness = defaultdict(list)
    for thread in replayer.threads:
        by_harness[thread[0].call["harness"]].append(thread)
    for harness, threads in by_harness.items():
        adviser = _Adviser(report, replayer, harness, threads, named=len(by_harness) > 1)
        yield from adviser.unused_servers()
        yield from adviser.unused_tools()
        yield from adviser.unused_skills()
        yield from adviser.long_instructions()
        yield from adviser.large_results()
        yield from adviser.compact_earlier()
        yield from adviser.fresh_start()
        yield from adviser.cache_lifetime()


class _Adviser:
    def __init__(
        self,
        report: SessionReport,
        replayer: Replayer,
        harness: str | None,
        threads: list[list[BilledStep]],
        named: bool,
    ) -> None:
        self.report = report
        self.replayer = replayer
        self.harness = harness
        self.threads = threads
        self.named = named
        self.levers = replayer.levers(harness)
        self.steps = [step for thread in threads for step in thread]
        self.main_steps = [step for step in self.steps if step.call["kind"] == "main"]
        self.sessions: dict[Item, set[str]] = defaultdict(set)  # that carried each item
        for step in self.steps:
            for item in step.end.new_items:
                self.sessions[item].add(step.call["session"])

    def _carried(self, kind: str) -> list[Item]:
        return [item for item in self.sessions if item.kind == kind]

    def _span(self, items: list[Item]) -> str:
        sessions = set().union(*(self.sessions[item] for item in items))
        return "" if len(self.report["sessions"]) == 1 else f" in {plural(len(sessions), 'session')}"

    def _replayed(
        self, advice: Advice, change: WhatIf, setting: str, what_if: list[str], saved: Saved | None = None
    ) -> Advice:
        """`advice`, with what `change` saves."""
        waste = waste_of(saved or self.replayer.saved(self.threads, change)) + advice.waste
        return advice._replace(
            title=f"{advice.title} ({self.harness or 'unknown harness'})" if self.named else advice.title,
            waste=waste,
            min_share=max(advice.min_share, _NEGLIGIBLE),
            assumption=change.assumption,
            harness=self.harness,
            setting=HarnessSetting(file=self.levers.file, text=setting) if setting else None,
            what_if=shlex.join(what_if),
        )

    def _idle_servers(self) -> dict[str, list[Item]]:
        idle = {server["name"] for server in self.report["servers"] if not server["uses"]}
        by_server = defaultdict(list)
        for item in self._carried("tool") + self._carried("server_notes"):
            if item.server in idle and item.calls >= _MIN_CALLS:
                by_server[item.server].append(item)
        return by_server

    def unused_servers(self) -> Iterator[Advice]:
        for server, items in self._idle_servers().items():
            names = [item.name for item in items if item.kind == "tool"]
            title = f"Server {server} was never called"
            if names:
                title = f"{plural(len(names), 'tool')} of server {server} {_were(names)} never called"
            advice = Advice(
                "unused_server",
                title + self._span(items),
                f"Sent all the same: {some(names, 3) or 'its instructions or the names of its tools'}.",
                "Turn the server off.",
                [],
                flags=None if self.levers.servers_off else _drop_flags(names, self.report["tools"], server),
                tools=names,
            )
            setting = _each(self.levers.servers_off, [server])
            yield self._replayed(advice, WhatIf(without_servers=[server]), setting, ["--without-server", server])

    def unused_tools(self) -> Iterator[Advice]:
        used = {tool["name"] for tool in self.report["tools"] if tool["uses"]}
        idle_servers = self._idle_servers()
        by_server = defaultdict(list)
        for item in self._carried("tool"):
            if not item.name or item.name in used or item.calls < _MIN_CALLS or item.server in idle_servers:
                continue
            if item.server or not self._is_core(item.name):
                by_server[item.server].append(item)
        for server, items in by_server.items():
            names = [item.name for item in items]
            subject = plural(len(names), "tool") + (f" of server {server}" if server else "")
            advice = Advice(
                "unused_tools",
                f"{subject} {_were(names)} never called{self._span(items)}",
                f"Sent all the same: {some(names, 3)}.",
                "Turn off those that you never need.",
                [],
                flags=_drop_flags(names, self.report["tools"], None),
                tools=names,
            )
            setting = _each(self.levers.tools_off, names)
            yield self._replayed(advice, WhatIf(without_tools=names), setting, _repeat("--without-tool", names))

    def _is_core(self, name: str) -> bool:
        """A session that only read says nothing against the tools that write."""
        profiles = self.replayer.profiles.values()
        return matches(name, self.levers.core_tools) or any(_works_on_files(name, profile) for profile in profiles)

    def unused_skills(self) -> Iterator[Advice]:
        itemiser = self.replayer.itemiser
        summaries = [row["summary"] for row in itemiser.tool_calls]
        if summaries and not any(summaries):
            return  # without bodies, a skill that was read as a file cannot be told
        used = {item.name for item in itemiser.of_kind("skill")}.union(self.levers.core_skills)
        for row in itemiser.tool_calls:
            summary = row["summary"] or ""
            if "skill" in f"{row['name']} {summary}".lower():
                used.update(re.findall(r"[\w.-]+", summary))
        entries = [item for item in self._carried("skill_entry") if item.calls >= _MIN_CALLS]
        idle = [item for item in entries if item.name.rpartition(":")[2] not in used]
        if not idle:
            return
        names = [item.name for item in idle]
        advice = Advice(
            "unused_skills",
            f"{plural(len(names), 'skill')} {_were(names)} listed and never loaded{self._span(idle)}",
            f"Described to the model all the same: {some(names)}.",
            "Take those that you never need off the list.",
            [],
        )
        setting = _each(self.levers.skills_off, names)
        yield self._replayed(advice, WhatIf(without_skills=names), setting, _repeat("--without-skill", names))

    def long_instructions(self) -> Iterator[Advice]:
        for file in self._carried("instructions"):
            tokens = file.figures()["tokens"]
            if tokens < _LARGE_FILE:
                continue
            name = re.split(r"[/\\]", file.name)[-1]
            advice = Advice(
                "instructions",
                f"{name or 'An instruction file'} is long",
                f"{file.name or 'It'} has {short(tokens)} tokens.",
                f"Cut it to {_TRIMMED_FILE:,} tokens, and move the rest to files that the agent reads on demand.",
                [],
            )
            change = WhatIf(trim_instructions={file.name: _TRIMMED_FILE})
            # The flag has the file's name without its folder, which a shared page must not show.
            yield self._replayed(advice, change, "", ["--trim-instructions", f"*{name}={_TRIMMED_FILE}"])

    def large_results(self) -> Iterator[Advice]:
        """One finding for each setting, which caps all of its tools, and one for the tools that have none."""
        caps: list[CapLever | None] = [*self.levers.caps, None]
        groups: list[list[Item]] = [[] for _ in caps]
        for result in self._carried("result"):
            tool = self.replayer.tool_of(result)
            groups[next(at for at, cap in enumerate(caps) if not cap or matches(tool, cap.tools))].append(result)
        askers = {row["result_block"]: row["call"] for row in reversed(self.replayer.itemiser.tool_calls)}
        for cap, results in zip(caps, groups, strict=True):
            large = [result for result in results if result.figures()["tokens"] >= _LARGE_RESULT and result.calls > 1]
            if not large:
                continue
            large.sort(key=lambda result: (-result.cost, -result.carried))
            cut = [result for result in results if result.figures()["tokens"] > _RESULT_CAP / 2] if cap else large
            tools = sorted(set(map(self.replayer.tool_of, cut)))
            dearest = large[0].figures()
            action = f"Cap results at {_RESULT_CAP:,} tokens."
            setting = ""
            if cap:
                setting = fill(cap.setting, tokens=_RESULT_CAP, characters=_RESULT_CAP * CHARACTERS_PER_TOKEN)
            else:
                action = f"Tell the agent to keep results of {some(tools)} to {_RESULT_CAP:,} tokens."
            advice = Advice(
                "large_results",
                f"{plural(len(large), 'large tool result')} stayed in the context",
                f"The dearest, from {self.replayer.tool_of(large[0]) or 'a tool'}: "
                f"{short(dearest['tokens'])} tokens in each of {plural(dearest['calls'], 'call')}.",
                action,
                [Waste(0, None, call=askers.get(result.block)) for result in large],
            )
            flags = _repeat("--cap-results", [f"{tool}={_RESULT_CAP}" for tool in tools])
            yield self._replayed(advice, WhatIf(cap_results=dict.fromkeys(tools, _RESULT_CAP)), setting, flags)

    def compact_earlier(self) -> Iterator[Advice]:
        if not self.main_steps:
            return
        lever = self.levers.compaction
        largest = max(self.main_steps, key=lambda step: step.size)
        limits = [limit for limit in _COMPACT_AT if lever.least - lever.margin <= limit < largest.size]
        replays = {limit: self.replayer.saved(self.threads, WhatIf(compact_at=limit)) for limit in limits}
        saved = {limit: replay.cost or 0 for limit, replay in replays.items()}
        best = max(saved.values(), default=0)
        if best <= 0:
            return
        limit = max(limit for limit in limits if saved[limit] >= _NEARLY_BEST * best)
        over = sum(step.size > limit for step in self.main_steps)
        advice = Advice(
            "compact_earlier",
            "The context grew long before it was compacted",
            f"{plural(over, 'call')} carried over {short(limit)} tokens; the largest had {short(largest.size)}.",
            f"Compact at {limit:,} tokens.",
            [],
            min_share=_WORTH_A_HABIT,
        )
        setting = fill(lever.setting, tokens=limit + lever.margin, model=largest.call["model"] or "MODEL")
        yield self._replayed(advice, WhatIf(compact_at=limit), setting, ["--compact-at", str(limit)], replays[limit])

    def fresh_start(self) -> Iterator[Advice]:
        pause = max([_LONG_PAUSE, *(step.lifetime for step in self.main_steps)])
        resumed = [step for step in self.main_steps if step.new_turn and step.idle >= pause]
        if not resumed:
            return
        how = f" ({self.levers.fresh})" if self.levers.fresh else ""
        advice = Advice(
            "fresh_start",
            f"A conversation was taken up again after {plural(len(resumed), 'long pause')}",
            f"Up to {short(max(step.size for step in resumed))} tokens were sent again, and carried from there on.",
            f"After {pause // 60} minutes away, start afresh{how} with a short note of where things stand.",
            [],
            min_share=_WORTH_A_HABIT,
        )
        yield self._replayed(advice, WhatIf(fresh_after=pause), "", ["--fresh-after", str(pause // 60)])

    def cache_lifetime(self) -> Iterator[Advice]:
        marked = [step for step in self.main_steps if step.marked]
        pauses = sum(SHORT_LIFETIME < step.idle <= LONG_LIFETIME for step in marked)
        choices = [
            (LONG_LIFETIME, "an hour", self.levers.long_cache),
            (SHORT_LIFETIME, "5 minutes", self.levers.short_cache),
        ]
        for lifetime, words, setting in choices:
            # A harness whose settings are known, and that has none for this, cannot follow the advice.
            if all(step.lifetime == lifetime for step in marked) or (self.levers.file and not setting):
                continue
            advice = Advice(
                "cache_lifetime",
                f"A cache that lasts {words} would cost less",
                f"{pauses:,} of {plural(len(marked), 'call')} followed a pause of 5 to 60 minutes; "
                "the longer lifetime makes every write dearer.",
                f"Ask for a cache lifetime of {words}.",
                [],
                min_share=_WORTH_A_HABIT,
            )
            flags = ["--cache-lifetime", str(lifetime // 60)]
            replayed = self._replayed(advice, WhatIf(cache_lifetime=lifetime), setting, flags)
            if replayed.waste[0].cost:  # in tokens alone, longer is always better
                yield replayed


def _works_on_files(name: str, profile: Profile) -> bool:
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    for spec in profile.tools:
        named = name in spec.names or bool(spec.like and spec.like.search(snake_case))
        if named and any((spec.shell, spec.typed, spec.read, spec.search, spec.write, spec.patch, spec.script)):
            return True
    return False


def _were(names: list[str]) -> str:
    return "was" if len(names) == 1 else "were"


def _each(lever: Repeated | None, names: list[str]) -> str:
    return lever.text(names) if lever else ""


def _repeat(flag: str, values: list[str]) -> list[str]:
    return [word for value in values for word in (flag, value)]


def _drop_flags(names: list[str], offered: list[CarriedSchema], whole_server: str | None) -> str | None:
    # The flag goes by name, and must not take a namesake that is in use.
    used = {tool["name"] for tool in offered if tool["uses"]}
    globs = [name for name in names if name not in used]
    if names and whole_server and whole_server in names[0]:
        prefix = names[0][: names[0].find(whole_server) + len(whole_server) + 2]
        if {tool["name"] for tool in offered if tool["name"].startswith(prefix)} == set(names):
            globs = [prefix + "*"]
    return f"--addon drop-tools --set {shlex.quote('drop-tools.names=' + ','.join(globs))}" if globs else None
