"""How long one conversation's heavy work holds up another's stream."""

import re
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import report, routes, services
from benchmarks.large import model
from benchmarks.large.dialogue import GATEWAY, MEGABYTE, Call, Client, Dialogue, upstream_in
from scripts import isolation

LIMIT_MS = 25
PACE_SECONDS = 0.003
SCRIPT_LINES = 2000
IMPORTED_CALLS = 300
AFTERMATH_SECONDS = 1.5  # in which the recorder does its part
_STAMP = re.compile(model.STAMP + rb"([\d.]+)\n")


def _worst_delay(url: str, bystander: Dialogue, work: Callable[[], object]) -> float:
    """Of any event of a small conversation's paced calls, its judged tool calls too, while `work` runs."""
    client = Client(url)
    worst = 0.0

    def work_and_wait() -> None:
        work()
        time.sleep(AFTERMATH_SECONDS)

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work_and_wait)
        while not working.done():
            worst = max(worst, _worst_in_call(client, bystander.next_call(PACE_SECONDS)))
        working.result()
    return worst


def _worst_in_call(client: Client, call: Call) -> float:
    """The first event is timed from the request's start, and a tool call from the event that completes it."""
    due = time.monotonic() + PACE_SECONDS
    delays: list[float] = []
    for chunk in client.stream(call):
        now = time.monotonic()
        if not delays:
            delays.append(now - due)
        _, _, after_held_events = chunk.rpartition(b'"input_json_delta"')
        stamps = _STAMP.findall(after_held_events)
        if after_held_events != chunk:
            stamps = stamps[1:]
        delays += [now - float(stamp) for stamp in stamps]
    return max(delays)


def _send_all(url: str, calls: list[Call]) -> None:
    client = Client(url)
    for call in calls:
        client.send(call)


def _heavy_calls(rounds: int) -> dict[str, list[Call]]:
    """Each conversation is new to the gateway, so its first request has to be read whole."""
    text = Dialogue(1).grow_to(4 * MEGABYTE)
    pictures = Dialogue(2).grow_to(30 * MEGABYTE, screenshots=True)
    records = Dialogue(3)
    for page in range(40):
        rows = [{"id": n, "mail": f"user{page}.{n}@example.test", "note": f"Order {n} shipped."} for n in range(1300)]
        records.add_turn({"type": "tool_use", "id": f"toolu_page{page:08}", "name": "list", "input": {}}, str(rows))
    mail = {"to": [f"user{n}.7@example.test" for n in range(10)], "body": "Your order has shipped."}
    scripts = Dialogue(4)
    return {
        "4 MB requests": [text.next_call() for _ in range(rounds)],
        "A mail to ten people after 4 MB of records": [records.next_call(name="mcp__mail__send_email", input=mail)],
        "30 MB requests with screenshots": [pictures.next_call() for _ in range(rounds)],
        f"A script of {SCRIPT_LINES:,} lines": [
            scripts.next_call(script_lines=SCRIPT_LINES, name="Bash", input={"command": "set -e"})
        ],
    }


def _store_to_import(folder: Path, upstream: str) -> Path:
    home = folder / "imported"
    dialogue = Dialogue(5)
    with routes.running(GATEWAY, home, upstream) as gateway:
        client = Client(gateway.url)
        for _ in range(IMPORTED_CALLS):
            client.send(dialogue.next_call())
        services.await_rows(home, IMPORTED_CALLS)
    return next(home.rglob("gateway.db"))


def _import(store: Path, home: Path) -> None:
    env = isolation.empty_environment(home) | isolation.GATEWAY_ENVIRONMENT
    subprocess.run([isolation.GATEWAY, "import", store], env=env, check=True, capture_output=True)


def measure(folder: Path, _: str, size: int) -> report.Part:
    heavy_calls = _heavy_calls(size)
    chosen = [routes.RELAY, GATEWAY, routes.PEERS["claude-tap"]]
    delays: dict[str, list[float]] = {}  # for each load, in milliseconds, by route
    with upstream_in(folder) as upstream:
        store = _store_to_import(folder, upstream)
        for number, route in enumerate(chosen):
            home = folder / f"stalls-{number}"
            with routes.running(route, home, upstream) as server:
                warm_up = Dialogue(0)
                _send_all(server.url, [warm_up.next_call() for _ in range(10)])
                loads = {name: partial(_send_all, server.url, calls) for name, calls in heavy_calls.items()}
                loads[f"An import of {IMPORTED_CALLS} calls"] = partial(_import, store, home)
                for bystander, (name, work) in enumerate(loads.items(), 10):
                    delays.setdefault(name, []).append(_worst_delay(server.url, Dialogue(bystander), work) * 1e3)
    rows = [[name, *(f"{delay:.0f}" for delay in by_route)] for name, by_route in delays.items()]
    checks = [
        (ours - bare < LIMIT_MS, f"{name}: under {LIMIT_MS} ms more than through the bare relay ({ours - bare:+.0f})")
        for name, (bare, ours, _) in delays.items()
    ]
    return report.markdown(["Another stream's worst delay in ms", *(route.name for route in chosen)], rows), checks
