"""What large conversations cost in latency, CPU and memory."""

import contextlib
import random
import time
from pathlib import Path
from statistics import median

from benchmarks import edited, report, routes, services, workload
from benchmarks.large.dialogue import GATEWAY, MEGABYTE, Client, Dialogue, upstream_in

BLOCKED_CALLS = 200
CROWD = 20
IDLE_SECONDS = 5
PAUSE_SECONDS = 0.15  # so that one route's recording is not charged to the next


def _with_blocked_calls(gateway: Client) -> Dialogue:
    """The gateway itself denies the calls, so the history has its real stand-ins."""
    dialogue = Dialogue(2)
    for turn in range(BLOCKED_CALLS):
        call = Dialogue(1000 + turn).next_call(name=workload.SHELL, input={"command": workload.DENIED_COMMAND})
        stand_in = edited.stand_in_of(gateway.send(call))
        dialogue.add_turn(stand_in, edited.output_of(stand_in))
        dialogue.grow_to((turn + 1) * 4 * MEGABYTE // BLOCKED_CALLS)
    return dialogue


def _added_ms(direct: Client, proxies: list[Client], dialogue: Dialogue, calls: int) -> list[float]:
    """The median for each proxy. The first call is not timed."""
    order = random.Random(0)
    clients = [direct, *proxies]
    added: list[list[float]] = [[] for _ in proxies]
    for _ in range(calls + 1):
        call = dialogue.next_call()
        seconds = {}
        for client in order.sample(clients, len(clients)):
            seconds[client] = client.seconds_for(call)
            time.sleep(PAUSE_SECONDS)
        for proxy, so_far in zip(proxies, added, strict=True):
            so_far.append(seconds[proxy] - seconds[direct])
    return [median(seconds[1:]) * 1e3 for seconds in added]


def latency(folder: Path, _: str, size: int) -> report.Part:
    chosen = [routes.RELAY, GATEWAY, routes.PEERS["claude-tap"]]
    with contextlib.ExitStack() as stack:
        upstream = stack.enter_context(upstream_in(folder))
        servers = [routes.running(route, folder / f"latency-{n}", upstream) for n, route in enumerate(chosen)]
        proxies = [Client(stack.enter_context(server).url) for server in servers]
        plain = _added_ms(Client(upstream), proxies, Dialogue(1).grow_to(4 * MEGABYTE), size)
        blocked = _added_ms(Client(upstream), proxies, _with_blocked_calls(proxies[1]), size)
    rows = []
    checks = []
    for name, added, limit in (("4 MB", plain, 0.25), (f"4 MB with {BLOCKED_CALLS} blocked calls", blocked, 0.5)):
        rows.append([name, *(f"{ms:.1f}" for ms in added)])
        share = added[1] / added[2]
        checks.append((0 < share <= limit, f"{name}: at most {limit} of claude-tap's added latency ({share:.2f})"))
    return report.markdown(["Added ms a call, median", *(route.name for route in chosen)], rows), checks


def _cpu_ms_a_call(home: Path, upstream: str, conversations: int, calls: int, misses_cache: bool = False) -> float:
    """The conversations take turns, five calls each. Two earlier ones read all the history, and are not counted."""
    seconds = 0.0
    sent = 0
    with routes.running(GATEWAY, home, upstream) as gateway:
        client = Client(gateway.url)
        for first in range(0, calls // 5, conversations):
            dialogues = [Dialogue(first + n, misses_cache).grow_to(MEGABYTE) for n in range(conversations)]
            for turn in range(7):
                before = gateway.cpu_seconds()
                for dialogue in dialogues:
                    client.send(dialogue.next_call())
                sent += conversations
                services.await_rows(home, sent)
                seconds += gateway.cpu_seconds() - before if turn >= 2 else 0
    return seconds * 1e3 / (sent * 5 // 7)


def cpu(folder: Path, _: str, size: int) -> report.Part:
    with upstream_in(folder) as upstream:
        alone = _cpu_ms_a_call(folder / "alone", upstream, 1, size)
        others = {
            f"{CROWD} at once": _cpu_ms_a_call(folder / "crowd", upstream, CROWD, size),
            "One that misses the cache on every call": _cpu_ms_a_call(folder / "missing", upstream, 1, size, True),
        }
    rows = [[name, f"{ms:.1f}", f"{ms / alone:.2f}"] for name, ms in {"One at a time": alone, **others}.items()]
    checks = [
        (ms <= 1.5 * alone, f"{name}: CPU a call is within 1.5 times that of one conversation ({ms / alone:.2f})")
        for name, ms in others.items()
    ]
    return report.markdown(["Conversations of 1 MB", "CPU ms a call", "Times the first"], rows), checks


def idle_memory(folder: Path, _: str, size: int) -> report.Part:
    home = folder / "idle"
    with upstream_in(folder) as upstream, routes.running(GATEWAY, home, upstream) as gateway:
        client = Client(gateway.url)
        for number in range(size):
            dialogue = Dialogue(number).grow_to(30 * MEGABYTE, screenshots=True)
            for _turn in range(2):
                client.send(dialogue.next_call())
        services.await_rows(home, 2 * size)
        time.sleep(IDLE_SECONDS)
        resident = sum(member.memory_info().rss for member in gateway.family()) / 1e6
        row = [str(size), f"{gateway.peak_memory() / 1e6:.0f}", f"{resident:.0f}"]
    table = report.markdown(["Conversations of 30 MB", "Peak memory MB", f"After {IDLE_SECONDS} idle seconds"], [row])
    return table, [(resident < 250, f"memory when idle is under 250 MB ({resident:.0f} MB)")]
