"""How each table is exported, imported and pruned."""

import re

from gateway.store import denials, mcp_links, search_index
from gateway.store.database import Row, rows
from gateway.store.declaration import (
    GREATER,
    Carried,
    Cascades,
    Cleared,
    Deleted,
    Kept,
    PartOfCall,
    Pruning,
    Rename,
    Stays,
    Table,
)
from gateway.store.library import Database
from gateway.wire.jsonio import Json, compact, loads

_PRUNED = "(SELECT value FROM json_each(:sessions))"
_PRUNED_RUNS = "(SELECT value FROM json_each(:runs))"
_PRUNED_LABELS = "(SELECT value FROM json_each(:labels))"
_INDEX = Stays("Each store makes its own search index.")
_CALL_MENTION = re.compile(r"(?<=^call )[^\s,]+")


def opening(message: str | None) -> str | None:
    """An error message without its details, which may quote a prompt or a program's output."""
    return message and message.partition(":")[0][:60]


def _stray_is_pruned(time: str, run: str = "run") -> str:
    """SQL for a row of no session. It goes by its age, or else with the last session of its run or label."""
    orphaned = f"iif({run} IS NULL, label IN {_PRUNED_LABELS}, {run} IN {_PRUNED_RUNS})"
    return f"iif(:before IS NULL, {orphaned}, {time} < :before)"


def _with_session(time: str, run: str = "run") -> Deleted:
    is_stray = "coalesce(session, '') NOT IN (SELECT id FROM sessions)"
    return Deleted(f"session IN {_PRUNED} OR ({is_stray} AND {_stray_is_pruned(time, run)})")


def _mcp_calls_by_session(db: Database) -> list[tuple[str | None, Row]]:
    columns = db.table("mcp_calls").columns_dict
    linked = mcp_links.linked_calls(db)
    return [(call["session"], {column: call.get(column) for column in columns}) for call in linked]


def _prune_mcp_calls(db: Database, pruning: Pruning) -> None:
    mcp_links.tie(db, loads(pruning["sessions"]))  # so that the foreign key deletes them with their session
    strays = [call["id"] for session, call in _mcp_calls_by_session(db) if session is None]
    where = f"id IN (SELECT value FROM json_each(:strays)) AND {_stray_is_pruned('started_at')}"
    db.execute(f"DELETE FROM mcp_calls WHERE {where}", {**pruning, "strays": compact(strays)})


def _prune_kept_grants(db: Database, pruning: Pruning) -> None:
    """A project's grant outlives the session in which it was given, without the call's text."""
    db.execute(f"DELETE FROM kept_grants WHERE scope = 'session' AND session IN {_PRUNED}", dict(pruning))
    db.execute(f"UPDATE kept_grants SET arguments = NULL WHERE session IN {_PRUNED}", dict(pruning))


def _without_anchor(injection: Row) -> Row:
    """For this position alone, the anchor quotes the tool's result. It cannot be null."""
    if injection["position"] == "after":
        return {"anchor": ""}
    return {}


def _experiments_by_session(db: Database) -> list[tuple[str | None, Row]]:
    sql = """SELECT DISTINCT sessions.id AS session, experiments.* FROM experiments
             LEFT JOIN trials ON trials.experiment = experiments.id LEFT JOIN sessions USING (label)"""
    return [(row.pop("session"), row) for row in rows(db, sql)]


def _trials_by_session(db: Database) -> list[tuple[str | None, Row]]:
    sql = "SELECT sessions.id AS session, trials.* FROM trials LEFT JOIN sessions USING (label) ORDER BY trials.id"
    return [(row.pop("session"), row) for row in rows(db, sql)]


def _rename_in_evidence(value: Json, rename: Rename, key: str = "") -> Json:
    """Evidence names calls under the key `call`, and in places such as "call 7, rule no-push"."""
    if isinstance(value, dict):
        return {name: _rename_in_evidence(inner, rename, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_rename_in_evidence(inner, rename) for inner in value]
    if key == "call":
        return rename(value)
    if key in ("where", "blocked") and isinstance(value, str):
        return _CALL_MENTION.sub(lambda mention: str(rename(mention[0]) or "?"), value)
    return value


# A table comes after those that it refers to. Importing follows this order, and pruning the reverse.
TABLES = (
    Table(
        "blocks",
        PartOfCall(),
        # A call's base is always in its own thread, so every block in use is named outright by some call.
        Deleted("id NOT IN (SELECT value FROM contents, json_each(contents.blocks) WHERE type = 'integer')"),
    ),
    Table("sessions", PartOfCall(), Deleted(f"id IN {_PRUNED}")),
    Table("threads", PartOfCall(), Cascades("sessions")),
    Table("calls", PartOfCall(), Cascades("sessions")),
    Table("contents", PartOfCall(), Cascades("calls")),
    Table(
        "tool_calls",
        Carried(
            owner="call",
            key=("call", "position"),
            calls=("result_call",),
            blocks=("result_block",),
            text=("summary", "authority"),
        ),
        Cascades("calls"),
    ),
    Table("tool_urls", Carried(owner="call", text=("url", "query")), Cascades("calls")),
    Table("limit_readings", Carried(owner="call", key=("call", "name")), Cascades("calls")),
    Table(
        "egress",
        Carried(
            owner="session",
            key=("uid",),
            time="started_at",
            local=("id",),
            text=("url",),
            merge={"bytes_out": GREATER, "bytes_in": GREATER},
        ),
        _with_session("started_at"),
    ),
    Table(
        "mcp_calls",
        Carried(
            owner="session",
            key=("uid",),
            sessions_of=_mcp_calls_by_session,
            time="started_at",
            local=("id",),
            text=("arguments", "meta", "authority"),
            shortened=lambda call: {"error": call["error"] and "error"},
            merge={"error": "coalesce(nullif({here}, 'error'), {imported}, {here})"},
        ),
        _prune_mcp_calls,
    ),
    Table(
        "injections",
        Carried(
            owner="session",
            key=("uid",),
            local=("id",),
            text=("workspace", "replaced"),
            shortened=_without_anchor,
            folders=("workspace",),
            merge={"anchor": GREATER},
        ),
        _with_session("at"),
    ),
    Table(
        "blocked_calls",
        Carried(
            owner="session",
            key=("key",),
            sessions_of=denials.by_session,
            time="at",
            blocks=("call_block",),
            binary=("sealed",),
            only_with_bodies=True,  # a denial is the text of a call, and a part of it could not be put back
            json={"original": dict},
        ),
        denials.prune,
    ),
    Table(
        "experiments",
        Carried(
            owner="session",
            key=("id",),
            sessions_of=_experiments_by_session,
            shortened=lambda experiment: {"command": ""},
            json={"arms": list, "agents": list},
            merge={"command": GREATER, "finished": GREATER},
        ),
        Deleted("started_at < :before AND id NOT IN (SELECT experiment FROM trials WHERE started_at >= :before)"),
    ),
    Table(
        "trials",
        Carried(
            owner="session",
            key=("experiment", "case_name", "arm", "repeat", "agent"),
            sessions_of=_trials_by_session,
            time="started_at",
            local=("id",),
            nested_calls={"evidence": _rename_in_evidence},
            text=("evidence",),
            shortened=lambda trial: {"failure": opening(trial["failure"])},
            json={"evidence": dict},
            merge={"failure": GREATER},
            version="started_at",  # a trial that failed is run again
        ),
        # The scores stay, or pruning a session would change its experiment's result.
        Cleared(
            "evidence = NULL, failure = substr(failure, 1, instr(failure || ':', ':') - 1)",
            f"label IN (SELECT label FROM sessions WHERE id IN {_PRUNED})",
        ),
    ),
    Table(
        "approvals",
        Stays("Only the process that asked a question waits for its answer."),
        _with_session("asked_at", run="NULL"),
    ),
    Table(
        "grants",
        Stays("A file must not approve a call on this machine."),
        Deleted(
            f"""at < :before OR arguments_hash IN (SELECT t.arguments_hash FROM tool_calls t
                JOIN calls ON calls.id = t.call WHERE session IN {_PRUNED})"""
        ),
    ),
    Table(
        "kept_grants",
        Stays("A file must not approve a call on this machine."),
        _prune_kept_grants,
    ),
    Table(
        "confirmation_codes",
        Stays("A file must not approve a call on this machine."),
        Deleted(f"at < :before OR session IN {_PRUNED}"),
    ),
    Table(
        "pins",
        Stays("A file must not choose which definition of a server this machine trusts, even for a new server."),
        Kept("A pin belongs to a server, and dropping it would accept a change unseen. `pins forget` deletes it."),
    ),
    Table(
        "unrecognised",
        Stays("They show what this machine's gateway could not meter."),
        Deleted(_stray_is_pruned("started_at")),
    ),
    Table("transcripts", Stays("They say which of this machine's files were read."), Cascades("sessions")),
    Table("faults", Stays("They show what went wrong in this machine's gateway."), Deleted("at < :before")),
    Table("search_words", _INDEX, search_index.clear),
    Table("search_places", _INDEX, Deleted("true")),
    Table("search_changes", _INDEX, Deleted("true")),
    Table("meta", Stays("It is how this store's processes signal to each other."), Kept("It names no session.")),
)

CARRIED = {table.name: table.travel for table in TABLES if isinstance(table.travel, Carried)}
