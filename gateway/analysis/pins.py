"""Pins as people review them: each server's changes as diffs, and what looks wrong in its tools."""

from collections import defaultdict

from gateway.base.difftext import invisible_characters, json_diff
from gateway.store import pins, queries
from gateway.store.database import Row
from gateway.store.library import Database


def review(db: Database, server: str | None = None) -> list[Row]:
    everything = pins.all_pins(db)
    offered_by = defaultdict(list)
    for pin in everything:
        if pin["kind"] == "tool":
            offered_by[pin["name"]].append(pin["server"])
    servers: dict[str, Row] = {}
    for pin in (one for one in everything if server in (None, one["server"])):
        found = servers.setdefault(pin["server"], {"server": pin["server"], "tools": [], "changes": [], "flags": []})
        found["seen_at"] = max(found.get("seen_at", ""), queries.timestamp(pin["seen_at"]))
        what = f"tool {pin['name']}" if pin["kind"] == "tool" else pin["kind"]
        if pin["changed"] is not None:
            found["changes"].append(
                {"kind": pin["kind"], "name": pin["name"], "diff": json_diff(pin["pinned"], pin["changed"])}
            )
        if hidden := invisible_characters(pin["changed"] or pin["pinned"] or ""):
            found["flags"].append(f"{what} has invisible characters: {', '.join(hidden)}")
        if pin["kind"] == "tool":
            found["tools"].append(pin["name"])
            if others := [name for name in offered_by[pin["name"]] if name != pin["server"]]:
                found["flags"].append(f"{what} is also offered by {', '.join(others)}")
    return list(servers.values())
