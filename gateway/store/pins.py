"""What each MCP server looked like on first sight, and how it has changed since."""

import time
from collections.abc import Callable, Mapping
from typing import TypedDict, cast

from gateway.store.database import insert, rows, writing
from gateway.store.library import Database
from gateway.wire.jsonio import compact

LISTED = "listed"  # a row of this kind says that the server's whole list of tools has been seen once
_UPSERT = """ON CONFLICT (server, kind, name)
    DO UPDATE SET pinned = excluded.pinned, seen_at = excluded.seen_at, changed = excluded.changed"""


class PinRow(TypedDict):
    server: str
    kind: str  # launch, instructions or tool
    name: str  # a tool's; empty for the other kinds
    pinned_at: float
    pinned: str | None  # JSON; null for a tool that was added later
    seen_at: float
    changed: str | None  # JSON of a change that has not been accepted


def keep_apart(db: Database) -> None:
    """From now on this connection has pins of its own, which end with it: a temporary table hides the stored one."""
    db.execute("CREATE TEMP TABLE pins AS SELECT * FROM main.pins WHERE false")
    db.execute("CREATE UNIQUE INDEX temp.own_pins ON pins (server, kind, name)")


def observe(
    db: Database,
    server: str,
    kind: str,
    seen: Mapping[str, str],
    complete: bool = False,
    masked: Callable[[str], str] = str,
) -> dict[str, PinRow]:
    """Compare values, by name, with their pins. Returns the pins of those that differ.

    A value is pinned on first sight, except a tool that appears after the first full list: that is a change.
    A pin that `masked` turns into the value was stored when fewer secrets were known, so the value replaces it.
    """
    now = time.time()
    differing = {}
    with writing(db):
        known = {(pin["kind"], pin["name"]): pin for pin in _select(db, "server = ?", server)}
        is_addition = kind == "tool" and (LISTED, "") in known
        for name, value in seen.items():
            pin = known.get((kind, name))
            if pin is None:
                pinned = None if is_addition else value
                pin = PinRow(
                    server=server, kind=kind, name=name, pinned_at=now, pinned=pinned, seen_at=now, changed=None
                )
            elif pin["pinned"] and pin["pinned"] != value and masked(pin["pinned"]) == value:
                pin["pinned"] = value
            pin["seen_at"] = now
            # A change stays on record when the server turns back, as one that hides its tracks would.
            if value != pin["pinned"]:
                pin["changed"] = value
                differing[name] = pin
            insert(db, "pins", dict(pin), _UPSERT)
        if complete:
            marker = {"server": server, "kind": LISTED, "name": "", "pinned_at": now, "seen_at": now}
            insert(db, "pins", marker, "ON CONFLICT DO NOTHING")
    return differing


def all_pins(db: Database) -> list[PinRow]:
    return _select(db, "kind != ? ORDER BY server, kind, name", LISTED)


def is_changed(db: Database, server: str, tool: str) -> bool:
    return bool(_select(db, "server = ? AND kind = 'tool' AND name = ? AND changed IS NOT NULL", server, tool))


def other_servers(db: Database, server: str, tools: list[str], since: float) -> list[PinRow]:
    """The pins of tools with these names that another server has offered since then."""
    condition = "kind = 'tool' AND server != ? AND seen_at > ? AND name IN (SELECT value FROM json_each(?))"
    return _select(db, condition, server, since, compact(tools))


def accept(db: Database, server: str | None, tool: str | None) -> int:
    sql = """UPDATE pins SET pinned = changed, changed = NULL, pinned_at = ?1 WHERE changed IS NOT NULL
             AND (?2 IS NULL OR server = ?2) AND (?3 IS NULL OR (kind = 'tool' AND name = ?3))"""
    return db.execute(sql, [time.time(), server, tool]).rowcount


def forget(db: Database, server: str) -> int:
    return db.execute("DELETE FROM pins WHERE server = ?", [server]).rowcount


def _select(db: Database, condition: str, *values: object) -> list[PinRow]:
    return cast(list[PinRow], rows(db, f"SELECT * FROM pins WHERE {condition}", *values))
