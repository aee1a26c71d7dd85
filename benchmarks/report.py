"""The figures as Markdown, and the checks and targets that they are held to."""

import os
import platform
from statistics import median, quantiles

from benchmarks import routes, workload
from benchmarks.measure import Figures

COLUMNS = [
    "Route",
    "Added ms a call, median",
    "p95",
    "CPU ms a call",
    "Peak memory MB",
    "Stored MB",
    "Paced event delay ms, median",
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
        _cell(quantiles(figures.event_delays, n=100)[-1], 1e3, 2),
        f"{figures.changed_requests}, {figures.changed_replies}",
    ]


def table(results: list[Figures], load: workload.Workload, load_average: float) -> str:
    direct = results[0]
    rows = [COLUMNS, ["---", *["---:"] * (len(COLUMNS) - 1)], *(_row(figures, direct) for figures in results)]
    sizes = [len(call.request) // 1000 for call in load.measured]
    return "\n".join(
        [
            *(f"| {' | '.join(row)} |" for row in rows),
            "",
            f"{len(sizes)} timed calls of {min(sizes)} to {max(sizes)} KB, {bytes_sent(load) / 1e6:.1f} MB sent down "
            f"each route in all; a direct call takes {median(direct.seconds) * 1e3:.2f} ms.",
            f"{len(os.sched_getaffinity(0))} cores ({platform.machine()}), Python {platform.python_version()}, "
            f"load average {load_average:.1f} at the start.",
        ]
    )


def checks(results: list[Figures], load: workload.Workload) -> list[tuple[bool, str]]:
    """Whether each check or target was met, with the figures that say so."""
    direct, by_name = results[0], {figures.name: figures for figures in results}
    ours, calls = by_name[routes.GATEWAY.name], len(load.calls)
    exact = [figures for figures in results if not figures.route or figures.route.exact]
    changed = sum(figures.changed_requests + figures.changed_replies for figures in exact)
    prompt, events = sum(delay < workload.PACE_SECONDS for delay in ours.event_delays), len(ours.event_delays)
    ratio = bytes_sent(load) / ours.stored if ours.stored else 0
    found = [
        (changed == 0, f"requests and replies arrive byte for byte ({changed} changed)"),
        (ours.recorded == calls, f"every call is recorded, with the provider's usage ({ours.recorded} of {calls})"),
        # Not all of them: the scheduler delays a few on any route, while holding back even one event delays them all.
        (prompt >= 0.9 * events, f"paced events arrive before the next is due ({prompt} of {events})"),
        (ratio >= 30, f"at most 1/30 of the bytes sent is stored (1/{ratio:.0f})"),
    ]
    if peer := by_name.get("claude-tap"):
        share = median(added(ours, direct)) / median(added(peer, direct))
        found.append((0 < share <= 1 / 3, f"at most a third of claude-tap's latency is added ({share:.2f} of it)"))
    return found
