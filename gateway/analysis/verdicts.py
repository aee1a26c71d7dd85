"""What the guard did in some sessions, by rule."""

from gateway.store.database import Row, rows
from gateway.store.library import Database
from gateway.wire.jsonio import compact

_ORDER = {"deny": 0, "ask": 1, "warn": 2}


def was_denied(judged: Row) -> bool:
    return judged.get("verdict") == "deny" and judged.get("decision") != "dry-run"


def by_rule(db: Database, session_ids: list[str], asked: list[Row], made: list[Row]) -> list[Row]:
    """Denials first. A rule that fired on a tool call and again on the MCP call that it became counts once."""
    judged = {(one["call"], one["position"], one["rule"]) for one in asked}
    events = [(one, one["name"], one["call"]) for one in reversed(asked)]
    for one in made:
        asker = one["tool_call"]
        if not asker or (asker["call"], asker["position"], one["rule"]) not in judged:
            events.append((one, f"{one['server']}: {one['tool']}", asker and asker["call"]))
    sql = """SELECT host, verdict, rule, NULL AS decision FROM egress
             WHERE verdict != 'allow' AND session IN (SELECT value FROM json_each(?))"""
    events += [(one, one["host"], None) for one in rows(db, sql, compact(session_ids))]
    groups: dict[tuple[object, ...], Row] = {}
    for one, target, call in events:
        if one["verdict"] in (None, "allow") and one["decision"] != "approved":
            continue
        about = {key: one[key] for key in ("verdict", "rule", "decision")}
        group = groups.setdefault(tuple(about.values()), about | {"count": 0, "targets": [], "calls": []})
        group["count"] += 1
        group["targets"] += [] if target in group["targets"] else [target]
        group["calls"] += [call] if call and call not in group["calls"] else []
    return sorted(groups.values(), key=lambda group: (_ORDER.get(group["verdict"], len(_ORDER)), -group["count"]))
