"""Pins as people review them: each server's changes as diffs, and what looks wrong in its tools."""

from collections import defaultdict
from itertools import groupby
from typing import TypedDict

from gateway.base.difftext import invisible_characters, json_diff
from gateway.store import pins, queries
from gateway.store.library import Database
from gateway.store.pins import PinRow


class PinChange(TypedDict):
    kind: str
    name: str
    diff: str


class PinnedServer(TypedDict):
    server: str
    tools: list[str]
    changes: list[PinChange]
    flags: list[str]
    seen_at: str


def review(db: Database) -> list[PinnedServer]:
    every_pin = pins.all_pins(db)
    offered_by = defaultdict(list)
    for pin in every_pin:
        if pin["kind"] == "tool":
            offered_by[pin["name"]].append(pin["server"])
    by_server = groupby(every_pin, key=lambda pin: pin["server"])
    return [_review_server(name, list(own), offered_by) for name, own in by_server]


def _review_server(name: str, own: list[PinRow], offered_by: dict[str, list[str]]) -> PinnedServer:
    seen_at = queries.timestamp(max(pin["seen_at"] for pin in own))
    server = PinnedServer(server=name, tools=[], changes=[], flags=[], seen_at=seen_at)
    for pin in own:
        what = f"tool {pin['name']}" if pin["kind"] == "tool" else pin["kind"]
        if pin["changed"] is not None:
            diff = json_diff(pin["pinned"], pin["changed"])
            server["changes"].append(PinChange(kind=pin["kind"], name=pin["name"], diff=diff))
        if hidden := invisible_characters(pin["changed"] or pin["pinned"] or ""):
            server["flags"].append(f"{what} has invisible characters: {', '.join(hidden)}")
        if pin["kind"] == "tool":
            server["tools"].append(pin["name"])
            if others := [other for other in offered_by[pin["name"]] if other != name]:
                server["flags"].append(f"{what} is also offered by {', '.join(others)}")
    return server
