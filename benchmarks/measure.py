"""Send the workload down every route, interleaved, and collect the figures."""

import asyncio
import contextlib
import random
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import psutil

from benchmarks import routes, workload
from benchmarks.edited import Harness
from benchmarks.routes import HEADERS, Route, Running
from scripts import isolation

# Work that a route does after a reply (recording, mostly) should not be charged to the route that comes next.
PAUSE_SECONDS = 0.02


@dataclass
class Figures:
    """One route's results. The direct route has no `route`, and so no process to measure."""

    route: Route | None
    seconds: list[float] = field(default_factory=list)  # to the last byte, for each measured call
    event_delays: list[float] = field(default_factory=list)  # from upstream to client, for each paced text event
    changed_requests: int = 0
    changed_replies: int = 0
    edits_right: int = 0  # calls whose history reached the upstream as the edited route should leave it
    cpu_seconds: float | None = None
    memory: int | None = None
    stored: int | None = None
    recorded: int | None = None

    @property
    def name(self) -> str:
        return self.route.name if self.route else "direct"


@dataclass(frozen=True)
class Lane:
    figures: Figures
    server: Running
    harness: Harness = field(default_factory=Harness)


def measure(chosen: list[Route], load: workload.Workload, shape: tuple[int, int], folder: Path) -> list[Figures]:
    """Figures for the direct route, then for each chosen one. `shape` is what `load` was built from."""
    arguments = f"-m benchmarks.upstream {{port}} {shape[0]} {shape[1]}"
    homes = {route.name: folder / f"route-{number}" for number, route in enumerate(chosen)}
    with contextlib.ExitStack() as stack:
        model = Route("upstream", sys.executable, arguments, env=routes.PROJECT)
        upstream = stack.enter_context(routes.running(model, folder / "upstream"))
        lanes = [
            Lane(Figures(route), stack.enter_context(routes.running(route, homes[route.name], upstream.url)))
            for route in chosen
        ]
        direct = Lane(Figures(None), upstream)
        asyncio.run(_drive(direct, lanes, load))
    # Stores are measured after a clean exit, when nothing is pending and write-ahead logs are folded in.
    for route, lane in zip(chosen, lanes, strict=True):
        home = homes[route.name]
        if route.stores:
            lane.figures.stored = routes.stored_bytes(home)
        if route in (routes.GATEWAY, routes.EDITED):
            calls = isolation.ask_gateway(home, "calls")
            lane.figures.recorded = sum(c["outcome"] == "complete" and c["usage_source"] == "provider" for c in calls)
    return [lane.figures for lane in (direct, *lanes)]


async def _drive(direct: Lane, proxies: list[Lane], load: workload.Workload) -> None:
    order = random.Random(0)
    lanes = [direct, *proxies]

    def interleaved(calls: list[workload.Call]) -> list[tuple[Lane, workload.Call]]:
        return [(lane, call) for call in calls for lane in order.sample(lanes, len(lanes))]

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(60), raise_for_status=True) as http:
        client = _Client(http, direct.server.url)
        for lane, call in interleaved(load.warm_up):
            await client.send(lane, call)
        before = await _cpu_when_idle(proxies)
        for lane, call in interleaved(load.measured):
            lane.figures.seconds.append(await client.send(lane, call))
        for lane, start, end in zip(proxies, before, await _cpu_when_idle(proxies), strict=True):
            lane.figures.cpu_seconds = end - start
        for lane, call in interleaved(load.paced):
            await client.send(lane, call)
    for lane in proxies:
        lane.figures.memory = lane.server.peak_memory()


async def _cpu_when_idle(lanes: list[Lane]) -> list[float]:
    """Each route's CPU time, once none is busy: work put off until after the reply counts too."""
    previous = [lane.server.cpu_seconds() for lane in lanes]
    for _ in range(120):
        await asyncio.sleep(1)
        current = [lane.server.cpu_seconds() for lane in lanes]
        if all(now - then < 0.015 for now, then in zip(current, previous, strict=True)):
            return current
        previous = current
    raise isolation.SetupError("A route was still busy two minutes after its last call.")


@dataclass(frozen=True)
class _Client:
    http: aiohttp.ClientSession
    upstream: str

    async def send(self, lane: Lane, call: workload.Call) -> float:
        """Make one call, note what it shows about the route, and return its duration."""
        edits = lane.figures.route is routes.EDITED
        request = lane.harness.request(call) if edits else call.request
        start = time.monotonic()
        async with self.http.post(lane.server.url + "/v1/messages", data=request, headers=HEADERS) as response:
            chunks = [(time.monotonic(), chunk) async for chunk in response.content.iter_any()]
        seconds = time.monotonic() - start
        async with self.http.get(self.upstream + "/last") as response:
            last = await response.json()
        lane.figures.changed_requests += not last["request_intact"]
        reply = b"".join(chunk for _, chunk in chunks)
        if b"message_stop" not in reply[-200:]:
            raise ValueError(f"A reply through {lane.figures.name} was cut short. It ends: {reply[-300:]!r}")
        lane.figures.changed_replies += reply != b"".join(call.events)
        if edits:
            async with self.http.get(self.upstream + "/last/request") as response:
                lane.figures.edits_right += lane.harness.arrived_right(call, await response.read())
            lane.harness.read(reply)
        if last["sent_at"]:
            pairs = zip(last["sent_at"], _event_arrivals(chunks), strict=False)  # a route may change the events
            lane.figures.event_delays += [arrived - sent for sent, arrived in pairs]
        await asyncio.sleep(PAUSE_SECONDS)
        for _ in range(200):
            if lane.server.process.status() != psutil.STATUS_RUNNING:
                break
            await asyncio.sleep(0.005)
        return seconds


def _event_arrivals(chunks: list[tuple[float, bytes]]) -> list[float]:
    """When the last byte of each text event arrived."""
    arrivals, pending = [], b""
    for moment, chunk in chunks:
        *events, pending = (pending + chunk).split(b"\n\n")
        arrivals += [moment for event in events if workload.TEXT_EVENT in event]
    return arrivals
