"""What each MCP server looked like on first sight, and how it has changed since."""

import time
from collections.abc import Mapping

from gateway.store.database import Row, insert, rows, writing
from gateway.store.library import Database
from gateway.wire.jsonio import compact

LISTED = "listed"  # a row of this kind says that the server's whole list of tools has been seen once


def observe(db: Database, server: str, kind: str, seen: Mapping[str, str], complete: bool = False) -> dict[str, Row]:
    """Compare values, by name, with their pins. Returns the rows of those that differ; `news` marks a fresh change.

    A value is pinned on first sight, except a tool that appears after the first full list: that is a change.
    """
    now, differing = time.time(), {}
    with writing(db):
        known = {(row["kind"], row["name"]): row for row in rows(db, "SELECT * FROM pins WHERE server = ?", server)}
        for name, value in seen.items():
            addition = kind == "tool" and (LISTED, "") in known
            row = known.get((kind, name)) or {"pinned": None if addition else value, "pinned_at": now, "changed": None}
            # A change stays on record when the server turns back, as one that hides its tracks would.
            changed = row["changed"] if value == row["pinned"] else value
            fresh = {"server": server, "kind": kind, "name": name, "seen_at": now, "changed": changed}
            insert(
                db,
                "pins",
                row | fresh,
                "ON CONFLICT DO UPDATE SET seen_at = excluded.seen_at, changed = excluded.changed",
            )
            if value != row["pinned"]:
                differing[name] = row | fresh | {"news": value != row["changed"]}
        if complete:
            marker = {"server": server, "kind": LISTED, "name": "", "pinned_at": now, "seen_at": now}
            insert(db, "pins", marker, "ON CONFLICT DO NOTHING")
    return differing


def all_pins(db: Database, server: str | None = None) -> list[Row]:
    sql = "SELECT * FROM pins WHERE kind != ?1 AND (?2 IS NULL OR server = ?2) ORDER BY server, kind, name"
    return rows(db, sql, LISTED, server)


def is_changed(db: Database, server: str, tool: str) -> bool:
    sql = "SELECT 1 FROM pins WHERE server = ? AND kind = 'tool' AND name = ? AND changed IS NOT NULL"
    return bool(rows(db, sql, server, tool))


def other_servers(db: Database, server: str, tools: list[str], since: float) -> list[Row]:
    sql = """SELECT server, name FROM pins WHERE kind = 'tool' AND server != ? AND seen_at > ?
             AND name IN (SELECT value FROM json_each(?))"""
    return rows(db, sql, server, since, compact(tools))


def accept(db: Database, server: str | None, tool: str | None) -> int:
    sql = """UPDATE pins SET pinned = changed, changed = NULL, pinned_at = ?1 WHERE changed IS NOT NULL
             AND (?2 IS NULL OR server = ?2) AND (?3 IS NULL OR (kind = 'tool' AND name = ?3))"""
    return db.execute(sql, [time.time(), server, tool]).rowcount


def forget(db: Database, server: str) -> int:
    return db.execute("DELETE FROM pins WHERE server = ?", [server]).rowcount
