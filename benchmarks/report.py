"""The figures as Markdown, and the checks and targets that they are held to."""

import os
import platform
from statistics import median, quantiles

from benchmarks import routes, workload
from benchmarks.measure import Figures

type Check = tuple[bool, str]
type Part = tuple[str, list[Check]]  # a table, and the targets that it is held to

COLUMNS = [
    "Route",
    "Added ms a call, median",
    "p95",
    "CPU ms a call",
    "Peak memory MB",
    "Stored MB",
    "Paced text event delay ms, median",
    "p99",
    "Changed requests, replies",
]


def added(figures: Figures, direct: Figures) -> list[float]:
    """Each call's time less that of the same call made directly a moment apart."""
    return [ours - base for ours, base in zip(figures.seconds, direct.seconds, strict=True)]


def bytes_sent(load: workload.Workload) -> int:
    return sum(len(call.request) for call in load.calls)


def _cell(value: float | None, scale: float, digits: int) -> str:
    return "-" if value is None else f"{value * scale:.{digits}f}"


def _row(figures: Figures, direct: Figures) -> list[str]:
    extra = added(figures, direct)
    return [
        figures.name,
        _cell(median(extra) if figures.route else None, 1e3, 2),
        _cell(quantiles(extra, n=20, method="inclusive")[-1] if figures.route else None, 1e3, 1),
        _cell(figures.cpu_seconds, 1e3 / len(extra), 1),
        _cell(figures.memory, 1e-6, 0),
        _cell(figures.stored, 1e-6, 2),
        _cell(median(figures.event_delays), 1e3, 2),
        _cell(_p99(figures), 1e3, 2),
        f"{figures.changed_requests}, {figures.changed_replies}",
    ]


def markdown(columns: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (columns, ["---", *["---:"] * (len(columns) - 1)], *rows))


def verdicts(found: list[Check]) -> str:
    return "\n".join(f"- {'Met' if met else 'MISSED'}: {text}." for met, text in found)


def machine(load_average: float) -> str:
    return (
        f"{len(os.sched_getaffinity(0))} cores ({platform.machine()}), Python {platform.python_version()}, "
        f"load average {load_average:.1f} at the start."
    )


def _p99(figures: Figures) -> float:
    return quantiles(figures.event_delays, n=100)[-1]


def table(results: list[Figures], load: workload.Workload, load_average: float) -> str:
    direct = results[0]
    extra = added(next(one for one in results if one.route is routes.GATEWAY), direct)
    shell = [any(b'"name":"%s"' % workload.SHELL.encode() in event for event in call.events) for call in load.measured]
    by_kind = [median(ms for ms, one in zip(extra, shell, strict=True) if one is kind) * 1e3 for kind in (True, False)]
    sizes = [len(call.request) // 1000 for call in load.measured]
    return "\n".join(
        [
            markdown(COLUMNS, [_row(figures, direct) for figures in results]),
            "",
            f"{len(sizes)} timed calls of {min(sizes)} to {max(sizes)} KB, {bytes_sent(load) / 1e6:.1f} MB sent down "
            f"each route in all; a direct call takes {median(direct.seconds) * 1e3:.2f} ms.",
            f"The gateway adds {by_kind[0]:.2f} ms where it judges a shell command, and {by_kind[1]:.2f} ms otherwise.",
            machine(load_average),
        ]
    )


def checks(results: list[Figures], load: workload.Workload) -> list[Check]:
    """Whether each check or target was met, with the figures that say so."""
    direct, by_name = results[0], {figures.name: figures for figures in results}
    relay, ours, edited = (by_name[route.name] for route in (routes.RELAY, routes.GATEWAY, routes.EDITED))
    calls, both = len(load.calls), (ours.recorded or 0) + (edited.recorded or 0)
    exact = [figures for figures in results if not figures.route or figures.route.exact]
    changed = sum(figures.changed_requests + figures.changed_replies for figures in exact)
    ratio = bytes_sent(load) / ours.stored if ours.stored else 0
    later, memory = (_p99(ours) - _p99(relay)) * 1e3, max(ours.memory or 0, edited.memory or 0) / 1e6

    def latency(one: Figures, other: Figures, limit: float, words: str) -> Check:
        mine, theirs = (median(added(figures, direct)) * 1e3 for figures in (one, other))
        share = f"{mine / theirs:.3f} of it" if theirs > 0 else "too noisy to compare"
        return theirs > 0 and mine <= limit * theirs, f"{words} ({mine:.2f} ms against {theirs:.2f}, {share})"

    found = [
        (changed == 0, f"requests and replies arrive byte for byte ({changed} changed)"),
        (both == 2 * calls, f"both gateways record every call, with the provider's usage ({both} of {2 * calls})"),
        (
            edited.edits_right == calls,
            f"the upstream sees the canary, and the original of the blocked call ({edited.edits_right} of {calls})",
        ),
    ]
    if peer := by_name.get("claude-tap"):
        cpu = (ours.cpu_seconds or 0) / peer.cpu_seconds if peer.cpu_seconds else float("inf")
        found += [
            latency(ours, peer, 1 / 4, "added latency is at most 1/4 of claude-tap's"),
            latency(edited, peer, 1, "with an injection and a blocked call, it is at most claude-tap's with none"),
            (cpu <= 0.5, f"CPU a call, recorder included, is at most 1/2 of claude-tap's ({cpu:.2f} of it)"),
        ]
    if peer := by_name.get("LiteLLM"):
        found.append(latency(ours, peer, 1 / 50, "added latency is at most 1/50 of LiteLLM's"))
    return [
        *found,
        (later <= 1, f"a paced text event's delay, p99, is within 1 ms of the bare relay's ({later:+.2f} ms)"),
        (ratio >= 30, f"at most 1/30 of the bytes sent is stored (1/{ratio:.0f})"),
        (0 < memory < 200, f"peak memory is under 200 MB ({memory:.0f} MB)"),
    ]
